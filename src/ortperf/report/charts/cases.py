"""Charts of several Cases or bindings. Users' text goes in only as data."""

from typing import Any

import altair as alt

from ortperf.report.charts.style import chart, time_scale
from ortperf.report.data_sets import have_same_sizes, size_heading, size_label
from ortperf.report.document import printable
from ortperf.report.views.bindings import Rows
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Estimate, Summary
from ortperf.units import percentile_name

_MOST_ROWS = 60
_MOST_SIZED_CASES = 4
_BAR_PIXELS = 12
_LEGEND = alt.Legend(orient="bottom", direction="vertical", labelLimit=320, title=None)


def _bounds(estimate: Estimate, scale: float = 1.0) -> dict[str, float]:
    return {name: (estimate[name] or estimate.value) / scale for name in ("value", "low", "high")}


def _dots(rows: list[dict[str, Any]], title: str, axis: str) -> Any:
    base = chart(rows[:_MOST_ROWS], title, height=alt.Step(26)).encode(
        y=alt.Y("name:N", sort=None, title=None, axis=alt.Axis(labelLimit=180))
    )
    x = alt.X("low:Q", title=axis, scale=alt.Scale(zero=False, padding=16))
    return base.mark_rule(strokeWidth=2).encode(x, x2="high:Q") + base.mark_point(
        filled=True, size=70, opacity=1
    ).encode(x="value:Q")


def _lines(rows: list[dict[str, Any]], title: str, x_title: str, y_title: str) -> Any:
    def scale(field: str, spread: float) -> alt.Scale:
        values = [row[field] for row in rows]
        return (
            alt.Scale(type="log", nice=False, padding=12)
            if 0 < spread * min(values, default=0) < max(values, default=0)
            else alt.Scale(padding=12)
        )

    colour = alt.Color("name:N", sort=None, legend=_LEGEND if len({row["name"] for row in rows}) > 1 else None)
    base = chart(rows, title).encode(
        alt.X(
            "x:Q",
            title=printable(x_title),
            scale=scale("x", 12),
            axis=alt.Axis(values=sorted({row["x"] for row in rows})[:40], format=",.3~r"),
        ),
        colour,
    )
    y = alt.Y("value:Q", title=y_title, scale=scale("value", 25))
    return base.mark_line(point=True).encode(y) + base.mark_rule(clip=True, opacity=0.6).encode(
        y=alt.Y("shown_low:Q", title=y_title), y2="shown_high:Q"
    ).transform_calculate(shown_low="max(datum.low, datum.value / 3)", shown_high="min(datum.high, datum.value * 3)")


def sweep_chart(measurement: Measurement, summary: Summary) -> Any:
    cases = [(case, case.latency_s.median) for case in summary.cases if case.latency_s.median]
    scale, unit = time_scale([median.value for _, median in cases])
    numbers = {key: {case.settings.get(key) for case, _ in cases} for case, _ in cases for key in case.settings}
    numbers = {
        key: values
        for key, values in numbers.items()
        if len(values) > 1 and all(type(each) in (int, float) for each in values)
    }
    title, axis = "Median latency, with 95% intervals", f"latency ({unit})"
    if not numbers:
        return _dots([{"name": printable(case.label), **_bounds(median, scale)} for case, median in cases], title, axis)
    key = max(numbers, key=lambda each: len(numbers[each]))
    rows = [
        {
            "name": printable(" ".join(case.label.replace(f"{key}={case.settings[key]}", "").split())),
            "x": case.settings[key],
            **_bounds(median, scale),
        }
        for case, median in cases
    ]
    return _lines(rows, title, key, axis)


def size_chart(measurement: Measurement, summary: Summary) -> Any:
    """A bar for each size and Case, where the data sets differ in size."""
    cases = summary.cases[:_MOST_SIZED_CASES]
    if not have_same_sizes(cases):
        return None
    points = [(case, size, size.median_s) for case in cases for size in case.sizes if size.median_s]
    scale, unit = time_scale([median.value for _, _, median in points])
    rows = [
        {"name": printable(case.label), "size": printable(size_label(case, size)), "value": median.value / scale}
        for case, size, median in points
    ]
    height = _BAR_PIXELS * len(cases[0].sizes) * (1 + len(cases))
    return (
        chart(rows, "Median latency by size", height)
        .mark_bar()
        .encode(
            alt.X("value:Q", title=f"latency ({unit})"),
            alt.Y("size:N", sort=None, title=printable(size_heading(cases[0])), axis=alt.Axis(labelLimit=180)),
            alt.YOffset("name:N", sort=None),
            alt.Color("name:N", sort=None, legend=_LEGEND if len(cases) > 1 else None),
        )
    )


def load_chart(measurement: Measurement, summary: Summary) -> Any:
    objective = measurement.plan.study.objective
    names = dict.fromkeys(["median", *([objective.percentile] if objective else ["p90", "p99"])])
    points = [
        (case, name)
        for name in names
        for case in summary.cases
        if case.throughput_per_s and case.latency_s[name] and (case.queueing or name == "median")
    ]
    scale, unit = time_scale([case.latency_s[name].value for case, name in points])
    rows = [
        {
            "name": percentile_name(name) if case.queueing else "median, back to back",
            "x": case["throughput_per_s"].value,
            **_bounds(case.latency_s[name], scale),
        }
        for case, name in points
    ]
    drawn = _lines(rows, "Latency against throughput", "requests finished a second", f"latency ({unit})")
    if objective:
        drawn += (
            alt.Chart(alt.InlineData(values=[{"value": objective.limit_s / scale}]))
            .mark_rule(strokeDash=[5, 4], color="#888")
            .encode(y="value:Q")
        )
    return drawn


def ratio_chart(measurement: Measurement, summary: Summary) -> Any:
    rows = [
        {"name": printable(summary.cases[each.case].label), **_bounds(each.ratio)}
        for each in summary.comparisons
        if each.ratio
    ]
    marks: list[dict[str, float]] = [
        {"value": 1},
        *([{"value": 1 + limit}] if (limit := measurement.plan.study.fail_above) else []),
    ]
    lines = alt.Chart(alt.InlineData(values=marks)).mark_rule(strokeDash=[5, 4], color="#888").encode(x="value:Q")
    return _dots(rows, "Ratio to the base, with 95% intervals", "ratio (below 1 is faster)") + lines


def binding_chart(rows: Rows) -> Any:
    values = [{"binding": row["name"], "side": row["dim"], "us": row["median"] * 1e6} for row in rows]
    chart = alt.Chart(alt.InlineData(values=values), title="Time per call", width=560, height=320)
    title = "microseconds per call"
    if not rows or rows[0]["dim"] is None:
        return chart.mark_bar().encode(
            alt.X("us:Q", title=title), alt.Y("binding:N", sort=None, title=None, axis=alt.Axis(labelLimit=260))
        )
    return chart.mark_line(point=True).encode(
        alt.X("side:Q", scale=alt.Scale(type="log"), title="side of the square input"),
        alt.Y("us:Q", scale=alt.Scale(type="log"), title=title),
        alt.Color("binding:N", sort=None, title=None, legend=alt.Legend(labelLimit=260)),
    )
