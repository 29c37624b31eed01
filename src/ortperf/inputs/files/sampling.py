"""Cuts more data than memory should hold into pages. The first page is a seeded sample, and is what gets timed."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from ortperf.inputs.files.test_data import DataSet
from ortperf.runtime.arrays import size_bytes
from ortperf.schema import limits
from ortperf.system import available_memory_bytes
from ortperf.units import plural

Item = TypeVar("Item")

_COPIES_IN_MEMORY = 2  # Batching and writing the data copy it.


class Page(NamedTuple, Generic[Item]):
    items: list[Item]  # In their own order.
    share: float  # Of all the items.
    notes: list[str]
    places: Sequence[int] = ()  # Of each among all the items, where those were counted.
    total: int = 0


def _page(items: list[Item], taken: int, total: int, noun: str) -> Page[Item]:
    note = f"Only a random sample of {taken:,} of the {plural(total, noun)} is kept for timing. --seed draws another."
    return Page(items, 1, []) if taken == total else Page(items, taken / total, [note])


def pages_of(read: Callable[[], Iterable[Item]], noun: str, seed: int, least: int) -> Iterator[Page[Item]]:
    """Only a page is held at a time. `read` is called again for those after the first.

    The limit on a page's length gives way to `least`.
    """

    def page(entries: list[tuple[int, Item]]) -> Page[Item]:
        found = _page([item for _, item in entries], len(entries), total, noun)
        return found._replace(places=[place for place, _ in entries], total=total)

    size = max(limits.ITEMS, least)
    draw = random.Random(seed).random
    sample: list[tuple[int, Item]] = []
    total = 0
    for item in read():
        if total < size:
            sample.append((total, item))
        elif (slot := int(draw() * (total + 1))) < size:
            sample[slot] = total, item
        total += 1
    first = page(sorted(sample, key=itemgetter(0)))
    del sample
    yield first
    taken = set(first.places)
    rest = (entry for entry in enumerate(read() if total > size else ()) if entry[0] not in taken)
    while entries := list(islice(rest, size)):
        yield page(entries)


def read_pages(
    paths: Sequence[Path],
    read: Callable[[Path], list[DataSet]],
    seed: int,
    least: int,
    most_bytes: float = limits.PREPARED_BYTES,
) -> Iterator[Page[DataSet]]:
    """Reads files in a random order. A page ends at the limit on items or on bytes, and has its files in their order.

    A file counts at least its size on disk, since a large picture is slow to read however small it is made.
    """
    most_bytes = min(most_bytes, available_memory_bytes() * limits.INPUT_MEMORY_SHARE / _COPIES_IN_MEMORY)
    order = list(range(len(paths)))
    random.Random(seed).shuffle(order)
    sets_by_index: dict[int, list[DataSet]] = {}
    set_count = 0
    total_bytes = 0
    for index in order:
        sets = sets_by_index[index] = read(paths[index])
        set_count += len(sets)
        held_bytes = sum(size_bytes(value) for data_set in sets for value in data_set.inputs.values())
        total_bytes += max(held_bytes, paths[index].stat().st_size)
        is_full = set_count >= least and (set_count >= limits.ITEMS or total_bytes >= most_bytes)
        if is_full or index == order[-1]:
            in_order = [data_set for place in sorted(sets_by_index) for data_set in sets_by_index[place]]
            yield _page(in_order, len(sets_by_index), len(paths), "file")
            sets_by_index = {}
            set_count = total_bytes = 0
