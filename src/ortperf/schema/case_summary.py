"""The figures of one Case."""

from typing import Literal

from msgspec import field

from ortperf.schema.causes import Culprit
from ortperf.schema.estimate import Estimate
from ortperf.schema.inputs import InputInfo, Setting
from ortperf.schema.quality import TaskKind, WorstExample
from ortperf.schema.record import Record

Status = Literal["ok", "failed"]
OutputState = Literal["match", "differ", "unchecked"]

# The level of each percentile, by its field of Latency.
PERCENTILES = {"p75": 0.75, "p90": 0.9, "p95": 0.95, "p99": 0.99, "p999": 0.999}


class Latency(Record, kw_only=True):
    """Each is None where the samples cannot support it."""

    min: Estimate | None = None
    median: Estimate | None = None
    mean: Estimate | None = None
    p75: Estimate | None = None
    p90: Estimate | None = None
    p95: Estimate | None = None
    p99: Estimate | None = None
    p999: Estimate | None = None
    max: Estimate | None = None


class Histogram(Record, kw_only=True):
    edges_s: list[float]
    shares: list[float]  # What lies outside the edges is left out.


class OperatorShare(Record, kw_only=True):
    op_type: str
    share: float
    seconds_per_run: float
    nodes: int = 1
    flop_per_s: float | None = None


class ModuleShare(Record, kw_only=True):
    name: str
    share: float
    seconds_per_run: float


class NodeShare(ModuleShare, kw_only=True):
    op_type: str
    provider: str
    inputs: list[list[int]]
    outputs: list[list[int]]
    flop_per_s: float | None
    bytes_per_s: float | None = None
    is_serial: bool = False  # It leaves the session's other threads idle.
    # For a product: the ceiling that it is nearer to, and its speed over that ceiling.
    limited_by: Literal["arithmetic", "memory"] | None = None
    ceiling_share: float | None = None


class PeakNode(Record, kw_only=True):
    """A node that raised the most memory in use, in the first run."""

    name: str
    op_type: str
    added_bytes: int


class Queueing(Record, kw_only=True):
    """What happened to requests that arrived at a rate."""

    rate_per_s: float
    unfinished: int
    utilisation: float
    service_s: Estimate | None  # The median.
    waiting_s: Estimate | None  # The median.
    mean_service_s: float
    mean_waiting_s: float
    lateness_p99_s: float | None  # How late requests were sent, although a caller was free.


class DataSets(Record, kw_only=True):
    count: int = 1
    timed: int | None = None  # None in a format 1 result with several sets, whose samples do not name theirs.


class ShapeRange(Record, kw_only=True):
    """The lowest and highest size of each axis of one input, over all the data sets."""

    smallest: list[int]
    largest: list[int]


class SizeLatency(Record, kw_only=True):
    """The latency of the data sets of one size, or of a band of sizes."""

    inputs: dict[str, list[int]]  # In a band, the shapes of its largest size.
    smallest_inputs: dict[str, list[int]] | None = None  # Only in a band.
    data_sets: int
    timed_sets: int | None = None
    runs: int
    median_s: Estimate | None
    first_run_s: Estimate | None  # Of the first run of such a shape in a process.


class SetLatency(Record, kw_only=True):
    name: str
    inputs: dict[str, list[int]]
    runs: int
    median_s: float


class TokenTime(Record, kw_only=True):
    context: int  # The tokens that the model has before this step. In a band of steps, at its middle.
    median_s: float


class PromptTime(Record, kw_only=True):
    """The first token after the prompts of one length, or of a band of lengths."""

    shortest: int
    longest: int
    prompts: int
    first_token_s: Estimate | None


class Generation(Record, kw_only=True):
    """The first token's time includes any encoder and the prompt. The other figures are of the later tokens."""

    prompt_tokens: int  # With several prompts, these two are medians.
    new_tokens: int
    batch: int = 1
    prompts: int = 1
    audio_s: float | None = None  # Of all the recordings together.
    first_token_s: Estimate | None = None  # At a rate, it includes the wait in the queue.
    first_token_p90_s: Estimate | None = None
    first_token_p99_s: Estimate | None = None
    token_s: Estimate | None = None
    token_p90_s: Estimate | None = None
    token_p99_s: Estimate | None = None
    prefill_tokens_per_s: Estimate | None = None
    tokens_per_s: Estimate | None = None  # For one user.
    total_tokens_per_s: Estimate | None = None  # All that all users got, over all the time.
    by_prompt: list[PromptTime] = []
    by_context: list[TokenTime] = []
    cache_bytes_per_token: int | None = None
    verified: bool | None = None
    tokens: list[int] | None = None  # Its own most likely ones, after the first prompt.
    text: str | None = None


class Stream(Record, kw_only=True):
    hop_s: float | None = None
    real_time_factor: Estimate | None = None  # The median latency over the hop. Below 1 keeps up.


class Device(Record, kw_only=True):
    """The GPU that a Case ran on. The parts of a run are timed in a pass of their own, on one data set."""

    name: str
    driver: str | None = None
    total_memory_bytes: int | None = None
    libraries: dict[str, str] = {}
    uses_tf32: bool = False
    memory_bytes: Estimate | None = None  # The most that the model had in use.
    arena_bytes: Estimate | None = None  # What the runtime's pool held for that.
    process_bytes: Estimate | None = None  # With the driver's context and libraries.
    copy_in_s: Estimate | None = None
    compute_s: Estimate | None = None
    copy_out_s: Estimate | None = None
    enqueue_s: Estimate | None = None  # The part of `compute_s` in which the host hands the work over.
    energy_j: Estimate | None = None  # Of one run or generation, for the whole device.
    idle_power_w: Estimate | None = None
    energy_per_token_j: float | None = None


class Stage(Record, kw_only=True):
    """One of the models that are called in turn. Both times are medians."""

    label: str
    alone_s: Estimate | None
    together_s: Estimate | None


class Quality(Record, kw_only=True):
    """With several outputs, the loss is the worst of them, and so is each metric."""

    task: TaskKind
    output: str  # The one that the loss and the worst examples are of.
    examples: int
    of: int  # All that the data holds. With batches and a sample, it is an estimate.
    metrics: dict[str, Estimate] = {}
    loss: Estimate | None = None  # None for the first Case, and where nothing could be compared.
    loss_metric: str | None = None  # The metric that the loss is a change of, where labels or --metric give one.
    worst: list[WorstExample] = []
    non_finite: int = 0  # The examples with NaN or infinity where the first Case is finite.
    unjudged: str | None = None  # Why some output has no loss, and what would give it one.


class Target(Record, kw_only=True):
    """The machine that ran a Case."""

    address: str
    architecture: str
    cpu: str
    emulated: bool


class CaseSummary(Record, kw_only=True):
    label: str
    key: str = ""  # The same for the same model name and settings, in any result.
    benchmark: str | None = None  # In a suite, the name that it is exported under in place of its key.
    status: Status
    error: str | None = None
    settings: dict[str, Setting] = {}
    runtime_version: str | None = None
    threads: int | None = None
    inputs: dict[str, InputInfo] = {}
    guessed: dict[str, int] = {}  # The sizes that nothing prescribed, apart from the batch.
    runs: int = 0
    rounds: int = 0
    outputs: OutputState = "unchecked"
    differences: list[str] = []
    sets_checked: int | None = None  # The data sets whose outputs were looked at.
    data_sets: DataSets = field(default_factory=DataSets)
    all_sets: int = 1  # All that the user's files hold. Those of `data_sets` may be a sample of them.
    shape_ranges: dict[str, ShapeRange] = {}  # Of the inputs whose shape varies.
    sizes: list[SizeLatency] = []
    slowest_sets: list[SetLatency] = []
    new_shape_ratio: Estimate | None = None  # A shape's first run in a process over its later ones.
    other_sets_bytes: int = 0  # The part of the peak memory that holds the data sets other than the largest.
    nodes_by_provider: dict[str, int] = {}
    latency_s: Latency = field(default_factory=Latency)
    throughput_per_s: Estimate | None = None
    items_per_s: Estimate | None = None
    generation: Generation | None = None
    stream: Stream | None = None
    device: Device | None = None
    target: Target | None = None
    processes: int = 1
    stages: list[Stage] = []
    state: dict[str, str] = {}  # The input that each output feeds.
    queueing: Queueing | None = None
    meets_slo: bool | None = None  # None also where it seems to, but that is not shown.
    load_s: Estimate | None = None
    load_cpu_s: Estimate | None = None  # The CPU time of all threads.
    first_run_s: Estimate | None = None
    start_rss_bytes: Estimate | None = None
    load_rss_bytes: Estimate | None = None
    peak_rss_bytes: Estimate | None = None
    held_rss_bytes: Estimate | None = None  # After the last run.
    busy_cores: Estimate | None = None
    cpu_per_run_s: Estimate | None = None  # The CPU time of all threads.
    metrics: dict[str, Estimate] = {}  # The figures that have no field of their own.
    histogram: Histogram | None = None
    operators: list[OperatorShare] = []
    modules: list[ModuleShare] = []
    slowest_nodes: list[NodeShare] = []
    profile_overhead: Estimate | None = None  # Profiled over unprofiled latency.
    reference_flop_per_s: float | None = None
    reference_bytes_per_s: float | None = None
    peak_nodes: list[PeakNode] = []
    quality: Quality | None = None
    culprits: list[Culprit] = []  # The nodes that add the error, the worst first.
    remedy: str | None = None  # In an optimisation: the remedies that made it, joined by +.
    lossy: bool = False  # It changes the numbers.
    obstacle: str | None = None  # Why it may not win.

    @property
    def is_emulated(self) -> bool:
        return self.target is not None and self.target.emulated
