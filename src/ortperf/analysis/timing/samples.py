"""The timings of Replicates as the arrays that the statistics take."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Block, Replicate
from ortperf.stats.intervals import Floats, Interval
from ortperf.stats.quantiles import Integers, Pool, Weighted, pool


class Samples(NamedTuple):
    """The samples of some Blocks, in the order in which they ran."""

    seconds: Floats  # A run too short for the clock counts as a nanosecond, so that logarithms exist.
    weights: Floats  # The runs that each stands for.
    data_sets: Integers
    cycles: Integers


def samples_of(blocks: Sequence[Block]) -> Samples:
    """Where a Block does not name its data sets, they count as set 0."""
    lengths = [len(block.samples_ns) for block in blocks]
    latencies_ns = np.fromiter(chain.from_iterable(block.samples_ns for block in blocks), float, sum(lengths))
    data_sets = chain.from_iterable(block.data_sets or [0] * len(block.samples_ns) for block in blocks)
    return Samples(
        seconds=np.maximum(latencies_ns, 1) / 1e9,
        weights=np.repeat([block.count / len(block.samples_ns) for block in blocks], lengths),
        data_sets=np.fromiter(data_sets, np.int64, sum(lengths)),
        cycles=np.repeat(np.array([block.cycle for block in blocks], np.int64), lengths),
    )


def weighted(blocks: Sequence[Block]) -> Weighted:
    samples = samples_of(blocks)
    return Weighted(samples.seconds, samples.weights)


def pooled(replicates: Sequence[Replicate]) -> Pool:
    return pool([weighted(replicate.blocks) for replicate in replicates])


def median_s(blocks: Sequence[Block]) -> float:
    return weighted(blocks).quantile(0.5)


def estimate(interval: Interval) -> Estimate:
    return Estimate(value=interval.value, low=interval.low, high=interval.high)
