"""One round's work order, and what comes back. Both can be sent to another machine."""

from msgspec import Struct

from ortperf.schema.measurement import Replicate
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case


class Member(Struct, kw_only=True):
    """A Case in a round, with what the earlier rounds showed of it."""

    index: int
    case: Case
    runs_done: int = 0  # This is also its place in the rotation of data sets.
    latency_ns: int | None = None  # The mean.
    largest_set_ns: int | None = None
    peak_rss_bytes: int | None = None
    slow_start_ns: int | None = None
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
    # One round of a group also checks the outputs and reads where the nodes run.
    inspects: bool = False
    check_limit_ns: int | None = None  # None checks every data set, however long that takes.
    spool: str | None = None  # A file that gets a row for every timed run.


class Round(Struct, kw_only=True):
    group: int
    replicates: list[Replicate]
    interrupted: bool = False
