"""What the generations of one Case are given: their prompts or recordings, their lengths and their tokens."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ortperf.errors import InputError, UsageError
from ortperf.inputs.decoders import prompts
from ortperf.inputs.decoders.decoder import Decoder
from ortperf.inputs.decoders.prompts import Lengths, Prompt, Prompts
from ortperf.inputs.decoders.script import Sequences, encoder_output_for
from ortperf.inputs.decoders.speech import speech_prompt
from ortperf.model.load import Model
from ortperf.planning.options import Options
from ortperf.planning.preparation import Preparer, sets_in_memory
from ortperf.runtime.arrays import Array, Value, read_arrays
from ortperf.schema.inputs import InputInfo
from ortperf.schema.options import InputOptions
from ortperf.schema.plan import Workload
from ortperf.schema.quality import MOST_EXAMPLES, Example
from ortperf.schema.script import PROMPT_INPUT

BATCH_NAMES = ("batch", "batch_size")

_MOST_PROMPTS = 1000
_MOST_ANSWERED = 64  # Each takes a whole generation before the timing begins. So many give a p90.


class Request(NamedTuple):
    """One data set."""

    example: Example
    sequences: Sequences
    lengths: Lengths

    def with_tokens(self, tokens: Array) -> "Request":
        """They are the decoder's prompt, and all that follow it."""
        lengths = self.lengths._replace(tokens=tokens.shape[1] - self.sequences.prompt_length)
        return Request(self.example, self.sequences._replace(tokens=tokens), lengths)


class Given(NamedTuple):
    requests: list[Request]
    workload: Workload  # With what is to be said of the inputs.
    until_end: bool
    languages: list[int]  # Those that a speech model is still to choose from.

    @property
    def is_speech(self) -> bool:
        return self.requests[0].example.audio_s is not None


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


def _batch(decoder: Decoder, options: InputOptions, given: Prompts | None) -> int:
    asked = next(
        (options.dims[name] for name in (str(decoder.batch_dimension), *BATCH_NAMES) if name in options.dims), None
    )
    rows = {len(prompt.tokens) for prompt in given.chosen} - {1} if given else set()
    fixed = decoder.batch_dimension if isinstance(decoder.batch_dimension, int) else None
    sizes = {size for size in (asked, *rows, fixed) if size is not None}
    if len(sizes) > 1 or 0 in sizes:
        raise InputError(
            f"The batch must be one size above 0, and the model, its prompt and --dim give {sorted(sizes)}."
        )
    return sizes.pop() if sizes else 1


def _note_sample(workload: Workload, chosen: int, count: int, noun: str) -> None:
    if chosen < count:
        workload.sampled_from = count
        workload.notes.append(f"A random {chosen:,} of the {count:,} {noun} are used. --examples sets that number.")


class RequestMaker:
    """`context_limit` and `token_count` are the least of the models that are compared."""

    def __init__(
        self, preparer: Preparer, decoder: Decoder, options: Options, context_limit: int | None, token_count: int | None
    ) -> None:
        self._preparer = preparer
        self._decoder = decoder
        self._options = options
        self._context_limit = context_limit
        self._token_count = token_count

    def _prepared(self, model: Model, options: Options, batch: int) -> Workload:
        """A model's inputs as `run` would make them."""
        inputs = _own_options(options.inputs, model)
        first_dimension = (model.inputs[0].shape or (None,))[0]
        if isinstance(first_dimension, str) and batch > 1:
            inputs.dims[first_dimension] = batch
        workload = self._preparer.case(model, replace(options, inputs=inputs), "").workload
        if workload.error:
            raise InputError(workload.error)
        return workload

    def _other_inputs(self, batch: int, workload: Workload) -> dict[str, Value]:
        """The decoder's inputs that neither the loop nor an encoder feeds."""
        decoder, options = self._decoder, self._options
        values: dict[str, Value] = {}
        for part in dict.fromkeys([decoder.first, decoder.step]):
            ports = [part.ports[name] for name, role in part.roles.items() if role == "other"]
            unfed = [port.name for port in ports if not (decoder.encoder and encoder_output_for(port, decoder.encoder))]
            if set(unfed) - set(values):
                inputs = replace(options.inputs, inputs=None, generate=True)
                plain = replace(options, inputs=inputs, arrays=None, quality=replace(options.quality, labels=None))
                generated = read_arrays(self._prepared(part.model, plain, batch).file)[0]
                values = {name: generated[name] for name in unfed} | values
        if values:
            workload.notes.append(f"Every step gets the same generated {', '.join(values)}.")
        return values

    def _most_sets(self, until_end: bool) -> int:
        if self._options.judges_quality:
            return self._options.quality.examples or MOST_EXAMPLES
        return _MOST_ANSWERED if until_end else _MOST_PROMPTS

    def _seeded(self, batch: int, lengths: Lengths) -> Array:
        return prompts.seeded_tokens(self._token_count, batch, sum(lengths), self._options.inputs.seed)

    def _made_prompt(self, length: int) -> tuple[Array | None, str]:
        """A model that is to write its own tokens gets some text to go on from."""
        sequence = self._options.sequence
        tokenizer = prompts.tokenizer_of(self._decoder) if sequence.greedy or sequence.until_end else None
        story = prompts.story_tokens(tokenizer, length, self._token_count) if tokenizer else None
        return (story, "a short story") if story is not None and story.shape[1] == length else (None, "seeded")

    def _through_encoder(self, sequences: Sequences) -> Sequences:
        """The encoder reads the prompt, and the decoder begins with its start token."""
        decoder = self._decoder
        assert decoder.encoder
        read, written = np.hsplit(sequences.tokens, [sequences.prompt_length])
        inputs: dict[str, Value] = {}
        for port in sorted(decoder.encoder.inputs, key=lambda port: port is not decoder.encoder_tokens):
            value = read if port is decoder.encoder_tokens else np.full(read.shape, "type" not in port.name)
            inputs[port.name] = value.astype(port.dtype)
        tokens = np.hstack([np.full((len(read), 1), decoder.start_token), written])
        return Sequences(tokens, 1, inputs, sequences.other_inputs)

    def _text_request(self, prompt: Prompt | None, batch: int, others: dict[str, Value]) -> tuple[Request, str]:
        """With where its prompt comes from."""
        decoder, sequence = self._decoder, self._options.sequence
        known_length = prompt.tokens.shape[1] if prompt else sequence.prompt
        if decoder.reads_encoder and not decoder.encoder_tokens:
            known_length = known_length or 1
        example = Example(prompt.name, prompt.text) if prompt else Example("")
        lengths = prompts.choose_lengths(decoder, sequence, known_length, self._context_limit, example.name)
        tokens = self._seeded(batch, lengths)
        own, origin = (prompt.tokens, "as given") if prompt else self._made_prompt(lengths.prompt)
        if own is not None:
            tokens[:, : lengths.prompt] = own
        sequences = Sequences(tokens, lengths.prompt, {}, others)
        return Request(example, self._through_encoder(sequences) if decoder.encoder else sequences, lengths), origin

    def _from_text(self, most: int | None) -> Given:
        decoder, options = self._decoder, self._options
        sequence = options.sequence
        arrays = sets_in_memory(options, decoder.first.model.inputs)
        most = most or self._most_sets(sequence.until_end)
        given = prompts.read_prompts(decoder, options.inputs, arrays, sequence.chat, most)
        workload = Workload(generated=not (options.inputs.inputs or arrays))
        if given:
            given = prompts.cut_to(given, sequence.prompt) if sequence.prompt else given
            workload.read_files = [str(file.absolute()) for file in given.files]
            workload.notes += given.notes
            _note_sample(workload, len(given.chosen), given.given_count, "prompts")
        workload.batch = batch = _batch(decoder, options.inputs, given)
        others = self._other_inputs(batch, workload)
        chosen: list[Prompt | None] = [*given.chosen] if given else [None]
        requests, origins = zip(*(self._text_request(prompt, batch, others) for prompt in chosen), strict=True)
        shape = [batch, requests[0].lengths.prompt]
        workload.inputs[PROMPT_INPUT] = InputInfo(dtype="int64", shape=shape, values=origins[0], is_given=False)
        return Given(list(requests), workload, sequence.until_end, [])

    def _from_encoder(self, encoder: Model, most: int | None) -> Given:
        """For one that hears or sees. Recordings are transcribed to their end."""
        decoder, options = self._decoder, self._options
        if options.sequence.chat:
            raise UsageError(f"--chat is for a model that reads text, and {decoder.source} does not.")
        batch = _batch(decoder, options.inputs, None)
        encoded = self._prepared(encoder, options, batch)
        workload = Workload(inputs=dict(encoded.inputs), generated=encoded.generated, read_files=encoded.read_files)
        workload.guessed = encoded.guessed
        workload.notes = list(encoded.notes) if encoded.prepared else []
        workload.batch = batch = encoded.batch or batch
        examples = [of_set.examples[0] for of_set in self._preparer.examples(encoded)]
        is_speech = examples[0].audio_s is not None
        if is_speech and batch > 1:
            raise UsageError("Recordings end at different tokens, so they cannot form a batch. Try --callers.")
        if decoder.window_s and not is_speech:
            workload.notes.append(
                f"The real-time factor assumes {decoder.window_s:g} s of sound, since padded features do not tell "
                "how long it was. Give the recordings themselves with --inputs."
            )
        sequence = replace(options.sequence, until_end=options.sequence.until_end or is_speech)
        start, languages = [decoder.start_token], list[int]()
        if is_speech:
            start, languages = speech_prompt(decoder, prompts.required_tokenizer(decoder, "A transcript is text"))
        lengths = prompts.choose_lengths(decoder, sequence, max(len(start), sequence.prompt or 0), self._context_limit)
        tokens = self._seeded(batch, lengths)
        tokens[:, : len(start)] = start
        others = self._other_inputs(batch, workload)
        every_set = list(zip(examples, read_arrays(encoded.file), strict=True))
        chosen = prompts.sample_of(every_set, most or self._most_sets(sequence.until_end), options.inputs.seed)
        _note_sample(workload, len(chosen), encoded.all_sets, "data sets")
        requests = [
            Request(example, Sequences(tokens, lengths.prompt, inputs, others), lengths) for example, inputs in chosen
        ]
        return Given(requests, workload, sequence.until_end, languages)

    def make(self, most: int | None = None) -> Given:
        """At most so many data sets, if that is given."""
        if self._decoder.encoder and not self._decoder.encoder_tokens:
            return self._from_encoder(self._decoder.encoder, most)
        return self._from_text(most)
