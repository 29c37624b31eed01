"""The report of a suite: one table, with a row for each thing that was checked."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ortperf.report import phrases
from ortperf.report.budgets import OUTCOME_WORDS, measured_text
from ortperf.report.document import Document, Table
from ortperf.report.views.compare import span
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Case
from ortperf.schema.summary import Comparison, Summary
from ortperf.units import duration, given_percent, in_words, plural

if TYPE_CHECKING:
    from ortperf.report.charts.style import Chart

_FAILED = "FAILED"
_NO_OUTCOME = "-"
_MISSES_TOLD = 3  # The table has them all.


def _change_row(comparison: Comparison, base: Case, case: Case) -> list[str]:
    limit = f"under +{given_percent(case.fail_above)}" if case.fail_above else "time"
    ratio = comparison.ratio
    change = f"{ratio.value - 1:+.1%} ({span(ratio)})" if ratio else "not measured"
    if comparison.gate_reason:
        change += f", but {comparison.gate_reason}"
    against = base.standing.replace("at ", "against ", 1) or f"against {base.label}"
    return [f"{limit} {against}", change, OUTCOME_WORDS[comparison.gate] if comparison.gate else comparison.verdict]


def _checks_of(measurement: Measurement, summary: Summary, index: int) -> Iterator[list[str]]:
    """What was checked, what was measured, and the outcome."""
    cases = measurement.plan.cases
    case = summary.cases[index]
    if case.error:
        yield ["it runs", "no", _FAILED]
        return
    if case.outputs == "differ":
        yield ["outputs", "differ", _FAILED]
    if cases[index].role == "old-version":
        return
    budgets = [result for result in summary.budgets if result.case == index]
    for result in budgets:
        yield [result.budget, measured_text(result), OUTCOME_WORDS[result.outcome]]
    if comparison := summary.comparison_of(index):
        yield _change_row(comparison, cases[comparison.base], cases[index])
    elif not budgets and cases[index].role == "measured":
        yield ["median", phrases.with_error(case.latency_s.median, duration), _NO_OUTCOME]
    if cases[index].standing:
        yield ["the model", cases[index].standing, _NO_OUTCOME]


def _may_settle_with_time(summary: Summary) -> bool:
    """Two sides that did different work stay undecided, however long they are timed."""
    gates = [comparison.gate for comparison in summary.comparisons if not comparison.different_work]
    return "undecided" in [*gates, *(budget.outcome for budget in summary.budgets)]


def _conclusions(rows: list[list[str]], summary: Summary) -> Iterator[str]:
    subjects = {_FAILED: "Failed", OUTCOME_WORDS["fail"]: "Over a limit", OUTCOME_WORDS["undecided"]: "Undecided"}
    outcomes = [row[-1] for row in rows]
    for outcome, subject in subjects.items():
        if names := list(dict.fromkeys(row[0] for row in rows if row[-1] == outcome)):
            needs_time = subject == "Undecided" and _may_settle_with_time(summary)
            advice = " More time may settle that: raise max_time." if needs_time else ""
            yield f"{subject}: {in_words(names)}.{advice}"
    missed = [row for row in rows if row[-1] == OUTCOME_WORDS["fail"]]
    for benchmark, check, measured, _ in missed[:_MISSES_TOLD]:
        yield f"{benchmark} needs {check}, and measured {measured}."
    if set(subjects).isdisjoint(outcomes):
        met = outcomes.count(OUTCOME_WORDS["pass"])
        yield f"All is well: {plural(met, 'limit')} met." if met else "All ran. No limit was there to check."


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    rows = [
        [case.label, *cells]
        for index, case in enumerate(summary.cases)
        if measurement.plan.cases[index].is_main
        for cells in _checks_of(measurement, summary, index)
    ]
    facts = [
        fact for fact in phrases.setting_facts(measurement, summary) if fact[0] in ("Runtime", "Machine", "Device")
    ]
    table = Table.of_text(["benchmark", "check", "measured", "outcome"], rows)
    return Document("Performance check", list(_conclusions(rows, summary)), [table], facts=facts)


def charts(measurement: Measurement, summary: Summary) -> "list[Chart | None]":
    from ortperf.report.charts.cases import sweep_chart
    from ortperf.report.charts.dots import budget_chart, ratio_chart

    charts = [ratio_chart(summary, None) if summary.comparisons else None, budget_chart(summary)]
    return charts if any(chart is not None for chart in charts) else [sweep_chart(summary)]
