"""Charts of raw timings and of operators."""

from typing import Any

import altair as alt

from ortperf.report.charts.style import chart, time_scale
from ortperf.report.document import printable
from ortperf.report.views.profile import changes, seconds_by
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary

_MOST_POINTS = 900
_MOST_CASES = 4
_MOST_BARS = 12


def _colour(count: int) -> alt.Color:
    return alt.Color(
        "name:N",
        sort=None,
        legend=alt.Legend(orient="bottom", direction="vertical", title=None, labelLimit=180) if count > 1 else None,
    )


def distribution(measurement: Measurement, summary: Summary) -> Any:
    cases = [(case.label, case.histogram) for case in summary.cases[:_MOST_CASES] if case.histogram]
    scale, unit = time_scale([histogram.edges_s[0] for _, histogram in cases])
    rows = [
        {"name": printable(label), "from": left / scale, "to": right / scale, "share": share, "floor": 0}
        for label, histogram in cases
        for left, right, share in zip(histogram.edges_s, histogram.edges_s[1:], histogram.shares, strict=False)
    ]
    x, y = (
        alt.X("from:Q", title=f"latency ({unit})", scale=alt.Scale(zero=False)),
        alt.Y("share:Q", title="share of runs", axis=alt.Axis(format="%")),
    )
    return (
        chart(rows, "Latency, up to p99", 180)
        .mark_rect(opacity=0.75)
        .encode(x, y, _colour(len(cases)), x2="to:Q", y2="floor:Q")
        if rows
        else None
    )


def timeline(measurement: Measurement, summary: Summary) -> Any:
    """A dot for some of the runs, placed evenly within their Blocks, and a line where each round begins."""
    shown = [each for each in measurement.replicates if each.case < _MOST_CASES and each.blocks]
    several = len({each.case for each in shown}) > 1
    blocks = [(each, block, kind) for kind in ("blocks", "warmup") for each in shown for block in getattr(each, kind)]
    blocks = blocks[:: len(blocks) // _MOST_POINTS + 1]
    scale, unit = time_scale([block.min_ns / 1e9 for _, block, _ in blocks])
    rows = []
    for replicate, block, kind in blocks:
        name = "warm-up" if kind == "warmup" else printable(summary.cases[replicate.case].label) if several else "timed"
        count = len(block.samples_ns)
        for at in range(0, count, -(-count // max(1, _MOST_POINTS // len(blocks)))):
            when_ns = replicate.at_ns + block.at_ns + block.wall_ns * at / count
            rows.append(
                {"name": name, "s": round(when_ns / 1e9, 4), "value": max(block.samples_ns[at], 1) / 1e9 / scale}
            )
    if not rows:
        return None
    y = alt.Y(
        "value:Q",
        title=f"latency ({unit})",
        scale=alt.Scale(type="log", nice=False, padding=8),
        axis=alt.Axis(grid=False),
    )
    dots = (
        chart(rows, "Warm-up and rounds over time", 200)
        .mark_circle(size=16, opacity=0.6)
        .encode(alt.X("s:Q", title="seconds", axis=alt.Axis(grid=False)), y, _colour(2))
    )
    starts = [{"s": at_ns / 1e9} for at_ns in sorted({each.at_ns // 10**7 * 10**7 for each in shown})[:200]]
    return alt.Chart(alt.InlineData(values=starts)).mark_rule(color="#888", opacity=0.25).encode(x="s:Q") + dots


def operator_bars(measurement: Measurement, summary: Summary) -> Any:
    cases = summary.cases
    names = (
        [row[0] for row in changes(cases[0], cases[1], "operator")]
        if cases[1:]
        else list(seconds_by(cases[0], "operator"))
    )
    scale, unit = time_scale([max(seconds_by(cases[0], "operator").values(), default=0)])
    rows = [
        {
            "operator": printable(name),
            "name": printable(case.label),
            "value": seconds_by(case, "operator").get(name, 0) / scale,
        }
        for name in names[:_MOST_BARS]
        for case in cases
    ]
    x, y = (
        alt.X("value:Q", title=f"time in a run ({unit})"),
        alt.Y("operator:N", sort=None, title=None, axis=alt.Axis(labelLimit=150)),
    )
    bars = chart(rows, "Time by operator", 24 * len(names[:_MOST_BARS]) * (1 + len(cases)) // 2).mark_bar()
    return bars.encode(x, y, _colour(len(cases)), alt.YOffset("name:N", sort=None)) if rows else None
