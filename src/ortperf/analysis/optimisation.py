"""Which of an optimisation's candidates may win, and whether the confirmation bore the winner out."""

import math

from ortperf.analysis.ratios import is_shown_below
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Case, Study
from ortperf.schema.summary import Comparison, Summary
from ortperf.units import in_words

_SAME_COSINE = 0.99999  # Reordered float arithmetic stays above this.
_CLEARLY_FASTER = 0.98  # The whole interval must lie below this ratio.
_CLEARLY_QUICKER_LOAD = 0.75
_NOT_SLOWER = 1.05
_LEAST_LOAD_SAVING_S = 0.04
# A candidate's cost is the logarithm of its ratio, plus these. So the simpler of two equal ones wins.
_COST_OF_A_REMEDY = 0.02
_COST_OF_LOSS = 0.05


def _changes_numbers(case: Case, comparison: Comparison) -> bool:
    """Whatever its remedies claim, a candidate whose outputs differ does."""
    differs = comparison.cosine is not None and comparison.cosine < _SAME_COSINE
    return bool(case.treatment and case.treatment.lossy) or differs


def _obstacle(case: Case, comparison: Comparison, study: Study) -> str | None:
    """Why a candidate may not win, however fast it is."""
    treatment = case.treatment
    assert treatment
    if unallowed := [name for name in treatment.restrictions if name not in study.allow]:
        flags = " ".join(f"--allow {name}" for name in unallowed)
        return f"{in_words([treatment.restrictions[name] for name in unallowed])}: needs {flags}"
    if comparison.output_mismatch and not treatment.changes_outputs:
        return f"its outputs are unlike the original's: {comparison.output_mismatch}"
    if not comparison.sets_checked:
        return "its outputs could not be checked"
    if not _changes_numbers(case, comparison):
        return None
    if study.min_cosine is None:
        return "changes the numbers: needs --min-cosine"
    if comparison.cosine is None:
        return "changes the numbers, and its error could not be measured"
    return None if comparison.cosine >= study.min_cosine else f"its cosine is below {study.min_cosine:g}"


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
    """The confirmation checks more data sets."""
    if confirmation.cosine is not None and screening.cosine is not None and confirmation.cosine < screening.cosine:
        screening.cosine = confirmation.cosine
        screening.error_places["cosine"] = confirmation.error_places["cosine"]
    is_better_founded = (confirmation.sets_checked or 0) >= (screening.sets_checked or 0)
    if confirmation.top1_agreement is not None and is_better_founded:
        screening.top1_agreement = confirmation.top1_agreement
        screening.top1_rows = confirmation.top1_rows


def judge_candidates(measurement: Measurement, summary: Summary) -> None:
    """Labels the candidates, and sets `summary.best`: the one whose confirmation holds, or else the original."""
    plan = measurement.plan
    if plan.study.kind != "optimize":
        return
    confirmations = [comparison for comparison in summary.comparisons if not plan.cases[comparison.case].is_main]
    summary.comparisons = [comparison for comparison in summary.comparisons if comparison not in confirmations]
    for confirmation in confirmations:
        confirmation.base = 0
        confirmation.case = plan.cases[confirmation.case].helps or 0
        if screening := summary.comparison_of(confirmation.case):
            _add_confirmed_errors(screening, confirmation)
    for case, planned in zip(summary.cases, plan.cases, strict=False):
        if planned.treatment:
            case.remedy = "+".join(planned.treatment.remedies)
            case.lossy = planned.treatment.lossy
    for comparison in summary.comparisons:
        case = summary.cases[comparison.case]
        case.lossy = _changes_numbers(plan.cases[comparison.case], comparison)
        case.obstacle = None if case.error else _obstacle(plan.cases[comparison.case], comparison, plan.study)
    summary.best = 0 if summary.cases[0].status == "ok" else None
    for confirmation in confirmations:
        summary.confirmation = confirmation
        if is_confirmed(confirmation, summary) and not summary.cases[confirmation.case].obstacle:
            summary.best = confirmation.case
