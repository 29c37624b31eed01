"""What a sweep shows: its best Cases, the setting that matters most, and what batching gains."""

from statistics import median

from ortperf.schema.plan import Plan
from ortperf.schema.summary import CaseSummary, Estimate, SettingEffect, Summary


def work_rate(case: CaseSummary) -> float:
    """What a Case gets done in a second: its rate, or else its items or its runs."""
    if case.queueing:
        return case.queueing.rate_per_s
    rate = case.items_per_s or case.throughput_per_s
    return rate.value if rate else 0


def _gain(larger: Estimate, smallest: Estimate) -> Estimate:
    """The ratio of two rates that were measured apart, with the most that their intervals allow."""
    high = larger.high / smallest.low if larger.high and smallest.low else None
    return Estimate(value=larger.value / smallest.value, high=high)


def _batching_gains(plan: Plan, summary: Summary) -> list[Estimate]:
    """The items a second of each larger batch, over those of the smallest batch with the same other settings."""
    by_settings: dict[str, dict[int, Estimate]] = {}
    for planned, case in zip(plan.cases, summary.cases, strict=False):
        batch = planned.workload.batch
        if batch and case.items_per_s and not case.queueing:
            others = {key: value for key, value in case.settings.items() if not key.startswith("dim") or value != batch}
            by_settings.setdefault(repr((planned.model.path, others)), {})[batch] = case.items_per_s
    return [_gain(rates[batch], rates[min(rates)]) for rates in by_settings.values() for batch in sorted(rates)[1:]]


def _overlap(lower: Estimate, higher: Estimate) -> bool:
    return lower.high is None or higher.low is None or higher.low <= lower.high


def _as_productive(summary: Summary, best: int, indexes: list[int]) -> list[int]:
    """The other Cases whose rate may be as high as the best one's."""
    rates = {index: summary.cases[index].items_per_s or summary.cases[index].throughput_per_s for index in indexes}
    highest = rates.pop(best)
    return [index for index, rate in rates.items() if rate and highest and _overlap(rate, highest)]


def _effect(key: str, plan: Plan, summary: Summary, medians: dict[int, Estimate]) -> SettingEffect:
    """The typical factor among Cases that differ in this setting alone. One that may be chance counts as 1."""
    groups: dict[str, list[Estimate]] = {}
    for index, estimate in medians.items():
        others = {name: value for name, value in summary.cases[index].settings.items() if name != key}
        groups.setdefault(repr((plan.cases[index].model.path, others)), []).append(estimate)
    factors = []
    for estimates in groups.values():
        if len(estimates) > 1:
            fastest, *_, slowest = sorted(estimates, key=lambda estimate: estimate.value)
            factors.append(1 if _overlap(fastest, slowest) else slowest.value / fastest.value)
    return SettingEffect(key=key, factor=median(factors) if factors else 1)


def add_sweep(plan: Plan, summary: Summary) -> None:
    if plan.study.kind != "sweep" or summary.fastest is None:
        return
    medians = {
        index: case.latency_s.median
        for index, case in enumerate(summary.cases)
        if case.status == "ok" and case.latency_s.median
    }
    fastest = medians[summary.fastest]
    summary.as_fast = [index for index in medians if index != summary.fastest and _overlap(fastest, medians[index])]
    summary.most_productive = max(medians, key=lambda index: work_rate(summary.cases[index]))
    summary.as_productive = _as_productive(summary, summary.most_productive, list(medians))
    if gains := _batching_gains(plan, summary):
        summary.batching_gain = max(gain.value for gain in gains)
        bounds = [gain.high for gain in gains if gain.high]
        summary.batching_gain_high = max(bounds) if len(bounds) == len(gains) else None
    keys = dict.fromkeys(key for case in summary.cases for key in case.settings)
    if len(keys) > 1:
        largest = max((_effect(key, plan, summary, medians) for key in keys), key=lambda effect: effect.factor)
        summary.largest_effect = largest if largest.factor > 1 else None
