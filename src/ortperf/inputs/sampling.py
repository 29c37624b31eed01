"""Draws a seeded sample from more data than a measurement can use or memory can hold."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from ortperf.inputs.test_data import DataSet
from ortperf.runtime.arrays import size_bytes
from ortperf.schema import limits
from ortperf.system import available_memory_bytes
from ortperf.units import plural

Item = TypeVar("Item")

_COPIES_IN_MEMORY = 2  # Batching and writing the data copy it.


def _note(taken: int, total: int, noun: str) -> str:
    return f"Using a random sample of {taken:,} of the {plural(total, noun)}. --seed draws another."


def sample_of(items: Sequence[Item], noun: str, seed: int, least: int) -> tuple[list[Item], list[str]]:
    """In their own order, with a note if some were left out. The limit gives way to `least`."""
    count = max(limits.ITEMS, least)
    if len(items) <= count:
        return list(items), []
    chosen = sorted(random.Random(seed).sample(range(len(items)), count))
    return [items[index] for index in chosen], [_note(count, len(items), noun)]


def read_sample(
    paths: Sequence[Path],
    read: Callable[[Path], list[DataSet]],
    seed: int,
    least: int,
    most_bytes: float = limits.PREPARED_BYTES,
) -> tuple[list[DataSet], list[str]]:
    """Reads files in a random order until they reach the limit on items or on bytes, and then restores their order.

    A file counts at least its size on disk, since a large picture is slow to read however small it is made.
    """
    most_bytes = min(most_bytes, available_memory_bytes() * limits.INPUT_MEMORY_SHARE / _COPIES_IN_MEMORY)
    order = list(range(len(paths)))
    random.Random(seed).shuffle(order)
    sets_by_index: dict[int, list[DataSet]] = {}
    set_count = 0
    total_bytes = 0
    for index in order:
        if set_count >= least and (set_count >= limits.ITEMS or total_bytes >= most_bytes):
            break
        sets = sets_by_index[index] = read(paths[index])
        set_count += len(sets)
        held_bytes = sum(size_bytes(value) for data_set in sets for value in data_set.inputs.values())
        total_bytes += max(held_bytes, paths[index].stat().st_size)
    notes = [_note(len(sets_by_index), len(paths), "file")] if len(sets_by_index) < len(paths) else []
    return [data_set for index in sorted(sets_by_index) for data_set in sets_by_index[index]], notes
