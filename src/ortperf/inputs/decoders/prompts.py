"""The tokens that a generation is given: the user's prompt or a made one, and seeded tokens to follow it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ortperf.errors import InputError, UsageError
from ortperf.inputs.decoders.decoder import Decoder
from ortperf.inputs.files.arrays import data_set_from, read_inputs
from ortperf.inputs.files.file_checks import reading_files
from ortperf.inputs.files.plain_text import read_text
from ortperf.inputs.files.text import RECORD_SUFFIXES, TABLE_SUFFIXES, read_lines
from ortperf.inputs.tokenizer import Text, Tokenizer, can_tokenise
from ortperf.model.config import TOKENIZER
from ortperf.runtime.arrays import Array
from ortperf.runtime.ports import Port
from ortperf.schema.options import SequenceOptions

USUAL_PROMPT = 128
USUAL_TOKENS = 64

_PROMPT_NAME = "input_ids"
_PROMPT_SUFFIXES = (".txt", ".md")  # Such a file is one prompt, with all its lines.
_TOKENS_IF_UNKNOWN = 100  # Any vocabulary has this many.
# The prompt of a greedy generation, so that a model that works goes on with sensible text.
_STORY = (
    "The old lighthouse stood on a rock at the mouth of the harbour. Every evening the keeper climbed its narrow "
    "stairs and lit the great lamp, so that the fishing boats could find their way home. He had done this for thirty "
    "years, in calm weather and in storms, and he knew each boat by the sound of its engine. His daughter often came "
    "with him. She liked to stand at the window and count the lights of the town, while he wrote the wind and the "
    "tide in his book. One night in November the wind rose quickly, and one boat did not come back. The keeper looked"
    " at the dark water for a long time. Then he put on his coat, took a lantern from the wall, and told his daughter"
    " to"
)


class Prompt(NamedTuple):
    """The user's own."""

    tokens: Array  # A row for each item of the batch.
    files: list[str]
    notes: list[str]


class Lengths(NamedTuple):
    prompt: int
    tokens: int


def tokenizer_of(decoder: Decoder) -> Tokenizer | None:
    path = decoder.config.path(TOKENIZER)
    return Tokenizer(path) if path and can_tokenise() else None


def _read_text_prompt(path: Path, decoder: Decoder) -> Prompt:
    tokenizer_path = decoder.config.path(TOKENIZER)
    if tokenizer_path is None:
        raise InputError(f"{path} is text, and there is no {TOKENIZER} beside {decoder.source}.")
    notes = []
    with reading_files(path):
        if path.suffix.lower() in _PROMPT_SUFFIXES:
            text: Text = read_text(path).strip()
        else:
            lines = read_lines(path)
            text = lines[0].text if lines else ""
            notes = [f"The prompt is the first of {len(lines):,} texts."] if len(lines) > 1 else []
    (encoded,) = Tokenizer(tokenizer_path).encode([text])
    return Prompt(np.array([encoded.tokens if text else []], np.int64), [str(path.absolute())], notes)


def _read_token_prompt(decoder: Decoder, path: str | None, arrays: Sequence[Mapping[str, object]] | None) -> Prompt:
    """The file may hold the model's other inputs too, which a generation makes for itself."""
    model = decoder.encoder or decoder.first.model
    own_name = (decoder.encoder_tokens or decoder.tokens).name
    names = dict.fromkeys([_PROMPT_NAME, own_name, "attention_mask", "position_ids", "token_type_ids"])
    ports = [Port(name, "int64", None) for name in names] + [port for port in model.inputs if port.name not in names]
    model = model._replace(inputs=ports)
    if arrays:
        sets = [data_set_from("the given data", dict(entries), model, []) for entries in arrays]
    else:
        sets = read_inputs(Path(path or ""), model)
    given = sets[0].inputs
    tokens = given.get(own_name, given.get(_PROMPT_NAME))
    if not isinstance(tokens, np.ndarray) or tokens.ndim > 2:
        raise InputError(f"{sets[0].name} holds no prompt. It needs {_PROMPT_NAME}, of the shape [batch, length].")
    mask = given.get("attention_mask")
    if isinstance(mask, np.ndarray) and not mask.all():
        raise InputError(f"{sets[0].name} holds padded prompts. Give prompts of one length.")
    notes = [f"The prompt is the first of {len(sets):,} data sets: {sets[0].name}."] if len(sets) > 1 else []
    return Prompt(np.atleast_2d(tokens), [str(file.absolute()) for file in sets[0].files], notes)


def read_prompt(decoder: Decoder, path: str | None, arrays: Sequence[Mapping[str, object]] | None) -> Prompt | None:
    """None if the user gave none."""
    if not path and not arrays:
        return None
    if path and Path(path).suffix.lower() in (*_PROMPT_SUFFIXES, *RECORD_SUFFIXES, *TABLE_SUFFIXES):
        prompt = _read_text_prompt(Path(path), decoder)
    else:
        prompt = _read_token_prompt(decoder, path, arrays)
    if not prompt.tokens.size:
        raise InputError("The prompt is empty.")
    limit = decoder.token_count
    if prompt.tokens.min() < 0 or (limit and prompt.tokens.max() >= limit):
        span = f"{prompt.tokens.min()} to {prompt.tokens.max()}"
        raise InputError(
            f"The prompt holds tokens from {span}, and {decoder.source} has only {limit or 'positive ones'}."
        )
    return prompt


def _check_context(decoder: Decoder, lengths: Lengths) -> None:
    limit = decoder.context_limit
    # An encoder that reads the prompt has positions of its own. Its decoder then begins with one token.
    needed = max(lengths.prompt, 1 + lengths.tokens) if decoder.encoder_tokens else sum(lengths)
    if limit and needed > limit:
        raise InputError(
            f"A prompt of {lengths.prompt:,} and {lengths.tokens:,} new tokens pass the context of {decoder.source}, "
            f"which is {limit:,} tokens. Lower --prompt or --tokens."
        )


def choose_lengths(decoder: Decoder, asked: SequenceOptions, given: Prompt | None, limit: int | None) -> Lengths:
    """The defaults shrink to fit `limit`, which is the least context of the models that are compared."""
    prompt = asked.prompt
    if given:
        given_length = given.tokens.shape[1]
        if prompt and prompt > given_length:
            raise UsageError(
                f"--prompt {prompt} is longer than the prompt that was given, which has {given_length} tokens."
            )
        prompt = prompt or given_length
    elif decoder.reads_encoder and not decoder.encoder_tokens:
        prompt = prompt or 1
    room = limit or USUAL_PROMPT + USUAL_TOKENS + (prompt or 0) + (asked.tokens or 0)
    if decoder.encoder_tokens:
        lengths = Lengths(prompt or min(USUAL_PROMPT, room), asked.tokens or min(USUAL_TOKENS, room - 1))
    else:
        room_for_tokens = room - prompt if prompt else room * USUAL_TOKENS // (USUAL_PROMPT + USUAL_TOKENS)
        tokens = asked.tokens or max(1, min(USUAL_TOKENS, room_for_tokens))
        lengths = Lengths(prompt or max(1, min(USUAL_PROMPT, room - tokens)), tokens)
    _check_context(decoder, lengths)
    return lengths


def seeded_tokens(token_count: int | None, batch: int, length: int, seed: int) -> Array:
    return np.random.default_rng(seed).integers(token_count or _TOKENS_IF_UNKNOWN, size=(batch, length))


def story_tokens(tokenizer: Tokenizer, length: int, token_count: int | None) -> Array | None:
    """One row that ends in the middle of a sentence. None if the tokenizer is not this model's."""
    story = tokenizer.tokens(_STORY)
    if not story or (token_count and max(story) >= token_count):
        return None
    repeats = length // len(story) + 2
    return np.array([tokenizer.tokens(".\n\n".join([_STORY] * repeats))[-length:]], np.int64)
