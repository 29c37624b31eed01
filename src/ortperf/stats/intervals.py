"""Intervals for figures, and for ratios of figures, that each round gives once."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from statistics import NormalDist
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray


def _central_probability(angle: float, degrees: int) -> float:
    """P(|T| < sqrt(degrees) * tan(angle)), from the finite series that whole degrees of freedom have."""
    odd = degrees % 2
    steps = np.arange(1 + odd, degrees - 1, 2)
    series = 1 + float(np.cumprod(steps / (steps + 1) * math.cos(angle) ** 2).sum())
    if not odd:
        return math.sin(angle) * series
    return 2 / math.pi * (angle + (math.sin(angle) * math.cos(angle) * series if degrees > 1 else 0))


@cache
def critical_value(degrees: int, confidence: float = 0.95) -> float:
    """How many standard errors a two-sided interval reaches out."""
    low, high = 0.0, math.pi / 2
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if _central_probability(middle, degrees) < confidence else (low, middle)
    return math.sqrt(degrees) * math.tan(low)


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


Unit = TypeVar("Unit")

_TRIMMED_SHARE = 0.1  # From each end.
_MOST_JACKKNIFE_GROUPS = 20  # More would narrow the interval by under 7%, and cost much more.


def paired_ratio(log_ratios: ArrayLike, confidence: float = 0.95) -> Interval:
    """A trimmed mean with its winsorised error, so that a round which other work disturbed does not widen the rest."""
    logs = np.sort(np.asarray(log_ratios, float))
    count = len(logs)
    trimmed = int(count * _TRIMMED_SHARE)
    kept = logs[trimmed : count - trimmed]
    value = math.exp(kept.mean())
    if count < 2:
        return Interval(value)
    winsorised = np.clip(logs, kept[0], kept[-1])
    error = standard_error(winsorised) * math.sqrt(count * (count - 1) / len(kept) / (len(kept) - 1))
    return around(value, error, len(kept), confidence)


def unpaired_ratio(value: float, base_logs: ArrayLike, case_logs: ArrayLike, confidence: float) -> Interval:
    """For two independent samples. The smaller one sets the degrees of freedom."""
    sides = [np.asarray(logs, float) for logs in (base_logs, case_logs)]
    fewer = min(map(len, sides))
    if fewer < 2:
        return Interval(value)
    return around(value, math.hypot(*map(standard_error, sides)), fewer, confidence)


def jackknife(statistic: Callable[[Sequence[Unit]], float], units: Sequence[Unit]) -> tuple[float, int]:
    """The standard error of a statistic, from leaving out each unit in turn, and the number of units it rests on.

    Many units are left out in groups of neighbours. It needs two units or more.
    """
    groups = min(len(units), _MOST_JACKKNIFE_GROUPS)
    edges = [len(units) * group // groups for group in range(groups + 1)]
    without_each = [statistic([*units[: edges[group]], *units[edges[group + 1] :]]) for group in range(groups)]
    return standard_error(np.array(without_each)) * (groups - 1), groups


def with_allowance(value: float, error: float, units: int, allowance: float, confidence: float) -> Interval:
    """A t interval from so many units, widened by a further standard error that is taken as known."""
    measured = critical_value(units - 1, confidence) * error
    allowed = NormalDist().inv_cdf((1 + confidence) / 2) * allowance
    return Interval.within(value, math.hypot(measured, allowed))
