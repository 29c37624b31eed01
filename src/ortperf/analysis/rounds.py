"""Picks out and counts a Case's rounds. The engine uses this too, so it needs no NumPy."""

from collections.abc import Iterable, Sequence

from ortperf.schema.measurement import Block, Replicate

LEAST_ROUNDS = 5  # An answer is never called precise on fewer.
# From this many rounds on, their own spread gives a usable interval. Fewer rest on their cycles and the allowance.
ROUNDS_FOR_OWN_SPREAD = 3


def timed_rounds(replicates: Iterable[Replicate]) -> list[Replicate]:
    return [replicate for replicate in replicates if replicate.blocks]


def naming_sets(replicates: Iterable[Replicate]) -> list[Replicate]:
    """The rounds whose samples name their data set: those of a Case with several, unless saved in format 1."""
    return [replicate for replicate in timed_rounds(replicates) if replicate.blocks[0].data_sets]


def inspected(replicates: Sequence[Replicate]) -> Replicate:
    """The round that looked at the outputs, or else the first."""
    return next((replicate for replicate in replicates if replicate.inspected), replicates[0])


def all_blocks(replicates: Iterable[Replicate]) -> list[Block]:
    return [block for replicate in replicates for block in replicate.blocks]


def run_count(replicates: Iterable[Replicate]) -> int:
    return sum(block.count for block in all_blocks(replicates))
