"""Judges budgets on intervals: one is met or missed only if the whole interval says so."""

from ortperf.schema.budgets import Budget
from ortperf.schema.metrics import METRICS
from ortperf.schema.plan import Case, Plan
from ortperf.schema.summary import PERCENTILES, BudgetResult, CaseSummary, Estimate, GateOutcome, Summary

_UNSETTLED_QUEUE = ("overloaded", "near-capacity")  # The codes of findings.


def _figure(budget: Budget, planned: Case, case: CaseSummary) -> Estimate | None:
    if budget.name == "file_size":
        return Estimate(value=planned.size_bytes, low=planned.size_bytes, high=planned.size_bytes)
    if budget.name == "real_time_factor":
        return case.stream.real_time_factor if case.stream else None
    return METRICS[budget.metric].of(case)


def _floor_of_percentile(budget: Budget, case: CaseSummary) -> float | None:
    """A percentile that has too few samples is at least as high as any lower one."""
    level = PERCENTILES.get(budget.metric)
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


def _judged_cases(plan: Plan, summary: Summary) -> list[int]:
    """A study that searches is judged on what it recommends."""
    if plan.study.kind in ("tune", "optimize") or (plan.study.objective and summary.best is not None):
        return [summary.best or 0]
    return [index for index, case in enumerate(plan.cases) if case.role == "measured"]


def _may_be_far_higher(budget: Budget, summary: Summary, index: int) -> bool:
    """The latency behind a queue that is still growing is only a lower bound."""
    is_latency = budget.metric in METRICS and METRICS[budget.metric].is_latency
    return is_latency and any(found.case == index and found.code in _UNSETTLED_QUEUE for found in summary.findings)


def judge_budgets(plan: Plan, summary: Summary) -> None:
    for index in _judged_cases(plan, summary):
        case = summary.cases[index]
        for budget in plan.cases[index].budgets:
            figure = None if case.error else _figure(budget, plan.cases[index], case)
            low, high = (figure.low, figure.high) if figure else (_floor_of_percentile(budget, case), None)
            if _may_be_far_higher(budget, summary, index):
                high = None
            outcome = "undecided" if case.error else _outcome(budget, low, high)
            summary.budgets.append(BudgetResult(case=index, budget=budget.text, outcome=outcome, figure=figure))
