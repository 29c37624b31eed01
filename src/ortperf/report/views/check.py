"""The report of a suite: one table, with a row for each thing that was checked."""

from collections.abc import Iterator

from ortperf.report import phrases
from ortperf.report.document import Chart, Document, Table
from ortperf.report.quality import detail_tables
from ortperf.report.views.compare import answer_change
from ortperf.schema import figures
from ortperf.schema.checks import Outcome
from ortperf.schema.measurement import Measurement
from ortperf.schema.metrics import METRICS
from ortperf.schema.plan import MEASURED
from ortperf.schema.summary import Summary
from ortperf.units import duration

_NO_OUTCOME = "-"
_OUTCOME_CELLS: dict[Outcome, str] = {
    "pass": "met",
    "fail": "MISSED",
    "undecided": "undecided",
    "incomplete": "not run",
    "error": "FAILED",
}


def _rows_of(measurement: Measurement, summary: Summary, index: int) -> Iterator[list[str]]:
    """What was checked, what was measured, and the outcome."""
    planned = measurement.plan.cases[index]
    case = summary.cases[index]
    checks = [check for check in summary.checks if check.case == index]
    if case.error:
        has_failed = any(check.outcome == "error" for check in checks)
        yield ["it runs", "no", _OUTCOME_CELLS["error" if has_failed else "incomplete"]]
        return
    if planned.role != MEASURED:
        return
    for check in checks:
        yield [check.asked, check.measured, _OUTCOME_CELLS[check.outcome]]
    comparison = summary.comparison_of(index)
    if comparison and comparison.gate is None:
        yield [
            f"time against {summary.cases[comparison.base].label}",
            figures.percent_change(comparison.ratio),
            comparison.verdict,
        ]
    elif not checks:
        yield ["median", figures.with_error(case.latency_s.median, duration), _NO_OUTCOME]
    if comparison and planned.max_loss is None and case.quality and case.quality.loss:
        yield ["loss", figures.with_interval(case.quality.loss, figures.share), _NO_OUTCOME]
    for metric in METRICS.values():
        is_unlimited = metric.holder == "quality" and all(budget.metric != metric for budget in planned.budgets)
        if is_unlimited and not metric.is_against_base and (estimate := metric.of(case)):
            yield [metric.label, figures.with_interval(estimate, figures.FORMATTERS[metric.unit]), _NO_OUTCOME]
    if planned.standing and planned.old_version != "unknown":
        yield ["the model", planned.standing, _NO_OUTCOME]


def _changed_answers(measurement: Measurement, summary: Summary) -> Iterator[str]:
    """A limit on speed alone passes a model that gives other answers."""
    for comparison in summary.comparisons:
        planned = measurement.plan.cases[comparison.case]
        is_held = (
            measurement.plan.requires_check(comparison.case)
            or planned.max_loss is not None
            or any(budget.metric.holder == "quality" for budget in planned.budgets)
        )
        if not is_held and (how := answer_change(measurement, comparison)):
            label = summary.cases[comparison.case].label
            yield f"The answers of {label} changed: {how}. No limit holds them: add max_loss, min_cosine or atol."


def _limits_left_out(measurement: Measurement) -> Iterator[str]:
    """A pass says nothing of the limits that need an old version, where there was none to compare with."""
    for case in measurement.plan.cases:
        if case.role == MEASURED and case.standing and case.old_version in (None, "broken"):
            yield f"{case.label} was not held to an old version: its model {case.standing}."


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    rows = [
        [case.label, *cells]
        for index, case in enumerate(summary.cases)
        if measurement.plan.cases[index].is_main
        for cells in _rows_of(measurement, summary, index)
    ]
    facts = [
        fact for fact in phrases.setting_facts(measurement, summary) if fact[0] in ("Runtime", "Machine", "Device")
    ]
    table = Table.of_text(["benchmark", "check", "measured", "outcome"], rows)
    report = Document("Performance check", tables=[table], facts=facts, shows_checks=True)
    report.tables += detail_tables(
        summary,
        [
            check.case
            for check in summary.checks
            if check.kind == "quality" and check.outcome == "fail" and check.case is not None
        ],
        roomy,
    )
    report.warnings = [*_changed_answers(measurement, summary), *_limits_left_out(measurement)]
    return report


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.cases import sweep_chart
    from ortperf.report.charts.dots import budget_chart, ratio_chart

    charts = [ratio_chart(summary, None) if summary.comparisons else None, budget_chart(summary)]
    return charts if any(chart is not None for chart in charts) else [sweep_chart(summary)]
