"""Which of an optimisation's candidates may win, and whether the confirmation bore the winner out."""

import math

from ortperf.analysis import searches
from ortperf.analysis.outputs.agreement import cosine_shortfall
from ortperf.analysis.timing.ratios import is_shown_below
from ortperf.analysis.timing.rounds import timed_rounds
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.plan import Case, Plan, Study
from ortperf.schema.summary import CaseSummary, Check, Comparison, Summary
from ortperf.units import in_words

_SAME_COSINE = 0.99999  # Reordered float arithmetic stays above this.
_CLEARLY_FASTER = 0.98  # The whole interval must lie below this ratio.
_CLEARLY_QUICKER_LOAD = 0.75
_NOT_SLOWER = 1.05
_LEAST_LOAD_SAVING_S = 0.04
# A candidate's cost is the logarithm of its ratio, plus these. So the simpler of two equal ones wins.
_COST_OF_A_REMEDY = 0.02
_COST_OF_LOSS = 0.05

_UNMEASURED_ERROR = "changes the numbers, and its error could not be measured"


def _changes_numbers(case: Case, comparison: Comparison) -> bool:
    """Whatever its remedies claim, a candidate whose outputs differ does."""
    differs = not comparison.output_mismatch and cosine_shortfall(comparison, _SAME_COSINE) is not None
    return bool(case.treatment and case.treatment.lossy) or differs


def _obstacle(planned: Case, case: CaseSummary, comparison: Comparison, study: Study) -> str | None:
    """Why a candidate may not win, however fast it is."""
    treatment = planned.treatment
    assert treatment
    if unallowed := [name for name in treatment.restrictions if name not in study.allow]:
        flags = " ".join(f"--allow {name}" for name in unallowed)
        return f"{in_words([treatment.restrictions[name] for name in unallowed])}: needs {flags}"
    if comparison.gives_non_finite or (comparison.output_mismatch and not treatment.changes_outputs):
        return f"its outputs are unlike the original's: {comparison.output_mismatch}"
    if case.outputs == "differ" and not treatment.changes_outputs:
        return "its outputs are beyond --atol and --rtol"
    if not comparison.sets_checked and not study.interrupted:
        return "its outputs could not be checked"
    if not _changes_numbers(planned, comparison):
        return None
    if study.min_cosine is None:
        return "changes the numbers: needs --min-cosine"
    if comparison.cosine is not None and comparison.cosine < study.min_cosine:
        return f"its cosine is below {study.min_cosine:g}"
    if cosine_shortfall(comparison, study.min_cosine) and not comparison.output_mismatch:
        return "it changes the scale of an output"
    if comparison.unchecked or comparison.output_mismatch:
        return _UNMEASURED_ERROR
    return None


def _saves_load_time(comparison: Comparison, summary: Summary) -> bool:
    """Worth a new file only where loading was diagnosed as slow."""
    load = summary.cases[comparison.base].load_s
    if not any(finding.code == "slow-load" for finding in summary.findings) or not load or not comparison.load_ratio:
        return False
    is_quicker = comparison.load_ratio.value < _CLEARLY_QUICKER_LOAD
    saving_s = load.value * (1 - comparison.load_ratio.value)
    return is_quicker and saving_s > _LEAST_LOAD_SAVING_S


def _promise(comparison: Comparison, summary: Summary) -> float | None:
    """The lower the better. None for a candidate that seems to gain nothing."""
    ratio = comparison.ratio
    if ratio is None:
        return None
    if comparison.load_ratio and _saves_load_time(comparison, summary) and (ratio.low or 0) < 1:
        return min(0, math.log(ratio.value)) + math.log(comparison.load_ratio.value)
    return math.log(ratio.value) if ratio.value < _CLEARLY_FASTER else None


def ranked_candidates(measurement: Measurement, summary: Summary) -> list[int]:
    """Those that may win and seem to gain something, the likeliest first."""
    costs = {}
    for comparison in summary.comparisons:
        treatment = measurement.plan.cases[comparison.case].treatment
        case = summary.cases[comparison.case]
        promise = _promise(comparison, summary)
        if treatment and case.status == "ok" and not case.obstacle and promise is not None:
            costs[comparison.case] = promise + _COST_OF_A_REMEDY * len(treatment.remedies) + _COST_OF_LOSS * case.lossy
    return sorted(costs, key=costs.__getitem__)


def is_confirmed(confirmation: Comparison, summary: Summary) -> bool:
    if is_shown_below(confirmation.ratio, _CLEARLY_FASTER):
        return True
    ratio = confirmation.ratio
    is_as_fast = ratio is not None and (ratio.low or 0) < 1 and ratio.value < _NOT_SLOWER
    return is_as_fast and _saves_load_time(confirmation, summary) and is_shown_below(confirmation.load_ratio, 1)


def _add_confirmed_errors(screening: Comparison, confirmation: Comparison) -> None:
    """The confirmation checks more data sets, so the table shows the worse of the two."""
    if confirmation.cosine is not None and screening.cosine is not None and confirmation.cosine < screening.cosine:
        screening.cosine = confirmation.cosine
        screening.error_places["cosine"] = confirmation.error_places["cosine"]
    is_better_founded = (confirmation.sets_checked or 0) >= (screening.sets_checked or 0)
    if confirmation.top1_agreement is not None and is_better_founded:
        screening.top1_agreement = confirmation.top1_agreement
        screening.top1_rows = confirmation.top1_rows


def _confirmation_obstacle(planned: Case, case: CaseSummary, confirmation: Comparison, study: Study) -> str | None:
    if case.error:
        return None if study.interrupted else "it failed when it was measured again"
    if obstacle := _obstacle(planned, case, confirmation, study):
        return obstacle
    return None if study.interrupted or _has_all_outputs(confirmation, study) else "its outputs could not be checked"


def _has_all_outputs(confirmation: Comparison, study: Study) -> bool:
    """Under a limit on the outputs that is every data set, and otherwise a sample."""
    has_limit = study.min_cosine is not None or study.check_outputs
    return confirmation.checked_all if has_limit else bool(confirmation.sets_checked)


def judge_candidates(measurement: Measurement, summary: Summary, all_cases: list[CaseSummary]) -> Check:
    """Labels the candidates, and sets `summary.best`: the one whose confirmation holds, or else the original.

    `all_cases` also has those that only helped to judge them.
    """
    plan = measurement.plan
    study = plan.study
    by_case = measurement.by_case()
    confirmations = [comparison for comparison in summary.comparisons if not plan.cases[comparison.case].is_main]
    summary.comparisons = [comparison for comparison in summary.comparisons if plan.cases[comparison.case].is_main]
    for case, planned in zip(summary.cases, plan.cases, strict=False):
        if planned.treatment:
            case.remedy = "+".join(planned.treatment.remedies)
    latest = {}  # For each candidate, its last comparison and the rounds of that.
    for comparison in summary.comparisons:
        case = summary.cases[comparison.case]
        planned = plan.cases[comparison.case]
        case.lossy = _changes_numbers(planned, comparison)
        case.obstacle = None if case.error else _obstacle(planned, case, comparison, study)
        latest[comparison.case] = comparison, timed_rounds(by_case[comparison.case])

    summary.best = 0 if summary.cases[0].status == "ok" else None
    for confirmation in confirmations:
        helper = confirmation.case
        confirmation.base = 0
        confirmation.case = index = plan.cases[helper].helps or 0
        summary.confirmation = confirmation
        case = summary.cases[index]
        case.lossy |= _changes_numbers(plan.cases[index], confirmation)
        case.obstacle = case.obstacle or _confirmation_obstacle(
            plan.cases[index], all_cases[helper], confirmation, study
        )
        _add_confirmed_errors(latest[index][0], confirmation)
        if confirmation.ratio and not study.interrupted:
            latest[index] = confirmation, timed_rounds(by_case[helper])
        if is_confirmed(confirmation, summary) and not case.obstacle and _has_all_outputs(confirmation, study):
            summary.best = index
    return _search_check(plan, summary, latest)


def _search_check(plan: Plan, summary: Summary, latest: dict[int, tuple[Comparison, list[Replicate]]]) -> Check:
    if summary.best:
        return searches.search_check("pass", summary.best, f"{summary.cases[summary.best].label} is confirmed.")
    candidates = summary.cases[1:]
    if candidates and not plan.study.interrupted and all(case.error for case in candidates):
        cause = (candidates[0].error or "").splitlines()[0]
        return searches.search_check("error", None, f"no candidate could be made and measured. {cause}")

    ratios = {index: found.ratio.value for index, (found, _) in latest.items() if found.ratio}
    promising = [
        index for index in sorted(ratios, key=ratios.__getitem__) if searches.may_still_win(latest[index][0].ratio)
    ]
    for index in promising:
        if not summary.cases[index].obstacle:
            return searches.unconfirmed(plan, summary.cases[index].label, *latest[index])
    for index in promising:
        if summary.cases[index].obstacle == _UNMEASURED_ERROR:
            message = f"{summary.cases[index].label} may be faster, but its outputs cannot be held to --min-cosine."
            return searches.search_check("undecided", index, f"{message} {latest[index][0].unchecked or ''}".strip())
    if plan.study.untried:
        return searches.untried(plan, "candidate")
    if plan.study.interrupted or plan.study.errors or summary.best is None:
        return searches.search_check("undecided", None, "no candidate is confirmed.")
    return searches.search_check("pass", 0, "no allowed remedy is clearly better than the original.")
