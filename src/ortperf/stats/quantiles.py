"""Quantiles over the samples of all rounds, with intervals that treat whole rounds as the units."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ortperf.stats.intervals import Floats, Interval, around, critical_value, standard_error

_RESAMPLES = 400
_GRID_POINTS = 400
_GRID_LOG_ODDS = 5
_TAIL_LEVEL = 0.9
_Z_95 = 1.96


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


def _grid_around(samples: Weighted, level: float) -> Floats:
    """Latencies on both sides of a quantile, evenly spaced in the log odds of their levels."""
    log_odds = math.log(level / (1 - level)) + np.linspace(-_GRID_LOG_ODDS, _GRID_LOG_ODDS, _GRID_POINTS)
    return samples.quantiles(1 / (1 + np.exp(-log_odds)))


def _bootstrap_error(samples: Pool, level: float, grid: Floats) -> float:
    """The spread of the log quantile when whole rounds are drawn again, with replacement."""
    count = len(samples.rounds)
    surplus_below = np.array([one.weight_up_to(grid) - level * one.total for one in samples.rounds])
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    # einsum, since a matrix product would leave BLAS threads spinning beside the next round.
    places = (np.einsum("dr,rg->dg", draws.astype(float), surplus_below) < 0).sum(axis=1)
    quantiles = grid[np.minimum(places, _GRID_POINTS - 1)]
    return float(np.log(quantiles).std()) * math.sqrt(count / (count - 1))


def _plausible_tail(samples: Pool, level: float, grid: Floats) -> Floats:
    """The latencies of the grid that could be a tail quantile, judged by each round's share of runs beyond them.

    Processes differ in how often they stall, by factors and not by steps. A few rounds then seldom include a bad one,
    so upward the error is at least Cox's for the mean of a log-normal.
    """
    count = len(samples.rounds)
    totals = np.array([[one.total] for one in samples.rounds])
    beyond = np.maximum(totals - np.array([one.weight_up_to(grid) for one in samples.rounds]), 0)
    half_sample = samples.all.total / len(samples.all.values) / 2  # So that a share of nothing has a logarithm.
    without_each = np.log((beyond.sum(axis=0) - beyond + half_sample) / (totals.sum() - totals))
    jackknife_error = without_each.std(axis=0, ddof=1) * (count - 1) / math.sqrt(count)
    variance = np.log((beyond + half_sample) / totals).var(axis=0, ddof=1)
    cox_error = np.sqrt(variance / count + variance**2 / (2 * (count - 1)))
    with np.errstate(divide="ignore"):
        log_excess = np.log(beyond.sum(axis=0) / totals.sum() / (1 - level))
    error = np.where(log_excess < 0, np.maximum(jackknife_error, cox_error), jackknife_error)
    return np.asarray(grid[np.abs(log_excess) <= critical_value(count - 1) * error])


def quantile_interval(samples: Pool, level: float) -> Interval:
    """The widest of several intervals, since each is too narrow somewhere.

    The bootstrap follows any distribution, but with few rounds it cannot see processes slower than those drawn. The
    spread of the rounds' own medians can: scaled as for a normal quantile, it grows toward the tails. A tail also
    depends on how often each process stalls. And no interval is narrower than the ranks that independent samples
    would leave in doubt.
    """
    value = samples.all.quantile(level)
    if len(samples.rounds) < 2:
        return Interval(value)
    grid = _grid_around(samples.all, level)
    log_medians = np.log([one.quantile(0.5) for one in samples.rounds])
    process_error = standard_error(log_medians) * math.sqrt(1 + NormalDist().inv_cdf(level) ** 2)
    error = max(process_error, _bootstrap_error(samples, level, grid))
    _, low, high = around(value, error, len(samples.rounds))
    assert low is not None and high is not None
    rank_doubt = _Z_95 * math.sqrt(level * (1 - level) / len(samples.all.values))
    bounds = [low, high, samples.all.quantile(level - rank_doubt), samples.all.quantile(level + rank_doubt)]
    if level >= _TAIL_LEVEL:
        bounds += _plausible_tail(samples, level, grid).tolist()
    return Interval(value, min(bounds), max(bounds))


def mixture_median_interval(samples: Weighted, round_log_speeds: Floats, drawn_share: float, noise: float) -> Interval:
    """For a median over different kinds of work, whose mix is fixed but for `drawn_share` of the samples.

    Samples within `noise` of the median, on the log scale, could have fallen on either side of it, and so are chance
    too. The doubt about these ranks and the doubt about the speed of a process are independent.
    """
    value = samples.quantile(0.5)
    count = len(samples.values)
    near_share = float(np.mean(np.abs(np.log(samples.values / value)) <= noise))
    drawn_share = min(1, drawn_share + near_share)
    rank_doubt = max(_Z_95 * math.sqrt(0.25 * drawn_share / count), 1 / count)
    speed_reach = critical_value(len(round_log_speeds) - 1) * standard_error(round_log_speeds)
    low_reach = math.hypot(speed_reach, math.log(value / samples.quantile(0.5 - rank_doubt)))
    high_reach = math.hypot(speed_reach, math.log(samples.quantile(0.5 + rank_doubt) / value))
    return Interval(value, value / math.exp(low_reach), value * math.exp(high_reach))


Integers = NDArray[np.int64]


def trimmed_means(groups: Integers, values: Floats, trimmed_share: float) -> tuple[Integers, Floats]:
    """The distinct groups in order, and each one's mean without that share of its values at either end."""
    order = np.lexsort((values, groups))
    distinct, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
    trimmed = np.minimum((counts * trimmed_share).astype(np.int64), (counts - 1) // 2)
    running_total = np.concatenate([[0], np.cumsum(values[order])])
    kept_total = running_total[starts + counts - trimmed] - running_total[starts + trimmed]
    return distinct, kept_total / (counts - 2 * trimmed)


def medians(groups: Integers, values: Floats) -> tuple[Integers, Floats]:
    """The distinct groups in order, and each one's median."""
    return trimmed_means(groups, values, 0.5)
