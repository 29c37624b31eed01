"""How a comparison's ratio varies between the cycles of a round, and between rounds. That decides a round's length."""

import math
from collections.abc import Sequence
from statistics import median

from ortperf.analysis.timing.pairs import Stretch, paired_rounds
from ortperf.schema.measurement import Replicate
from ortperf.stats.intervals import robust_variance

_LEAST_ROUNDS = 5
_RECENT_ROUNDS = 20
_LEAST_BETWEEN_SHARE = 0.1  # Of the rounds' variance. What is left after the cycles' part is a rough estimate.


def cycle_over_round_spread(base: Sequence[Replicate], case: Sequence[Replicate]) -> float | None:
    """The deviation of a cycle over that which is a round's own, and which more cycles would not lower."""
    pairs = paired_rounds(base, case)[-_RECENT_ROUNDS:]
    stretches = [Stretch(first.blocks, second.blocks, not second.alone) for first, second in pairs]
    rounds = [stretch for stretch in stretches if math.isfinite(stretch.cycle_variance)]
    if len(rounds) < _LEAST_ROUNDS or not (total := robust_variance([one.median_log_ratio for one in rounds])):
        return None
    from_cycles = median(one.cycle_variance / len(one.cycles) for one in rounds)
    between = max(total - from_cycles, _LEAST_BETWEEN_SHARE * total)
    return math.sqrt(median(one.cycle_variance for one in rounds) / between)
