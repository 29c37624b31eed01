"""What an optimisation recommends: the candidate whose confirmation holds, or else the original."""

from msgspec.structs import replace

from ortperf.analysis import checks, searches
from ortperf.analysis.diagnoses.selection import Needs
from ortperf.analysis.parts import Analysis, analyse
from ortperf.analysis.summary import summarise
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Case
from ortperf.schema.summary import CaseSummary, Check, Summary
from ortperf.studies.optimize.ranking import Candidate, judge_candidates

_NEEDS = Needs(precise_medians=False, settled_ratios=False)


def _labelled(case: CaseSummary, planned: Case, candidate: Candidate | None) -> CaseSummary:
    if candidate is None or planned.recipe is None:
        return case
    obstacle = candidate.obstacle.text if candidate.obstacle else None
    return replace(case, remedy="+".join(planned.recipe.remedies), lossy=candidate.is_lossy, obstacle=obstacle)


def _search_check(analysis: Analysis, candidates: dict[int, Candidate], best: int | None) -> Check:
    plan = analysis.plan
    cases = analysis.cases
    if best:
        return searches.search_check("pass", best, f"{cases[best].label} is confirmed.")
    errors = [error for index in candidates if (error := cases[index].error)]
    if errors and len(errors) == len(candidates) and not plan.study.interrupted:
        message = f"no candidate could be made and measured. {errors[0].splitlines()[0]}"
        return searches.search_check("error", None, message)

    ratios = {index: one.latest.ratio for index, one in candidates.items() if one.latest.ratio}
    promising = [index for index, ratio in ratios.items() if searches.may_still_win(ratio)]
    promising.sort(key=lambda index: ratios[index].value)
    for index in promising:
        if not (candidate := candidates[index]).obstacle:
            return searches.unconfirmed(plan, cases[index].label, candidate.latest, candidate.latest_rounds)
    for index in promising:
        if (obstacle := candidates[index].obstacle) and obstacle.is_open:
            message = f"{cases[index].label} may be faster, but its outputs cannot be held to --min-cosine."
            cause = candidates[index].latest.unchecked or ""
            return searches.search_check("undecided", index, f"{message} {cause}".strip())
    if plan.study.untried:
        return searches.untried(plan, "candidate")
    if plan.study.interrupted or plan.study.errors or best is None:
        return searches.search_check("undecided", None, "the search ended before any candidate showed a gain.")
    return searches.search_check("pass", 0, "no allowed remedy is clearly better than the original.")


def conclude(measurement: Measurement) -> Summary:
    analysis = analyse(measurement, _NEEDS)
    candidates = judge_candidates(analysis)
    confirmations = [candidate.confirmation for candidate in candidates.values() if candidate.confirmation]
    original = 0 if analysis.cases[0].status == "ok" else None
    best = next((index for index, candidate in candidates.items() if candidate.is_confirmed), original)
    shown = analysis._replace(
        cases=[
            _labelled(case, analysis.plan.cases[index], candidates.get(index))
            for index, case in enumerate(analysis.cases)
        ],
        comparisons=[candidates[index].screening for index in sorted(candidates)],
    )
    study_checks = [*checks.failure_checks(analysis, [0]), _search_check(analysis, candidates, best)]
    confirmation = confirmations[-1] if confirmations else None
    return summarise(shown, study_checks, judged=[best or 0], best=best, confirmation=confirmation)
