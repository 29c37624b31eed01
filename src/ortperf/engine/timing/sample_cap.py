"""Keeps a Case's stored samples under a cap, so that memory does not grow with the duration."""

import random
from collections.abc import Sequence

from ortperf.schema.measurement import Block

SAMPLES_PER_BLOCK = 16_384
SAMPLES_PER_CASE = 60_000
SAMPLES_PER_WARMUP_WINDOW = 32

_SAMPLES_PER_PLAN = 300_000
_FEWEST_PER_CASE = 1_500  # Halved once, that still supports a p99.
_NEARLY_AS_DENSE = 0.7  # Above a half, so that a Block that was just halved is left alone.


def samples_per_case(cases: int) -> int:
    """The cap for each Case of a Plan with so many."""
    return min(SAMPLES_PER_CASE, max(_FEWEST_PER_CASE, _SAMPLES_PER_PLAN // cases))


def _density(block: Block) -> float:
    return len(block.samples_ns) / block.count


def _halve(block: Block, rng: random.Random) -> None:
    """Keeps one at random of each two neighbours."""
    coins = rng.randbytes(len(block.samples_ns) // 2)
    kept = [2 * pair + (coin & 1) for pair, coin in enumerate(coins)]
    block.samples_ns = [block.samples_ns[index] for index in kept]
    if block.data_sets:
        block.data_sets = [block.data_sets[index] for index in kept]


def thin(blocks: Sequence[Block], cap: int, rng: random.Random) -> None:
    """Halves the most densely sampled Blocks until the cap is met.

    Two sides of a comparison with equal Blocks and equal seeds keep the same runs, so their samples stay paired.
    """
    for name in blocks[0].parts if blocks else ():
        thin([block.parts[name] for block in blocks], cap, rng)
    while sum(len(block.samples_ns) for block in blocks) > cap:
        divisible = [block for block in blocks if len(block.samples_ns) > 1]
        if not divisible:
            return
        densest = max(map(_density, divisible))
        for block in divisible:
            if _density(block) > _NEARLY_AS_DENSE * densest:
                _halve(block, rng)
