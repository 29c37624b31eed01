"""Intervals for figures, and for ratios of figures, that each round gives once."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Unit = TypeVar("Unit")

_BISECTION_STEPS = 45  # They find an angle to about 1e-13.
_LONGEST_LOG_REACH = 100  # Keeps the bounds of a useless interval finite.
_TINY = 1e-12  # Stands in for zero, which has no logarithm.
_TRIMMED_SHARE = 0.1  # From each end.
DEVIATION_PER_MAD = 1.4826  # Of a normal distribution.
_LEAST_WEIGHTED_ROUNDS = 8
_LEAST_SHARED_VARIANCE = 0.5  # Of the typical round's own. It keeps one lucky round from getting all the weight.
_HUBER_DEVIATIONS = 1.5  # A round further out than this counts as if it were here.
_HUBER_STEPS = 10
_MOST_JACKKNIFE_GROUPS = 20  # More would narrow the interval by under 7%, and cost much more.


class Interval(NamedTuple):
    """A value and its bounds. It has no bounds if there was too little data to find them."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def within(cls, value: float, log_reach: float) -> "Interval":
        """Symmetric on the log scale, as timing errors roughly are. So no bound goes below zero."""
        factor = math.exp(min(log_reach, _LONGEST_LOG_REACH))
        return cls(value, value / factor, value * factor)


def _central_probability(angle: float, degrees: int) -> float:
    """P(|T| < sqrt(degrees) * tan(angle)) for Student's T. With whole degrees of freedom, it is a finite series."""
    is_even = degrees % 2 == 0
    steps = np.arange(1 if is_even else 2, degrees - 1, 2)
    series = 1 + float(np.cumprod(steps / (steps + 1) * math.cos(angle) ** 2).sum())
    if is_even:
        return math.sin(angle) * series
    if degrees == 1:
        return 2 / math.pi * angle
    return 2 / math.pi * (angle + math.sin(angle) * math.cos(angle) * series)


@cache
def critical_value(degrees: int, confidence: float = 0.95) -> float:
    """Student's t: how many standard errors a two-sided interval reaches out."""
    low_angle = 0.0
    high_angle = math.pi / 2
    for _ in range(_BISECTION_STEPS):
        middle = (low_angle + high_angle) / 2
        if _central_probability(middle, degrees) < confidence:
            low_angle = middle
        else:
            high_angle = middle
    return math.sqrt(degrees) * math.tan(low_angle)


def around(value: float, log_error: float, rounds: int, confidence: float = 0.95) -> Interval:
    """A t interval on the log scale. `log_error` is the standard error of the value's logarithm."""
    return Interval.within(value, critical_value(rounds - 1, confidence) * log_error)


def standard_error(values: Floats) -> float:
    """Of the mean of the values."""
    return float(values.std(ddof=1)) / math.sqrt(len(values))


def _positive(values: ArrayLike) -> Floats:
    floats: Floats = np.asarray(values, float)
    return np.maximum(floats, _TINY)


def typical(per_round: ArrayLike) -> Interval:
    """The geometric mean of positive figures."""
    logs = np.log(_positive(per_round))
    value = math.exp(logs.mean())
    if len(logs) < 2:
        return Interval(value)
    return around(value, standard_error(logs), len(logs))


def ratio_of_totals(numerators: ArrayLike, denominators: ArrayLike) -> Interval:
    """Such as total time over total runs. Each round gives one of each, and the error is a jackknife over rounds."""
    above = _positive(numerators)
    below = _positive(denominators)
    value = float(above.sum() / below.sum())
    rounds = len(above)
    if rounds < 2:
        return Interval(value)
    logs_without_one = np.log(_positive(above.sum() - above) / _positive(below.sum() - below))
    return around(value, standard_error(logs_without_one) * (rounds - 1), rounds)


def mean_difference(first: Floats, second: Floats, confidence: float) -> Interval:
    """`second` less `first`, for two independent samples. The smaller one sets the degrees of freedom."""
    value = float(second.mean() - first.mean())
    smaller_count = min(len(first), len(second))
    if smaller_count < 2:
        return Interval(value)
    error = math.hypot(standard_error(first), standard_error(second))
    reach = critical_value(smaller_count - 1, confidence) * error
    return Interval(value, value - reach, value + reach)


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


def robust_variance(values: ArrayLike) -> float:
    """From the median absolute deviation, which a few disturbed values do not move."""
    floats = np.asarray(values, float)
    return float(DEVIATION_PER_MAD * np.median(np.abs(floats - np.median(floats)))) ** 2


def weighted_paired_ratio(log_ratios: ArrayLike, own_variances: ArrayLike, confidence: float = 0.95) -> Interval:
    """A quiet round counts for more than a noisy one. `own_variances` is what each round's cycles say of its error.

    The variances only set the weights. The error comes from how the rounds disagree, so it holds if they are wrong.
    """
    logs = np.asarray(log_ratios, float)
    variances = np.asarray(own_variances, float)
    if len(logs) < _LEAST_WEIGHTED_ROUNDS or not np.isfinite(variances).all():
        return paired_ratio(logs, confidence)
    usual = float(np.median(variances))
    weights = 1 / (variances + max(robust_variance(logs) - usual, _LEAST_SHARED_VARIANCE * usual, _TINY))
    centre = float(np.median(logs))
    reaches = (
        _HUBER_DEVIATIONS * DEVIATION_PER_MAD * np.median(np.abs(logs - centre) * np.sqrt(weights)) / np.sqrt(weights)
    )
    for _ in range(_HUBER_STEPS):
        centre += float(np.average(np.clip(logs - centre, -reaches, reaches), weights=weights))
    shares = weights / weights.sum()
    pulls = shares * np.clip(logs - centre, -reaches, reaches)
    share_inside = max(0.5, shares[np.abs(logs - centre) <= reaches].sum())
    error = math.sqrt((pulls**2 / (1 - shares)).sum()) / share_inside
    effective_rounds = share_inside / (shares**2).sum()
    return around(math.exp(centre), error, max(2, int(effective_rounds)), confidence)


def unpaired_ratio(value: float, base_logs: ArrayLike, case_logs: ArrayLike, confidence: float) -> Interval:
    """The interval of a ratio of two independent samples. The smaller one sets the degrees of freedom."""
    base = np.asarray(base_logs, float)
    case = np.asarray(case_logs, float)
    smaller_count = min(len(base), len(case))
    if smaller_count < 2:
        return Interval(value)
    return around(value, math.hypot(standard_error(base), standard_error(case)), smaller_count, confidence)


def jackknife(statistic: Callable[[Sequence[Unit]], float], units: Sequence[Unit]) -> tuple[float, int]:
    """The standard error of a statistic, from leaving out each unit in turn, and the number of units it rests on.

    Many units are left out in groups of neighbours. It needs two units or more.
    """
    groups = min(len(units), _MOST_JACKKNIFE_GROUPS)
    edges = [len(units) * group // groups for group in range(groups + 1)]
    without_one = [statistic([*units[:start], *units[end:]]) for start, end in pairwise(edges)]
    return standard_error(np.array(without_one)) * (groups - 1), groups


def with_allowance(value: float, error: float, units: int, allowance: float, confidence: float) -> Interval:
    """A t interval from so many units, widened by a further standard error that is taken as known."""
    measured_reach = critical_value(units - 1, confidence) * error
    allowed_reach = NormalDist().inv_cdf((1 + confidence) / 2) * allowance
    return Interval.within(value, math.hypot(measured_reach, allowed_reach))
