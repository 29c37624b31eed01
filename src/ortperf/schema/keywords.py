# Written by tools/generate.py. Do not edit it: run 'make schema'.
"""The keywords of the public functions, with their types. None always means the default."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

from ortperf.schema.aliases import PathLike, Seconds, Share
from ortperf.schema.budgets import Objective
from ortperf.schema.options import ArrivalKind, Goal, OptLevel


class _Prompt(TypedDict, total=False):
    prompt: int | None
    """The tokens in the prompt."""


class _Tokens(TypedDict, total=False):
    tokens: int | None
    """The tokens to make, with the first."""


class _Greedy(TypedDict, total=False):
    greedy: bool | None
    """Feed back the model's own top token, in place of seeded ones."""
    chat: bool | None
    """Apply the model's chat template to each prompt."""
    until_end: bool | None
    """Stop each answer at the model's end token, or at --tokens."""


class _State(TypedDict, total=False):
    state: Mapping[str, str] | Sequence[str] | str | None
    """An output that feeds an input, where that is not found. * is a wildcard."""


class _Hop(TypedDict, total=False):
    hop: Seconds | None
    """The time that one chunk advances, such as 32ms."""


class _Dims(TypedDict, total=False):
    dims: Mapping[str, int] | Sequence[str] | str | None
    """The size of a free dimension, by its name or denotation."""
    shapes: Mapping[str, Sequence[int] | str] | Sequence[str] | str | None
    """The shape of one input, such as x=1x3x224x224."""
    values: Mapping[str, object] | Sequence[str] | str | None
    """The values of one input: a constant, a list (1,2,3) or a range (0..99, or 0..90:10 with a step)."""
    inputs: object
    """Real data, as a file or a folder: text, pictures, sound, CSV, .npz, .npy, .pb or .json."""
    columns: str | Sequence[str] | None
    """A column or field of --inputs to feed. Give each in the model's order."""
    generate: bool | None
    """Generate inputs even if test data lies beside the model."""


class _Seed(TypedDict, total=False):
    seed: int | None
    """The seed of the generated inputs and of the order of runs."""


class _FixDims(TypedDict, total=False):
    fix_dims: bool | None
    """Also tell the runtime the sizes, so that it can optimise for them."""
    timeout: Seconds | None
    """Fail if one inference takes longer than this."""
    atol: float | None
    """The absolute difference allowed in an output."""
    rtol: float | None
    """The relative difference allowed, on top of --atol."""
    budgets: str | Sequence[str] | None
    """A limit, such as p99<20ms. Exit 3 if one is shown to be missed, and 5 if that is undecided."""


class _Target(TypedDict, total=False):
    target: object
    """The machine that runs it: local, or ssh://[USER@]HOST[:PORT][/PATH/TO/PYTHON]."""
    exclusive: bool | None
    """Wait until no other exclusive command is measuring on this machine."""


class _Provider(TypedDict, total=False):
    provider: str | None
    """The execution provider. 'ortperf providers' lists them."""
    provider_options: Mapping[str, str | float | bool] | Sequence[str] | str | None
    """An option of that provider."""
    inter_threads: int | None
    """With --parallel, the threads that run nodes side by side."""
    parallel: bool | None
    """Run independent nodes at the same time."""
    opt_level: OptLevel | None
    """Graph optimisation: none, basic, extended, layout or all."""
    no_arena: bool | None
    """Do not pool CPU memory."""
    no_memory_pattern: bool | None
    """Do not plan memory from the previous run."""
    flush_denormals: bool | None
    """Treat denormal floats as zero."""
    no_spin: bool | None
    """Let idle threads sleep instead of spinning."""
    config: Mapping[str, str | float | bool] | Sequence[str] | str | None
    """A session configuration entry."""
    io_binding: bool | None
    """Keep inputs and outputs on the provider's device."""
    custom_ops: PathLike | Sequence[PathLike] | None
    """A custom operator library, or 'extensions' for onnxruntime-extensions."""
    run_config: Mapping[str, str | float | bool] | Sequence[str] | str | None
    """An entry of the run options."""
    plugins: Mapping[str, PathLike] | Sequence[str] | str | None
    """Register a plugin provider's library."""
    devices: int | Sequence[int] | None
    """A device to use, by its index in 'ortperf providers'."""


class _Threads(TypedDict, total=False):
    threads: int | None
    """Threads for one run. 0 leaves it to the runtime."""
    runtime: object
    """The ONNX Runtime to use: a library file, an environment, or a requirement such as onnxruntime==1.24.4."""


class _CompileTo(TypedDict, total=False):
    compile_to: PathLike | None
    """Compile to this context model first, and measure that."""
    compile_embed: bool | None
    """Keep the compiled binary inside the context model."""
    then: PathLike | Sequence[PathLike] | None
    """Another model that the same process calls next."""


class _Callers(TypedDict, total=False):
    callers: int | None
    """Threads that call one session at once."""
    precision: Share | None
    """Stop when the 95% interval is this narrow."""


class _Processes(TypedDict, total=False):
    processes: int | None
    """Processes that serve together, each with its own session."""


class _Rate(TypedDict, total=False):
    rate: float | None
    """Requests that arrive each second, whether or not a caller is free."""
    arrivals: ArrivalKind | None
    """How requests are spaced: poisson or even."""


class _MaxTime(TypedDict, total=False):
    max_time: Seconds | None
    """Stop after this long. The default stretches for a slow model, up to a minute."""


class _Runs(TypedDict, total=False):
    runs: int | None
    """Time exactly this many runs."""
    duration: Seconds | None
    """Time runs for exactly this long."""


class _MaxLoss(TypedDict, total=False):
    max_loss: Share | None
    """Exit 4 if a case loses more quality than this against the first."""
    labels: object
    """The right answers: a column or field of --inputs, a file with one on each line, or an .npy."""
    task: Mapping[str, str] | Sequence[str] | str | None
    """What an output means: classes, sequence, detection, scores, embedding, language, audio, values, ignore."""
    metric: str | Callable[..., object] | None
    """Your own score: function(outputs, reference, label) gives a number from 0 to 1 for a data set."""
    examples: int | None
    """Judge on a seeded sample of this many data sets."""


class _Into(TypedDict, total=False):
    into: PathLike | None
    """The folder of the recording."""
    swap: Mapping[str, PathLike] | Sequence[str] | str | None
    """Load NEW where the program loads OLD."""
    sample: int | None
    """The most calls whose inputs are kept, for each model."""


class _Goal(TypedDict, total=False):
    goal: Goal | None
    """What to make best: latency or throughput."""


class _Slo(TypedDict, total=False):
    slo: str | Objective | None
    """A latency objective to meet."""


class _Energy(TypedDict, total=False):
    energy: bool | None
    """Also measure the joules of a run on an NVIDIA GPU, and its idle power. It adds 5 s."""


class _FailAbove(TypedDict, total=False):
    fail_above: Share | None
    """Exit 3 if a case is shown to be slower by more than this, and 5 if that is undecided."""


class _Against(TypedDict, total=False):
    against: str | None
    """Also compare each model with its version at this git revision."""


class _Output(TypedDict, total=False):
    output: PathLike | None
    """Save the winner as this .onnx file."""
    allow: str | Sequence[str] | None
    """Let a remedy win that changes how the model is called, or ties it to this processor."""
    remedies: str | Sequence[str] | None
    """Try only this remedy."""
    keep: PathLike | None
    """Keep every candidate in this folder, and reuse those that are there."""
    only_outputs: str | Sequence[str] | None
    """Keep this output, and drop the nodes that only the others need."""


class _MinCosine(TypedDict, total=False):
    min_cosine: float | None
    """The lowest cosine that an output may have with the first model's. Its scale must hold too."""


class RunKeywords(
    _Dims,
    _Seed,
    _FixDims,
    _Target,
    _Provider,
    _Threads,
    _CompileTo,
    _Callers,
    _Processes,
    _MaxTime,
    _Runs,
    _MaxLoss,
    _Energy,
    total=False,
): ...


class CompareKeywords(
    _Dims,
    _Seed,
    _FixDims,
    _Target,
    _Provider,
    _Threads,
    _Callers,
    _MaxTime,
    _Runs,
    _MaxLoss,
    _Energy,
    _FailAbove,
    _MinCosine,
    total=False,
): ...


class AccuracyKeywords(
    _State, _Dims, _Seed, _FixDims, _Target, _Provider, _Threads, _MaxLoss, _MinCosine, total=False
): ...


class SweepKeywords(
    _Dims,
    _Seed,
    _FixDims,
    _Target,
    _Provider,
    _Threads,
    _Callers,
    _Processes,
    _Rate,
    _MaxTime,
    _Runs,
    _Slo,
    total=False,
): ...


class TuneKeywords(
    _Dims,
    _Seed,
    _FixDims,
    _Target,
    _Provider,
    _Threads,
    _Callers,
    _Processes,
    _MaxTime,
    _Runs,
    _Goal,
    _Slo,
    total=False,
): ...


class LoadKeywords(
    _Dims,
    _Seed,
    _FixDims,
    _Target,
    _Provider,
    _Threads,
    _Callers,
    _Processes,
    _Rate,
    _MaxTime,
    _Runs,
    _MaxLoss,
    _Slo,
    total=False,
): ...


class ProfileKeywords(
    _Prompt, _State, _Dims, _Seed, _FixDims, _Target, _Provider, _Threads, _MaxTime, _Runs, total=False
): ...


class GenerateKeywords(
    _Prompt,
    _Tokens,
    _Greedy,
    _State,
    _Dims,
    _Seed,
    _FixDims,
    _Target,
    _Provider,
    _Threads,
    _Callers,
    _Rate,
    _MaxTime,
    _Runs,
    _MaxLoss,
    _Slo,
    _Energy,
    _FailAbove,
    _MinCosine,
    total=False,
): ...


class StreamKeywords(
    _State,
    _Hop,
    _Dims,
    _Seed,
    _FixDims,
    _Target,
    _Provider,
    _Threads,
    _Callers,
    _MaxTime,
    _Runs,
    _MaxLoss,
    _Energy,
    _FailAbove,
    _MinCosine,
    total=False,
): ...


class OptimizeKeywords(
    _Prompt,
    _Tokens,
    _State,
    _Dims,
    _Seed,
    _FixDims,
    _Target,
    _Provider,
    _Threads,
    _Callers,
    _MaxTime,
    _Runs,
    _MaxLoss,
    _Output,
    _MinCosine,
    total=False,
): ...


class CheckKeywords(_Target, _MaxTime, _MaxLoss, _FailAbove, _Against, total=False): ...


class BindingsKeywords(_Dims, _Seed, _Threads, _MaxTime, total=False): ...


class RecordKeywords(_Seed, _Into, total=False): ...


class SessionKeywords(_Provider, _Threads, total=False): ...
