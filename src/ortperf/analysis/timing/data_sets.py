"""The figures of a Case by data set and by size."""

import math
from collections.abc import Sequence

import numpy as np

from ortperf.analysis.rounds import all_blocks, naming_sets, run_count
from ortperf.analysis.timing.pairs import set_logs
from ortperf.analysis.timing.samples import Samples, estimate, pooled, samples_of
from ortperf.runtime.arrays import Array
from ortperf.schema.case_summary import CaseSummary, DataSets, SetLatency, ShapeRange, SizeLatency
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Workload
from ortperf.stats.intervals import Floats, typical
from ortperf.stats.quantiles import (
    Integers,
    Weighted,
    mixture_median_interval,
    pool,
    quantile_interval,
    trimmed_means,
)

_MOST_SIZES = 12  # More than this are shown as bands.
_BANDS = 8
_SLOWEST_SETS = 5
_NOTABLY_SLOWER = 1.2
_FALSE_ALARMS = 0.002
_SAMPLES_PER_ROUND_AND_GROUP = 1  # On average. With fewer, a round would be compared mostly with itself.


def _shape_ranges(workload: Workload) -> dict[str, ShapeRange]:
    if not workload.sizes:
        return {}
    ranges = {}
    for name in workload.sizes[0].inputs:
        shapes = [size.inputs.get(name, []) for size in workload.sizes]
        if all(shape == shapes[0] for shape in shapes):
            continue
        if len(set(map(len, shapes))) > 1:  # An input of unknown rank.
            ranges[name] = ShapeRange(smallest=shapes[0], largest=shapes[-1])
        else:
            ranges[name] = ShapeRange(smallest=np.min(shapes, axis=0).tolist(), largest=np.max(shapes, axis=0).tolist())
    return ranges


def _band_of_size(workload: Workload) -> Integers:
    """Each size is a band of its own or, if there are many, neighbours form bands with equally many data sets."""
    if len(workload.sizes) <= _MOST_SIZES:
        return np.arange(len(workload.sizes))
    set_counts = np.bincount(workload.size_of_set)
    sets_before = np.cumsum(set_counts) - set_counts
    return np.asarray(sets_before * _BANDS // workload.sets, np.int64)


def _median_of(rounds: Sequence[Samples], is_wanted: Sequence[np.ndarray]) -> Estimate | None:
    parts = [
        Weighted(samples.seconds[wanted], samples.weights[wanted])
        for samples, wanted in zip(rounds, is_wanted, strict=True)
        if wanted.any()
    ]
    return estimate(quantile_interval(pool(parts), 0.5)) if parts else None


def _first_run_s(rounds: Sequence[Replicate], is_in_band: np.ndarray) -> Estimate | None:
    """A process's own first run does more than meet a shape, so it counts only where the shape has no other."""
    for starts_process in (False, True):
        by_round = [
            [
                run.latency_ns
                for run in replicate.first_runs
                if is_in_band[run.data_set] and run.starts_process == starts_process
            ]
            for replicate in rounds
        ]
        if round_medians_s := [np.median(latencies_ns) / 1e9 for latencies_ns in by_round if latencies_ns]:
            return estimate(typical(round_medians_s))
    return None


def size_latencies(workload: Workload, rounds: Sequence[Replicate]) -> list[SizeLatency]:
    band_of_size = _band_of_size(workload)
    band_of_set = band_of_size[workload.size_of_set]
    by_round = [samples_of(replicate.blocks) for replicate in rounds]
    timed_sets = np.unique(np.concatenate([samples.data_sets for samples in by_round]))
    sizes = []
    for band in np.unique(band_of_size):
        members = np.flatnonzero(band_of_size == band)
        is_in_band = band_of_set == band
        masks = [is_in_band[samples.data_sets] for samples in by_round]
        sizes.append(
            SizeLatency(
                inputs=workload.sizes[members[-1]].inputs,
                smallest_inputs=workload.sizes[members[0]].inputs if len(members) > 1 else None,
                data_sets=int(is_in_band.sum()),
                timed_sets=int(is_in_band[timed_sets].sum()),
                runs=round(sum(samples.weights[mask].sum() for samples, mask in zip(by_round, masks, strict=True))),
                median_s=_median_of(by_round, masks),
                first_run_s=_first_run_s(rounds, is_in_band),
            )
        )
    return sizes


def _are_shown_slower(workload: Workload, samples: Samples, data_sets: Integers) -> Array:
    """For each of the timed sets: whether it is larger than most, or noise would hardly have slowed all its runs.

    Noise only adds time, so a set goes by its fastest run. The other runs of every set show how much noise adds.
    """
    places = np.searchsorted(data_sets, samples.data_sets)
    fastest_s = np.full(len(data_sets), np.inf)
    np.minimum.at(fastest_s, places, samples.seconds)
    slowness = fastest_s / np.quantile(fastest_s, 0.5, method="lower")
    noise = np.sort(samples.seconds / fastest_s[places])[len(data_sets) :]
    chance_of_a_run = (1 + len(noise) - np.searchsorted(noise, slowness)) / (1 + len(noise))
    is_beyond_chance = chance_of_a_run ** np.bincount(places) * len(data_sets) < _FALSE_ALARMS
    set_bytes = np.array([workload.sizes[workload.size_of(data_set)].size_bytes for data_set in data_sets])
    is_larger = set_bytes > _NOTABLY_SLOWER * np.median(set_bytes)
    return np.asarray((slowness > _NOTABLY_SLOWER) & (is_beyond_chance | is_larger))


def _slowest_sets(workload: Workload, rounds: Sequence[Replicate]) -> list[SetLatency]:
    samples = samples_of(all_blocks(rounds))
    order = np.lexsort((samples.seconds, samples.data_sets))
    data_sets, starts, counts = np.unique(samples.data_sets[order], return_index=True, return_counts=True)
    lower_middles = order[starts + (counts - 1) // 2]  # Of two runs, the slower may be a stall.
    medians_s = samples.seconds[lower_middles]
    runs = np.bincount(samples.data_sets, samples.weights)
    is_slow = _are_shown_slower(workload, samples, data_sets)
    slowest_first = [place for place in np.argsort(-medians_s, kind="stable") if is_slow[place]][:_SLOWEST_SETS]
    return [
        SetLatency(
            name=workload.set_name(data_set),
            inputs=workload.sizes[workload.size_of(data_set)].inputs,
            runs=round(runs[data_set]),
            median_s=median_s,
        )
        for data_set, median_s in zip(data_sets[slowest_first].tolist(), medians_s[slowest_first].tolist(), strict=True)
    ]


def _new_shape_ratio(rounds: Sequence[Replicate]) -> Estimate | None:
    """Each first run of a shape is set against the timed runs of the same data set in the same process."""
    round_ratios = []
    for replicate in rounds:
        later = set_logs(replicate.blocks)
        later_s = dict(zip(later.data_sets.tolist(), np.exp(later.logs), strict=True))
        first_runs = [run for run in replicate.first_runs if run.data_set in later_s and not run.starts_process]
        if first_runs:
            round_ratios.append(np.median([run.latency_ns / 1e9 / later_s[run.data_set] for run in first_runs]))
    return estimate(typical(round_ratios)) if round_ratios else None


def items_timed(workload: Workload, replicate: Replicate) -> float:
    """The items in a round's runs. Each data set counts its own batch."""
    if not replicate.blocks[0].data_sets:
        return (workload.batch or 0) * run_count([replicate])
    batch_of_set = np.array([workload.sizes[size].batch or 0 for size in workload.size_of_set])
    samples = samples_of(replicate.blocks)
    return float((batch_of_set[samples.data_sets] * samples.weights).sum())


def _over_group_means(by_round: Sequence[Samples], group_of_set: Integers) -> list[Floats]:
    """Each sample over the geometric mean of its group. A median would be one of the samples, and hide its round."""
    groups = [group_of_set[samples.data_sets] for samples in by_round]
    logs = np.log(np.concatenate([samples.seconds for samples in by_round]))
    distinct, log_means = trimmed_means(np.concatenate(groups), logs, 0)
    means_s = [np.exp(log_means[np.searchsorted(distinct, own)]) for own in groups]
    return [samples.seconds / mean_s for samples, mean_s in zip(by_round, means_s, strict=True)]


def relative_latencies(workload: Workload, rounds: Sequence[Replicate]) -> list[Floats]:
    """Each round's samples in order, over their data set's usual time. What is left is the machine's doing."""
    return _over_group_means([samples_of(replicate.blocks) for replicate in rounds], np.arange(workload.sets))


def _log_slowness(workload: Workload, rounds: Sequence[Replicate]) -> list[Floats]:
    """For each round, how slow each run was for its set. Sets with few samples are judged with those of like size."""
    by_round = [samples_of(replicate.blocks) for replicate in rounds]
    samples_per_set = sum(len(samples.seconds) for samples in by_round) / workload.sets
    sets_per_group = math.ceil(_SAMPLES_PER_ROUND_AND_GROUP * len(rounds) / samples_per_set)
    rank_by_size = np.argsort(np.argsort(workload.size_of_set, kind="stable"))
    return [np.log(relative) for relative in _over_group_means(by_round, rank_by_size // sets_per_group)]


def median_latency(workload: Workload, rounds: Sequence[Replicate]) -> Estimate:
    """The median of all the samples. Rounds time different data sets, and that alone should not widen its interval."""
    samples = pooled(rounds)
    if len(rounds) < 2 or len(naming_sets(rounds)) < len(rounds):
        return estimate(quantile_interval(samples, 0.5))
    # Whole passes hold each set once. Only the sets of the last, unfinished pass are a matter of chance.
    unfinished_pass = run_count(rounds) % workload.sets
    chance_share = unfinished_pass * (1 - unfinished_pass / workload.sets) / run_count(rounds)
    kept_share = len(samples.all.values) / samples.all.total  # Thinning is chance too.
    slowness = _log_slowness(workload, rounds)
    round_speeds = np.array([np.median(logs) for logs in slowness])
    noise = float(np.concatenate(slowness).std())
    return estimate(mixture_median_interval(samples.all, round_speeds, chance_share + 1 - kept_share, noise))


def add_data_sets(summary: CaseSummary, workload: Workload, rounds: Sequence[Replicate]) -> None:
    """Fills in the figures by data set. `rounds` are those that timed something, and `summary` has their latency."""
    named_rounds = naming_sets(rounds)
    summary.data_sets = DataSets(count=workload.sets)
    summary.all_sets = workload.all_sets
    if workload.sets == 1 or named_rounds or not rounds:
        summary.data_sets.timed = min(workload.sets, summary.runs)  # No set repeats before all have run.
    summary.shape_ranges = _shape_ranges(workload)
    held_bytes = [workload.sizes[size].size_bytes for size in workload.size_of_set]
    summary.other_sets_bytes = sum(held_bytes) - max(held_bytes, default=0)
    if len(workload.sizes) > 1 and named_rounds:
        summary.sizes = size_latencies(workload, named_rounds)
        summary.new_shape_ratio = _new_shape_ratio(named_rounds)
    elif rounds and (workload.sets == 1 or len(workload.sizes) == 1):
        only_size = SizeLatency(
            inputs={name: info.shape for name, info in workload.inputs.items()},
            data_sets=workload.sets,
            runs=summary.runs,
            median_s=summary.latency_s.median,
            first_run_s=summary.first_run_s,
        )
        summary.sizes = [only_size]
    if named_rounds:
        summary.slowest_sets = _slowest_sets(workload, named_rounds)
