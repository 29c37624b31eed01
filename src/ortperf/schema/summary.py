"""The figures and conclusions that are derived from a Measurement: the second half of a result file."""

from typing import Literal

from msgspec import field

from ortperf.schema.causes import CauseCode, Culprit
from ortperf.schema.inputs import InputInfo, Setting
from ortperf.schema.quality import TaskKind, WorstExample
from ortperf.schema.record import Record
from ortperf.schema.recording import Recording

Status = Literal["ok", "failed"]
OutputState = Literal["match", "differ", "unchecked"]
Verdict = Literal["faster", "slower", "same", "unclear"]
GateOutcome = Literal["pass", "fail", "undecided"]

Outcome = Literal["pass", "fail", "undecided", "incomplete", "error"]
CheckKind = Literal[
    "runs",  # A Case loads and runs, and the study gets to its end.
    "outputs",  # They are within a tolerance or a cosine, and finite.
    "quality",  # The loss is within --max-loss.
    "speed",  # A ratio is within --fail-above.
    "budget",
    "objective",  # --slo.
    "search",  # A tuning or an optimisation has found its answer.
]
GateCause = Literal[
    "failed-case",
    "outputs-differ",
    "ratio",  # The main ratio of a comparison, against the limit.
    "other-evidence",  # The `gate_reason` of a comparison.
]
TuningReason = Literal[
    "challenger-faster",
    "default-unusable",  # It failed, or does not meet the objective.
    "challenger-differs",  # In its outputs.
    "challenger-not-better",
]
FindingCode = Literal[
    # Whether the timings are of the model's real work.
    "emulated",
    "guessed-size",
    "degenerate-input",
    "non-finite-output",
    "cpu-fallback",
    "sets-not-covered",
    "new-shape",
    "no-cache",
    # How far the timings can be trusted.
    "few-samples",
    "imprecise",
    "noisy-machine",
    "drift",
    "oversubscribed",
    # Why the model is slow.
    "weights-as-inputs",
    "integer-conv",
    "unfused-quantisation",
    "dequantised-weights",
    "fp16-on-cpu",
    "zipmap",
    "int4-accuracy-level",
    "unfused-attention",
    "slow-load",
    "runtime-warning",
    "unfolded-arithmetic",
    "slow-einsum",
    "whole-prompt-logits",
    "padded-input",
    "one-thread-node",
    "slow-kernel",
    "still-float",
    # Memory.
    "memory-held",
    "folding-grows",
    # Answers.
    "answers-differ",
    "few-examples",
    "collapsed-output",
    "broken-output",
    CauseCode,
    # Devices.
    "gpu-unused",
    "launch-bound",
    "copy-bound",
    "throttled",
    # Comparisons.
    "pairing-effect",
    "unpaired",
    "tail-differs",
    # Load tests.
    "overloaded",
    "idle-penalty",
    "idle-spin",
    "near-capacity",
    # Profiles.
    "profile-overhead",
    "denormals",
    "launch-times",
    # Recorded programs.
    "no-sessions",
    "repeated-sessions",
    "spinning-pools",
    "unused-swap",
]

# The level of each percentile, by its field of Latency.
PERCENTILES = {"p75": 0.75, "p90": 0.9, "p95": 0.95, "p99": 0.99, "p999": 0.999}


class Estimate(Record, kw_only=True):
    """A value with its 95% interval, where there is one."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def half_width(self) -> float | None:
        """Relative to the value."""
        if self.low is None or self.high is None or self.value == 0:
            return None
        return (self.high - self.low) / 2 / self.value

    def times(self, factor: float) -> "Estimate":
        low, high = (None if bound is None else factor * bound for bound in (self.low, self.high))
        return Estimate(value=factor * self.value, low=low, high=high)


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


class MetricRatio(Record, kw_only=True):
    ratio: Estimate | None
    verdict: Verdict


class SetToBlame(Record, kw_only=True):
    """A data set that accounts for much more than its share of a slowdown."""

    name: str
    base_s: float
    case_s: float
    share: float  # Of all the time that the case adds.


class ErrorPlace(Record, kw_only=True):
    output: str
    data_set: str


class TimeChange(Record, kw_only=True):
    """The time of one operator type or module in a run, on both sides of a profile. A side that lacks it has 0."""

    name: str
    base_s: float
    case_s: float
    change_s: float  # Negative where the case is faster.
    notable: bool  # The change is more than 2% of all the time.


class Comparison(Record, kw_only=True):
    """One Case against its base. Both are indexes into the Summary's `cases`. A ratio is the Case over the base."""

    base: int
    case: int
    ratio: Estimate | None
    verdict: Verdict
    paired: bool = True
    confidence: float = 0.95  # Of each interval. With several comparisons it is higher, so that all hold at 95%.
    metrics: dict[str, MetricRatio] = {}  # By the name of the metric: the mean, p90, and a generation's parts.
    sets_compared: int | None = None  # The data sets that both sides timed, where they share several.
    set_to_blame: SetToBlame | None = None
    different_work: str | None = None  # How the inputs of the two sides differ, if the user did not vary them.
    gate: GateOutcome | None = None
    gate_reason: str | None = None  # Where something other than `ratio` decided the gate.
    seconds_to_settle: int | None = None
    load_ratio: Estimate | None = None
    first_run_ratio: Estimate | None = None
    peak_rss_ratio: Estimate | None = None
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    max_scaled_error: float | None = None  # An output's largest error over its largest value.
    cosine: float | None = None
    top1_agreement: float | None = None  # The lowest, of the outputs that are class scores or logits.
    top1_rows: int | None = None  # The predictions that it is a share of.
    error_places: dict[str, ErrorPlace] = {}  # Where each of the extremes was found, by its field.
    sets_checked: int | None = None
    scale: float | None = None  # The length of an example or a part over the base's, where that is furthest from 1.
    rms_error: float | None = None  # Over the base's RMS, in the worst output.
    is_rounding: bool = False  # The order of float arithmetic could account for every difference.
    output_mismatch: str | None = None
    gives_non_finite: bool = False  # An output holds NaN or infinity where the base's is finite.
    random_outputs: list[str] = []  # Those of the base that differ between its own runs, and are not compared.
    checked_all: bool = False  # `sets_checked` are all the data sets.
    unchecked: str | None = None  # Why some output could not be compared, and what would allow it.
    operator_changes: list[TimeChange] = []  # In a profile. The largest change is first.
    module_changes: list[TimeChange] = []


class GateResult(Record, kw_only=True):
    """The outcome of --fail-above for the whole study."""

    outcome: GateOutcome
    cause: GateCause
    reason: str


class BudgetResult(Record, kw_only=True):
    case: int
    budget: str  # As it was given.
    outcome: GateOutcome
    figure: Estimate | None = None


class Check(Record, kw_only=True):
    """One thing that was asked for, and what was shown of it."""

    kind: CheckKind
    outcome: Outcome
    case: int | None = None
    asked: str  # Such as "p99<20ms".
    measured: str = ""
    message: str  # All of that in words. If it is undecided, also what would decide it.
    needs_time: bool = False  # It is undecided, although it was measured: more time may settle it.


class Finding(Record, kw_only=True):
    code: FindingCode
    message: str
    case: int | None = None
    minor: bool = False  # Reports leave it out.


class SettingEffect(Record, kw_only=True):
    key: str
    factor: float  # The slowest median over the fastest, where only this setting differs.


class Summary(Record, kw_only=True):
    cases: list[CaseSummary]
    outcome: Outcome | None = None  # Of the whole command. None if nothing was asked, and nothing went wrong.
    checks: list[Check] = []  # What the outcome rests on, the worst first.
    comparisons: list[Comparison] = []
    gate: GateResult | None = None
    budgets: list[BudgetResult] = []
    best: int | None = None  # The Case to use, in a tuning, an optimisation or a load test with an objective.
    confirmation: Comparison | None = None  # In an optimisation: the last candidate that was measured again.
    best_reason: TuningReason | None = None  # In a tuning.
    fastest: int | None = None  # By median latency, where two main Cases or more have one.
    slowest: int | None = None
    as_fast: list[int] = []  # In a sweep: the other Cases whose intervals overlap that of the fastest.
    most_productive: int | None = None  # In a sweep: by items a second, or else runs.
    as_productive: list[int] = []  # In a sweep: the other Cases whose intervals overlap that of the most productive.
    largest_effect: SettingEffect | None = None  # In a sweep of several settings.
    batching_gain: float | None = None  # In a sweep: items a second at the best batch, over those at the smallest.
    batching_gain_high: float | None = None  # The most that the intervals allow it to be.
    lateness_p99_s: float | None = None  # The highest of the Cases that ran at a rate.
    recording: Recording | None = None
    findings: list[Finding] = []
    notes: list[str] = []
    date: str | None = None  # When the study began, in ISO 8601.
    commit: str | None = None  # Of the git repository that holds the models.

    @property
    def search(self) -> Check | None:
        """Whether a tuning or an optimisation has found its answer."""
        return next((check for check in self.checks if check.kind == "search"), None)

    @property
    def has_failed(self) -> bool:
        """Whether a Case that had to run did not, or the study could not get to its end."""
        return any(check.outcome == "error" and check.kind != "outputs" for check in self.checks)

    def comparison_of(self, case: int) -> Comparison | None:
        """The comparison of a Case with its base. None for a base, and for a Case with no partner."""
        return next((comparison for comparison in self.comparisons if comparison.case == case), None)
