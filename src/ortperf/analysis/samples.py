"""The timings of Replicates as the arrays that the statistics take."""

from collections.abc import Sequence

import numpy as np

from ortperf.schema.measurement import Block, Replicate
from ortperf.schema.summary import Estimate
from ortperf.stats.intervals import Interval
from ortperf.stats.quantiles import Pool, Weighted, pool


def timed(replicates: Sequence[Replicate]) -> list[Replicate]:
    return [each for each in replicates if each.blocks]


def weighted(blocks: Sequence[Block]) -> Weighted:
    """In seconds. A run too short for the clock counts as a nanosecond, so that logarithms exist."""
    values = np.concatenate([np.array(block.samples_ns, float) for block in blocks])
    lengths = [len(block.samples_ns) for block in blocks]
    weights = np.repeat([block.count / len(block.samples_ns) for block in blocks], lengths)
    return Weighted(np.maximum(values, 1) / 1e9, weights)


def pooled(replicates: Sequence[Replicate]) -> Pool:
    return pool([weighted(each.blocks) for each in replicates])


def median_s(blocks: Sequence[Block]) -> float:
    return weighted(blocks).quantile(0.5)


def run_count(replicates: Sequence[Replicate]) -> int:
    return sum(block.count for each in replicates for block in each.blocks)


def estimate(interval: Interval) -> Estimate:
    return Estimate(value=interval.value, low=interval.low, high=interval.high)
