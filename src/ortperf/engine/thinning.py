"""Keeps a Case's stored samples under a cap, so that memory does not grow with the duration."""

import random
from collections.abc import Sequence

from ortperf.schema.measurement import Block

SAMPLES_PER_BLOCK = 16_384
SAMPLES_PER_CASE = 60_000
SAMPLES_PER_WARMUP_WINDOW = 32
SAMPLES_PER_PLAN = 300_000
FEWEST_PER_CASE = 1_500  # Halved once, that still supports a p99.


def thin(blocks: Sequence[Block], cap: int, chance: random.Random) -> None:
    """Halves the most densely sampled Blocks, keeping one at random of each two neighbours, until the cap is met."""
    while sum(len(block.samples_ns) for block in blocks) > cap:
        long = [block for block in blocks if len(block.samples_ns) > 1]
        if not long:
            return
        densest = max(len(block.samples_ns) / block.count for block in long)
        for block in long:
            samples = block.samples_ns
            if len(samples) / block.count > densest * 0.7:
                coins = chance.randbytes(len(samples) // 2)
                block.samples_ns = [samples[2 * pair + (coin & 1)] for pair, coin in enumerate(coins)]
