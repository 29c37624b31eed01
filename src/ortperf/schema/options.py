"""Every option, declared once on a field. Flags, help, Python keywords and their checks are derived from these."""

import os
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, get_args

from msgspec import Struct

from ortperf.schema import limits, parsing
from ortperf.schema.budgets import Budget, Objective, read_budget, read_objective, write_objective
from ortperf.schema.declaration import Option
from ortperf.schema.quality import MOST_EXAMPLES, TaskKind
from ortperf.schema.target import LOCAL, read_target

OptLevel = Literal["none", "basic", "extended", "layout", "all"]
ArrivalKind = Literal["poisson", "even"]
Goal = Literal["latency", "throughput"]
# When inputs are tried on the model: only if analysis finds a conflict, also if it is in doubt, or always.
TrialPolicy = Literal["conflict", "doubt", "always"]

_read_threads = parsing.whole(0, limits.THREADS)
_read_tokens = parsing.whole(1, limits.TOKENS)


class InputOptions(Struct, kw_only=True):
    """What the model is fed."""

    dims: Annotated[
        dict[str, int],
        Option(
            "The size of a free dimension, by its name or denotation.",
            "NAME=N",
            parsing.pairs(parsing.size, names_hold_equals=True),
            flag="dim",
            repeats=True,
        ),
    ] = {}
    shapes: Annotated[
        dict[str, list[int]],
        Option(
            "The shape of one input, such as x=1x3x224x224.",
            "INPUT=SHAPE",
            parsing.pairs(parsing.shape, names_hold_equals=True),
            flag="shape",
            repeats=True,
        ),
    ] = {}
    values: Annotated[
        dict[str, str],
        Option(
            "The values of one input: a constant, a list (1,2,3) or a range (0..99, or 0..90:10 with a step).",
            "INPUT=SPEC",
            parsing.pairs(parsing.value_spec),
            flag="value",
            repeats=True,
        ),
    ] = {}
    inputs: Annotated[
        str | None,
        Option(
            "Real data, as a file or a folder: text, pictures, sound, CSV, .npz, .npy, .pb or .json.",
            "PATH",
            parsing.text,
        ),
    ] = None
    columns: Annotated[
        list[str],
        Option(
            "A column or field of --inputs to feed. Give each in the model's order.",
            "NAME",
            parsing.several(parsing.text),
            flag="column",
            repeats=True,
        ),
    ] = []
    seed: Annotated[
        int, Option("The seed of the generated inputs and of the order of runs.", "N", parsing.whole(0, limits.SEED))
    ] = 0
    fix_dims: Annotated[bool, Option("Also tell the runtime the sizes, so that it can optimise for them.")] = False
    generate: Annotated[bool, Option("Generate inputs even if test data lies beside the model.")] = False

    # Only the drop-in command sets these.
    free_size: int | None = None  # Replaces the usual sizes of the dimensions left free.
    shape_sets: list[dict[str, list[int]]] = []  # Several `shapes`, a data set for each.
    skip_bad_outputs: bool = False  # Expected outputs that cannot be read are left out, with a note.


class SequenceOptions(Struct, kw_only=True):
    """How a model that carries state is driven."""

    prompt: Annotated[
        int | None,
        Option("The tokens in the prompt.", "N", _read_tokens, default="128, or what fits the model"),
    ] = None
    tokens: Annotated[
        int | None,
        Option("The tokens to make, with the first.", "N", _read_tokens, default="64, or 256 with --until-end"),
    ] = None
    greedy: Annotated[bool, Option("Feed back the model's own top token, in place of seeded ones.")] = False
    chat: Annotated[bool, Option("Apply the model's chat template to each prompt.")] = False
    until_end: Annotated[bool, Option("Stop each answer at the model's end token, or at --tokens.")] = False
    state: Annotated[
        dict[str, str],
        Option(
            "An output that feeds an input, where that is not found. * is a wildcard.",
            "OUT=IN",
            parsing.pairs(parsing.text),
            repeats=True,
        ),
    ] = {}
    hop: Annotated[
        float | None, Option("The time that one chunk advances, such as 32ms.", "SECONDS", parsing.seconds)
    ] = None


class SessionOptions(Struct, kw_only=True):
    """Where and how the runtime loads and runs the model."""

    target: Annotated[
        str,
        Option("The machine that runs it: local, or ssh://[USER@]HOST[:PORT][/PATH/TO/PYTHON].", "WHERE", read_target),
    ] = LOCAL
    provider: Annotated[
        str, Option("The execution provider. 'ortperf providers' lists them.", "NAME", parsing.text)
    ] = "cpu"
    provider_options: Annotated[
        dict[str, str],
        Option("An option of that provider.", "K=V", parsing.pairs(parsing.text), flag="provider-option", repeats=True),
    ] = {}
    threads: Annotated[
        int | None,
        Option("Threads for one run. 0 leaves it to the runtime.", "N", _read_threads, default="the usable cores"),
    ] = None
    inter_threads: Annotated[
        int | None, Option("With --parallel, the threads that run nodes side by side.", "N", _read_threads)
    ] = None
    parallel: Annotated[bool, Option("Run independent nodes at the same time.")] = False
    opt_level: Annotated[
        OptLevel,
        Option(
            "Graph optimisation: none, basic, extended, layout or all.", "LEVEL", parsing.choice(*get_args(OptLevel))
        ),
    ] = "all"
    no_arena: Annotated[bool, Option("Do not pool CPU memory.")] = False
    no_memory_pattern: Annotated[bool, Option("Do not plan memory from the previous run.")] = False
    flush_denormals: Annotated[bool, Option("Treat denormal floats as zero.")] = False
    no_spin: Annotated[bool, Option("Let idle threads sleep instead of spinning.")] = False
    config: Annotated[
        dict[str, str], Option("A session configuration entry.", "K=V", parsing.pairs(parsing.text), repeats=True)
    ] = {}
    io_binding: Annotated[bool, Option("Keep inputs and outputs on the provider's device.")] = False
    custom_ops: Annotated[
        list[str],
        Option(
            "A custom operator library, or 'extensions' for onnxruntime-extensions.",
            "LIB",
            parsing.several(parsing.text),
            repeats=True,
        ),
    ] = []
    run_config: Annotated[
        dict[str, str], Option("An entry of the run options.", "K=V", parsing.pairs(parsing.text), repeats=True)
    ] = {}
    runtime: Annotated[
        str | None,
        Option(
            "The ONNX Runtime to use: a library file, an environment, or a requirement such as onnxruntime==1.24.4.",
            "SPEC",
            parsing.text,
        ),
    ] = None
    plugins: Annotated[
        dict[str, str],
        Option(
            "Register a plugin provider's library.",
            "NAME=LIB",
            parsing.pairs(parsing.text),
            flag="plugin",
            repeats=True,
        ),
    ] = {}
    devices: Annotated[
        list[int],
        Option(
            "A device to use, by its index in 'ortperf providers'.",
            "N",
            parsing.several(parsing.size),
            flag="device",
            repeats=True,
        ),
    ] = []

    # These have no flag of their own: the studies and the drop-in command set them.
    device_filter: dict[str, str] = {}  # Picks the devices with one of these entries. Spaces part a key's values.
    more_providers: dict[str, dict[str, str]] = {}  # With their options, for the nodes that `provider` leaves.
    fixed_dims: dict[str, int] = {}
    fixed_denotations: dict[str, int] = {}
    optimised_path: str | None = None
    profile_prefix: str | None = None
    waits_for_kernels: bool = False  # Each CUDA launch returns only once its kernel has ended.
    read_profile: bool = False  # Reduce the profile to the time of each node.
    caches_engine: bool = True  # TensorRT's, for all the processes of a study.
    from_bytes: bool = False
    telemetry: bool = False
    verbose_log: bool = False
    preload: list[str] = []  # Libraries that a provider needs and would not find.

    @property
    def is_remote(self) -> bool:
        return self.target != LOCAL


class Compilation(Struct, kw_only=True):
    compile_to: Annotated[
        str | None,
        Option("Compile to this context model first, and measure that.", "FILE", parsing.text, flag="compile"),
    ] = None
    compile_embed: Annotated[bool, Option("Keep the compiled binary inside the context model.")] = False


class Tolerance(Struct, kw_only=True):
    """An element of an output may differ by atol + rtol * |reference|."""

    atol: Annotated[float | None, Option("The absolute difference allowed in an output.", "X", parsing.real)] = None
    rtol: Annotated[float | None, Option("The relative difference allowed, on top of --atol.", "X", parsing.real)] = (
        None
    )


def _read_labels(given: object) -> object:
    """A column or a file or, from Python, the labels themselves."""
    if isinstance(given, str | os.PathLike):
        return parsing.text(given)
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise ValueError(f"it is a column, a file or a list, not {type(given).__name__}")
    return list(given)


def _read_tasks(given: object) -> dict[str, str]:
    """By output. A task for no output in particular has the key ''."""
    read_kind = parsing.choice(*get_args(TaskKind))
    if isinstance(given, Mapping):
        return {str(name): read_kind(kind) for name, kind in given.items()}
    entries = (entry.rpartition("=") for entry in parsing.several(parsing.text)(given))
    return {name: read_kind(kind) for name, _, kind in entries}


class QualityOptions(Struct, kw_only=True):
    """How answers are judged."""

    max_loss: Annotated[
        float | None,
        Option(
            "Exit 4 if a case loses more quality than this against the first.",
            "PERCENT",
            parsing.share_or_zero,
            write=parsing.share_word,
        ),
    ] = None
    labels: Annotated[
        Any,
        Option(
            "The right answers: a column or field of --inputs, a file with one on each line, or an .npy.",
            "COLUMN|FILE",
            _read_labels,
            default="a column named label or target, or the sub-folders",
        ),
    ] = None
    task: Annotated[
        dict[str, TaskKind],
        Option(
            f"What an output means: {', '.join(get_args(TaskKind))}.",
            "[OUTPUT=]KIND",
            _read_tasks,
            repeats=True,
        ),
    ] = {}
    metric: Annotated[
        Any,
        Option(
            "Your own score: function(outputs, reference, label) gives a number from 0 to 1 for a data set.",
            "FILE.py:FUNCTION",
            lambda given: given if callable(given) else parsing.text(given),
        ),
    ] = None
    examples: Annotated[
        int | None,
        Option(
            "Judge on a seeded sample of this many data sets.",
            "N",
            parsing.whole(1, limits.RUNS),
            default=f"all, up to {MOST_EXAMPLES:,}",
        ),
    ] = None
    is_the_answer: bool = False  # The study is about quality, even if no option says so.


class Traffic(Struct, kw_only=True):
    """Who calls the session, and when. Without a rate, each caller runs back to back."""

    callers: Annotated[int, Option("Threads that call one session at once.", "N", parsing.whole(1, limits.CALLERS))] = 1
    processes: Annotated[
        int,
        Option("Processes that serve together, each with its own session.", "N", parsing.whole(1, limits.PROCESSES)),
    ] = 1
    rate: Annotated[
        float | None, Option("Requests that arrive each second, whether or not a caller is free.", "R", parsing.rate)
    ] = None
    arrivals: Annotated[
        ArrivalKind,
        Option("How requests are spaced: poisson or even.", "KIND", parsing.choice(*get_args(ArrivalKind))),
    ] = "poisson"

    @property
    def all_callers(self) -> int:
        return self.callers * self.processes


class Stopping(Struct, kw_only=True):
    """When measuring ends."""

    precision: Annotated[
        float,
        Option("Stop when the 95% interval is this narrow.", "PERCENT", parsing.share, write=parsing.share_word),
    ] = 0.02
    max_time: Annotated[
        float,
        Option(
            "Stop after this long. The default stretches for a slow model, up to a minute.", "SECONDS", parsing.seconds
        ),
    ] = 10.0
    runs: Annotated[int | None, Option("Time exactly this many runs.", "N", parsing.whole(1, limits.RUNS))] = None
    duration: Annotated[float | None, Option("Time runs for exactly this long.", "SECONDS", parsing.seconds)] = None
    timeout: Annotated[
        float | None, Option("Fail if one inference takes longer than this.", "SECONDS", parsing.seconds)
    ] = 60.0
    # The most rounds that a fixed count or duration is spread over.
    rounds: int = 5
    # Untimed runs after the first. None detects warm-up.
    warmup_runs: int | None = None
    # Seconds that `max_time` may stretch to, so that a slow model gets three rounds. None if the user gave the limit.
    stretch_to: float | None = None
    # As onnxruntime_perf_test does: the data sets run in their own order, and only `warmup_runs` are untimed.
    in_order: bool = False


class RecordOptions(Struct, kw_only=True):
    """What is kept of a program, and what is changed in it."""

    into: Annotated[str, Option("The folder of the recording.", "DIR", parsing.text)] = "ortperf-recording"
    swap: Annotated[
        dict[str, str],
        Option("Load NEW where the program loads OLD.", "OLD=NEW", parsing.pairs(parsing.text), repeats=True),
    ] = {}
    sample: Annotated[
        int, Option("The most calls whose inputs are kept, for each model.", "N", parsing.whole(0, limits.ITEMS))
    ] = 200


class StudyOptions(Struct, kw_only=True):
    """What only some studies take."""

    vary: Annotated[
        dict[str, list[object]],
        Option(
            "An option's name, or dim.NAME, and the values to try.",
            "KEY=a,b,c",
            parsing.varied,
            repeats=True,
            write=parsing.varied_word,
            heading="Varying",
        ),
    ] = {}
    goal: Annotated[
        Goal, Option("What to make best: latency or throughput.", "GOAL", parsing.choice(*get_args(Goal)))
    ] = "latency"
    slo: Annotated[
        Objective | None,
        Option("A latency objective to meet.", '"p99<20ms"', read_objective, write=write_objective, heading="Traffic"),
    ] = None
    energy: Annotated[
        bool, Option("Also measure the joules of a run on an NVIDIA GPU, and its idle power. It adds 5 s.")
    ] = False
    fail_above: Annotated[
        float | None,
        Option(
            "Exit 3 if a case is shown to be slower by more than this, and 5 if that is undecided.",
            "PERCENT",
            parsing.share_or_zero,
            write=parsing.share_word,
            heading="Checking",
        ),
    ] = None
    budgets: Annotated[
        list[Budget],
        Option(
            "A limit, such as p99<20ms. Exit 3 if one is shown to be missed, and 5 if that is undecided.",
            "LIMIT",
            parsing.several(read_budget),
            flag="budget",
            repeats=True,
            write=lambda budget: budget.text,
            heading="Checking",
        ),
    ] = []
    exclusive: Annotated[bool, Option("Wait until no other exclusive command is measuring on this machine.")] = False
    then: Annotated[
        list[str],
        Option("Another model that the same process calls next.", "MODEL", parsing.several(parsing.text), repeats=True),
    ] = []
    against: Annotated[
        str | None, Option("Also compare each model with its version at this git revision.", "REF", parsing.text)
    ] = None
    output: Annotated[str | None, Option("Save the winner as this .onnx file.", "FILE", parsing.text)] = None
    min_cosine: Annotated[
        float | None,
        Option(
            "The lowest cosine that an output may have with the first model's. Its scale must hold too.",
            "X",
            parsing.cosine,
            heading="Checking",
        ),
    ] = None
    allow: Annotated[
        list[str],
        Option(
            "Let a remedy win that changes how the model is called, or ties it to this processor.",
            "REMEDY",
            parsing.several(parsing.text),
            repeats=True,
        ),
    ] = []
    remedies: Annotated[
        list[str],
        Option("Try only this remedy.", "NAME", parsing.several(parsing.text), flag="remedy", repeats=True),
    ] = []
    keep: Annotated[
        str | None, Option("Keep every candidate in this folder, and reuse those that are there.", "DIR", parsing.text)
    ] = None
    only_outputs: Annotated[
        list[str],
        Option(
            "Keep this output, and drop the nodes that only the others need.",
            "NAME",
            parsing.several(parsing.text),
            flag="only-output",
            repeats=True,
        ),
    ] = []
    cluster: Annotated[
        str | None, Option("Run the rounds on this Dask scheduler's workers.", "ADDRESS", parsing.text)
    ] = None
    save: Annotated[str | None, Option("The file to write, or to keep up to date.", "PATH", parsing.text)] = None
    resume: Annotated[bool, Option("Continue the sweep that --json FILE holds.")] = False
    trace: Annotated[str | None, Option("Keep a trace that Perfetto opens.", "FILE", parsing.text)] = None


# Every group of options, by its field in studies.options.Options, with its heading in help.
GROUPS: dict[str, tuple[type[Struct], str]] = {
    "sequence": (SequenceOptions, "Sequence"),
    "inputs": (InputOptions, "Inputs"),
    "session": (SessionOptions, "Session"),
    "compilation": (Compilation, "Session"),
    "traffic": (Traffic, "Traffic"),
    "stopping": (Stopping, "Stopping"),
    "tolerance": (Tolerance, "Checking"),
    "quality": (QualityOptions, "Quality"),
    "recording": (RecordOptions, "Recording"),
    "study": (StudyOptions, "Study"),
}
