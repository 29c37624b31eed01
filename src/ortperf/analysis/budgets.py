"""Judges budgets on intervals: one is met or missed only if the whole interval says so."""

from ortperf.analysis.checks import VERBS
from ortperf.analysis.parts import Analysis
from ortperf.schema import figures
from ortperf.schema.budgets import Budget, read_budget
from ortperf.schema.summary import PERCENTILES, BudgetResult, CaseSummary, Check, Estimate, GateOutcome


def _floor_of_percentile(budget: Budget, case: CaseSummary) -> float | None:
    """A percentile that has too few samples is at least as high as any lower one."""
    level = PERCENTILES.get(budget.metric.name)
    if level is None:
        return None
    lower = [case.latency_s.median, *(case.latency_s[name] for name, other in PERCENTILES.items() if other < level)]
    return max((estimate.low for estimate in lower if estimate and estimate.low), default=None)


def _outcome(budget: Budget, low: float | None, high: float | None) -> GateOutcome:
    if high is not None and high < budget.limit:
        return "pass" if budget.is_upper_limit else "fail"
    if low is not None and low > budget.limit:
        return "fail" if budget.is_upper_limit else "pass"
    return "undecided"


def _may_be_far_higher(budget: Budget, analysis: Analysis, index: int) -> bool:
    """The latency behind a queue that is still growing is only a lower bound."""
    return budget.metric.is_latency and analysis.has_finding(index, "overloaded", "near-capacity")


def judge_budget(budget: Budget, analysis: Analysis, index: int) -> BudgetResult:
    case = analysis.cases[index]
    if case.error:
        return BudgetResult(case=index, budget=budget.text, outcome="undecided")
    found = budget.metric.of(case)
    low, high = (found.low, found.high) if found else (_floor_of_percentile(budget, case), None)
    if _may_be_far_higher(budget, analysis, index):
        high = None
    return BudgetResult(case=index, budget=budget.text, outcome=_outcome(budget, low, high), figure=found)


def _measured_text(budget: Budget, found: Estimate | None) -> str:
    """Such as '21.2 ms (20.9 ms to 21.6 ms)'."""
    if found is None:
        return "too few runs" if budget.metric.name in PERCENTILES else "no figure"
    formatter = figures.FORMATTERS[budget.metric.unit]
    value = formatter(found.value)
    if found.low is None and found.high is None:
        return f"{value} (one round gives no interval)"
    ends = {formatter(end) for end in (found.low, found.high) if end is not None}
    return value if ends <= {value} else f"{value} ({figures.interval(found, formatter)})"


def _what_would_decide(budget: Budget, result: BudgetResult, analysis: Analysis) -> str:
    if analysis.cases[result.case].error:
        return "It did not run."
    if _may_be_far_higher(budget, analysis, result.case):
        return "Its queue may still be growing. Test a lower rate, or for longer."
    if result.figure is None and budget.metric.name not in PERCENTILES:
        advice = " Give --hop." if budget.metric.holder == "stream" else ""
        return f"This model gives no {budget.metric.label} here.{advice}"
    return "More time may settle it: raise --max-time."


def budget_check(result: BudgetResult, analysis: Analysis) -> Check:
    budget = read_budget(result.budget)
    label = analysis.cases[result.case].label
    measured = _measured_text(budget, result.figure)
    message = f"{label} {VERBS[result.outcome]} {budget.text}, with {measured}."
    if result.outcome == "undecided":
        message += f" {_what_would_decide(budget, result, analysis)}"
    return Check(
        kind="budget", outcome=result.outcome, case=result.case, asked=budget.text, measured=measured, message=message
    )
