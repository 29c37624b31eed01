"""What was measured: the raw half of a result file."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from ortperf.schema.causes import Explanation
from ortperf.schema.plan import Plan
from ortperf.schema.quality import OutputScores
from ortperf.units import byte_size

FORMAT = 2

_MEMORY_STEP_BYTES = 4_000_000_000

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**63 - 1)]


class Gpu(Struct, kw_only=True):
    """Any device with memory of its own. Only NVIDIA's tell more than their name."""

    name: str
    driver: str | None = None
    memory_bytes: int | None = None
    libraries: dict[str, str] = {}  # The version of each.
    is_partitioned: bool = False  # By MIG.

    def __str__(self) -> str:
        parts = [self.name, byte_size(self.memory_bytes) if self.memory_bytes else ""]
        parts += [f"{name} {version}" for name, version in {"driver": self.driver, **self.libraries}.items() if version]
        return ", ".join(filter(None, parts))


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
    gpu: Gpu | None = None  # The one that the Case used.
    emulator: str | None = None  # The program that stands in for the processor.

    @property
    def default_threads(self) -> int:
        """The count that the runtime chooses. On macOS it does not ask for the cores, and assumes two CPUs to each."""
        if self.system.startswith("Darwin"):
            return max(1, self.logical_cpus // 2)
        return self.physical_cores

    @property
    def kind(self) -> dict[str, object]:
        """The facts that make two machines alike. Like machines report slightly different amounts of memory."""
        facts = asdict(self)
        facts["memory_bytes"] = round(self.memory_bytes / _MEMORY_STEP_BYTES) * _MEMORY_STEP_BYTES
        facts["gpu"] = str(self.gpu or "none")
        return facts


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
    data_sets: list[Count] = []  # The data set of each sample. Empty with one data set, and in format 1.
    at_ns: Count = 0  # Since the round began.
    cycle: Count = 0  # The Blocks of one cycle of a round are paired.
    queue: Queue | None = None
    # In a generation: the times of its "first_token" and of each later "token", whose data set is its number.
    parts: "dict[str, Block]" = {}


class FirstRun(Struct, kw_only=True):
    """The run in which a process first met a data set's shapes. It is never a sample."""

    data_set: Count
    latency_ns: Count
    starts_process: bool = False  # It is also the process's first run, which does more.


class Difference(Struct, kw_only=True):
    """How an output departs from a reference, over the data sets that were checked."""

    reference: str = ""  # The name of the first Case's output, in a comparison.
    is_text: bool = False  # The output holds text and no numbers.

    # These describe one data set: that in which most elements differ.
    data_set: int = 0
    mismatch: str | None = None  # Of kind or shape, so that no elements were compared.
    elements: int = 0
    differing: int = 0  # Beyond the tolerance.
    worst: str = ""  # The worst element's place and both of its values.

    # These are the extremes over all the sets, each with the set that has it. An infinite error is None.
    max_abs: float | None = None
    max_rel: float | None = None
    cosine: float | None = None
    max_abs_set: int | None = None
    max_rel_set: int | None = None
    cosine_set: int | None = None
    max_scaled: float | None = None  # The largest error over the output's largest value.

    scale: float | None = None  # The length of an example or a part over the reference's, where furthest from 1.
    scale_set: int | None = None
    # These are totals over all the sets.
    is_rounding: bool = False  # In every set, the order of float arithmetic could account for it.
    squared_error: float = 0.0
    squared_size: float = 0.0  # Of the reference.
    sets_non_finite: int = 0  # Those with NaN or infinity where the reference is finite.
    non_finite_set: int | None = None  # The first of them.
    sets_exceeded: int = 0
    score_rows: int = 0  # Rows of class scores or logits.
    same_top_class: int = 0  # Those rows whose highest score is in the same place.

    @property
    def exceeded(self) -> bool:
        return bool(self.mismatch or self.differing)


class OutputCheck(Struct, kw_only=True):
    """What one output held, over the data sets that were checked."""

    name: str
    elements: int = 0
    non_zero: int = 0
    non_finite: int = 0
    random: bool = False  # It differs between two runs. Only Cases that are compared are tested.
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
    moved_bytes: Count = 0  # The least that a product reads and writes.
    tensor_bytes: Count = 0  # Of the data that any node reads and writes.
    is_serial: bool = False  # The session has several threads, and the node never gave work to the others.
    is_in_loop: bool = False  # Or it is one.
    peak_rise_bytes: Count = 0  # How far it raised the most memory in use, in the first run.


class Conditions(NamedTuple):
    """What a round ran under, besides its Case. Rounds are pooled only if these agree."""

    machine: Machine
    runtime_version: str | None
    threads: int | None


class Replicate(Struct, kw_only=True):
    """One Case in one process. A figure is None if the process did not get that far."""

    case: Count
    round: Count
    machine: Machine
    model_sha256: str
    at_ns: Count = 0  # When the round began, since the measurement did.
    round_ns: int = 0
    runtime_version: str | None = None
    threads: int | None = None
    load_ns: Count | None = None
    load_cpu_ns: Count | None = None
    first_run_ns: Count | None = None
    start_rss_bytes: Count | None = None
    load_rss_bytes: Count | None = None
    peak_rss_bytes: Count | None = None
    held_rss_bytes: Count | None = None  # After the last run.
    other_cores: float | None = None  # What other processes took of the allowed CPUs while the round ran.
    cpu_clocks_hz: list[int] = []  # Before and after it was timed, where the system tells.
    cpu_throttling: list[str] = []  # The causes that the system reported.
    # On a device.
    gpu_address: str | None = None  # On the PCI bus.
    uses_tf32: bool = False
    other_gpu_share: float | None = None  # How busy other processes kept it, just before the round.
    throttled_share: float | None = None  # Of the readings while it was timed.
    throttle_reasons: list[str] = []
    device_bytes: Count | None = None  # The most that the model had in use.
    arena_bytes: Count | None = None
    process_device_bytes: Count | None = None
    copy_in_ns: Count | None = None
    compute_ns: Count | None = None
    copy_out_ns: Count | None = None
    enqueue_ns: Count | None = None
    energy_j: float | None = None  # Of one run.
    idle_power_w: float | None = None
    readings: dict[str, float] = {}  # The sources of metrics that have no field of their own.
    trial_turn_ratio: float | None = None  # Its latency in a trial of taking turns, over that in its warm-up.
    # In a comparison: the latency of each untimed run after a switch, over that of the same run before the switch.
    cold_ratios: list[float] = []
    is_forked: bool = False  # Its load time, first run and memory would not be a fresh process's, and are left out.
    alone: bool = False  # Its group did not fit in memory together.
    load_only: bool = False  # No timed run was asked for.
    warmup: list[Block] = []
    blocks: list[Block] = []
    first_runs: list[FirstRun] = []
    check_ns: int = 0  # The part of `round_ns` that no time limit counts, such as measuring energy.
    # What the output pass found is kept with the Case's first round.
    sets_checked: Count | None = None
    checked_all: bool | None = None  # Whether those are all the data sets. None where only the count tells.
    check_error: str | None = None  # Why the outputs could not be checked. The timings stand.
    outputs: list[OutputCheck] = []
    set_names: dict[int, str] = {}  # Of the sets that `outputs` point to, where the pass had more than the Workload.
    sets_scored: Count = 0
    scores: list[OutputScores] = []
    explanation: Explanation | None = None  # Why its answers differ from its base's.
    # The first round also looks at where the nodes run.
    nodes_by_provider: dict[str, int] = {}
    bound_memories: list[str] = []
    load_warnings: list[str] = []  # The runtime's last ones.
    gpu_providers: list[str] = []  # Those that the runtime has built in.
    tokens: list[int] = []  # What a greedy generation made of its first prompt.
    nodes: list[NodeTime] = []
    profile_file: str | None = None
    error: str | None = None
    inputs_refused: bool = False  # The error came in the first run, so other inputs may avoid it.

    @property
    def inspected(self) -> bool:
        """Whether this is the round that holds what the output pass found."""
        return self.sets_checked is not None or bool(self.outputs)

    def reading(self, source: str) -> float | None:
        found: float | None = getattr(self, source, self.readings.get(source))
        return found

    @property
    def conditions(self) -> Conditions:
        return Conditions(self.machine, self.runtime_version, self.threads)


class Measurement(Struct, kw_only=True):
    format: int = FORMAT
    plan: Plan
    replicates: list[Replicate]

    def by_case(self) -> list[list[Replicate]]:
        found: list[list[Replicate]] = [[] for _ in self.plan.cases]
        for replicate in self.replicates:
            found[replicate.case].append(replicate)
        return found

    def only_cases(self, indexes: Sequence[int]) -> "Measurement":
        """A copy with these Cases, numbered anew. The study's pairs are the caller's to set."""
        new_index = {old: new for new, old in enumerate(indexes)}
        groups = [[new_index[old] for old in group if old in new_index] for group in self.plan.groups]
        plan = replace(self.plan, cases=[self.plan.cases[old] for old in indexes], groups=list(filter(None, groups)))
        kept = [replicate for replicate in self.replicates if replicate.case in new_index]
        return Measurement(plan=plan, replicates=[replace(one, case=new_index[one.case]) for one in kept])
