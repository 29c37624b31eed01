"""Judges budgets on intervals: one is met or missed only if the whole interval says so."""

import math

from ortperf.analysis import emulation
from ortperf.analysis.checks import VERBS
from ortperf.analysis.parts import Analysis
from ortperf.schema import figures
from ortperf.schema.budgets import Budget, read_budget
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.checks import BudgetResult, Check, GateOutcome
from ortperf.schema.estimate import Estimate
from ortperf.schema.metrics import METRICS

_WIDEST_PROCESS_FACTOR = 3  # Another process may be this many times faster than the fastest run of a single round.


def _floor_without_interval(budget: Budget, case: CaseSummary) -> float | None:
    """A latency is at least as high as any lower percentile, and is hardly far below the fastest run."""
    if not budget.metric.is_latency or case.latency_s.min is None:
        return None
    level = budget.metric.level or 0
    lower = [metric.of(case) for metric in METRICS.values() if metric.is_latency and 0 < (metric.level or 0) < level]
    floors = [estimate.low for estimate in lower if estimate and estimate.low]
    return max(floors, default=case.latency_s.min.value / _WIDEST_PROCESS_FACTOR)


def _outcome(budget: Budget, low: float | None, high: float | None) -> GateOutcome:
    if high is not None and high < budget.limit:
        return "pass" if budget.is_upper_limit else "fail"
    if low is not None and low > budget.limit:
        return "fail" if budget.is_upper_limit else "pass"
    return "undecided"


def _may_be_far_higher(budget: Budget, analysis: Analysis, index: int) -> bool:
    """The latency behind a queue that is still growing is only a lower bound."""
    return budget.metric.includes_wait and analysis.has_finding(index, "overloaded", "near-capacity")


def _quality_outcome(budget: Budget, case: CaseSummary) -> GateOutcome:
    """The data set is the test, so the estimate decides. Examples without an answer cannot help to pass."""
    found = budget.metric.of(case)
    if case.quality and case.quality.non_finite:
        return "fail"
    if found is None or case.quality is None:
        return "undecided"
    if math.isclose(found.value, budget.limit):
        outcome: GateOutcome = "pass" if "=" in budget.text else "fail"
    else:
        outcome = _outcome(budget, found.value, found.value)
    return "undecided" if outcome == "pass" and case.quality.unjudged else outcome


def applies_to(budget: Budget, analysis: Analysis, index: int) -> bool:
    """The first Case has no figure that compares answers with its own."""
    is_base = any(comparison.base == index for comparison in analysis.comparisons)
    return not (is_base and budget.metric.is_against_base)


def _is_of_emulation(budget: Budget, case: CaseSummary) -> bool:
    return case.is_emulated and budget.metric.holder != "quality" and budget.metric.aggregation != "file-size"


def judge_budget(budget: Budget, analysis: Analysis, index: int) -> BudgetResult:
    case = analysis.cases[index]
    if case.error:
        return BudgetResult(case=index, budget=budget.text, outcome="undecided")
    found = budget.metric.of(case)
    if _is_of_emulation(budget, case):
        return BudgetResult(case=index, budget=budget.text, outcome="undecided", figure=found)
    low, high = (
        (found.low, found.high) if found and found.low is not None else (_floor_without_interval(budget, case), None)
    )
    if _may_be_far_higher(budget, analysis, index):
        high = None
    if budget.metric.holder == "quality":
        return BudgetResult(case=index, budget=budget.text, outcome=_quality_outcome(budget, case), figure=found)
    return BudgetResult(case=index, budget=budget.text, outcome=_outcome(budget, low, high), figure=found)


def _measured_text(budget: Budget, found: Estimate | None) -> str:
    """Such as '21.2 ms (20.9 ms to 21.6 ms)'."""
    if found is None:
        return "too few runs" if budget.metric.aggregation == "quantile" else "no figure"
    formatter = figures.FORMATTERS[budget.metric.unit]
    value = formatter(found.value)
    if budget.metric.holder == "quality":
        return figures.with_interval(found, formatter)
    if found.low is None and found.high is None:
        return f"{value} (one round gives no interval)"
    ends = {formatter(end) for end in (found.low, found.high) if end is not None}
    return value if ends <= {value} else f"{value} ({figures.interval(found, formatter)})"


def _obstacle(budget: Budget, result: BudgetResult, analysis: Analysis) -> str | None:
    """What keeps a budget undecided, unless that is only a lack of time."""
    if analysis.cases[result.case].error:
        return "It did not run."
    if _is_of_emulation(budget, analysis.cases[result.case]):
        return emulation.UNDECIDED
    if budget.metric.holder == "quality":
        quality = analysis.cases[result.case].quality
        advice = "It needs a task that has it, and labels or a model to compare with."
        return (quality and quality.unjudged) or f"There is no {budget.metric.label} here. {advice}"
    if result.figure is None and budget.metric.aggregation != "quantile":
        advice = " Give --hop." if budget.metric.holder == "stream" else ""
        return f"This model gives no {budget.metric.label} here.{advice}"
    return None


def budget_check(result: BudgetResult, analysis: Analysis) -> Check:
    budget = read_budget(result.budget)
    label = analysis.cases[result.case].label
    measured = _measured_text(budget, result.figure)
    message = f"{label} {VERBS[result.outcome]} {budget.text}, with {measured}."
    obstacle = _obstacle(budget, result, analysis) if result.outcome == "undecided" else None
    needs_time = result.outcome == "undecided" and not obstacle
    if obstacle:
        message += f" {obstacle}"
    elif needs_time and _may_be_far_higher(budget, analysis, result.case):
        message += " Its queue may still be growing. Test a lower rate, or for longer."
    elif needs_time:
        message += " More time may settle it: raise --max-time."
    return Check(
        kind="budget",
        outcome=result.outcome,
        case=result.case,
        asked=budget.text,
        measured=measured,
        message=message,
        needs_time=needs_time,
    )
