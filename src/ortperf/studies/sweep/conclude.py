"""What a sweep shows: its best Cases, the setting that matters most, and what batching gains."""

from statistics import median
from typing import Any

from ortperf.analysis.objectives import most_productive_within_objective, objective_checks, work_rate
from ortperf.analysis.parts import Analysis, analyse
from ortperf.analysis.summary import by_median, summarise, usual_checks
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import SettingEffect, Summary


def _gain(larger: Estimate, smallest: Estimate) -> Estimate:
    """The ratio of two rates that were measured apart, with the most that their intervals allow."""
    high = larger.high / smallest.low if larger.high and smallest.low else None
    return Estimate(value=larger.value / smallest.value, high=high)


def _batching_gains(analysis: Analysis) -> list[Estimate]:
    """The items a second of each larger batch, over those of the smallest batch with the same other settings."""
    by_settings: dict[str, dict[int, Estimate]] = {}
    for planned, case in zip(analysis.plan.cases, analysis.cases, strict=True):
        batch = planned.workload.batch
        if batch and case.items_per_s and not case.queueing:
            others = {key: value for key, value in case.settings.items() if not key.startswith("dim") or value != batch}
            by_settings.setdefault(repr((planned.model.path, others)), {})[batch] = case.items_per_s
    return [_gain(rates[batch], rates[min(rates)]) for rates in by_settings.values() for batch in sorted(rates)[1:]]


def _overlap(lower: Estimate, higher: Estimate) -> bool:
    return lower.high is None or higher.low is None or higher.low <= lower.high


def _as_productive(analysis: Analysis, best: int, indexes: list[int]) -> list[int]:
    """The other Cases whose rate may be as high as the best one's."""
    rates = {index: analysis.cases[index].items_per_s or analysis.cases[index].throughput_per_s for index in indexes}
    highest = rates.pop(best)
    return [index for index, rate in rates.items() if rate and highest and _overlap(rate, highest)]


def _effect(key: str, analysis: Analysis, medians: dict[int, Estimate]) -> SettingEffect:
    """The typical factor among Cases that differ in this setting alone. One that may be chance counts as 1."""
    groups: dict[str, list[Estimate]] = {}
    for index, estimate in medians.items():
        others = {name: value for name, value in analysis.cases[index].settings.items() if name != key}
        groups.setdefault(repr((analysis.plan.cases[index].model.path, others)), []).append(estimate)
    factors = []
    for estimates in groups.values():
        if len(estimates) > 1:
            fastest, *_, slowest = sorted(estimates, key=lambda estimate: estimate.value)
            factors.append(1 if _overlap(fastest, slowest) else slowest.value / fastest.value)
    return SettingEffect(key=key, factor=median(factors) if factors else 1)


def _largest_effect(analysis: Analysis, medians: dict[int, Estimate]) -> SettingEffect | None:
    keys = dict.fromkeys(key for case in analysis.cases for key in case.settings)
    if len(keys) < 2:
        return None
    largest = max((_effect(key, analysis, medians) for key in keys), key=lambda effect: effect.factor)
    return largest if largest.factor > 1 else None


def _answer(analysis: Analysis) -> dict[str, Any]:
    """The sweep's own fields of the Summary."""
    medians = {index: found for index in by_median(analysis) if (found := analysis.cases[index].latency_s.median)}
    if len(medians) < 2:
        return {}
    fastest, *others = medians
    most_productive = max(medians, key=lambda index: work_rate(analysis.cases[index]))
    gains = _batching_gains(analysis)
    bounds = [gain.high for gain in gains if gain.high]
    return {
        "as_fast": sorted(index for index in others if _overlap(medians[fastest], medians[index])),
        "most_productive": most_productive,
        "as_productive": _as_productive(analysis, most_productive, sorted(medians)),
        "batching_gain": max((gain.value for gain in gains), default=None),
        "batching_gain_high": max(bounds, default=None) if len(bounds) == len(gains) else None,
        "largest_effect": _largest_effect(analysis, medians),
    }


def conclude(measurement: Measurement) -> Summary:
    analysis = analyse(measurement)
    best = most_productive_within_objective(analysis)
    checks = [*usual_checks(analysis, allows_failures=True), *objective_checks(analysis, best)]
    return summarise(analysis, checks, judged=None if best is None else [best], best=best, **_answer(analysis))
