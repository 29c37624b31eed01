"""Charts of several Cases or bindings."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import altair as alt

from ortperf.report.charts.dots import dot_chart
from ortperf.report.charts.style import (
    LABEL_PIXELS,
    MOST_CASES,
    TimeUnit,
    colour_by_name,
    dashed_lines,
    estimate_fields,
    new_chart,
    new_layer,
    unit_for,
)
from ortperf.report.data_sets import have_same_sizes, size_heading, size_label
from ortperf.report.document import Chart
from ortperf.report.phrases import label_without
from ortperf.report.text import printable
from ortperf.schema.budgets import Objective
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.estimate import Estimate
from ortperf.schema.inputs import Setting
from ortperf.schema.metrics import Metric
from ortperf.schema.summary import Summary

_MOST_TICKS = 40
_BAR_PIXELS = 12
_LEGEND_LABEL_PIXELS = 320
_BINDING_LABEL_PIXELS = 260
# An axis is logarithmic if its largest value is more than this many times its smallest.
_LOG_X_SPREAD = 12
_LOG_Y_SPREAD = 25
_LONGEST_ERROR_BAR = 3  # As a factor. A vast interval would flatten the lines.


class _Point(NamedTuple):
    line: str
    x: float
    y: Estimate


def _scale_for(values: Sequence[float], log_spread: float, from_zero: bool = True) -> alt.Scale:
    if values and min(values) > 0 and max(values) > log_spread * min(values):
        return alt.Scale(type="log", nice=False, padding=12)
    return alt.Scale(zero=from_zero)


def _lines(points: Sequence[_Point], title: str, x_title: str, y_title: str, unit: float = 1) -> Chart:
    """Lines through estimates, with their intervals."""
    rows = [{"name": point.line, "x": point.x, **estimate_fields(point.y, unit)} for point in points]
    x_values = sorted({point.x for point in points})
    are_settings = all(value.is_integer() for value in x_values)
    exact_axis = alt.Axis(values=x_values[:_MOST_TICKS], format=",d")
    x = alt.X(
        "x:Q",
        title=printable(x_title),
        scale=_scale_for(x_values, _LOG_X_SPREAD, from_zero=False),
        axis=exact_axis if are_settings else alt.Axis(),
    )
    has_several_lines = len({point.line for point in points}) > 1
    base = new_chart(rows, title).encode(x, colour_by_name(has_several_lines, _LEGEND_LABEL_PIXELS))

    y_scale = _scale_for([point.y.value for point in points], _LOG_Y_SPREAD)
    lines = base.mark_line(point=True).encode(alt.Y("value:Q", title=y_title, scale=y_scale))
    error_bars = (
        base.mark_rule(clip=True, opacity=0.6)
        .encode(y=alt.Y("shown_low:Q", title=y_title), y2="shown_high:Q")
        .transform_calculate(
            shown_low=f"max(datum.low, datum.value / {_LONGEST_ERROR_BAR})",
            shown_high=f"min(datum.high, datum.value * {_LONGEST_ERROR_BAR})",
        )
    )
    return lines + error_bars


def _objective_line(objective: Objective, unit: TimeUnit) -> Chart:
    limit = objective.limit_s / unit.seconds
    label = new_layer([{"value": limit, "text": f"objective: {objective}"}]).mark_text(align="left", dx=4, dy=-7)
    return dashed_lines([limit]).encode(y="value:Q") + label.encode(x=alt.value(0), y="value:Q", text="text:N")


def _is_number(value: Setting | None) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _setting_for_x_axis(cases: Sequence[CaseSummary]) -> str | None:
    """The numeric setting that takes the most values. Every Case must have it."""
    keys = cases[0].settings if cases else ()
    numeric = [key for key in keys if all(_is_number(case.settings.get(key)) for case in cases)]
    distinct_counts = {key: len({case.settings[key] for case in cases}) for key in numeric}
    varied = [key for key, count in distinct_counts.items() if count > 1]
    return max(varied, key=distinct_counts.__getitem__, default=None)


def _over_settings(
    estimates: Sequence[tuple[CaseSummary, Estimate]], title: str, axis_title: str, unit: float = 1
) -> Chart:
    """Lines over a numeric setting or, if none was varied, a dot for each Case."""
    key = _setting_for_x_axis([case for case, _ in estimates])
    if key is None:
        rows = [{"name": printable(case.label), **estimate_fields(estimate, unit)} for case, estimate in estimates]
        return dot_chart(rows, title, axis_title)
    points = [
        _Point(printable(label_without(case, [key])), float(case.settings[key]), estimate)
        for case, estimate in estimates
    ]
    return _lines(points, title, key, axis_title, unit)


def sweep_chart(summary: Summary) -> Chart:
    medians = [(case, case.latency_s.median) for case in summary.cases if case.latency_s.median]
    unit = unit_for([median.value for _, median in medians])
    return _over_settings(medians, "Median latency, with 95% intervals", unit.latency_title, unit.seconds)


def throughput_chart(summary: Summary, counts_items: bool) -> Chart:
    rates = [
        (case, rate) for case in summary.cases if (rate := case.items_per_s if counts_items else case.throughput_per_s)
    ]
    return _over_settings(rates, "Throughput, with 95% intervals", f"{'items' if counts_items else 'runs'} a second")


def size_chart(summary: Summary) -> Chart | None:
    """A bar for each size and Case, where the data sets differ in size."""
    cases = summary.cases[:MOST_CASES]
    if not have_same_sizes(cases):
        return None
    bars = []
    for case in cases:
        bars += [(case.label, size_label(case, size), size.median_s.value) for size in case.sizes if size.median_s]
    unit = unit_for([median_s for _, _, median_s in bars])
    rows = [
        {"name": printable(label), "size": printable(size), "value": median_s / unit.seconds}
        for label, size, median_s in bars
    ]
    bars_and_gaps = len(cases[0].sizes) * (len(cases) + 1)
    chart = new_chart(rows, "Median latency by size", _BAR_PIXELS * bars_and_gaps)
    return chart.mark_bar().encode(
        alt.X("value:Q", title=unit.latency_title),
        alt.Y("size:N", sort=None, title=printable(size_heading(cases[0])), axis=alt.Axis(labelLimit=LABEL_PIXELS)),
        alt.YOffset("name:N", sort=None),
        colour_by_name(len(cases) > 1, _LEGEND_LABEL_PIXELS),
    )


def context_chart(summary: Summary) -> Chart | None:
    """A line for each Case, of a token's time against the tokens before it."""
    steps = [(case.label, step) for case in summary.cases if case.generation for step in case.generation.by_context]
    if not steps:
        return None
    unit = unit_for([step.median_s for _, step in steps])
    rows = [
        {"name": printable(label), "context": step.context, "value": step.median_s / unit.seconds}
        for label, step in steps
    ]
    return (
        new_chart(rows, "A token's time as the context grows")
        .mark_line(point=True)
        .encode(
            alt.X("context:Q", title="tokens in the context", scale=alt.Scale(zero=False)),
            alt.Y("value:Q", title=f"median time of a token ({unit.name})"),
            colour_by_name(len(summary.cases) > 1, _LEGEND_LABEL_PIXELS),
        )
    )


def prompt_chart(summary: Summary) -> Chart | None:
    """A line for each Case, of the first token's time against the length of the prompt."""
    points = [
        _Point(printable(case.label), (band.shortest + band.longest) / 2, band.first_token_s)
        for case in summary.cases
        for band in (case.generation.by_prompt if case.generation else ())
        if band.first_token_s
    ]
    unit = unit_for([point.y.value for point in points])
    title = "The first token by the length of the prompt"
    return _lines(points, title, "tokens in the prompt", f"first token ({unit.name})", unit.seconds) if points else None


def load_chart(summary: Summary, metrics: Sequence[Metric], objective: Objective | None) -> Chart:
    """A line for each of the latency metrics. A back-to-back Case shows only its median."""
    points = []
    for metric in metrics:
        for case in summary.cases:
            latency = metric.of(case)
            if latency is None or case.throughput_per_s is None:
                continue
            if case.queueing:
                points.append(_Point(metric.label, case.throughput_per_s.value, latency))
            elif metric.name == "median":
                points.append(_Point("median, back to back", case.throughput_per_s.value, latency))
    unit = unit_for([point.y.value for point in points])
    lines = _lines(points, "Latency against throughput", "requests finished a second", unit.latency_title, unit.seconds)
    return lines + _objective_line(objective, unit) if objective else lines


def binding_chart(rows: Sequence[Mapping[str, Any]]) -> Chart:
    """A line for each binding over the sizes of input or, for the user's own model, a bar for each."""
    values = [{"binding": row["name"], "side": row["dim"], "us": row["median"] * 1e6} for row in rows]
    chart = new_chart(values, "Time per call", height=320)
    time_title = "microseconds per call"
    if not rows or rows[0]["dim"] is None:
        return chart.mark_bar().encode(
            alt.X("us:Q", title=time_title),
            alt.Y("binding:N", sort=None, title=None, axis=alt.Axis(labelLimit=_BINDING_LABEL_PIXELS)),
        )
    return chart.mark_line(point=True).encode(
        alt.X("side:Q", scale=alt.Scale(type="log"), title="side of the square input"),
        alt.Y("us:Q", scale=alt.Scale(type="log"), title=time_title),
        alt.Color("binding:N", sort=None, title=None, legend=alt.Legend(labelLimit=_BINDING_LABEL_PIXELS)),
    )
