"""How precise a group's answer is so far, and what more precision would cost."""

import math
from collections.abc import Sequence

from ortperf.analysis.ratios import confidence_for, latency_ratio
from ortperf.analysis.samples import estimate, pooled, timed
from ortperf.schema.measurement import Replicate
from ortperf.stats.quantiles import quantile_interval

LEAST_ROUNDS = 5


def half_width(group: Sequence[Sequence[Replicate]]) -> float | None:
    """Given each Case's Replicates: that of a lone Case's median, or else of the least certain ratio."""
    if len(group) == 1:
        return estimate(quantile_interval(pooled(rounds), 0.5)).half_width if (rounds := timed(group[0])) else None
    found = [latency_ratio(group[0], other, True, confidence_for(len(group) - 1)) for other in group[1:]]
    widths = [ratio.half_width for ratio in found if ratio and ratio.half_width is not None]
    return max(widths) if len(widths) == len(found) else None


def seconds_to_reach(wanted: float, reached: float | None, replicates: Sequence[Replicate]) -> int:
    """Intervals narrow with the square root of the rounds. Rounded up to two digits, since it is a guess."""
    growth = max(
        LEAST_ROUNDS / len(replicates), 1.2 * (reached / wanted) ** 2 if reached and len(replicates) > 2 else 0
    )
    needed = max(1.0, 1.1 * growth * sum(each.round_ns for each in replicates) / 1e9)
    step: int = 10 ** max(0, int(math.log10(needed)) - 1)
    return math.ceil(needed / step) * step
