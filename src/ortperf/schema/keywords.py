"""The keywords of the public functions, typed for editors and type checkers. None always means the default.

The options themselves are declared in options.py, and a test keeps these in step with them.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypedDict, Union

from ortperf.schema.options import ArrivalKind, Goal, Objective, OptLevel

if TYPE_CHECKING:
    from onnx import ModelProto

PathLike: TypeAlias = str | os.PathLike[str]
"""A path, as text or as a Path."""

ModelSource: TypeAlias = Union[str, os.PathLike[str], bytes, "ModelProto"]
"""A model: a file, a folder holding one, hf://OWNER/REPO/PATH, a ModelProto, or the bytes of one."""

Vary: TypeAlias = Mapping[str, Sequence[object] | str] | Sequence[str] | str
"""The values to try for each option: {"threads": [1, 2], "dim.batch": [1, 8]}, or "threads=1,2"."""

Seconds: TypeAlias = float | str
"""Seconds, or text with a unit, such as "500ms"."""

Share: TypeAlias = float | str
"""A fraction such as 0.02, or text such as "2%"."""

Entries: TypeAlias = Mapping[str, str | float | bool] | Sequence[str] | str
"""A dict, or texts of the form "KEY=VALUE"."""


class InputKeywords(TypedDict, total=False):
    dims: Mapping[str, int] | Sequence[str] | str | None
    """The size of each free dimension, by its name or denotation: {"batch": 8}."""
    shapes: Mapping[str, Sequence[int] | str] | Sequence[str] | str | None
    """The shape of each input: {"image": [1, 3, 224, 224]}."""
    values: Mapping[str, object] | Sequence[str] | str | None
    """The values of each input: a constant, a list, or a range to draw from."""
    inputs: object
    """Real data: a path; an array, or a list or dict of them; or a list of dicts, one for each data set."""
    seed: int | None
    """The seed of the generated inputs and of the order of runs."""
    generate: bool | None
    """Generate inputs even if test data lies beside the model."""


class RuntimeKeywords(TypedDict, total=False):
    threads: int | None
    """Threads for one run. 0 leaves it to the runtime."""
    runtime: PathLike | None
    """The ONNX Runtime to use: a library file, an environment, or a requirement such as "onnxruntime==1.24.4"."""


class SessionKeywords(RuntimeKeywords, total=False):
    """The keywords of `Session`."""

    provider: str | None
    """The execution provider, such as "cpu" or "cuda"."""
    provider_options: Entries | None
    """The options of that provider."""
    inter_threads: int | None
    """With `parallel`, the threads that run nodes side by side."""
    parallel: bool | None
    """Run independent nodes at the same time."""
    opt_level: OptLevel | None
    """How far the runtime optimises the graph."""
    no_arena: bool | None
    """Do not pool CPU memory."""
    no_memory_pattern: bool | None
    """Do not plan memory from the previous run."""
    flush_denormals: bool | None
    """Treat denormal floats as zero."""
    no_spin: bool | None
    """Let idle threads sleep instead of spinning."""
    config: Entries | None
    """Session configuration entries."""
    io_binding: bool | None
    """Keep inputs and outputs on the provider's device."""
    custom_ops: PathLike | Sequence[PathLike] | None
    """Custom operator libraries. "extensions" stands for onnxruntime-extensions."""
    plugins: Mapping[str, PathLike] | Sequence[str] | str | None
    """The library of each plugin provider to register, by name."""
    devices: int | Sequence[int] | None
    """The devices to use, by their index in `ortperf providers`."""


class TimeLimitKeywords(TypedDict, total=False):
    max_time: Seconds | None
    """Stop after this long. Except in `bindings`, the default stretches for a slow model, up to a minute."""


class BindingsKeywords(InputKeywords, RuntimeKeywords, TimeLimitKeywords, total=False):
    """The keywords of `bindings`."""


class ExclusiveKeywords(TypedDict, total=False):
    exclusive: bool | None
    """Wait until no other exclusive command is measuring on this machine."""


class ProcessKeywords(TypedDict, total=False):
    processes: int | None
    """Processes that serve together, each with its own session."""


class CheckKeywords(ExclusiveKeywords, TimeLimitKeywords, total=False):
    """The keywords of `check`."""

    against: str | None
    """Also compare each model with its version at this git revision."""
    fail_above: Share | None
    """The limit for that comparison, in the benchmarks that give none."""


class StudyKeywords(InputKeywords, SessionKeywords, TimeLimitKeywords, ExclusiveKeywords, total=False):
    budgets: str | Sequence[str] | None
    """Limits such as "p99<20ms". `exit_code` is 3 if one is shown to be missed, and 5 if that is undecided."""
    """The keywords that every study takes."""

    fix_dims: bool | None
    """Also tell the runtime the sizes, so that it can optimise for them."""
    runs: int | None
    """Time exactly this many runs."""
    duration: Seconds | None
    """Time runs for exactly this long."""
    timeout: Seconds | None
    """Fail if one inference takes longer than this."""
    atol: float | None
    """The absolute difference allowed in an output."""
    rtol: float | None
    """The relative difference allowed, on top of `atol`."""


class StateKeywords(TypedDict, total=False):
    state: Mapping[str, str] | Sequence[str] | str | None
    """The input that each output feeds, where that is not found: {"new_*": "old_*"}."""


class PromptKeywords(StateKeywords, total=False):
    prompt: int | None
    """The tokens in the prompt."""


class ProfileKeywords(StudyKeywords, PromptKeywords, total=False):
    """The keywords of `profile`. With `prompt`, a decoder's prefill and decode are profiled apart."""


class MeasuringKeywords(StudyKeywords, total=False):
    precision: Share | None
    """Stop when the 95% interval is this narrow."""
    callers: int | None
    """Threads that call one session at once."""


class EnergyKeywords(TypedDict, total=False):
    energy: bool | None
    """Also measure the joules of a run on an NVIDIA GPU, and its idle power."""


class RunKeywords(MeasuringKeywords, EnergyKeywords, ProcessKeywords, total=False):
    """The keywords of `run`."""

    then: PathLike | Sequence[PathLike] | None
    """Other models that the same process calls next."""
    compile_to: PathLike | None
    """Compile to this context model first, and measure that."""
    compile_embed: bool | None
    """Keep the compiled binary inside the context model."""


class OptimizeKeywords(MeasuringKeywords, PromptKeywords, total=False):
    """The keywords of `optimize`."""

    tokens: int | None
    """For a language model: the tokens to make, with the first."""
    output: PathLike | None
    """Save the winner as this .onnx file."""
    min_cosine: float | None
    """Let a remedy that changes the numbers win, if its outputs keep this cosine."""
    allow: str | Sequence[str] | None
    """Let these remedies win, though they change how the model is called or tie it to this processor."""


class CompareKeywords(MeasuringKeywords, EnergyKeywords, total=False):
    """The keywords of `compare`."""

    fail_above: Share | None
    """Make `exit_code` 3 if a case is shown to be slower by more than this, and 5 if that is undecided."""
    min_cosine: float | None
    """Make `exit_code` 4 if an output has a lower cosine with the first case's, or another scale."""


class GenerateKeywords(CompareKeywords, PromptKeywords, total=False):
    """The keywords of `generate`."""

    tokens: int | None
    """The tokens to make, with the first."""
    greedy: bool | None
    """Feed back the model's own top token, in place of seeded ones."""


class StreamKeywords(CompareKeywords, StateKeywords, total=False):
    """The keywords of `stream`."""

    hop: Seconds | None
    """The time that one chunk advances, such as "32ms"."""


class ObjectiveKeywords(TypedDict, total=False):
    slo: str | Objective | None
    """A latency objective to meet, such as "p99<20ms"."""


class SweepKeywords(MeasuringKeywords, ProcessKeywords, ObjectiveKeywords, total=False):
    """The keywords of `sweep`."""

    rate: float | None
    """Requests that arrive each second, whether or not a caller is free."""
    arrivals: ArrivalKind | None
    """How requests are spaced."""


class LoadKeywords(SweepKeywords, total=False):
    """The keywords of `load`."""


class TuneKeywords(MeasuringKeywords, ProcessKeywords, ObjectiveKeywords, total=False):
    """The keywords of `tune`."""

    goal: Goal | None
    """What to make best."""
