"""One round's work order, and what comes back. Both can be sent to another machine."""

from msgspec import Struct

from ortperf.schema.measurement import Replicate
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case

OPEN_LOOP_NS = 1_000_000_000  # The shortest round of an open loop, so that queues can form.
OPEN_LOOP_REQUESTS = 5  # A round also lasts long enough to expect this many.


class Member(Struct, kw_only=True):
    """A Case in a round, with what the earlier rounds showed of it."""

    index: int
    case: Case
    runs_done: int = 0
    latency_ns: int | None = None
    peak_rss_bytes: int | None = None
    slow_start_ns: int | None = None
    # Exactly this much is timed, where one is set. Otherwise the round chooses its own length.
    runs: int | None = None
    duration_ns: int | None = None


class Job(Struct, kw_only=True):
    group: int
    round: int
    members: list[Member]
    stopping: Stopping
    seed: str
    time_left_ns: int
    spool: str | None = None  # A file that gets a row for every timed run.


class Round(Struct, kw_only=True):
    group: int
    replicates: list[Replicate]
    interrupted: bool = False
