"""Intervals for the ratio of two figures. All the arithmetic is on logarithms."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ortperf.stats.intervals import Interval, around, standard_error
from ortperf.stats.student import critical_value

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
