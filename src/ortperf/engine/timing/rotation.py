"""The order in which a Case's data sets are timed."""

import random
from functools import lru_cache

from ortperf.schema.plan import Workload

# The order holds this many runs, or two passes if that is more, and then starts again.
_LEAST_LENGTH = 4096


def _spread_shuffle(data_sets: list[int], rng: random.Random) -> list[int]:
    """A random order in which every stretch draws evenly from the whole list.

    Each half is shuffled in this way, and then the two take turns. So a round, or a measurement that ends early, gets
    its share of small and large sets.
    """
    if len(data_sets) == 1:
        return data_sets
    middle = (len(data_sets) + rng.randrange(2)) // 2
    first_half = _spread_shuffle(data_sets[:middle], rng)
    second_half = _spread_shuffle(data_sets[middle:], rng)
    order: list[int] = []
    for pair in zip(first_half, second_half, strict=False):
        order += pair if rng.randrange(2) else pair[::-1]
    if len(first_half) != len(second_half):
        odd_one = max(first_half, second_half, key=len)[-1]
        order.insert(rng.randrange(len(order) + 1), odd_one)
    return order


@lru_cache(maxsize=8)  # Every round asks for the same order.
def _shuffled_passes(smallest_first: tuple[int, ...], seed: int) -> list[int]:
    rng = random.Random(seed)
    passes = max(2, _LEAST_LENGTH // len(smallest_first))
    return [data_set for _ in range(passes) for data_set in _spread_shuffle(list(smallest_first), rng)]


class Rotation:
    """Passes over all the data sets, each in a new seeded order. A Case's n-th timed run gets the n-th entry."""

    def __init__(self, workload: Workload, seed: int, in_order: bool = False) -> None:
        smallest_first = sorted(range(workload.sets), key=workload.size_of)
        self.set_count = workload.sets
        self.typical_set = 0 if in_order else smallest_first[(workload.sets - 1) // 2]
        self.largest_set = smallest_first[-1]
        if in_order or workload.sets == 1:
            self.order = list(range(workload.sets))
        else:
            self.order = _shuffled_passes(tuple(smallest_first), seed)

    def upcoming(self, first_run: int, runs: int) -> list[int]:
        """The data sets of so many runs. Two passes hold every set, so it lists no more than those."""
        last_run = first_run + min(runs, 2 * self.set_count)
        return [self.order[run % len(self.order)] for run in range(first_run, last_run)]
