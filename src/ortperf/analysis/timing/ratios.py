"""How one Case's figures compare with another's: ratios with their intervals, and verdicts."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ortperf.analysis.contention import other_processes
from ortperf.analysis.rounds import ROUNDS_FOR_OWN_SPREAD, all_blocks, naming_sets, run_count, timed_rounds
from ortperf.analysis.timing import pairs
from ortperf.analysis.timing.pairs import SetLogs, Stretch
from ortperf.analysis.timing.samples import estimate, median_s, pooled, weighted
from ortperf.schema.checks import GateOutcome
from ortperf.schema.comparison import Verdict
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Block, Replicate
from ortperf.stats.intervals import (
    Interval,
    around,
    jackknife,
    paired_ratio,
    standard_error,
    unpaired_ratio,
    weighted_paired_ratio,
    with_allowance,
)
from ortperf.stats.quantiles import samples_needed

SAME_WITHIN = 0.01
# How much the ratio between one pair of fresh processes differs from that of another pair, as a standard deviation
# of its logarithm. docs/method.md has the calibration.
PROCESS_ALLOWANCE = 0.04
_BUSY_ALLOWANCE = 0.12  # Where other work competes, one process of a pair may keep the worse CPUs for a whole round.
_NOTABLE_CPU_GAP = 0.15

Rounds = Sequence[Replicate]
Statistic = Callable[[Sequence[Stretch]], float]


def confidence_for(comparisons: int) -> float:
    """Bonferroni's correction: all the intervals together hold with 95% confidence."""
    return 1 - 0.05 / max(1, comparisons)


def _standard_error(statistic: Statistic, stretches: Sequence[Stretch]) -> tuple[float, int]:
    """With the number of units that it rests on."""
    error, units = jackknife(statistic, stretches)
    if statistic is pairs.p90_log_ratio:  # A jackknife alone is often too small for a quantile.
        error = max(error, standard_error(np.array([statistic([stretch]) for stretch in stretches])))
    return error, units


def _cycles_to_use(rounds: list[Stretch]) -> list[Stretch]:
    """Empty once the rounds can show their own spread.

    Only their count may decide that. The narrower of two intervals misses the truth more often than either should.
    """
    if len(rounds) >= ROUNDS_FOR_OWN_SPREAD:
        return []
    return [cycle for stretch in rounds if stretch.interleaved for cycle in stretch.cycles]


def _interval(
    statistic: Statistic, rounds: list[Stretch], cycles: list[Stretch], allowance: float, confidence: float
) -> Interval:
    """Over the rounds. Too few of those get the allowance, and their cycles stand in where they are more."""
    value = math.exp(statistic(rounds))
    if len(rounds) >= ROUNDS_FOR_OWN_SPREAD:
        return around(value, *_standard_error(statistic, rounds), confidence)
    process_error = allowance / math.sqrt(len(rounds))
    if len(cycles) <= len(rounds):
        if len(rounds) == 1:
            return Interval(value)
        return with_allowance(value, *_standard_error(statistic, rounds), process_error, confidence)
    # The cycles show the noise within a process. The allowance stands for how processes differ.
    round_logs = np.array([statistic([stretch]) for stretch in rounds])
    seen_error = standard_error(round_logs) if len(rounds) > 1 else 0
    return with_allowance(value, *_standard_error(statistic, cycles), math.hypot(process_error, seen_error), confidence)


def _cpu_time_shows_its_work(replicate: Replicate) -> bool:
    """The parts of a generation have no CPU time of their own."""
    return replicate.threads == 1 and not replicate.machine.gpu and any(block.cpu_ns for block in replicate.blocks)


class PairedRatios:
    """The ratios of a Case to a base that shared its rounds. Each is None if they have no round in common."""

    def __init__(self, base: Rounds, case: Rounds, same_data: bool, confidence: float = 0.95) -> None:
        self._pairs = pairs.paired_rounds(base, case)
        self._rounds = [Stretch(first.blocks, second.blocks, not second.alone) for first, second in self._pairs]
        self._confidence = confidence
        self._is_busy = bool(base and other_processes(base))
        self._allowance = _BUSY_ALLOWANCE if self._is_busy else PROCESS_ALLOWANCE
        self._has_several_sets = bool(naming_sets(base) or naming_sets(case))
        self._shares_sets = same_data and self._has_several_sets
        self._cycles = _cycles_to_use(self._rounds)

    def _estimate(self, statistic: Statistic) -> Estimate | None:
        if not self._rounds:
            return None
        return estimate(_interval(statistic, self._rounds, self._cycles, self._allowance, self._confidence))

    def latency(self) -> Estimate | None:
        """Of the medians or, with several data sets, of the time for one pass over them.

        On a busy machine a long run loses its core and a short one does not. The CPU time of one thread does not show
        that, so the interval reaches to its ratio.
        """
        ratio = self._wall_clock_latency()
        has_cpu_time = all(_cpu_time_shows_its_work(one) for pair in self._pairs for one in pair)
        if not (ratio and ratio.low and ratio.high and self._is_busy and has_cpu_time):
            return ratio
        cpu = self._estimate(pairs.cpu_log_ratio)
        if not (cpu and cpu.low and cpu.high) or abs(math.log(cpu.value / ratio.value)) < _NOTABLE_CPU_GAP:
            return ratio
        return Estimate(value=ratio.value, low=min(ratio.low, cpu.low), high=max(ratio.high, cpu.high))

    def _wall_clock_latency(self) -> Estimate | None:
        if self._shares_sets and (rounds := _sharing_a_set(self._rounds)):
            cycles = _sharing_a_set(_cycles_to_use(rounds))
            return estimate(_interval(pairs.shared_pass_log_ratio, rounds, cycles, self._allowance, self._confidence))
        if self._has_several_sets:
            return self._estimate(pairs.own_pass_log_ratio)
        if len(self._rounds) < ROUNDS_FOR_OWN_SPREAD:
            return self._estimate(pairs.one_set_log_ratio)
        logs = [stretch.median_log_ratio for stretch in self._rounds]
        variances = [stretch.cycle_variance / max(1, len(stretch.cycles)) for stretch in self._rounds]
        return estimate(weighted_paired_ratio(logs, variances, self._confidence))

    def time_per_finished_run(self) -> Estimate | None:
        """The inverse of throughput, over all callers."""
        if self._has_several_sets:
            return self._estimate(pairs.mean_throughput_log_ratio)
        if len(self._rounds) < ROUNDS_FOR_OWN_SPREAD:
            return self._estimate(pairs.one_set_throughput_log_ratio)
        return estimate(paired_ratio([stretch.throughput_log_ratio for stretch in self._rounds], self._confidence))

    def mean(self) -> Estimate | None:
        return self._estimate(pairs.mean_log_ratio)

    def p90(self) -> Estimate | None:
        sides = zip(*self._pairs, strict=True)
        has_enough_runs = all(run_count(side) >= samples_needed(0.9) for side in sides)
        return self._estimate(pairs.p90_log_ratio) if has_enough_runs else None

    def by_set(self) -> pairs.SetPairs | None:
        """Both sides' time for each data set, where they share several."""
        return pairs.combined_sets(self._rounds) if self._shares_sets and self._rounds else None

    def once_a_round(self, figure: Callable[[Replicate], float | None]) -> Estimate | None:
        """Of a figure such as load time. None if a side never gave it."""
        if any(_lacks(figure, side) for side in zip(*self._pairs, strict=True)):
            return None
        fresh = [(base, case) for base, case in self._pairs if not case.is_forked]
        logs = [math.log((figure(case) or 1) / (figure(base) or 1)) for base, case in fresh]
        return estimate(paired_ratio(logs, self._confidence)) if logs else None


def _lacks(figure: Callable[[Replicate], float | None], rounds: Rounds) -> bool:
    return all(figure(replicate) is None for replicate in rounds)


def _sharing_a_set(stretches: list[Stretch]) -> list[Stretch]:
    """Thinning can leave the two sides of a stretch with no data set in common."""
    return [stretch for stretch in stretches if len(stretch.shared_sets.data_sets)]


def _mean_s(blocks: Sequence[Block]) -> float:
    return max(1, sum(block.total_ns for block in blocks)) / sum(block.count for block in blocks) / 1e9


def _only_sets(rounds: list[SetLogs], data_sets: Sequence[int]) -> list[SetLogs]:
    masks = [np.isin(logs.data_sets, data_sets) for logs in rounds]
    return [
        SetLogs(logs.data_sets[mask], logs.logs[mask]) for logs, mask in zip(rounds, masks, strict=True) if any(mask)
    ]


class UnpairedRatios:
    """As PairedRatios, for two Cases that were measured apart. Both must have been timed."""

    def __init__(self, base: Rounds, case: Rounds, same_data: bool, confidence: float = 0.95) -> None:
        self._sides = [timed_rounds(base), timed_rounds(case)]
        self._same_data = same_data
        self._confidence = confidence

    def _of_figure(self, figure: Callable[[Sequence[Block]], float]) -> Estimate:
        base, case = (figure(all_blocks(side)) for side in self._sides)
        base_logs, case_logs = (np.log([figure(replicate.blocks) for replicate in side]) for side in self._sides)
        return estimate(unpaired_ratio(case / base, base_logs, case_logs, self._confidence))

    def _of_pass(self) -> Estimate:
        sides = [[pairs.set_logs(replicate.blocks) for replicate in side] for side in self._sides]
        base_sets, case_sets = (np.concatenate([logs.data_sets for logs in side]) for side in sides)
        if self._same_data and (shared := np.intersect1d(base_sets, case_sets).tolist()):
            sides = [_only_sets(side, shared) for side in sides]
        value = math.exp(pairs.log_pass_time(sides[1]) - pairs.log_pass_time(sides[0]))
        if min(map(len, sides)) < 2:
            return Estimate(value=value)
        errors, units = zip(*(jackknife(pairs.log_pass_time, side) for side in sides), strict=True)
        return estimate(around(value, math.hypot(*errors), min(units), self._confidence))

    def latency(self) -> Estimate | None:
        naming = [len(naming_sets(side)) == len(side) for side in self._sides]
        if all(naming) or (any(naming) and not self._same_data):
            return self._of_pass()
        return self._of_figure(median_s)

    def time_per_finished_run(self) -> Estimate | None:
        return self.latency()

    def mean(self) -> Estimate | None:
        return self._of_figure(_mean_s)

    def p90(self) -> Estimate | None:
        if any(len(pooled(side).all.values) < samples_needed(0.9) for side in self._sides):
            return None
        return self._of_figure(lambda blocks: weighted(blocks).quantile(0.9))

    def by_set(self) -> pairs.SetPairs | None:
        return None

    def once_a_round(self, figure: Callable[[Replicate], float | None]) -> Estimate | None:
        if any(_lacks(figure, side) for side in self._sides):
            return None
        base_logs, case_logs = (np.log([figure(one) or 1 for one in side if not one.is_forked]) for side in self._sides)
        value = math.exp(case_logs.mean() - base_logs.mean())
        return estimate(unpaired_ratio(value, base_logs, case_logs, self._confidence))


def verdict(ratio: Estimate | None) -> Verdict:
    if ratio is None or ratio.low is None or ratio.high is None:
        return "unclear"
    if ratio.low >= 1 - SAME_WITHIN and ratio.high <= 1 + SAME_WITHIN:
        return "same"
    if ratio.high < 1:
        return "faster"
    return "slower" if ratio.low > 1 else "unclear"


def is_shown_below(ratio: Estimate | None, limit: float) -> bool:
    return bool(ratio and ratio.high and ratio.high < limit)


def gate(ratio: Estimate | None, limit: float) -> GateOutcome:
    if ratio is None or ratio.low is None or ratio.high is None:
        return "undecided"
    if ratio.high <= 1 + limit:
        return "pass"
    return "fail" if ratio.low > 1 + limit else "undecided"
