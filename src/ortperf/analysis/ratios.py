"""How one Case's latency compares with another's."""

import math
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Literal

import numpy as np

from ortperf.analysis.samples import estimate, median_s, pooled, timed
from ortperf.schema.measurement import Block, Replicate
from ortperf.schema.summary import Estimate
from ortperf.stats.ratios import paired_ratio, unpaired_ratio

SAME_WITHIN = 0.01
Rounds = Sequence[Replicate]


def confidence_for(comparisons: int) -> float:
    """Bonferroni's correction: all the intervals together hold with 95% confidence."""
    return 1 - 0.05 / max(1, comparisons)


def _pairs(base: Rounds, case: Rounds) -> Iterator[tuple[Replicate, Replicate]]:
    by_round = {each.round: each for each in timed(base)}
    return ((by_round[each.round], each) for each in timed(case) if each.round in by_round)


def _level(block: Block, by_throughput: bool) -> float:
    return max(1, block.wall_ns / block.count if by_throughput else median(block.samples_ns))


def round_log_ratio(base: Replicate, case: Replicate, by_throughput: bool = False) -> float:
    """The median over cycles, each of which timed the two moments apart."""
    theirs = {block.cycle: _level(block, by_throughput) for block in base.blocks}
    logs = [
        math.log(_level(block, by_throughput) / theirs[block.cycle]) for block in case.blocks if block.cycle in theirs
    ]
    return median(logs) if logs else math.log(median_s(case.blocks) / median_s(base.blocks))


def latency_ratio(
    base: Rounds, case: Rounds, paired: bool, confidence: float, by_throughput: bool = False
) -> Estimate | None:
    """`by_throughput` compares the time per finished run, over all callers, in place of the median."""
    base, case = timed(base), timed(case)
    if paired:
        logs = [round_log_ratio(*pair, by_throughput) for pair in _pairs(base, case)]
        return estimate(paired_ratio(logs, confidence)) if logs else None
    if not base or not case:
        return None
    value = pooled(case).all.quantile(0.5) / pooled(base).all.quantile(0.5)
    base_logs, case_logs = (np.log([median_s(each.blocks) for each in side]) for side in (base, case))
    return estimate(unpaired_ratio(value, base_logs, case_logs, confidence))


def figure_ratio(base: Rounds, case: Rounds, field: str, paired: bool, confidence: float) -> Estimate | None:
    """Of a figure that each round gives once, such as load time."""

    def log(replicate: Replicate) -> float:
        return math.log(getattr(replicate, field) or 1)

    if paired:
        logs = [log(ours) - log(theirs) for theirs, ours in _pairs(base, case)]
        return estimate(paired_ratio(logs, confidence)) if logs else None
    sides = [[log(each) for each in timed(side)] for side in (base, case)]
    if not all(sides):
        return None
    return estimate(unpaired_ratio(math.exp(np.mean(sides[1]) - np.mean(sides[0])), sides[0], sides[1], confidence))


def verdict(ratio: Estimate | None) -> Literal["faster", "slower", "same", "unclear"]:
    if ratio is None or ratio.low is None or ratio.high is None:
        return "unclear"
    if ratio.low >= 1 - SAME_WITHIN and ratio.high <= 1 + SAME_WITHIN:
        return "same"
    return "faster" if ratio.high < 1 else "slower" if ratio.low > 1 else "unclear"


def gate(ratio: Estimate | None, limit: float) -> Literal["pass", "fail", "undecided"]:
    if ratio is None or ratio.low is None or ratio.high is None:
        return "undecided"
    return "pass" if ratio.high <= 1 + limit else "fail" if ratio.low > 1 + limit else "undecided"
