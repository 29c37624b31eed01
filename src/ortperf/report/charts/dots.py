"""Charts with one row for each thing measured: a dot, and a line for its interval."""

from collections.abc import Sequence

import altair as alt

from ortperf.report.charts.style import LABEL_PIXELS, Row, dashed_lines, estimate_fields, new_chart, unit_for
from ortperf.report.document import Chart
from ortperf.report.phrases import confidence
from ortperf.report.text import printable
from ortperf.schema.budgets import read_budget
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.summary import Summary

_MOST_DOTS = 60
_MOST_TRIALS = 12
_DOT_ROW_PIXELS = 26


def dot_chart(rows: Sequence[Row], title: str, x_title: str) -> Chart:
    """A dot with its interval for each row. A row has a "name" and the fields of an estimate."""
    names = alt.Y("name:N", sort=None, title=None, axis=alt.Axis(labelLimit=LABEL_PIXELS))
    base = new_chart(rows[:_MOST_DOTS], title, height=alt.Step(_DOT_ROW_PIXELS)).encode(y=names)
    low = alt.X("low:Q", title=x_title, scale=alt.Scale(zero=False, nice=False, padding=16))
    intervals = base.mark_rule(strokeWidth=2).encode(low, x2="high:Q")
    dots = base.mark_point(filled=True, size=70, opacity=1).encode(x="value:Q")
    return intervals + dots


def trial_chart(trials: Sequence[CaseSummary], by_throughput: bool) -> Chart | None:
    """The best settings of a search, with the best one first."""
    if by_throughput:
        estimates = [(case, case.items_per_s or case.throughput_per_s) for case in trials]
        unit = 1.0
        axis_title = "items a second" if any(case.items_per_s for case in trials) else "runs a second"
    else:
        estimates = [(case, case.latency_s.median) for case in trials]
        time_unit = unit_for([median.value for _, median in estimates if median])
        unit = time_unit.seconds
        axis_title = time_unit.latency_title
    measured = [(case.label.replace("=True", ""), estimate) for case, estimate in estimates if estimate]
    measured.sort(key=lambda trial: trial[1].value, reverse=by_throughput)
    rows = [{"name": printable(label), **estimate_fields(estimate, unit)} for label, estimate in measured]
    return dot_chart(rows[:_MOST_TRIALS], "The best of the quick trials", axis_title) if rows else None


def ratio_chart(summary: Summary, fail_above: float | None) -> Chart:
    """A dot for each comparison, with dashed lines at 1 and at the gate's limit."""
    rows = [
        {"name": printable(summary.cases[comparison.case].label), **estimate_fields(comparison.ratio)}
        for comparison in summary.comparisons
        if comparison.ratio
    ]
    dots = dot_chart(rows, f"Ratio to the base, with {confidence(summary)} intervals", "ratio (below 1 is faster)")
    marked_ratios = [1, 1 + fail_above] if fail_above else [1]
    return dots + dashed_lines(marked_ratios).encode(x="value:Q")


def budget_chart(summary: Summary) -> Chart | None:
    """Each figure over its limit, which puts times, sizes and rates on one axis."""
    rows = [
        {
            "name": printable(f"{summary.cases[result.case].label}: {result.budget}"),
            **estimate_fields(result.figure, read_budget(result.budget).limit),
        }
        for result in summary.budgets
        if result.figure
    ]
    if not rows:
        return None
    return dot_chart(rows, "Figures against their limits", "times the limit") + dashed_lines([1]).encode(x="value:Q")
