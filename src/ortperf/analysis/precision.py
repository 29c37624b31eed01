"""How precise a group's answer is so far, and what more precision would cost."""

import math
from collections.abc import Sequence

from ortperf.analysis.samples import estimate, pooled, timed
from ortperf.schema.measurement import Replicate
from ortperf.stats.quantiles import quantile_interval

LEAST_ROUNDS = 5


def half_width(group: Sequence[Sequence[Replicate]]) -> float | None:
    """The relative half-width of the widest median in a group, given each Case's Replicates."""
    widths = [
        estimate(quantile_interval(pooled(rounds), 0.5)).half_width if (rounds := timed(replicates)) else None
        for replicates in group
    ]
    return None if None in widths else max(width for width in widths if width is not None)


def seconds_to_reach(wanted: float, reached: float | None, replicates: Sequence[Replicate]) -> int:
    """Intervals narrow with the square root of the rounds. Rounded up to two digits, since it is a guess."""
    growth = max(
        LEAST_ROUNDS / len(replicates), 1.2 * (reached / wanted) ** 2 if reached and len(replicates) > 2 else 0
    )
    needed = max(1.0, 1.1 * growth * sum(each.round_ns for each in replicates) / 1e9)
    step: int = 10 ** max(0, int(math.log10(needed)) - 1)
    return math.ceil(needed / step) * step
