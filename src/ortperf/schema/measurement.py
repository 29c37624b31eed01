"""What was measured: the raw half of a result file."""

from typing import Annotated

from msgspec import Meta, Struct

from ortperf.schema.plan import Plan

FORMAT = 1

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**63 - 1)]


class Machine(Struct, kw_only=True):
    cpu: str
    instruction_sets: list[str]
    physical_cores: int
    logical_cpus: int
    allowed_cpus: int  # In the affinity mask.
    cpu_quota: float | None  # In cores.
    usable_cpus: int
    memory_bytes: int
    system: str


class Queue(Struct, kw_only=True):
    """An open loop's part of a Block, whose own latencies count from when each request was due."""

    unfinished: Count
    service_total_ns: Positive
    service_max_ns: Count
    service_ns: list[Count]
    waiting_ns: list[Count]
    lateness_ns: list[Count]  # The waits of requests that found a caller free.


class Block(Struct, kw_only=True):
    """One uninterrupted stretch of runs. All is exact but `samples_ns`, which is thinned uniformly past a cap."""

    count: Positive
    total_ns: Count
    min_ns: Count
    max_ns: Count
    wall_ns: Count
    cpu_ns: Count
    samples_ns: Annotated[list[Count], Meta(min_length=1)]
    at_ns: Count = 0  # Since the round began.
    cycle: Count = 0  # The Blocks of one cycle of a round are paired.
    queue: Queue | None = None


class Difference(Struct, kw_only=True):
    """How an output departs from a reference. With several data sets, in the one where most elements do."""

    reference: str = ""  # The name of the first Case's output, in a comparison.
    data_set: int = 0
    mismatch: str | None = None  # Of kind or shape, so that no elements were compared.
    elements: int = 0
    differing: int = 0  # Beyond the tolerance.
    worst: str = ""  # The worst element's place and both of its values.
    max_abs: float | None = None
    max_rel: float | None = None
    cosine: float | None = None

    @property
    def exceeded(self) -> bool:
        return bool(self.mismatch or self.differing)


class OutputCheck(Struct, kw_only=True):
    """What one output held, over all data sets."""

    name: str
    elements: int = 0
    non_zero: int = 0
    non_finite: int = 0
    random: bool = False  # It differs between two runs. Only the first Case of a group is tested.
    from_expected: Difference | None = None
    from_base: Difference | None = None


class NodeTime(Struct, kw_only=True):
    """Totals over a Replicate's timed runs. The time leaves out that of the node's subgraphs."""

    name: str
    op_type: str
    provider: str
    inputs: list[list[int]]
    outputs: list[list[int]]
    total_ns: Count = 0
    calls: Count = 0
    operations: Count = 0


class Replicate(Struct, kw_only=True):
    """One Case in one fresh process. A figure is None if the process did not get that far."""

    case: Count
    round: Count
    machine: Machine
    model_sha256: str
    at_ns: Count = 0  # When the round began, since the measurement did.
    round_ns: Count = 0
    runtime_version: str | None = None
    threads: int | None = None
    load_ns: Count | None = None
    first_run_ns: Count | None = None
    start_rss_bytes: Count | None = None
    load_rss_bytes: Count | None = None
    peak_rss_bytes: Count | None = None
    other_cores: float | None = None  # What other processes took of the allowed CPUs while the round was timed.
    alone: bool = False  # Its group did not fit in memory together.
    warmup: list[Block] = []
    blocks: list[Block] = []
    # The first round also looks at what was computed, and where.
    outputs: list[OutputCheck] = []
    nodes_by_provider: dict[str, int] = {}
    bound_memories: list[str] = []
    nodes: list[NodeTime] = []
    profile_file: str | None = None
    error: str | None = None


class Measurement(Struct, kw_only=True):
    format: int = FORMAT
    plan: Plan
    replicates: list[Replicate]

    def by_case(self) -> list[list[Replicate]]:
        found: list[list[Replicate]] = [[] for _ in self.plan.cases]
        for replicate in self.replicates:
            found[replicate.case].append(replicate)
        return found
