"""The ratio of two latencies, from log ratios that each round gives once."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ortperf.stats.intervals import Interval, around, standard_error

_TRIMMED = 0.1


def paired_ratio(log_ratios: ArrayLike, confidence: float = 0.95) -> Interval:
    """A trimmed mean with its winsorised error, so that a round which other work disturbed does not widen the rest."""
    logs = np.sort(np.asarray(log_ratios, float))
    count, cut = len(logs), int(len(logs) * _TRIMMED)
    kept = logs[cut : count - cut]
    value = math.exp(kept.mean())
    if count < 2:
        return Interval(value)
    error = standard_error(np.clip(logs, kept[0], kept[-1])) * math.sqrt(
        count * (count - 1) / len(kept) / (len(kept) - 1)
    )
    return around(value, error, len(kept), confidence)


def unpaired_ratio(value: float, base_logs: ArrayLike, case_logs: ArrayLike, confidence: float) -> Interval:
    sides = [np.asarray(each, float) for each in (base_logs, case_logs)]
    fewer = min(map(len, sides))
    return around(value, math.hypot(*map(standard_error, sides)), fewer, confidence) if fewer > 1 else Interval(value)
