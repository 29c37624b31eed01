"""Every option that says what to measure and for how long. Flags and Python keywords are derived from these fields."""

import re
from typing import Annotated, Any

from msgspec import Struct

from ortperf.schema import limits, parsing
from ortperf.schema import parsing as read
from ortperf.schema.declaration import Option
from ortperf.units import duration, percentile_name

_LEVELS = {"median": 0.5, "p75": 0.75, "p90": 0.9, "p95": 0.95, "p99": 0.99, "p999": 0.999}


class Objective(Struct, kw_only=True):
    percentile: str  # A field of a summary's `latency_s`.
    level: float
    limit_s: float

    def __str__(self) -> str:
        return f"{percentile_name(self.percentile)}<{duration(self.limit_s).replace(' ', '').replace(',', '')}"


def read_objective(given: Any) -> Objective:
    found = re.fullmatch(r"\s*(median|p[0-9.]+)\s*<=?\s*(.*[a-zµ])\s*", str(given).lower())
    name = found and {"p50": "median", "p99.9": "p999"}.get(found[1], found[1])
    if not found or name not in _LEVELS:
        raise ValueError(
            f"{given!r} is not of the form p99<20ms, with a unit and one of p50, p75, p90, p95, p99, p99.9"
        )
    return Objective(percentile=name, level=_LEVELS[name], limit_s=parsing.seconds(found[2]))


_threads = read.whole(0, limits.THREADS)


class InputOptions(Struct, kw_only=True):
    dims: Annotated[
        dict[str, int],
        Option("Size of a free dimension, by name or denotation.", "NAME=N", read.pairs(read.size, True), "dim", True),
    ] = {}
    shapes: Annotated[
        dict[str, list[int]],
        Option(
            "Shape of one input, such as x=1x3x224x224.", "INPUT=SHAPE", read.pairs(read.shape, True), "shape", True
        ),
    ] = {}
    values: Annotated[
        dict[str, str],
        Option(
            "A constant, a list (1,2,3) or a range (0..99).", "INPUT=SPEC", read.pairs(read.value_spec), "value", True
        ),
    ] = {}
    inputs: Annotated[
        str | None, Option("Real data: .npz, .npy, .pb, .json, or a folder of several sets.", "PATH", read.text)
    ] = None
    seed: Annotated[int, Option("Seed of the inputs and the order. [default: 0]", "N", read.whole(0, limits.SEED))] = 0
    fix_dims: Annotated[bool, Option("Also tell the runtime the sizes, so that it can optimise for them.")] = False
    generate: Annotated[bool, Option("Generate inputs even if test data lies beside the model.")] = False

    # For the drop-in command.
    free_size: int | None = None  # Replaces the usual sizes of the dimensions left free.
    shape_sets: list[dict[str, list[int]]] = []  # Several `shapes`, a data set for each.


class SessionOptions(Struct, kw_only=True):
    provider: Annotated[
        str, Option("Execution provider; see 'ortperf providers'. [default: cpu]", "NAME", read.text)
    ] = "cpu"
    provider_options: Annotated[
        dict[str, str], Option("An option of that provider.", "K=V", read.pairs(read.text), "provider-option", True)
    ] = {}
    threads: Annotated[
        int | None,
        Option("Threads for one run; 0 leaves it to the runtime. [default: the usable cores]", "N", _threads),
    ] = None
    inter_threads: Annotated[int | None, Option("Threads across nodes, with --parallel.", "N", _threads)] = None
    parallel: Annotated[bool, Option("Run independent nodes at the same time.")] = False
    opt_level: Annotated[
        str,
        Option(
            "Graph optimisation: none, basic, extended, layout or all. [default: all]",
            "LEVEL",
            read.choice("none", "basic", "extended", "layout", "all"),
        ),
    ] = "all"
    no_arena: Annotated[bool, Option("Do not pool CPU memory.")] = False
    no_memory_pattern: Annotated[bool, Option("Do not plan memory from the previous run.")] = False
    flush_denormals: Annotated[bool, Option("Treat denormal floats as zero.")] = False
    no_spin: Annotated[bool, Option("Let idle threads sleep instead of spinning.")] = False
    config: Annotated[
        dict[str, str], Option("A session configuration entry.", "K=V", read.pairs(read.text), repeats=True)
    ] = {}
    io_binding: Annotated[bool, Option("Keep inputs and outputs on the provider's device.")] = False
    custom_ops: Annotated[
        list[str],
        Option(
            "A custom operator library, or 'extensions' for onnxruntime-extensions.",
            "LIB",
            read.several(read.text),
            repeats=True,
        ),
    ] = []
    runtime: Annotated[
        str | None, Option("A library file, an environment, or a requirement: onnxruntime==1.24.4.", "SPEC", read.text)
    ] = None
    plugins: Annotated[
        dict[str, str],
        Option("Register a plugin provider's library.", "NAME=LIB", read.pairs(read.text), "plugin", True),
    ] = {}
    devices: Annotated[
        list[int], Option("A device's index in 'ortperf providers'.", "N", read.several(read.size), "device", True)
    ] = []

    # The rest have no flag of their own: the studies and the drop-in command set them.
    device_filter: dict[str, str] = {}  # Picks the devices whose metadata has one of these entries.
    more_providers: dict[str, dict[str, str]] = {}  # With their options, for the nodes that `provider` leaves.
    fixed_dims: dict[str, int] = {}
    fixed_denotations: dict[str, int] = {}
    run_config: dict[str, str] = {}
    optimised_path: str | None = None
    profile_prefix: str | None = None
    read_profile: bool = False  # Reduce the profile to the time of each node.
    from_bytes: bool = False
    telemetry: bool = False
    preload: list[str] = []  # Libraries that a provider needs and would not find.


class Compilation(Struct, kw_only=True):
    compile_to: Annotated[
        str | None, Option("Compile to this context model first, and measure that.", "FILE", read.text, "compile")
    ] = None
    compile_embed: Annotated[bool, Option("Keep the compiled binary inside the context model.")] = False


class Tolerance(Struct, kw_only=True):
    atol: Annotated[float | None, Option("Absolute difference allowed in an output.", "X", read.real)] = None
    rtol: Annotated[float | None, Option("Relative difference allowed, on top of that.", "X", read.real)] = None


class Traffic(Struct, kw_only=True):
    callers: Annotated[
        int, Option("Threads that call one session at once. [default: 1]", "N", read.whole(1, limits.CALLERS))
    ] = 1
    rate: Annotated[
        float | None, Option("Requests that arrive each second, whether or not a caller is free.", "R", read.rate)
    ] = None
    arrivals: Annotated[str, Option("poisson or even. [default: poisson]", "KIND", read.choice("poisson", "even"))] = (
        "poisson"
    )


class Service(Struct, kw_only=True):
    slo: Annotated[Objective | None, Option("A latency objective to meet.", '"p99<20ms"', read_objective)] = None


class Goal(Struct, kw_only=True):
    goal: Annotated[
        str, Option("latency or throughput. [default: latency]", "GOAL", read.choice("latency", "throughput"))
    ] = "latency"


class Stopping(Struct, kw_only=True):
    precision: Annotated[
        float,
        Option("Stop when the 95% interval is this narrow. [default: 2%; of a ratio, 0.5%]", "PERCENT", read.share),
    ] = 0.02
    max_time: Annotated[
        float,
        Option(
            "Stop after this long. [default: 10, unless said above; up to 60 for a slow model]", "SECONDS", read.seconds
        ),
    ] = 10.0
    runs: Annotated[int | None, Option("Time exactly this many runs.", "N", read.whole(1, limits.RUNS))] = None
    duration: Annotated[float | None, Option("Time runs for exactly this long.", "SECONDS", read.seconds)] = None
    timeout: Annotated[
        float | None, Option("Give up on one inference after this long. [default: 60]", "SECONDS", read.seconds)
    ] = 60.0
    # The most rounds that a fixed count or duration is spread over.
    rounds: int = 5
    # Untimed runs after the first. None detects warm-up.
    warmup_runs: int | None = None
    # Seconds that `max_time` may stretch to, so that a slow model gets three rounds. None if the user gave the limit.
    stretch_to: float | None = None
    # As onnxruntime_perf_test does: the data sets run in their own order, and only `warmup_runs` are untimed.
    in_order: bool = False


class Gate(Struct, kw_only=True):
    fail_above: Annotated[
        float | None,
        Option("Exit 3 if shown to be slower by more than this, and 5 if undecided.", "PERCENT", read.share),
    ] = None
