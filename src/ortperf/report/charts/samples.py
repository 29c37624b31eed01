"""Charts of raw timings and of operators."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import altair as alt

from ortperf.report.charts.style import (
    GUIDE_COLOUR,
    MOST_CASES,
    Row,
    TimeUnit,
    colour_by_name,
    new_chart,
    new_layer,
    unit_for,
)
from ortperf.report.document import Chart
from ortperf.report.text import printable
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.measurement import Block, Measurement, Replicate
from ortperf.schema.summary import Summary

# These keep the page small.
_MOST_DOTS = 900
_MOST_ROUND_LINES = 200
_MOST_OPERATORS = 12

_ROUND_LINE_STEP_NS = 10**7  # Rounds that begin within the same step share a line.
_BAR_PIXELS = 12
_OPERATOR_LABEL_PIXELS = 150


class _PlacedBlock(NamedTuple):
    series: str | None  # Its name in the legend. None for warm-up.
    start_ns: int  # Since the measurement began.
    block: Block


def distribution_chart(case: CaseSummary) -> Chart | None:
    if case.histogram is None:
        return None
    unit = unit_for(case.histogram.edges_s[:1])
    edges = [edge_s / unit.seconds for edge_s in case.histogram.edges_s]
    rows = [
        {"from": left, "to": right, "share": share, "floor": 0}
        for (left, right), share in zip(pairwise(edges), case.histogram.shares, strict=True)
    ]
    bars = new_chart(rows, "Latency, up to p99", height=180).mark_rect(opacity=0.75)
    return bars.encode(
        alt.X("from:Q", title=unit.latency_title, scale=alt.Scale(zero=False)),
        alt.Y("share:Q", title="share of runs", axis=alt.Axis(format="%")),
        x2="to:Q",
        y2="floor:Q",
    )


def cumulative_chart(summary: Summary) -> Chart | None:
    """A curve for each of the first Cases. Their histograms have unlike bins, and so cannot share a chart."""
    histograms = [(case.label, case.histogram) for case in summary.cases[:MOST_CASES] if case.histogram]
    if not histograms:
        return None
    unit = unit_for([histogram.edges_s[0] for _, histogram in histograms])
    rows = [
        {"name": printable(label), "value": edge_s / unit.seconds, "share": share}
        for label, histogram in histograms
        for edge_s, share in zip(histogram.edges_s, accumulate(histogram.shares, initial=0), strict=True)
    ]
    lines = new_chart(rows, "Runs that finish within a time", height=180).mark_line()
    return lines.encode(
        alt.X("value:Q", title=unit.latency_title, scale=alt.Scale(zero=False)),
        alt.Y("share:Q", title="share of runs", axis=alt.Axis(format="%"), scale=alt.Scale(domain=[0, 1])),
        colour_by_name(with_legend=True),
    )


def _placed_blocks(rounds: Sequence[Replicate], summary: Summary) -> Iterator[_PlacedBlock]:
    has_several_cases = len({replicate.case for replicate in rounds}) > 1
    for replicate in rounds:
        series = printable(summary.cases[replicate.case].label) if has_several_cases else "timed"
        for block in replicate.blocks:
            yield _PlacedBlock(series, replicate.at_ns + block.at_ns, block)
    for replicate in rounds:
        for block in replicate.warmup:
            yield _PlacedBlock(None, replicate.at_ns + block.at_ns, block)


def _dots(placed: _PlacedBlock, most: int, unit: TimeUnit) -> Iterator[Row]:
    """Some of a Block's samples. Their own times are not recorded, so they are spread evenly over the Block."""
    samples_ns = placed.block.samples_ns
    for position in range(0, len(samples_ns), math.ceil(len(samples_ns) / most)):
        when_ns = placed.start_ns + placed.block.wall_ns * position / len(samples_ns)
        latency_s = max(samples_ns[position], 1) / 1e9  # A logarithmic axis has no zero.
        yield {"name": placed.series, "s": round(when_ns / 1e9, 4), "value": latency_s / unit.seconds}


def _round_lines(rounds: Sequence[Replicate]) -> Chart:
    starts_ns = {replicate.at_ns - replicate.at_ns % _ROUND_LINE_STEP_NS for replicate in rounds}
    rows = [{"s": start_ns / 1e9} for start_ns in sorted(starts_ns)[:_MOST_ROUND_LINES]]
    return new_layer(rows).mark_rule(color=GUIDE_COLOUR, opacity=0.25).encode(x="s:Q")


def timeline_chart(measurement: Measurement, summary: Summary) -> Chart | None:
    """A dot for some of the runs, and a line where each round begins."""
    shown = min(MOST_CASES, len(summary.cases))  # The Summary has no helpers.
    rounds = [replicate for replicate in measurement.replicates if replicate.case < shown and replicate.blocks]
    if not rounds:
        return None
    all_blocks = list(_placed_blocks(rounds, summary))
    step = len(all_blocks) // _MOST_DOTS + 1
    blocks = all_blocks[::step]
    unit = unit_for([placed.block.min_ns / 1e9 for placed in blocks])
    dots_per_block = max(1, _MOST_DOTS // len(blocks))
    rows = [row for placed in blocks for row in _dots(placed, dots_per_block, unit)]

    log_scale = alt.Scale(type="log", nice=False, padding=8)
    x = alt.X("s:Q", title="seconds", axis=alt.Axis(grid=False))
    y = alt.Y("value:Q", title=unit.latency_title, scale=log_scale, axis=alt.Axis(grid=False))
    warm_up = new_layer([row for row in rows if row["name"] is None])
    timed = new_chart([row for row in rows if row["name"] is not None], "Runs over time, with warm-up in grey", 200)
    has_several_cases = len({replicate.case for replicate in rounds}) > 1
    return (
        _round_lines(rounds)
        + warm_up.mark_circle(size=8, opacity=0.25, color=GUIDE_COLOUR).encode(x, y)
        + timed.mark_circle(size=16, opacity=0.7).encode(x, y, colour_by_name(has_several_cases))
    )


def operator_chart(summary: Summary) -> Chart | None:
    """A bar for each Case and operator type: the slowest types or, in a comparison, those that changed most."""
    times_by_case = [{one.op_type: one.seconds_per_run for one in case.operators} for case in summary.cases]
    base_times_s = times_by_case[0]
    most_of_each = _MOST_OPERATORS // len(summary.cases)
    op_types = list(dict.fromkeys(op_type for times_s in times_by_case for op_type in list(times_s)[:most_of_each]))
    if summary.comparisons:
        op_types = [change.name for change in summary.comparisons[0].operator_changes]
    op_types = op_types[:_MOST_OPERATORS]
    if not op_types:
        return None
    unit = unit_for([max(base_times_s.values(), default=0)])
    rows = []
    for op_type in op_types:
        for case, times_s in zip(summary.cases, times_by_case, strict=True):
            time = times_s.get(op_type, 0) / unit.seconds
            rows.append({"operator": printable(op_type), "name": printable(case.label), "value": time})
    bars_and_gaps = len(op_types) * (len(summary.cases) + 1)
    bars = new_chart(rows, "Time by operator", _BAR_PIXELS * bars_and_gaps).mark_bar()
    return bars.encode(
        alt.X("value:Q", title=f"time in a run ({unit.name})"),
        alt.Y("operator:N", sort=None, title=None, axis=alt.Axis(labelLimit=_OPERATOR_LABEL_PIXELS)),
        colour_by_name(with_legend=len(summary.cases) > 1),
        alt.YOffset("name:N", sort=None),
    )
