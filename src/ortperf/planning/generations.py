"""Makes the Cases of generations: it reads the decoders, checks each loop, finds the answers and writes each script."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean, median_low

import numpy as np
from msgspec.structs import replace

from ortperf.engine.dry_run import DryRunner
from ortperf.errors import InputError, UsageError, unknown_name
from ortperf.inputs.decoders import prompts
from ortperf.inputs.decoders.decoder import Decoder
from ortperf.inputs.decoders.genai_session import with_genai_options
from ortperf.inputs.decoders.script import LOGITS, Sequences, Wiring, write_program, write_prompts
from ortperf.model import hub
from ortperf.model.decoder_files import locate_decoder
from ortperf.model.load import models_in
from ortperf.planning.answers import Answerer, answer_in, end_tokens, require_end, with_suppressed_tokens
from ortperf.planning.cases import CaseSpec, labelled_specs
from ortperf.planning.context import Context
from ortperf.planning.loop_check import CHECKED_LENGTH, LoopCheck, LoopChecker
from ortperf.planning.preparation import why_callers_would_wait
from ortperf.planning.sequences import BATCH_NAMES, Given, Request, RequestMaker
from ortperf.runtime.arrays import size_bytes, write_arrays
from ortperf.schema.options import InputOptions
from ortperf.schema.plan import Case, InputSize, Workload
from ortperf.schema.quality import SetExamples
from ortperf.schema.script import PROMPT_INPUT, GenerationInfo

_DATA_ID_DIGITS = 16
_TOKEN_BYTES = 8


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


def _settable_names(decoder: Decoder) -> tuple[set[str], set[str]]:
    """The dimensions and the inputs that a user may set. The loop sets all the others."""
    unknown_ports = [decoder.step.ports[name] for name, role in decoder.step.roles.items() if role == "other"]
    ports = [*unknown_ports, *(decoder.encoder.inputs if decoder.encoder and not decoder.encoder_tokens else [])]
    dimensions = {size for port in ports for size in port.shape or () if isinstance(size, str)}
    dimensions |= {str(port.shape[-1]) for port in decoder.first.state_inputs if port.shape}
    dimensions |= {*BATCH_NAMES, str(decoder.batch_dimension)}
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


def _data_id(requests: list[Request]) -> str:
    """Equal for Cases that get the same tokens and the same input of an encoder."""
    digest = hashlib.sha256()
    for given in (request.sequences for request in requests):
        digest.update(repr((given.tokens.shape, given.prompt_length)).encode())
        digest.update(given.tokens.astype(np.int64).tobytes())
        for value in list(given.encoder_inputs.values())[:1]:
            digest.update(np.asarray(value, np.float16 if np.asarray(value).dtype.kind == "f" else np.int64).tobytes())
    return digest.hexdigest()[:_DATA_ID_DIGITS]


def _describe_prompts(workload: Workload, requests: list[Request]) -> None:
    """Their sizes are the lengths of the prompts."""
    assert workload.generation
    info = workload.generation
    info.prompt_lengths = [request.lengths.prompt for request in requests]
    info.answer_lengths = [request.lengths.tokens for request in requests]
    info.audio_s = [request.example.audio_s for request in requests if request.example.audio_s]
    lengths = sorted(set(info.prompt_lengths))
    heard_bytes = 0 if info.prompt_is_text else sum(map(size_bytes, requests[0].sequences.encoder_inputs.values()))
    workload.sets = len(requests)
    workload.set_names = [request.example.name for request in requests]
    workload.size_of_set = list(map(lengths.index, info.prompt_lengths))
    workload.sizes = [
        InputSize(
            inputs={PROMPT_INPUT: [info.batch, length]},
            size_bytes=heard_bytes + info.batch * length * _TOKEN_BYTES,
            batch=info.batch,
        )
        for length in lengths
    ]
    workload.hop_s = fmean(info.audio_s) if info.audio_s else workload.hop_s


def _show_answers(info: GenerationInfo, decoder: Decoder, answered: list[Request]) -> None:
    info.tokens = answer_in(answered[0])
    if tokenizer := prompts.tokenizer_of(decoder):
        texts = [tokenizer.text(answer_in(request), shows_special_tokens=False) for request in answered]
        info.text = texts[0]
        info.transcripts = texts if answered[0].example.audio_s else []


def _with_shared_preparation(decoders: list[Decoder]) -> list[Decoder]:
    """A quantised copy often has no tokenizer, template or feature settings, and then uses the first model's."""
    for decoder in decoders[1:]:
        decoder.config = decoder.config.prepared_like(decoders[0].config)
        if decoder.encoder:
            decoder.encoder = decoder.encoder._replace(config=decoder.config)
    return decoders


class GenerationMaker:
    """Models that are compared get the same lengths and the same tokens, so these fit all of them."""

    def __init__(self, context: Context, decoders: list[Decoder] | None = None, has_one_prompt: bool = False) -> None:
        """By default the decoders are the study's models. `has_one_prompt` asks for a script of fixed lengths."""
        self._context = context
        self._decoders = _with_shared_preparation(decoders or [read_decoder(context, one) for one in context.sources])
        self._has_one_prompt = has_one_prompt
        self._context_limit = min(filter(None, (decoder.context_limit for decoder in self._decoders)), default=None)
        self._token_count = min(filter(None, (decoder.token_count for decoder in self._decoders)), default=None)
        self._loop_checks: dict[tuple[object, ...], LoopCheck] = {}
        self._own_answers: dict[tuple[object, ...], list[Request]] = {}
        self._first_answers: dict[str, list[Request]] = {}  # Those of the first model to get some requests.

    def decoder_of(self, case: Case) -> Decoder:
        return next(decoder for decoder in self._decoders if decoder.source == case.model.source)

    def _ends(self, decoder: Decoder) -> list[int]:
        return end_tokens(decoder, self._decoders[0])

    def _check_loop(self, decoder: Decoder, case: Case, given: Sequences, runner: Callable[[], DryRunner]) -> LoopCheck:
        options = case.input_options
        batch = len(given.tokens)
        key = id(decoder), repr(case.session), repr((options.dims, options.shapes)), batch
        if key not in self._loop_checks:
            tokens = prompts.seeded_tokens(self._token_count, 2 * batch, CHECKED_LENGTH, seed=0)
            layouts = decoder.state_layouts(options.dims, options.shapes)
            given = given._replace(tokens=tokens[:batch])
            checker = LoopChecker(runner(), decoder, layouts, given, tokens[batch:], case.session.provider == "cpu")
            self._loop_checks[key] = checker.check()
        return self._loop_checks[key]

    def _answer(self, case: Case, given: Given, wiring: Wiring, runner: Callable[[], DryRunner]) -> list[Request]:
        """The Case's own answers. It gives only the first, unless it sets the lengths or its transcripts count."""
        decoder = self.decoder_of(case)
        data_id = _data_id(given.requests)
        answers_all = given.until_end and (given.is_speech or data_id not in self._first_answers)
        key = *case.digests, repr(replace(case.session, threads=None)), data_id, given.until_end
        if key not in self._own_answers:
            with self._context.budget.off_the_clock():
                layouts = decoder.state_layouts(case.input_options.dims, case.input_options.shapes)
                answerer = Answerer(
                    runner(), decoder, layouts, wiring, self._ends(decoder), self._context.watcher.working
                )
                requests = given.requests if answers_all else given.requests[:1]
                self._own_answers[key] = answerer.answered(requests, given.languages)
        if answers_all:
            self._first_answers.setdefault(data_id, self._own_answers[key])
        return self._own_answers[key]

    def _ended(self, given: Given, decoder: Decoder, workload: Workload) -> list[Request]:
        """The requests with the first model's answers. Each Case keeps its own inputs of an encoder."""
        answered = self._first_answers[_data_id(given.requests)]
        ends = self._ends(decoder)
        if cut_count := sum(answer_in(request)[-1] not in ends for request in answered):
            note = f"{cut_count:,} of {len(answered):,} answers had not ended at their limit, which --tokens sets."
            workload.notes.append(note)
        return [own.with_tokens(first.sequences.tokens) for own, first in zip(given.requests, answered, strict=True)]

    def _write(self, case: Case, decoder: Decoder, given: Given, wiring: Wiring) -> None:
        workload = case.workload
        info = workload.generation
        assert info
        requests = self._ended(given, decoder, workload) if info.ends_itself else given.requests
        info.prompt_tokens = median_low(request.lengths.prompt for request in requests)
        info.new_tokens = median_low(request.lengths.tokens for request in requests)
        workload.data_id = _data_id(requests)
        layouts = decoder.state_layouts(case.input_options.dims, case.input_options.shapes)
        givens = [request.sequences for request in requests]
        if len(requests) > 1 or info.ends_itself:
            script, sets = write_prompts(decoder, layouts, wiring, givens)
            _describe_prompts(workload, requests)
            self._context.preparer.name_examples(workload, [SetExamples(1, [one.example]) for one in requests])
        else:
            script, sets = write_program(decoder, layouts, wiring, givens[0])
        script.greedy = case.sequence.greedy
        workload.script = with_suppressed_tokens(script, decoder) if info.ends_itself else script
        workload.file = str(self._context.preparer.new_path("generation"))
        write_arrays(workload.file, sets, [])

    def _bare_case(self, spec: CaseSpec, decoder: Decoder, given: Given) -> Case:
        named = {*spec.options.given, *(key.replace("-", "_") for key in spec.settings)}
        session, session_notes = with_genai_options(spec.options.session, decoder.config, named)
        options = replace(spec.options, session=session)
        case = self._context.preparer.case_without_inputs(spec.model, options, spec.label)
        case.more_models = [model.file for model in decoder.models[1:]]
        case.settings = spec.settings
        notes = [*case.workload.notes, *decoder.config.notes, *session_notes, *given.workload.notes]
        case.workload = replace(given.workload, notes=notes, hop_s=decoder.window_s)
        case.workload.state = list({pair.input: pair for pair in (*decoder.first_state, *decoder.state)}.values())
        return case

    def _case(self, spec: CaseSpec, decoder: Decoder, given: Given) -> Case:
        """Its models are loaded at most once here, and only if something about them is not known yet."""
        case = self._bare_case(spec, decoder, given)
        first = given.requests[0]
        with contextlib.ExitStack() as cleanup:
            runner = cache(lambda: cleanup.enter_context(self._context.dry_runner(case)))
            loop_check = self._check_loop(decoder, case, first.sequences, runner)
            case.workload.error = loop_check.error or why_callers_would_wait(case)
            info = case.workload.generation = GenerationInfo(
                prompt_tokens=first.lengths.prompt,
                new_tokens=first.lengths.tokens,
                batch=len(first.sequences.tokens),
                prompt_is_text=decoder.encoder is None or decoder.encoder_tokens is not None,
                has_cache=bool(decoder.state),
                cache_bytes_per_token=None if loop_check.error else loop_check.cache_bytes_per_token,
                verified=loop_check.verified,
                doubt=loop_check.doubt,
                ends_itself=given.until_end and not loop_check.error,
                prompt_text=first.example.text or None,
            )
            shows_sample = info.prompt_text and not (self._has_one_prompt or decoder.step.with_role("embeddings"))
            if not loop_check.error and (given.until_end or shows_sample):
                _show_answers(info, decoder, self._answer(case, given, loop_check.wiring, runner))
        self._write(case, decoder, given, loop_check.wiring)
        return case

    def _given(self, spec: CaseSpec, decoder: Decoder) -> Given:
        _check_names(self._decoders, spec.options.inputs)
        if spec.options.inputs.fix_dims:
            raise UsageError("--fix-dims cannot be used on a generation, whose sizes change at every step.")
        if spec.options.sequence.greedy and decoder.step.with_role("embeddings"):
            raise InputError(f"{decoder.source} takes embeddings, so --greedy cannot feed it its own tokens.")
        maker = RequestMaker(self._context.preparer, decoder, spec.options, self._context_limit, self._token_count)
        if self._has_one_prompt:
            return maker.make(most=1)._replace(until_end=False)
        given = maker.make()
        if given.until_end:
            require_end(decoder, self._ends(decoder))
        return given

    def cases(self) -> list[Case]:
        """Every length is checked before any model is loaded."""
        models = [decoder.step.model for decoder in self._decoders]
        specs = labelled_specs(models, self._context.options)
        decoders = [next(decoder for decoder in self._decoders if decoder.step.model is spec.model) for spec in specs]
        givens = list(map(self._given, specs, decoders))
        return list(map(self._case, specs, decoders, givens))
