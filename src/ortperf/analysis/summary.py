"""Builds a Summary, once, from an Analysis and from what a study concludes of it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from ortperf.analysis import checks, emulation
from ortperf.analysis.budgets import applies_to, budget_check, judge_budget
from ortperf.analysis.outcome import outcome_of, worst_first
from ortperf.analysis.parts import Analysis, analyse
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.checks import Check
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import MEASURED, Plan, Study
from ortperf.schema.summary import Summary


def _common_commit(plan: Plan) -> str | None:
    commits = {case.model.commit for case in plan.cases} - {None}
    return commits.pop() if len(commits) == 1 else None


def _shown_cases(analysis: Analysis) -> list[CaseSummary]:
    """The helpers at the end of the Plan are left out, so the other Cases keep their indexes."""
    own = [index for index, case in enumerate(analysis.plan.cases) if case.helps is None]
    return analysis.cases[: own[-1] + 1] if own else analysis.cases


def by_median(analysis: Analysis) -> list[int]:
    """The main Cases that did not fail, the fastest first. Equal medians are ranked by label."""
    ranks = {
        index: (case.latency_s.median.value, case.label)
        for index, case in enumerate(analysis.cases)
        if analysis.plan.cases[index].is_main and case.status == "ok" and case.latency_s.median
    }
    return sorted(ranks, key=ranks.__getitem__)


def _study_notes(study: Study) -> Iterator[str]:
    yield from study.notes
    if study.cannot_repeat:
        yield study.cannot_repeat
    if study.interrupted:
        yield "Interrupted: this is what had been measured by then."
    elif study.unfinished:
        yield "Unfinished: this was saved while the sweep ran. Repeat its command with --resume."


def _unless_emulated(check: Check, analysis: Analysis) -> Check:
    """A study's own answer on speed does not stand under emulation."""
    is_emulated = any(case.is_emulated and case.runs for case in analysis.cases)
    if not is_emulated or check.kind not in ("objective", "search") or check.outcome == "error":
        return check
    message = f"{check.asked} is not shown. {emulation.UNDECIDED}"
    return replace(check, outcome="undecided", message=message, needs_time=False)


def summarise(
    analysis: Analysis, study_checks: Iterable[Check], judged: Sequence[int] | None = None, **answer: Any
) -> Summary:
    """Adds the Checks that no study may leave out: its end, --fail-above, and the budgets of the `judged` Cases.

    By default those are the Cases that the user asked about. `answer` has the study's own fields of the Summary.
    """
    plan = analysis.plan
    measured = plan.with_role(MEASURED)
    budgets = [
        judge_budget(budget, analysis, index)
        for index in (measured if judged is None else judged)
        for budget in plan.cases[index].budgets
        if applies_to(budget, analysis, index)
    ]
    all_checks = worst_first(
        [
            *checks.ending_checks(analysis),
            *(_unless_emulated(check, analysis) for check in study_checks),
            *checks.speed_checks(analysis, measured),
            *(budget_check(result, analysis) for result in budgets),
        ]
    )
    ranked = by_median(analysis)
    queues = [case.queueing for case in analysis.cases if case.queueing]
    return Summary(
        cases=_shown_cases(analysis),
        outcome=outcome_of(all_checks),
        checks=all_checks,
        comparisons=analysis.comparisons,
        gate=checks.overall_gate(analysis, all_checks),
        budgets=budgets,
        fastest=ranked[0] if len(ranked) > 1 else None,
        slowest=ranked[-1] if len(ranked) > 1 else None,
        lateness_p99_s=max(filter(None, (queue.lateness_p99_s for queue in queues)), default=None),
        findings=analysis.findings,
        notes=list(dict.fromkeys([*analysis.notes, *_study_notes(plan.study)])),
        date=plan.study.started_at or None,
        commit=_common_commit(plan),
        **answer,
    )


def usual_checks(analysis: Analysis, allows_failures: bool = False) -> Iterator[Check]:
    """That every main Case runs, or else that some do, and that outputs keep their limits."""
    yield from checks.failure_checks(analysis, checks.cases_that_must_run(analysis, allows_failures))
    yield from checks.output_checks(analysis, analysis.plan.with_role(MEASURED))


def conclude(measurement: Measurement) -> Summary:
    """For a study that concludes nothing of its own."""
    analysis = analyse(measurement)
    plan = analysis.plan
    partnered = {index for pair in plan.study.pairs for index in pair}
    lonely = [plan.cases[index].label for index in plan.main_cases() if index not in partnered]
    if partnered and lonely:
        note = f"These cases have no partner, and are not compared: {'; '.join(lonely)}."
        analysis = analysis._replace(notes=[*analysis.notes, note])
    return summarise(analysis, usual_checks(analysis))
