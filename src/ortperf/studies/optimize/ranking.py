"""Which of an optimisation's candidates may win, how they rank, and whether a confirmation bears one out."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from ortperf.analysis.outputs.agreement import cosine_shortfall
from ortperf.analysis.parts import Analysis
from ortperf.analysis.timing.ratios import is_shown_below
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Case, Study
from ortperf.schema.summary import CaseSummary, Comparison
from ortperf.units import in_words

_SAME_COSINE = 0.99999  # Reordered float arithmetic stays above this.
_CLEARLY_FASTER = 0.98  # The whole interval must lie below this ratio.
_CLEARLY_QUICKER_LOAD = 0.75
_NOT_SLOWER = 1.05
_LEAST_LOAD_SAVING_S = 0.04
# A candidate's cost is the logarithm of its ratio, plus these. So the simpler of two equal ones wins.
_COST_OF_A_REMEDY = 0.02
_COST_OF_LOSS = 0.05


class Obstacle(NamedTuple):
    """Why a candidate may not win, however fast it is."""

    text: str
    is_open: bool = False  # It might win, if its error could be measured.


class Candidate(NamedTuple):
    screening: Comparison  # With the original, beside all the other candidates.
    is_lossy: bool
    obstacle: Obstacle | None
    latest: Comparison  # Its confirmation if that has a ratio, or else the screening.
    latest_rounds: list[Replicate]
    confirmation: Comparison | None = None
    is_confirmed: bool = False


def _changes_numbers(case: Case, comparison: Comparison) -> bool:
    """Whatever its remedies claim, a candidate whose outputs differ does."""
    differs = not comparison.output_mismatch and cosine_shortfall(comparison, _SAME_COSINE) is not None
    return bool(case.recipe and case.recipe.lossy) or differs


def _obstacle(planned: Case, case: CaseSummary, comparison: Comparison, study: Study) -> Obstacle | None:
    recipe = planned.recipe
    assert recipe
    if unallowed := [name for name in recipe.restrictions if name not in study.allow]:
        flags = " ".join(f"--allow {name}" for name in unallowed)
        return Obstacle(f"{in_words([recipe.restrictions[name] for name in unallowed])}: needs {flags}")
    if comparison.gives_non_finite or (comparison.output_mismatch and not recipe.changes_outputs):
        return Obstacle(f"its outputs are unlike the original's: {comparison.output_mismatch}")
    if case.outputs == "differ" and not recipe.changes_outputs:
        return Obstacle("its outputs are beyond --atol and --rtol")
    if not comparison.sets_checked and not study.interrupted:
        return Obstacle("its outputs could not be checked")
    if not _changes_numbers(planned, comparison):
        return None
    if study.min_cosine is None:
        return Obstacle("changes the numbers: needs --min-cosine")
    if comparison.cosine is not None and comparison.cosine < study.min_cosine:
        return Obstacle(f"its cosine is below {study.min_cosine:g}")
    if cosine_shortfall(comparison, study.min_cosine) and not comparison.output_mismatch:
        return Obstacle("it changes the scale of an output")
    if comparison.unchecked or comparison.output_mismatch:
        return Obstacle("changes the numbers, and its error could not be measured", is_open=True)
    return None


def _saves_load_time(comparison: Comparison, analysis: Analysis) -> bool:
    """Worth a new file only where loading was diagnosed as slow."""
    load = analysis.cases[comparison.base].load_s
    if not analysis.has_finding(0, "slow-load") or not load or not comparison.load_ratio:
        return False
    is_quicker = comparison.load_ratio.value < _CLEARLY_QUICKER_LOAD
    saving_s = load.value * (1 - comparison.load_ratio.value)
    return is_quicker and saving_s > _LEAST_LOAD_SAVING_S


def _promise(comparison: Comparison, analysis: Analysis) -> float | None:
    """The lower the better. None for a candidate that seems to gain nothing."""
    ratio = comparison.ratio
    if ratio is None:
        return None
    if comparison.load_ratio and _saves_load_time(comparison, analysis) and (ratio.low or 0) < 1:
        return min(0, math.log(ratio.value)) + math.log(comparison.load_ratio.value)
    return math.log(ratio.value) if ratio.value < _CLEARLY_FASTER else None


def _is_better(confirmation: Comparison, analysis: Analysis) -> bool:
    if is_shown_below(confirmation.ratio, _CLEARLY_FASTER):
        return True
    ratio = confirmation.ratio
    is_as_fast = ratio is not None and (ratio.low or 0) < 1 and ratio.value < _NOT_SLOWER
    return is_as_fast and _saves_load_time(confirmation, analysis) and is_shown_below(confirmation.load_ratio, 1)


def _has_all_outputs(confirmation: Comparison, study: Study) -> bool:
    """Under a limit on the outputs that is every data set, and otherwise a sample."""
    has_limit = study.min_cosine is not None or study.check_outputs
    return confirmation.checked_all if has_limit else bool(confirmation.sets_checked)


def _with_confirmed_errors(screening: Comparison, confirmation: Comparison) -> Comparison:
    """The confirmation checks more data sets, so the table shows the worse of the two."""
    if confirmation.cosine is not None and screening.cosine is not None and confirmation.cosine < screening.cosine:
        places = screening.error_places | {"cosine": confirmation.error_places["cosine"]}
        screening = replace(screening, cosine=confirmation.cosine, error_places=places)
    is_better_founded = (confirmation.sets_checked or 0) >= (screening.sets_checked or 0)
    if confirmation.top1_agreement is not None and is_better_founded:
        screening = replace(screening, top1_agreement=confirmation.top1_agreement, top1_rows=confirmation.top1_rows)
    return screening


def _confirmation_obstacle(planned: Case, case: CaseSummary, confirmation: Comparison, study: Study) -> Obstacle | None:
    if case.error:
        return None if study.interrupted else Obstacle("it failed when it was measured again")
    if obstacle := _obstacle(planned, case, confirmation, study):
        return obstacle
    is_checked = study.interrupted or _has_all_outputs(confirmation, study)
    return None if is_checked else Obstacle("its outputs could not be checked")


def _screened(analysis: Analysis, screening: Comparison) -> Candidate:
    planned = analysis.plan.cases[screening.case]
    case = analysis.cases[screening.case]
    obstacle = None if case.error else _obstacle(planned, case, screening, analysis.plan.study)
    return Candidate(
        screening, _changes_numbers(planned, screening), obstacle, screening, analysis.rounds(screening.case)
    )


def _measured_again(analysis: Analysis, candidate: Candidate, of_helpers: Comparison) -> Candidate:
    study = analysis.plan.study
    helper = of_helpers.case
    confirmation = replace(of_helpers, base=0, case=candidate.screening.case)
    planned = analysis.plan.cases[confirmation.case]
    obstacle = candidate.obstacle or _confirmation_obstacle(planned, analysis.cases[helper], confirmation, study)
    if confirmation.ratio and not study.interrupted:
        candidate = candidate._replace(latest=confirmation, latest_rounds=analysis.rounds(helper))
    return candidate._replace(
        screening=_with_confirmed_errors(candidate.screening, confirmation),
        is_lossy=candidate.is_lossy or _changes_numbers(planned, confirmation),
        obstacle=obstacle,
        confirmation=confirmation,
        is_confirmed=_is_better(confirmation, analysis) and not obstacle and _has_all_outputs(confirmation, study),
    )


def judge_candidates(analysis: Analysis) -> dict[int, Candidate]:
    """By Case. Those that were measured again come last, in that order."""
    candidates = {}
    for comparison in analysis.comparisons:
        helped = analysis.plan.cases[comparison.case].helps
        if helped is None:
            candidates[comparison.case] = _screened(analysis, comparison)
        else:
            candidates[helped] = _measured_again(analysis, candidates.pop(helped), comparison)
    return candidates


def ranked_candidates(analysis: Analysis) -> list[int]:
    """Those that may win and seem to gain something, the likeliest first."""
    costs = {}
    for index, candidate in judge_candidates(analysis).items():
        recipe = analysis.plan.cases[index].recipe
        promise = _promise(candidate.screening, analysis)
        if recipe and not candidate.obstacle and promise is not None:
            costs[index] = promise + _COST_OF_A_REMEDY * len(recipe.remedies) + _COST_OF_LOSS * candidate.is_lossy
    return sorted(costs, key=costs.__getitem__)
