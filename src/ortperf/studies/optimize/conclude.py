"""What an optimisation recommends: the candidate whose confirmation holds, or else the original."""

from collections.abc import Iterator

from msgspec.structs import replace

from ortperf.analysis import checks, searches
from ortperf.analysis.diagnoses.quality import few_examples
from ortperf.analysis.diagnoses.selection import Needs
from ortperf.analysis.parts import Analysis, analyse
from ortperf.analysis.rounds import inspected
from ortperf.analysis.summary import summarise
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.checks import Check
from ortperf.schema.findings import Finding
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary
from ortperf.studies.optimize.ranking import Candidate, as_shown, judge_candidates

_NEEDS = Needs(precise_medians=False, settled_ratios=False)


def _cases_shown(analysis: Analysis, candidates: dict[int, Candidate]) -> list[CaseSummary]:
    """The answers of a candidate that was measured again are those on the data for confirming."""
    cases = list(analysis.cases)
    for index, candidate in candidates.items():
        recipe = analysis.plan.cases[index].recipe
        assert recipe
        cases[index] = replace(
            cases[index],
            remedy="+".join(recipe.remedies),
            lossy=candidate.is_lossy,
            obstacle=candidate.obstacle.text if candidate.obstacle else None,
            quality=analysis.cases[candidate.latest.case].quality,
        )
        if candidate.is_confirmed:
            cases[0] = replace(cases[0], quality=analysis.cases[candidate.latest.base].quality)
    return cases


def _winner_findings(analysis: Analysis, best: int, case: CaseSummary) -> Iterator[Finding]:
    split = analysis.plan.study.search.split
    if case.lossy and case.quality and split:
        share = split.confirming / (split.calibrating + split.choosing + split.confirming)
        if message := few_examples(analysis.plan.cases[best], case, case.quality, share):
            yield Finding(code="few-examples", message=message, case=best)


def _search_check(analysis: Analysis, candidates: dict[int, Candidate], best: int | None) -> Check:
    plan = analysis.plan
    cases = analysis.cases
    if best:
        return searches.search_check("pass", best, f"{cases[best].label} is confirmed.")
    errors = [error for index in candidates if (error := cases[index].error)]
    if errors and len(errors) == len(candidates) and not plan.study.interrupted:
        message = f"no candidate could be made and measured. {errors[0].splitlines()[0]}"
        return searches.search_check("error", None, message)
    if analysis.replicates[0] and (error := inspected(analysis.replicates[0]).check_error):
        return searches.search_check("error", None, f"the answers could not be judged. {error.splitlines()[0]}")

    ratios = {index: one.latest.ratio for index, one in candidates.items() if one.latest.ratio}
    promising = [index for index, ratio in ratios.items() if searches.may_still_win(ratio)]
    promising.sort(key=lambda index: ratios[index].value)
    for index in promising:
        if not (candidate := candidates[index]).obstacle:
            rounds = analysis.rounds(candidate.latest.case)
            return searches.unconfirmed(plan, cases[index].label, as_shown(index, candidate.latest), rounds)
    for index in promising:
        if (obstacle := candidates[index].obstacle) and obstacle.kind == "open":
            message = (
                f"{cases[index].label} is about {1 / ratios[index].value:.2f}x as fast, but is not shown to be right."
            )
            return searches.search_check("undecided", index, f"{message} {obstacle.advice}".strip())
    if plan.study.untried:
        return searches.untried(plan, "candidate")
    if plan.study.interrupted or plan.study.errors or best is None:
        return searches.search_check("undecided", None, "the search ended before any candidate showed a gain.")
    return searches.search_check("pass", 0, "no allowed remedy is clearly better than the original.")


def conclude(measurement: Measurement) -> Summary:
    analysis = analyse(measurement, _NEEDS)
    candidates = judge_candidates(analysis)
    confirmations = [as_shown(index, one.confirmation) for index, one in candidates.items() if one.confirmation]
    original = 0 if analysis.cases[0].status == "ok" else None
    best = next((index for index, candidate in candidates.items() if candidate.is_confirmed), original)
    cases = _cases_shown(analysis, candidates)
    shown = analysis._replace(
        cases=cases,
        comparisons=[as_shown(index, candidates[index].latest) for index in sorted(candidates)],
        findings=[
            *(one for one in analysis.findings if one.code != "sets-not-covered"),
            *(_winner_findings(analysis, best, cases[best]) if best else ()),
        ],
    )
    study_checks = [*checks.failure_checks(analysis, [0]), _search_check(analysis, candidates, best)]
    confirmation = confirmations[-1] if confirmations else None
    return summarise(shown, study_checks, judged=[best or 0], best=best, confirmation=confirmation)
