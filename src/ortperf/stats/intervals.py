"""Intervals for figures that each round gives once."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ortperf.stats.student import critical_value

Floats = NDArray[np.float64]

_LONGEST_LOG_REACH = 100  # Keeps the bounds of a useless interval finite.


class Interval(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def within(cls, value: float, log_reach: float) -> "Interval":
        """Symmetric on the log scale, as timing errors about are. A bound cannot go below zero."""
        factor = math.exp(min(log_reach, _LONGEST_LOG_REACH))
        return cls(value, value / factor, value * factor)


def around(value: float, log_error: float, rounds: int, confidence: float = 0.95) -> Interval:
    """A t interval on the log scale."""
    return Interval.within(value, critical_value(rounds - 1, confidence) * log_error)


def standard_error(values: Floats) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))


def typical(per_round: ArrayLike) -> Interval:
    """The geometric mean of positive figures."""
    logs = np.log(np.maximum(np.asarray(per_round, float), 1e-12))
    value = math.exp(logs.mean())
    return around(value, standard_error(logs), len(logs)) if len(logs) > 1 else Interval(value)


def ratio_of_totals(numerators: ArrayLike, denominators: ArrayLike) -> Interval:
    """Such as total time over total runs, with the error that a jackknife over rounds gives."""
    above, below = (np.maximum(np.asarray(each, float), 1e-12) for each in (numerators, denominators))
    value, rounds = float(above.sum() / below.sum()), len(above)
    if rounds < 2:
        return Interval(value)
    without_each = np.log(np.maximum(above.sum() - above, 1e-12) / np.maximum(below.sum() - below, 1e-12))
    return around(value, standard_error(without_each) * (rounds - 1), rounds)


def mean_difference(first: Floats, second: Floats, confidence: float) -> Interval:
    """`second` less `first`, for two independent samples. The smaller one sets the degrees of freedom."""
    value, fewer = float(second.mean() - first.mean()), min(len(first), len(second))
    if fewer < 2:
        return Interval(value)
    reach = critical_value(fewer - 1, confidence) * math.hypot(standard_error(first), standard_error(second))
    return Interval(value, value - reach, value + reach)
