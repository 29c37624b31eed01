"""Picks out and counts a Case's rounds. The engine uses this too, so it needs no NumPy."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ortperf.schema.measurement import Block, Replicate
from ortperf.schema.plan import Workload

PAIRED_TOLERANCE = 0.05  # How far a paired time may be from the same Case's time alone.
LEAST_ROUNDS = 5  # An answer is never called precise on fewer.
# From this many rounds on, their own spread gives a usable interval. Fewer rest on their cycles and the allowance.
ROUNDS_FOR_OWN_SPREAD = 3


def timed_rounds(replicates: Iterable[Replicate]) -> list[Replicate]:
    return [replicate for replicate in replicates if replicate.blocks]


def finished_rounds(replicates: Iterable[Replicate]) -> list[Replicate]:
    """Those that timed something, or were not meant to."""
    return [replicate for replicate in replicates if replicate.blocks or replicate.load_only]


def naming_sets(replicates: Iterable[Replicate]) -> list[Replicate]:
    """The rounds whose samples name their data set: those of a Case with several, unless saved in format 1."""
    return [replicate for replicate in timed_rounds(replicates) if replicate.blocks[0].data_sets]


def inspected(replicates: Sequence[Replicate]) -> Replicate:
    """The round that holds what the output pass found, or else the first."""
    return next((replicate for replicate in replicates if replicate.inspected), replicates[0])


def set_name(workload: Workload, checked: Replicate, data_set: int) -> str:
    """Of a data set that the output pass met."""
    return checked.set_names.get(data_set) or workload.set_name(data_set)


def has_checked_all(workload: Workload, checked: Replicate) -> bool:
    if checked.checked_all is not None:
        return checked.checked_all
    return not checked.check_error and (checked.sets_checked or 0) >= workload.all_sets


def all_blocks(replicates: Iterable[Replicate]) -> list[Block]:
    return [block for replicate in replicates for block in replicate.blocks]


def run_count(replicates: Iterable[Replicate]) -> int:
    return sum(block.count for block in all_blocks(replicates))


def _part_of(block: Block, part: str) -> Block:
    """A first token knows its prompt and its queue. The later steps count as all alike."""
    if part == "first_token":
        return replace(block.parts[part], cycle=block.cycle, queue=block.queue)
    return replace(block.parts[part], cycle=block.cycle, data_sets=[])


def rounds_of_part(replicates: Iterable[Replicate], part: str) -> list[Replicate]:
    """The rounds as if they had timed only this part of each generation."""
    rounds = []
    for replicate in replicates:
        if blocks := [_part_of(block, part) for block in replicate.blocks if part in block.parts]:
            rounds.append(replace(replicate, blocks=blocks, first_runs=[]))
    return rounds


def requests_to_fill_queue(utilisation: float) -> float:
    """About how many requests a queue needs to forget how it began. This is its relaxation time in heavy traffic."""
    return 1 / (1 - utilisation) ** 2
