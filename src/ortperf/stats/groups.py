"""Robust centres of many groups of values at once."""

import numpy as np
from numpy.typing import NDArray

from ortperf.stats.intervals import Floats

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
