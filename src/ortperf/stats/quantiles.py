"""Quantiles over the samples of all rounds, with intervals that treat whole rounds as the units."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ortperf.stats.intervals import Floats, Interval, around, standard_error

_RESAMPLES = 400
_GRID = 400


class Weighted:
    """Sorted samples, each standing for some number of runs."""

    def __init__(self, values: Floats, weights: Floats) -> None:
        order = np.argsort(values, kind="stable")
        self.values, self.weights = values[order], weights[order]
        self.cumulative = np.concatenate([[0], np.cumsum(self.weights)])
        self.total = float(self.cumulative[-1])

    def quantiles(self, levels: Floats) -> Floats:
        return np.asarray(np.interp(levels * self.total, self.cumulative[1:] - self.weights / 2, self.values))

    def quantile(self, level: float) -> float:
        return float(self.quantiles(np.array(level)))

    def weight_up_to(self, limits: Floats) -> Floats:
        return self.cumulative[np.searchsorted(self.values, limits, "right")]


class Pool(NamedTuple):
    rounds: Sequence[Weighted]
    all: Weighted


def pool(rounds: Sequence[Weighted]) -> Pool:
    values, weights = [each.values for each in rounds], [each.weights for each in rounds]
    return Pool(rounds, Weighted(np.concatenate(values), np.concatenate(weights)))


@cache
def samples_needed(level: float) -> int:
    """MLPerf's early-stopping rule: enough that, with 99% confidence, two or more samples lie beyond the quantile."""
    count = 2
    while level**count + count * (1 - level) * level ** (count - 1) > 0.01:
        count += 1
    return count


def _bootstrap_error(samples: Pool, level: float) -> float:
    """The spread of the log quantile when whole rounds are drawn again, with replacement."""
    count = len(samples.rounds)
    odds = math.log(level / (1 - level)) + np.linspace(-5, 5, _GRID)
    grid = samples.all.quantiles(1 / (1 + np.exp(-odds)))
    below = np.array([each.weight_up_to(grid) - level * each.total for each in samples.rounds])
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    # einsum, since a matrix product would leave BLAS threads spinning beside the next round.
    places = (np.einsum("dr,rg->dg", draws.astype(float), below) < 0).sum(axis=1)
    return float(np.log(grid[np.minimum(places, _GRID - 1)]).std()) * math.sqrt(count / (count - 1))


def quantile_interval(samples: Pool, level: float) -> Interval:
    """The wider of two errors, since each is too small somewhere.

    The bootstrap follows any distribution, but with few rounds it cannot see processes slower than those drawn. The
    spread of the rounds' own quantiles can: scaled as for a normal quantile, it grows toward the tails. A tail is also
    never narrower than the ranks that independent samples would leave in doubt.
    """
    value, count = samples.all.quantile(level), len(samples.rounds)
    if count < 2:
        return Interval(value)
    medians = np.log([each.quantile(0.5) for each in samples.rounds])
    between = standard_error(medians) * math.sqrt(1 + NormalDist().inv_cdf(level) ** 2)
    _, low, high = around(value, max(between, _bootstrap_error(samples, level)), count)
    assert low is not None and high is not None
    doubt = 1.96 * math.sqrt(level * (1 - level) / len(samples.all.values))
    return Interval(
        value, min(low, samples.all.quantile(level - doubt)), max(high, samples.all.quantile(level + doubt))
    )
