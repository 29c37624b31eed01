"""Makes the Cases of streams: it finds each model's state, checks the loop and writes its script."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ortperf.analysis.outputs.differences import difference
from ortperf.engine.dry_run import DryRunner
from ortperf.errors import InputError, RuntimeFailure
from ortperf.inputs.decoders.decoder import NO_STATE_ADVICE
from ortperf.model.graph import Graph
from ortperf.model.load import Model
from ortperf.model.state import find_state
from ortperf.planning.cases import CaseSpec, case_specs, cases_on_shared_inputs
from ortperf.planning.context import Context
from ortperf.runtime.arrays import Value, read_arrays, write_arrays
from ortperf.schema.options import Tolerance
from ortperf.schema.plan import Case
from ortperf.schema.script import Phase, Script, StatePair

_CHECKED_CHUNKS = 20
_MOST_CHUNKS_TO_FILL = 300  # A window that begins empty must be full by then.
_FEATURE_FRAME_S = 0.01  # The usual step between the frames of speech features.
_FRAMES_KEYS = ("decode_chunk_len", "chunk_shift")  # In the metadata of sherpa-onnx's and NeMo's exports.
_SAMPLES_KEYS = ("hop_length", "window_shift")


def _hop_in_metadata(model: Model) -> float | None:
    numbers = {key: int(text) for key, text in model.metadata.items() if text.isdecimal()}
    for key in _FRAMES_KEYS:
        if numbers.get(key):
            return numbers[key] * _FEATURE_FRAME_S
    for key in _SAMPLES_KEYS:
        if numbers.get(key) and numbers.get("sample_rate"):
            return numbers[key] / numbers["sample_rate"]
    return None


def _require_state(spec: CaseSpec) -> None:
    model = spec.model
    pairs = find_state(Graph(model.proto), model.inputs, model.outputs, model.config, spec.options.sequence.state)
    if not pairs:
        raise InputError(f"{model.file.source} has no state that ortperf can find. {NO_STATE_ADVICE}")


def _script(model: Model, pairs: list[StatePair], chunk: dict[str, Value]) -> Script:
    writes = {pair.output: pair.input for pair in pairs}
    results = {port.name: port.name for port in model.outputs if port.name not in writes}
    if not results:
        raise InputError(
            f"Every output of {model.file.source} is named as state, so nothing shows that the loop works."
        )
    reads = {name: name for name, value in chunk.items() if value is not None}
    return Script(phases=[Phase(reads=reads, writes=writes, results=results)], restarts=False)


def _begin_with_zeros(case: Case, first_chunk: dict[str, Value]) -> None:
    """Unless the user gave the first state."""
    for pair in case.workload.state:
        info = case.workload.inputs[pair.input]
        value = first_chunk[pair.input]
        is_given = info.is_given or pair.input in case.input_options.values
        if isinstance(value, np.ndarray) and not is_given:
            first_chunk[pair.input] = np.zeros_like(value)


def _chunks_to_fill(dry_runner: DryRunner, script: Script, chunks: list[dict[str, Value]], model: Model) -> int:
    """The chunks after which the state has reached its full size."""
    for count in (_CHECKED_CHUNKS, _MOST_CHUNKS_TO_FILL):
        shapes = dry_runner.run(script, chunks[:1], count, ports=model.inputs).state_shapes
        if shapes[-1] == shapes[-2]:
            return shapes.index(shapes[-1])
    raise InputError(
        f"The state of {model.file.source} grows with every chunk, so a chunk has no one time. Try 'ortperf generate'."
    )


def _depends_on_state(dry_runner: DryRunner, script: Script, chunks: list[dict[str, Value]], model: Model) -> bool:
    """Whether a chunk gives other results when it comes again, after itself and after others."""
    some_chunks = chunks[:_CHECKED_CHUNKS]
    results = dry_runner.run(script, some_chunks, _CHECKED_CHUNKS + len(some_chunks), ports=model.inputs).results
    pairs = zip(results, results[len(some_chunks) :], strict=False)
    return any(difference(early[name], late[name], Tolerance()).exceeded for early, late in pairs for name in early)


def _make_stream(context: Context, spec: CaseSpec, case: Case, path: str) -> None:
    """Gives the Case its script, and checks it."""
    workload = case.workload
    chunks = read_arrays(workload.file)
    _begin_with_zeros(case, chunks[0])
    script = _script(spec.model, workload.state, chunks[0])
    with context.dry_runner(case) as dry_runner:
        try:
            filling_chunks = _chunks_to_fill(dry_runner, script, chunks, spec.model)
            uses_state = _depends_on_state(dry_runner, script, chunks, spec.model)
        except RuntimeFailure as error:
            raise RuntimeFailure(
                f"{case.label} does not run with its state fed back. 'ortperf inputs' shows which outputs feed which "
                f"inputs, and --state OUT=IN changes that.\nThe runtime said: {error}"
            ) from None
    if not uses_state:
        workload.error = (
            f"The loop of {case.label} failed its check, so nothing was timed: its outputs do not depend on the state. "
            "'ortperf inputs' shows which outputs feed which inputs, and --state OUT=IN changes that."
        )
    if filling_chunks:
        script.setup = [replace(script.phases[0], steps=filling_chunks)]
    workload.script = script
    workload.hop_s = spec.options.sequence.hop or _hop_in_metadata(spec.model)
    workload.file = path
    write_arrays(path, chunks, spec.model.inputs)


def stream_cases(context: Context, models: Sequence[Model]) -> list[Case]:
    specs = case_specs(models, context.options)
    for spec in specs:
        _require_state(spec)
    cases = cases_on_shared_inputs(context.preparer, specs)
    for spec, case in zip(specs, cases, strict=True):
        if not case.workload.error:
            _make_stream(context, spec, case, str(context.preparer.new_path("stream")))
    return cases
