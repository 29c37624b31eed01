"""Work orders, and what comes back. Both can be sent to another machine."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from ortperf.schema.measurement import Replicate
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case
from ortperf.schema.quality import SetExamples, Task


class Member(Struct, kw_only=True):
    """A Case in a round, with what the earlier rounds showed of it."""

    index: int
    case: Case
    runs_done: int = 0  # This is also its place in the rotation of data sets.
    latency_ns: int | None = None  # The mean.
    largest_set_ns: int | None = None
    peak_rss_bytes: int | None = None
    slow_start_ns: int | None = None
    cold_ns: int | None = None  # For how long it is slower after a switch. None while that is being measured.
    gpu_address: str | None = None
    arena_bytes: int | None = None
    process_device_bytes: int | None = None


class Job(Struct, kw_only=True):
    group: int
    round: int
    members: list[Member]
    stopping: Stopping
    seed: str
    time_left_ns: int
    stretch_ns: int = 0  # How far this round may pass the time limit.
    # Where one is set, each Case is timed for exactly this much. Otherwise the round chooses its own length.
    runs: int | None = None
    duration_ns: int | None = None
    cycle_over_round_spread: float | None = None  # Of a ratio, once enough rounds have shown both.
    may_fork: bool = False  # Other rounds give the load time, the first run and the memory.
    is_forked: bool = False  # The machine decides that.
    inspects: bool = False  # The first round of a group also reads where the nodes run.
    spool: str | None = None  # A file that gets a row for every timed run.


class ScoringOrder(Struct, kw_only=True):
    """Which answers an OutputJob scores, and how."""

    tasks: dict[str, Task]
    metric: Callable[..., object] | None
    examples: dict[int, SetExamples]  # By data set.
    is_asked: bool


class OutputJob(Struct, kw_only=True):
    """A part of the output pass. All the members are fed the same data, and the others are compared with the first."""

    group: int
    members: list[Member]
    data_sets: list[int]
    timeout_s: float | None
    first_number: int = 0  # That of the members' first data set, among all that the pass goes through.
    steps: int = 0  # Of a script, which goes through its data sets by itself.
    one_by_one: bool = False  # The members do not fit in memory together.
    scoring: ScoringOrder | None = None
    round: int = 0


AnyJob = Job | OutputJob


class Round(Struct, kw_only=True):
    group: int
    replicates: list[Replicate]
    interrupted: bool = False
    untimed_ns: int = 0  # Spent before it, on work that no time limit counts.
    scored: dict[int, dict[str, Any]] = {}  # By Case and output, what each example scored.
