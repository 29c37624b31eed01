"""Two Cases' timings side by side, and the log ratios that they give."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from ortperf.analysis.rounds import timed_rounds
from ortperf.analysis.timing.samples import Samples, median_s, samples_of, weighted
from ortperf.schema.measurement import Block, Replicate
from ortperf.stats.intervals import Floats, robust_variance
from ortperf.stats.quantiles import Integers, Weighted, medians, pool, trimmed_means

# A set's figure is its median within each round. Over rounds it is this trimmed mean, which unlike a median changes
# smoothly enough for a jackknife.
_TRIMMED_SHARE = 0.2
_LEAST_CYCLES_OF_ORDER = 3  # One stall does not move the median of so many.
_LEAST_CYCLES_FOR_OWN_CENTRE = 6  # Fewer would lie too near their own median.
_VARIANCE_OF_MEDIAN = math.pi / 2  # Over that of a mean.


class SetLogs(NamedTuple):
    """A logarithm for each of some data sets."""

    data_sets: Integers
    logs: Floats


class SetPairs(NamedTuple):
    """For each data set that both sides timed: the log of their ratio, and the mean of their two log latencies."""

    data_sets: Integers
    log_ratios: Floats
    log_levels: Floats

    @property
    def base_s(self) -> Floats:
        return np.exp(self.log_levels - self.log_ratios / 2)

    @property
    def case_s(self) -> Floats:
        return np.exp(self.log_levels + self.log_ratios / 2)


def _by_cycle(blocks: Sequence[Block]) -> dict[int, list[Block]]:
    cycles = defaultdict(list)
    for block in blocks:
        cycles[block.cycle].append(block)
    return dict(cycles)


def _median_ns(blocks: Sequence[Block]) -> float:
    return max(1, median(sample for block in blocks for sample in block.samples_ns))


def _totals(blocks: Sequence[Block]) -> tuple[int, int, int]:
    return (
        sum(block.count for block in blocks),
        sum(block.total_ns for block in blocks),
        sum(block.wall_ns for block in blocks),
    )


def _wall_ns_per_run(blocks: Sequence[Block]) -> float:
    runs, _, wall_ns = _totals(blocks)
    return max(1, wall_ns / runs)


def set_logs(blocks: Sequence[Block]) -> SetLogs:
    """The log of each data set's median."""
    samples = samples_of(blocks)
    return SetLogs(*medians(samples.data_sets, np.log(samples.seconds)))


def log_pass_time(rounds: Sequence[SetLogs]) -> float:
    """The log of the mean time of one data set, each set counting once."""
    data_sets, logs = (np.concatenate(parts) for parts in zip(*rounds, strict=True))
    return math.log(np.exp(trimmed_means(data_sets, logs, _TRIMMED_SHARE)[1]).mean())


class Stretch:
    """What both sides timed in one round, or in one cycle of a round."""

    def __init__(self, base: Sequence[Block], case: Sequence[Block], interleaved: bool) -> None:
        """Without `interleaved`, whole processes took turns, and the cycles of the two sides are unrelated."""
        self.base = base
        self.case = case
        self.interleaved = interleaved

    @cached_property
    def cycles(self) -> list["Stretch"]:
        base_cycles = _by_cycle(self.base)
        case_cycles = _by_cycle(self.case)
        shared = [cycle for cycle in case_cycles if cycle in base_cycles]
        return [Stretch(base_cycles[cycle], case_cycles[cycle], self.interleaved) for cycle in shared]

    @cached_property
    def _cycle_logs_by_order(self) -> list[list[float]]:
        """The log ratio of the two turns' medians in each cycle, apart for the cycles in which each side went first."""
        logs = defaultdict(list)
        for cycle in self.cycles:
            is_base_first = self.interleaved and cycle.base[0].at_ns < cycle.case[0].at_ns
            logs[is_base_first].append(math.log(_median_ns(cycle.case) / _median_ns(cycle.base)))
        return list(logs.values())

    @cached_property
    def median_log_ratio(self) -> float:
        """For one data set: the median over the cycles of each order, and the mean of the two."""
        if not self.cycles:
            return math.log(median_s(self.case) / median_s(self.base))
        if min(map(len, self._cycle_logs_by_order)) < _LEAST_CYCLES_OF_ORDER:
            return median(chain(*self._cycle_logs_by_order))
        return fmean(map(median, self._cycle_logs_by_order))

    @cached_property
    def cycle_variance(self) -> float:
        """Of one cycle, as it counts toward `median_log_ratio`. It is infinite where the cycles are too few to tell."""
        if not self.interleaved or len(self.cycles) < _LEAST_CYCLES_OF_ORDER:
            return math.inf
        by_order = self._cycle_logs_by_order
        if min(map(len, by_order)) >= _LEAST_CYCLES_FOR_OWN_CENTRE:  # The gap between the orders cancels.
            by_order = [np.subtract(logs, median(logs)).tolist() for logs in by_order]
        return _VARIANCE_OF_MEDIAN * robust_variance(list(chain(*by_order)))

    @cached_property
    def throughput_log_ratio(self) -> float:
        """As `median_log_ratio`, for the wall-clock time of a finished run over all callers."""
        cycles = self.cycles or [self]
        return median(math.log(_wall_ns_per_run(cycle.case) / _wall_ns_per_run(cycle.base)) for cycle in cycles)

    @cached_property
    def totals(self) -> Floats:
        """A row for each side, of its runs, their summed latency and their wall-clock time."""
        return np.array([_totals(self.base), _totals(self.case)], float)

    @cached_property
    def distributions(self) -> tuple[Weighted, Weighted]:
        return weighted(self.base), weighted(self.case)

    @cached_property
    def own_sets(self) -> tuple[SetLogs, SetLogs]:
        return set_logs(self.base), set_logs(self.case)

    @cached_property
    def shared_sets(self) -> SetPairs:
        """A set's runs are paired within each cycle, and the median is taken over the cycles."""
        base = samples_of(self.base)
        case = samples_of(self.case)
        set_count = 1 + int(max(base.data_sets.max(), case.data_sets.max()))

        def cell_logs(samples: Samples) -> tuple[Integers, Floats]:
            """A cell is one data set in one cycle."""
            cells = samples.data_sets + (set_count * samples.cycles if self.interleaved else 0)
            return medians(cells, np.log(samples.seconds))

        base_cells, base_logs = cell_logs(base)
        case_cells, case_logs = cell_logs(case)
        cells, in_base, in_case = np.intersect1d(base_cells, case_cells, return_indices=True)
        data_sets, log_ratios = medians(cells % set_count, case_logs[in_case] - base_logs[in_base])
        _, log_levels = medians(cells % set_count, (case_logs[in_case] + base_logs[in_base]) / 2)
        return SetPairs(data_sets, log_ratios, log_levels)


def paired_rounds(base: Sequence[Replicate], case: Sequence[Replicate]) -> list[tuple[Replicate, Replicate]]:
    base_by_round = {replicate.round: replicate for replicate in timed_rounds(base)}
    return [(base_by_round[other.round], other) for other in timed_rounds(case) if other.round in base_by_round]


def combined_sets(stretches: Sequence[Stretch]) -> SetPairs:
    parts = zip(*(stretch.shared_sets for stretch in stretches), strict=True)
    data_sets, log_ratios, log_levels = map(np.concatenate, parts)
    distinct, centre_ratios = trimmed_means(data_sets, log_ratios, _TRIMMED_SHARE)
    return SetPairs(distinct, centre_ratios, trimmed_means(data_sets, log_levels, _TRIMMED_SHARE)[1])


# Each function below is a statistic: the log of one figure of the case over that of the base.


def one_set_log_ratio(stretches: Sequence[Stretch]) -> float:
    return _trimmed_mean([stretch.median_log_ratio for stretch in stretches])


def one_set_throughput_log_ratio(stretches: Sequence[Stretch]) -> float:
    return _trimmed_mean([stretch.throughput_log_ratio for stretch in stretches])


def _trimmed_mean(logs: list[float]) -> float:
    return float(trimmed_means(np.zeros(len(logs), np.int64), np.array(logs), _TRIMMED_SHARE)[1][0])


def shared_pass_log_ratio(stretches: Sequence[Stretch]) -> float:
    """Of the time for one pass over the data sets that both sides timed."""
    pairs = combined_sets(stretches)
    return math.log(pairs.case_s.sum() / pairs.base_s.sum())


def own_pass_log_ratio(stretches: Sequence[Stretch]) -> float:
    """Of the mean time of a data set, where each side has sets of its own."""
    base, case = zip(*(stretch.own_sets for stretch in stretches), strict=True)
    return log_pass_time(case) - log_pass_time(base)


def mean_log_ratio(stretches: Sequence[Stretch]) -> float:
    runs, latency_ns, _ = np.maximum(np.sum([stretch.totals for stretch in stretches], axis=0), 1).T
    base, case = latency_ns / runs
    return math.log(case / base)


def _cpu_ns_per_run(blocks: Sequence[Block]) -> float:
    return max(1, sum(block.cpu_ns for block in blocks)) / sum(block.count for block in blocks)


def cpu_log_ratio(stretches: Sequence[Stretch]) -> float:
    """Of the CPU time of a run."""
    base = [block for stretch in stretches for block in stretch.base]
    case = [block for stretch in stretches for block in stretch.case]
    return math.log(_cpu_ns_per_run(case) / _cpu_ns_per_run(base))


def mean_throughput_log_ratio(stretches: Sequence[Stretch]) -> float:
    """Of the wall-clock time of a finished run, over all callers."""
    runs, _, wall_ns = np.maximum(np.sum([stretch.totals for stretch in stretches], axis=0), 1).T
    base, case = wall_ns / runs
    return math.log(case / base)


def p90_log_ratio(stretches: Sequence[Stretch]) -> float:
    base, case = zip(*(stretch.distributions for stretch in stretches), strict=True)
    return math.log(pool(case).all.quantile(0.9) / pool(base).all.quantile(0.9))
