"""Quantiles over the samples of all rounds, with intervals that treat whole rounds as the units."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ortperf.stats.intervals import Floats, Interval, around, critical_value, standard_error

Integers = NDArray[np.int64]

_RESAMPLES = 400  # They give the bootstrap's spread to within about 4%.
# A resampled quantile is looked up among this many latencies, which reach this far to either side in log odds.
_GRID_POINTS = 400
_GRID_LOG_ODDS = 5
_TAIL_LEVEL = 0.9  # From this level up, a quantile depends on how often a process stalls.
_CLEARLY_ABOVE_LOG_EXCESS = math.log(1 / 5)  # A fifth as many runs lie beyond it as beyond the quantile.
_Z_95 = 1.96
_RISK_OF_EMPTY_TAIL = 0.01


class Weighted:
    """Sorted samples, each standing for some number of runs."""

    def __init__(self, values: Floats, weights: Floats) -> None:
        order = np.argsort(values, kind="stable")
        self.values = values[order]
        self.weights = weights[order]
        self.cumulative = np.concatenate([[0], np.cumsum(self.weights)])
        self.total = float(self.cumulative[-1])

    def quantiles(self, levels: Floats) -> Floats:
        """Interpolates between the samples, each of which sits in the middle of the runs that it stands for."""
        middle_ranks = self.cumulative[1:] - self.weights / 2
        return np.asarray(np.interp(levels * self.total, middle_ranks, self.values))

    def quantile(self, level: float) -> float:
        return float(self.quantiles(np.array(level)))

    def weight_up_to(self, limits: Floats) -> Floats:
        """For each limit, the number of runs that took no longer."""
        return self.cumulative[np.searchsorted(self.values, limits, "right")]


class Pool(NamedTuple):
    """The same samples twice: by round, and all together."""

    rounds: Sequence[Weighted]
    all: Weighted


def pool(rounds: Sequence[Weighted]) -> Pool:
    values = np.concatenate([samples.values for samples in rounds])
    weights = np.concatenate([samples.weights for samples in rounds])
    return Pool(rounds, Weighted(values, weights))


def _chance_of_under_two_beyond(level: float, count: int) -> float:
    """The probability that none or only one of `count` samples lies beyond the quantile."""
    return level**count + count * (1 - level) * level ** (count - 1)


@cache
def samples_needed(level: float) -> int:
    """MLPerf's early-stopping rule: enough that, with 99% confidence, two or more samples lie beyond the quantile."""
    count = 2
    while _chance_of_under_two_beyond(level, count) > _RISK_OF_EMPTY_TAIL:
        count += 1
    return count


def _grid_around(samples: Weighted, level: float) -> Floats:
    """Latencies on both sides of a quantile, evenly spaced in the log odds of their levels."""
    log_odds = math.log(level / (1 - level)) + np.linspace(-_GRID_LOG_ODDS, _GRID_LOG_ODDS, _GRID_POINTS)
    return samples.quantiles(1 / (1 + np.exp(-log_odds)))


def _bootstrap_error(samples: Pool, level: float, grid: Floats) -> float:
    """The spread of the log quantile when whole rounds are drawn again, with replacement."""
    count = len(samples.rounds)
    # For each round and grid point: the runs up to that point, less those that the quantile has below it.
    surplus = np.array([own.weight_up_to(grid) - level * own.total for own in samples.rounds])
    rng = np.random.default_rng(0)  # Fixed, so that a result always has the same summary.
    times_drawn = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    # einsum, since a matrix product would leave BLAS threads spinning beside the next round.
    resampled_surplus = np.einsum("dr,rg->dg", times_drawn.astype(float), surplus)
    # A resample's quantile is the first grid point at which its surplus is not negative.
    places = (resampled_surplus < 0).sum(axis=1)
    quantiles = grid[np.minimum(places, _GRID_POINTS - 1)]
    return float(np.log(quantiles).std()) * math.sqrt(count / (count - 1))


def _plausible_tail(samples: Pool, level: float, grid: Floats) -> Floats:
    """The latencies of the grid that could be a tail quantile, judged by each round's share of runs beyond them.

    Processes differ in how often they stall, by factors and not by steps. A few rounds then seldom include a bad one,
    so upward the error is at least Cox's for the mean of a log-normal.
    """
    count = len(samples.rounds)
    # These have a row for each round. `beyond` has a column for each grid point.
    totals = np.array([[own.total] for own in samples.rounds])
    beyond = np.maximum(totals - np.array([own.weight_up_to(grid) for own in samples.rounds]), 0)
    half_sample = samples.all.total / len(samples.all.values) / 2  # So that a share of nothing has a logarithm.

    logs_without_one = np.log((beyond.sum(axis=0) - beyond + half_sample) / (totals.sum() - totals))
    jackknife_error = logs_without_one.std(axis=0, ddof=1) * (count - 1) / math.sqrt(count)
    variance = np.log((beyond + half_sample) / totals).var(axis=0, ddof=1)
    cox_error = np.sqrt(variance / count + variance**2 / (2 * (count - 1)))

    # At the true quantile, the share of runs beyond is 1 - level, and this is zero.
    with np.errstate(divide="ignore"):
        log_excess = np.log(beyond.sum(axis=0) / totals.sum() / (1 - level))
    error = np.where(log_excess < 0, np.maximum(jackknife_error, cox_error), jackknife_error)
    is_plausible = np.abs(log_excess) <= critical_value(count - 1) * error
    # Once a latency is shown to lie well above the quantile, so does every higher one, however few runs reach that far.
    is_shown_above = (log_excess < _CLEARLY_ABOVE_LOG_EXCESS) & ~is_plausible
    return np.asarray(grid[is_plausible & (np.cumsum(is_shown_above) == 0)])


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
    log_medians = np.log([own.quantile(0.5) for own in samples.rounds])
    process_error = standard_error(log_medians) * math.sqrt(1 + NormalDist().inv_cdf(level) ** 2)
    error = max(process_error, _bootstrap_error(samples, level, grid))
    _, low, high = around(value, error, len(samples.rounds))
    assert low is not None and high is not None
    rank_doubt = _Z_95 * math.sqrt(level * (1 - level) / len(samples.all.values))
    bounds = [low, high, samples.all.quantile(level - rank_doubt), samples.all.quantile(level + rank_doubt)]
    if level >= _TAIL_LEVEL:
        bounds += _plausible_tail(samples, level, grid).tolist()
    return Interval(value, max(min(bounds), float(samples.all.values[0])), max(bounds))


def mixture_median_interval(samples: Weighted, round_log_speeds: Floats, drawn_share: float, noise: float) -> Interval:
    """For a median over different kinds of work, whose mix is fixed but for `drawn_share` of the samples.

    Samples within `noise` of the median, on the log scale, could have fallen on either side of it, and so are chance
    too. The doubt about these ranks and the doubt about the speed of a process are independent.
    """
    value = samples.quantile(0.5)
    count = len(samples.values)
    near_share = float(np.mean(np.abs(np.log(samples.values / value)) <= noise))
    drawn_share = min(1, drawn_share + near_share)
    rank_variance = 0.5 * (1 - 0.5) * drawn_share / count  # A binomial's, at the median.
    rank_doubt = max(_Z_95 * math.sqrt(rank_variance), 1 / count)
    speed_reach = critical_value(len(round_log_speeds) - 1) * standard_error(round_log_speeds)
    low_reach = math.hypot(speed_reach, math.log(value / samples.quantile(0.5 - rank_doubt)))
    high_reach = math.hypot(speed_reach, math.log(samples.quantile(0.5 + rank_doubt) / value))
    return Interval(value, value / math.exp(low_reach), value * math.exp(high_reach))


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
