"""Which of an optimisation's candidates may win, how they rank, and whether a confirmation bears one out."""

import math
from typing import Literal, NamedTuple

from msgspec.structs import replace

from ortperf.analysis.outputs.agreement import cosine_shortfall
from ortperf.analysis.outputs.differences import SAME_COSINE
from ortperf.analysis.parts import Analysis
from ortperf.analysis.rounds import inspected
from ortperf.analysis.timing.ratios import is_shown_below
from ortperf.schema.case_summary import Quality
from ortperf.schema.comparison import Comparison
from ortperf.schema.estimate import Estimate
from ortperf.schema.plan import Case, Study
from ortperf.studies.optimize.choices import EMBEDDING
from ortperf.studies.optimize.limits import has_limit, missed_limit, used_share, why_unmeasured
from ortperf.studies.optimize.search import MARGIN
from ortperf.units import in_words

_CLEARLY_FASTER = 0.98  # The whole interval must lie below this ratio.
_CLEARLY_QUICKER = 0.75  # For loading, or for a generation's first token.
_NOT_SLOWER = 1.05
_LEAST_LOAD_SAVING_S = 0.04
# Nobody would deploy a copy that is further off than this.
_BROKEN_LOSS = 0.2
_BROKEN_COSINE = 0.8
# A candidate's cost is the logarithm of its ratio, plus these. So the simpler or safer of two equal ones wins.
_COST_OF_A_REMEDY = 0.02
_COST_OF_LOSS = 0.05
_COST_OF_NO_MARGIN = 0.2
_WORTH_OF_SMALL_TABLES = 0.1


class Obstacle(NamedTuple):
    """Why a candidate may not win, however fast it is."""

    text: str
    # With "limit" and "broken", other settings may help. With "open", it might win if its error could be measured.
    kind: Literal["rule", "limit", "broken", "open"] = "rule"
    advice: str = ""  # What would decide an open one.


class Candidate(NamedTuple):
    screening: Comparison  # With the original, beside other candidates.
    is_lossy: bool
    obstacle: Obstacle | None
    latest: Comparison  # Its confirmation if that has a ratio, or else the screening.
    confirmation: Comparison | None = None
    is_confirmed: bool = False


def _is_incomparable(comparison: Comparison) -> bool:
    return bool(comparison.output_mismatch) and not comparison.mismatch_is_text


def _changes_numbers(case: Case, comparison: Comparison) -> bool:
    """Whatever its remedies claim, a candidate whose outputs differ does."""
    differs = not comparison.is_rounding and cosine_shortfall(comparison, SAME_COSINE) is not None
    return bool(case.recipe and case.recipe.lossy) or (differs and not _is_incomparable(comparison))


def _is_broken(quality: Quality | None, comparison: Comparison) -> bool:
    """The cosine of a few logits may be anything, while the classes hold."""
    if quality and quality.loss and quality.loss.value > _BROKEN_LOSS:
        return True
    is_classifier = quality is not None and quality.task == "classes"
    return not is_classifier and comparison.cosine is not None and comparison.cosine < _BROKEN_COSINE


def _obstacle_in_numbers(analysis: Analysis, comparison: Comparison) -> Obstacle | None:
    """For a candidate that changes them."""
    planned = analysis.plan.cases[comparison.case]
    study = analysis.plan.study
    assert planned.recipe
    is_limited = has_limit(planned, study)
    if is_limited and planned.recipe.lowers_precision and study.search.data_shortage:
        return Obstacle("lowers the precision, which this data cannot judge", "open", study.search.data_shortage)
    missed = missed_limit(analysis, comparison)
    is_on_real_data = not planned.workload.generated
    if (missed or (not is_limited and is_on_real_data)) and _is_broken(
        analysis.cases[comparison.case].quality, comparison
    ):
        return Obstacle("the copy is broken", "broken")
    if not is_limited:
        return Obstacle("changes the numbers: needs --max-loss or --min-cosine")
    if missed:
        return Obstacle(missed, "limit")
    if reason := why_unmeasured(analysis, comparison):
        return Obstacle("changes the numbers, and its error could not be measured", "open", reason)
    return None


def _obstacle_of_exact(analysis: Analysis, comparison: Comparison) -> Obstacle | None:
    """It needs no limit, but must keep one that was given: even rounding can change a class."""
    planned = analysis.plan.cases[comparison.case]
    study = analysis.plan.study
    assert planned.recipe
    quality = analysis.cases[comparison.case].quality
    if planned.recipe.changes_outputs and quality and quality.loss and quality.loss.value > _BROKEN_LOSS:
        return Obstacle("the copy is broken", "broken")
    if missed := missed_limit(analysis, comparison):
        return Obstacle(missed, "limit")
    if comparison.unchecked and (has_limit(planned, study) or study.check_outputs):
        advice = f"{comparison.unchecked} Or remove the limit, since the remedy is exact."
        return Obstacle("its outputs could not be held to the limit", "open", advice)
    return None


def _obstacle(analysis: Analysis, comparison: Comparison) -> Obstacle | None:
    planned = analysis.plan.cases[comparison.case]
    study = analysis.plan.study
    recipe = planned.recipe
    assert recipe
    if unallowed := [name for name in recipe.restrictions if name not in study.allow]:
        flags = " ".join(f"--allow {name}" for name in unallowed)
        return Obstacle(f"{in_words([recipe.restrictions[name] for name in unallowed])}: needs {flags}")
    if comparison.gives_non_finite or (_is_incomparable(comparison) and not recipe.changes_outputs):
        return Obstacle(f"the copy is broken: {comparison.output_mismatch}", "broken")
    if analysis.cases[comparison.case].outputs == "differ" and not recipe.changes_outputs:
        return Obstacle("its outputs are beyond --atol and --rtol", "limit")
    if not comparison.sets_checked and not study.interrupted:
        return Obstacle("its outputs could not be checked", "open", comparison.unchecked or "")
    explanation = inspected(analysis.replicates[comparison.case]).explanation
    if explanation and explanation.causes:
        return Obstacle("it overflows float16 on some of the data")
    if _changes_numbers(planned, comparison):
        return _obstacle_in_numbers(analysis, comparison)
    return _obstacle_of_exact(analysis, comparison)


def _saves_load_time(comparison: Comparison, analysis: Analysis) -> bool:
    """Worth a new file only where loading was diagnosed as slow."""
    load = analysis.cases[comparison.base].load_s
    if not analysis.has_finding(0, "slow-load", "folding-grows") or not load or not comparison.load_ratio:
        return False
    saving_s = load.value * (1 - comparison.load_ratio.value)
    return comparison.load_ratio.value < _CLEARLY_QUICKER and saving_s > _LEAST_LOAD_SAVING_S


def other_gain(comparison: Comparison, analysis: Analysis) -> Estimate | None:
    """The ratio of a wait that is much shorter, although a whole run may not be."""
    first_token = comparison.metrics["first_token_s"].ratio if "first_token_s" in comparison.metrics else None
    if first_token and first_token.value < _CLEARLY_QUICKER:
        return first_token
    return comparison.load_ratio if _saves_load_time(comparison, analysis) else None


def _promise(comparison: Comparison, analysis: Analysis) -> float | None:
    """The lower the better. None for a candidate that seems to gain nothing."""
    ratio = comparison.ratio
    if ratio is None:
        return None
    if ratio.value < _CLEARLY_FASTER and not _saves_load_time(comparison, analysis):
        return math.log(ratio.value)
    gain = other_gain(comparison, analysis)
    if gain and (ratio.low or 0) < 1:
        return min(0, math.log(ratio.value)) + (math.log(gain.value) if gain is comparison.load_ratio else 0)
    return None


def _is_better(confirmation: Comparison, analysis: Analysis) -> bool:
    if is_shown_below(confirmation.ratio, _CLEARLY_FASTER):
        return True
    ratio = confirmation.ratio
    is_as_fast = ratio is not None and (ratio.low or 0) < 1 and ratio.value < _NOT_SLOWER
    return is_as_fast and is_shown_below(other_gain(confirmation, analysis), 1)


def _has_all_outputs(confirmation: Comparison, planned: Case, study: Study) -> bool:
    """A limit on the worst data set needs them all. Otherwise a check that ends early has an error."""
    if study.min_cosine is not None or study.check_outputs:
        return confirmation.checked_all or planned.is_sample_enough(confirmation.sets_checked)
    return bool(confirmation.sets_checked)


def _confirmation_obstacle(analysis: Analysis, confirmation: Comparison) -> Obstacle | None:
    study = analysis.plan.study
    if analysis.cases[confirmation.case].error:
        return None if study.interrupted else Obstacle("it failed when it was measured again")
    if obstacle := _obstacle(analysis, confirmation):
        return obstacle
    is_whole = _has_all_outputs(confirmation, analysis.plan.cases[confirmation.case], study)
    if study.interrupted or (is_whole and not inspected(analysis.replicates[confirmation.case]).check_error):
        return None
    return Obstacle("its outputs could not be checked", "open", confirmation.unchecked or "")


def _screened(analysis: Analysis, screening: Comparison) -> Candidate:
    obstacle = None if analysis.cases[screening.case].error else _obstacle(analysis, screening)
    return Candidate(screening, _changes_numbers(analysis.plan.cases[screening.case], screening), obstacle, screening)


def _measured_again(analysis: Analysis, candidate: Candidate, confirmation: Comparison) -> Candidate:
    study = analysis.plan.study
    planned = analysis.plan.cases[confirmation.case]
    obstacle = candidate.obstacle or _confirmation_obstacle(analysis, confirmation)
    is_whole = _has_all_outputs(confirmation, planned, study)
    return candidate._replace(
        latest=confirmation if confirmation.ratio and not study.interrupted else candidate.latest,
        is_lossy=candidate.is_lossy or _changes_numbers(planned, confirmation),
        obstacle=obstacle,
        confirmation=confirmation,
        is_confirmed=_is_better(confirmation, analysis) and not obstacle and is_whole,
    )


def _without_less_accurate(candidates: dict[int, Candidate]) -> dict[int, Candidate]:
    """Once a candidate has missed a limit on unseen data, one with more error could pass there only by luck."""
    missed = [
        one.screening.rms_error
        for one in candidates.values()
        if one.confirmation and one.obstacle and one.obstacle.kind == "limit" and one.screening.rms_error
    ]
    obstacle = Obstacle("a more accurate copy missed the limit on the data for confirming", "limit")
    return {
        index: one._replace(obstacle=obstacle)
        if not (one.obstacle or one.confirmation) and (one.screening.rms_error or 0) >= min(missed, default=math.inf)
        else one
        for index, one in candidates.items()
    }


def judge_candidates(analysis: Analysis) -> dict[int, Candidate]:
    """By Case. Those that were measured again come last, in that order. Their Comparisons may be between helpers."""
    candidates = {}
    for comparison in analysis.comparisons:
        helped = analysis.plan.cases[comparison.case].helps
        if helped is None:
            candidates[comparison.case] = _screened(analysis, comparison)
        else:
            candidates[helped] = _measured_again(analysis, candidates.pop(helped), comparison)
    return _without_less_accurate(candidates)


def as_shown(index: int, comparison: Comparison) -> Comparison:
    """Between the original and the candidate, whichever copies of them were measured."""
    return replace(comparison, base=0, case=index)


def ranked_candidates(analysis: Analysis) -> list[int]:
    """Those that may win, seem to gain something and have not been measured again, the likeliest first."""
    costs = {}
    for index, candidate in judge_candidates(analysis).items():
        case = analysis.plan.cases[index]
        promise = _promise(candidate.screening, analysis)
        if case.recipe and not candidate.obstacle and not candidate.confirmation and promise is not None:
            costs[index] = promise + _COST_OF_A_REMEDY * len(case.recipe.remedies)
            if candidate.is_lossy:
                costs[index] += _COST_OF_LOSS + _COST_OF_NO_MARGIN * (
                    used_share(analysis, candidate.screening) > MARGIN
                )
            if EMBEDDING in case.recipe.remedies:
                costs[index] -= _WORTH_OF_SMALL_TABLES
    return sorted(costs, key=costs.__getitem__)
