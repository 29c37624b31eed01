"""Which of several Cases to use under a latency objective, and whether any is shown to meet it."""

from collections.abc import Sequence

from msgspec.structs import replace

from ortperf.analysis.budgets import judge_budget
from ortperf.analysis.parts import Analysis
from ortperf.schema.budgets import Objective
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.checks import Check, GateOutcome


def work_rate(case: CaseSummary) -> float:
    """What a Case gets done in a second: its rate, or else its items or its runs."""
    if case.queueing:
        return case.queueing.rate_per_s
    rate = case.items_per_s or case.throughput_per_s
    return rate.value if rate else 0


def most_productive_within_objective(analysis: Analysis) -> int | None:
    meeting = [index for index, case in enumerate(analysis.cases) if case.meets_slo]
    return max(meeting, key=lambda index: work_rate(analysis.cases[index]), default=None)


def are_shown_to_miss(objective: Objective, analysis: Analysis, indexes: Sequence[int]) -> bool:
    """False for no Cases at all."""
    return bool(indexes) and all(
        analysis.has_finding(index, "overloaded")
        or judge_budget(objective.as_budget(), analysis, index).outcome == "fail"
        for index in indexes
    )


def objective_checks(analysis: Analysis, best: int | None, advice: str = "other settings") -> list[Check]:
    """It passes if the best Case is shown to meet the objective, and fails if all that were tried miss it."""
    objective = analysis.plan.study.objective
    if objective is None:
        return []

    def checks(outcome: GateOutcome, message: str) -> list[Check]:
        check = Check(kind="objective", outcome=outcome, case=best, asked=str(objective), message=message)
        return [replace(check, needs_time=outcome == "undecided")]

    tried = [index for index, case in enumerate(analysis.plan.cases) if analysis.plan.objective_of(case)]
    if best is not None and analysis.cases[best].meets_slo:
        among = ", and of those that are shown to, it gets the most done" if len(tried) > 1 else ""
        return checks("pass", f"{analysis.cases[best].label} meets {objective}{among}.")
    ran = [index for index in tried if analysis.cases[index].runs]
    if not analysis.plan.study.untried and are_shown_to_miss(objective, analysis, ran):
        return checks("fail", f"nothing that was tried meets {objective}. Try {advice}, or a looser objective.")
    return checks("undecided", f"nothing that was tried is shown to meet {objective}. Raise --max-time.")
