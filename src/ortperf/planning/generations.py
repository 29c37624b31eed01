"""Makes the Cases of generations: it reads the decoders, chooses the tokens, checks each loop and writes its script."""

import hashlib
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ortperf.engine.dry_run import DryRunner
from ortperf.errors import InputError, UsageError, unknown_name
from ortperf.inputs.decoders import prompts
from ortperf.inputs.decoders.decoder import Decoder
from ortperf.inputs.decoders.prompts import Lengths, Prompt
from ortperf.inputs.decoders.script import LOGITS, ScriptWriter, Sequences, encoder_output_for
from ortperf.model import hub
from ortperf.model.decoder_files import locate_decoder
from ortperf.model.load import Model, models_in
from ortperf.planning.cases import CaseSpec, labelled_specs
from ortperf.planning.context import Context
from ortperf.planning.loop_check import CHECKED_LENGTH, LoopCheck, LoopChecker
from ortperf.planning.options import Options
from ortperf.planning.preparation import sets_in_memory
from ortperf.runtime.arrays import Array, Value, read_arrays, write_arrays
from ortperf.schema.inputs import InputInfo
from ortperf.schema.options import InputOptions
from ortperf.schema.plan import Case, Workload
from ortperf.schema.script import GenerationInfo

_BATCH_NAMES = ("batch", "batch_size")
_DATA_ID_DIGITS = 16


class _Given(NamedTuple):
    """Sequences, with what is to be said of them."""

    sequences: Sequences
    lengths: Lengths
    workload: Workload


def read_decoder(context: Context, source: object) -> Decoder:
    options = context.options
    if not isinstance(source, str | os.PathLike):
        return Decoder(context.preparer.model(source, options.session), None, None, options.sequence.state)
    name = os.fsdecode(source)
    with context.budget.off_the_clock():
        folder, files = locate_decoder(name)
    step, first, encoder = (context.preparer.model(folder / file, options.session) if file else None for file in files)
    assert step
    if first or encoder or (os.path.isdir(name) and len(models_in(folder)) > 1) or name.startswith(hub.SCHEME):
        used = ", ".join(filter(None, reversed(files)))
        place = (os.path.dirname(name) or os.curdir) if os.path.isfile(name) else name
        step = step._replace(notes=(f"Using {used} in {place}.",))
    step = step._replace(file=replace(step.file, source=name, score_outputs=[LOGITS]))
    return Decoder(step, first, encoder, options.sequence.state)


def _dimension_names(model: Model) -> set[str]:
    return {size for port in model.inputs for size in port.shape or () if isinstance(size, str)}


def _own_options(options: InputOptions, model: Model) -> InputOptions:
    """Without the names that only another file of the model knows."""
    inputs = {port.name for port in model.inputs}
    return replace(
        options,
        dims={name: size for name, size in options.dims.items() if name in _dimension_names(model)},
        shapes={name: shape for name, shape in options.shapes.items() if name in inputs},
        values={name: spec for name, spec in options.values.items() if name in inputs},
    )


def _settable_names(decoder: Decoder) -> tuple[set[str], set[str]]:
    """The dimensions and the inputs that a user may set. The loop sets all the others."""
    unknown_ports = [decoder.step.ports[name] for name, role in decoder.step.roles.items() if role == "other"]
    ports = [*unknown_ports, *(decoder.encoder.inputs if decoder.encoder and not decoder.encoder_tokens else [])]
    dimensions = {size for port in ports for size in port.shape or () if isinstance(size, str)}
    dimensions |= {str(port.shape[-1]) for port in decoder.first.state_inputs if port.shape}
    dimensions |= {*_BATCH_NAMES, str(decoder.batch_dimension)}
    return dimensions, {port.name for port in (*ports, *decoder.first.state_inputs)}


def _check_names(decoders: Sequence[Decoder], options: InputOptions) -> None:
    settable = [_settable_names(decoder) for decoder in decoders]
    dimensions = sorted(name for names, _ in settable for name in names if not name.isdecimal())
    inputs = sorted(name for _, names in settable for name in names)
    for kind, given, known in (
        ("dimension", options.dims, dimensions),
        ("input", options.shapes | options.values, inputs),
    ):
        for name in given:
            if name not in known:
                error = unknown_name(f"{kind} that can be set here, named", name, known)
                raise UsageError(f"{error} --prompt and --tokens set the lengths, and --inputs the prompt.")


def _batch(decoder: Decoder, options: InputOptions, prompt: Prompt | None) -> int:
    asked = next(
        (options.dims[name] for name in (str(decoder.batch_dimension), *_BATCH_NAMES) if name in options.dims), None
    )
    given = len(prompt.tokens) if prompt and len(prompt.tokens) > 1 else None
    fixed = decoder.batch_dimension if isinstance(decoder.batch_dimension, int) else None
    sizes = {size for size in (asked, given, fixed) if size is not None}
    if len(sizes) > 1 or 0 in sizes:
        raise InputError(
            f"The batch must be one size above 0, and the model, its prompt and --dim give {sorted(sizes)}."
        )
    return sizes.pop() if sizes else 1


def _data_id(given: Sequences) -> str:
    """Equal for Cases that get the same tokens and the same input of an encoder."""
    digest = hashlib.sha256(repr((given.tokens.shape, given.prompt_length)).encode())
    digest.update(given.tokens.astype(np.int64).tobytes())
    for value in list(given.encoder_inputs.values())[:1]:
        digest.update(np.asarray(value, np.float16 if np.asarray(value).dtype.kind == "f" else np.int64).tobytes())
    return digest.hexdigest()[:_DATA_ID_DIGITS]


class GenerationMaker:
    """Models that are compared get the same lengths and the same tokens, so these fit all of them."""

    def __init__(self, context: Context, decoders: list[Decoder] | None = None) -> None:
        """By default the decoders are the study's models."""
        self._context = context
        self._decoders = decoders or [read_decoder(context, source) for source in context.sources]
        self._context_limit = min(filter(None, (decoder.context_limit for decoder in self._decoders)), default=None)
        self._token_count = min(filter(None, (decoder.token_count for decoder in self._decoders)), default=None)
        self._loop_checks: dict[tuple[object, ...], LoopCheck] = {}

    def decoder_of(self, case: Case) -> Decoder:
        return next(decoder for decoder in self._decoders if decoder.source == case.model.source)

    def _generated(self, model: Model, options: Options, batch: int) -> tuple[Workload, dict[str, Value]]:
        """A model's inputs as `run` would make them."""
        inputs = _own_options(options.inputs, model)
        first_dimension = (model.inputs[0].shape or (None,))[0]
        if isinstance(first_dimension, str) and batch > 1:
            inputs.dims[first_dimension] = batch
        workload = self._context.preparer.case(model, replace(options, inputs=inputs), "").workload
        if workload.error:
            raise InputError(workload.error)
        return workload, read_arrays(workload.file)[0]

    def _other_inputs(self, decoder: Decoder, options: Options, batch: int) -> dict[str, Value]:
        """The decoder's inputs that neither the loop nor an encoder feeds."""
        values: dict[str, Value] = {}
        for part in dict.fromkeys([decoder.first, decoder.step]):
            ports = [part.ports[name] for name, role in part.roles.items() if role == "other"]
            unfed = [port.name for port in ports if not (decoder.encoder and encoder_output_for(port, decoder.encoder))]
            if set(unfed) - set(values):
                plain = replace(options, inputs=replace(options.inputs, inputs=None, generate=True), arrays=None)
                _, generated = self._generated(part.model, plain, batch)
                values = {name: generated[name] for name in unfed} | values
        return values

    def _prompt_tokens(
        self, decoder: Decoder, options: Options, prompt: Prompt | None, seeded: Array
    ) -> tuple[Array, str]:
        """With where they come from. `seeded` has the shape that is wanted."""
        length = seeded.shape[1]
        if prompt:
            return np.broadcast_to(prompt.tokens[:, :length], seeded.shape), "as given"
        tokenizer = prompts.tokenizer_of(decoder) if options.sequence.greedy else None
        story = prompts.story_tokens(tokenizer, length, self._token_count) if tokenizer else None
        if story is not None and story.shape[1] == length:
            return np.broadcast_to(story, seeded.shape), "a short story"
        return seeded, "seeded"

    def _given(self, decoder: Decoder, options: Options) -> _Given:
        hears_or_sees = decoder.encoder is not None and decoder.encoder_tokens is None
        arrays = sets_in_memory(options, decoder.first.model.inputs)
        prompt = None if hears_or_sees else prompts.read_prompt(decoder, options.inputs.inputs, arrays)
        lengths = prompts.choose_lengths(decoder, options.sequence, prompt, self._context_limit)
        batch = _batch(decoder, options.inputs, prompt)
        workload = Workload(
            generated=prompt is None, read_files=prompt.files if prompt else [], notes=prompt.notes if prompt else []
        )
        encoder_inputs: dict[str, Value] = {}
        if hears_or_sees and decoder.encoder:
            encoded, encoder_inputs = self._generated(decoder.encoder, options, batch)
            workload = Workload(inputs=dict(encoded.inputs), generated=encoded.generated, read_files=encoded.read_files)
            workload.guessed = encoded.guessed
            workload.notes = list(encoded.notes) if encoded.prepared else []
            if encoded.sets > 1:
                workload.notes.append(f"The encoder gets the first of {encoded.sets:,} data sets.")
            batch = encoded.batch or batch

        seeded = prompts.seeded_tokens(self._token_count, batch, sum(lengths), options.inputs.seed)
        prompt_tokens, origin = seeded[:, : lengths.prompt], "seeded"
        if not hears_or_sees:
            prompt_tokens, origin = self._prompt_tokens(decoder, options, prompt, prompt_tokens)
            workload.inputs["input_ids"] = InputInfo(
                dtype="int64", shape=list(prompt_tokens.shape), values=origin, is_given=False
            )
        if decoder.encoder and decoder.encoder_tokens:
            for port in sorted(decoder.encoder.inputs, key=lambda port: port is not decoder.encoder_tokens):
                value = (
                    prompt_tokens
                    if port is decoder.encoder_tokens
                    else np.full(prompt_tokens.shape, "type" not in port.name)
                )
                encoder_inputs[port.name] = value.astype(port.dtype)
            prompt_tokens = prompt_tokens[:, :1]
        tokens = np.hstack([prompt_tokens, seeded[:, lengths.prompt :]])
        if decoder.encoder:
            tokens[:, 0] = decoder.start_token
        other_inputs = self._other_inputs(decoder, options, batch)
        if other_inputs:
            workload.notes = [*workload.notes, f"Every step gets the same generated {', '.join(other_inputs)}."]
        workload.batch = batch
        return _Given(Sequences(tokens, prompt_tokens.shape[1], encoder_inputs, other_inputs), lengths, workload)

    def _check_loop(self, decoder: Decoder, case: Case, given: Sequences) -> LoopCheck:
        options = case.input_options
        batch = len(given.tokens)
        key = id(decoder), repr(case.session), repr((options.dims, options.shapes)), batch
        if key not in self._loop_checks:
            tokens = prompts.seeded_tokens(self._token_count, 2 * batch, CHECKED_LENGTH, seed=0)
            layouts = decoder.state_layouts(options.dims, options.shapes)
            paths = [model.path for model in case.models]
            with DryRunner(
                paths, case.session, self._context.options.stopping.timeout, self._context.scratch
            ) as dry_runner:
                given = given._replace(tokens=tokens[:batch])
                checker = LoopChecker(
                    dry_runner, decoder, layouts, given, tokens[batch:], case.session.provider == "cpu"
                )
                self._loop_checks[key] = checker.check()
        return self._loop_checks[key]

    def _case(self, spec: CaseSpec, decoder: Decoder, given: _Given) -> Case:
        case = self._context.preparer.case_without_inputs(spec.model, spec.options, spec.label)
        case.more_models = [model.file for model in decoder.models[1:]]
        case.settings = spec.settings
        loop_check = self._check_loop(decoder, case, given.sequences)
        workload = replace(
            given.workload,
            notes=[*case.workload.notes, *decoder.config.notes, *given.workload.notes],
            error=loop_check.error,
        )
        workload.data_id = _data_id(given.sequences)
        workload.state = list({pair.input: pair for pair in (*decoder.first_state, *decoder.state)}.values())
        workload.hop_s = decoder.window_s
        workload.generation = GenerationInfo(
            prompt_tokens=given.lengths.prompt,
            new_tokens=given.lengths.tokens,
            batch=len(given.sequences.tokens),
            prompt_is_text=decoder.encoder is None or decoder.encoder_tokens is not None,
            has_cache=bool(decoder.state),
            cache_bytes_per_token=None if loop_check.error else loop_check.cache_bytes_per_token,
            verified=loop_check.verified,
        )
        layouts = decoder.state_layouts(case.input_options.dims, case.input_options.shapes)
        workload.script, data = ScriptWriter(decoder, layouts, loop_check.wiring, given.sequences).write(
            case.sequence.greedy
        )
        workload.file = str(self._context.preparer.new_path("generation"))
        write_arrays(workload.file, [data], [])
        case.workload = workload
        return case

    def cases(self) -> list[Case]:
        """Every length is checked before any model is loaded."""
        models = [decoder.step.model for decoder in self._decoders]
        specs = labelled_specs(models, self._context.options)
        decoders = [next(decoder for decoder in self._decoders if decoder.step.model is spec.model) for spec in specs]
        for spec, decoder in zip(specs, decoders, strict=True):
            _check_names(self._decoders, spec.options.inputs)
            if spec.options.inputs.fix_dims:
                raise UsageError("--fix-dims cannot be used on a generation, whose sizes change at every step.")
            if spec.options.sequence.greedy and decoder.step.with_role("embeddings"):
                raise InputError(f"{decoder.source} takes embeddings, so --greedy cannot feed it its own tokens.")
        givens = [self._given(decoder, spec.options) for spec, decoder in zip(specs, decoders, strict=True)]
        return [self._case(*parts) for parts in zip(specs, decoders, givens, strict=True)]
