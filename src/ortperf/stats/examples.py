"""Intervals for figures that are taken over the examples of a data set."""

import math

import numpy as np

from ortperf.stats.intervals import Floats, Interval, critical_value

_MOST_DEGREES = 200  # Student's T is as good as normal from here on.


def _bound(totals: Floats, weights: Floats, extreme: float, sign: int) -> float:
    typical_weight = weights.mean()
    totals = np.append(totals, extreme * typical_weight)
    weights = np.append(weights, typical_weight)
    ratio = totals.sum() / weights.sum()
    error = np.std(totals - ratio * weights, ddof=1) * np.sqrt(len(totals)) / weights.sum()
    return float(ratio + sign * critical_value(min(len(totals) - 1, _MOST_DEGREES)) * error)


def ratio_over_examples(totals: Floats, weights: Floats, least: float | None, most: float | None) -> Interval:
    """The sum of the totals over the sum of the weights, which must be above 0.

    A sample often lacks the rare examples that matter most. So each bound is found as if there were one more example
    at an extreme: the end of its range if it has both, or else twice as far out as the furthest that was seen.
    """
    value = float(totals.sum() / weights.sum())
    deviations = (totals - value * weights) / weights.mean()
    lowest = value + 2 * deviations.min()
    highest = value + 2 * deviations.max()
    if least is not None and most is not None and least <= value <= most:
        low, high = _bound(totals, weights, least, -1), _bound(totals, weights, most, 1)
        return Interval(value, max(least, min(value, low)), min(most, max(value, high)))
    if len(totals) < 2:
        return Interval(value)
    low = _bound(totals, weights, lowest, -1)
    if least is not None and value > least:  # On the scale of its logarithm, it cannot pass that end.
        low = least + (value - least) * math.exp((low - value) / (value - least))
    return Interval(value, low, _bound(totals, weights, highest, 1))
