"""The tokens that a generation is given: the user's prompts or a made one, and seeded tokens to follow them."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from ortperf.errors import InputError, UsageError
from ortperf.inputs.decoders.chat import ChatTemplate, Messages
from ortperf.inputs.decoders.decoder import Decoder
from ortperf.inputs.decoders.prompt_files import Written, read_written
from ortperf.inputs.files.arrays import data_set_from, read_inputs
from ortperf.inputs.files.test_data import DataSet
from ortperf.inputs.tokenizer import Tokenizer, can_tokenise
from ortperf.model.config import TOKENIZER
from ortperf.runtime.arrays import Array
from ortperf.runtime.ports import Port
from ortperf.schema.options import InputOptions, SequenceOptions
from ortperf.schema.script import PROMPT_INPUT

Item = TypeVar("Item")

USUAL_PROMPT = 128
USUAL_TOKENS = 64
USUAL_LONGEST_ANSWER = 256

_TOKENS_IF_UNKNOWN = 100  # Any vocabulary has this many.
_QUESTION = "Explain in a few sentences why the sky is blue."  # For --chat without prompts.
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

    name: str
    tokens: Array  # A row for each item of the batch.
    text: str = ""  # Of a conversation, its last message.


class Prompts(NamedTuple):
    chosen: list[Prompt]
    given_count: int
    files: list[Path]
    is_chat: bool = False
    notes: Sequence[str] = ()


class Lengths(NamedTuple):
    prompt: int
    tokens: int


def tokenizer_of(decoder: Decoder) -> Tokenizer | None:
    path = decoder.config.path(TOKENIZER)
    return Tokenizer(path) if path and can_tokenise() else None


def required_tokenizer(decoder: Decoder, need: str) -> Tokenizer:
    path = decoder.config.path(TOKENIZER)
    if path is None:
        raise InputError(f"{need}, and there is no {TOKENIZER} beside {decoder.source}.")
    return Tokenizer(path)


def sample_of(items: Sequence[Item], most: int, seed: int) -> list[Item]:
    """In their own order."""
    return [items[index] for index in sorted(random.Random(seed).sample(range(len(items)), min(most, len(items))))]


def _as_messages(content: str | Messages) -> Messages:
    return content if isinstance(content, list) else [{"role": "user", "content": content}]


def _tokenised(written: list[Written], decoder: Decoder, is_chat: bool) -> list[Prompt]:
    """A template writes the special tokens itself."""
    tokenizer = required_tokenizer(decoder, "The prompts are text")
    template = ChatTemplate(decoder.config, decoder.source) if is_chat else None
    prompts = []
    for name, _, content in written:
        messages = _as_messages(content)
        try:
            if template:
                tokens = tokenizer.tokens(template.apply(messages, name), adds_special_tokens=False)
            else:
                assert not isinstance(content, list)
                tokens = tokenizer.encode([content])[0].tokens
        except (TypeError, UnicodeError):
            raise InputError(f"{name} is not valid Unicode.") from None
        prompts.append(Prompt(name, np.array([tokens], np.int64), messages[-1]["content"]))
    return prompts


def _token_sets(decoder: Decoder, path: str | None, arrays: Sequence[Mapping[str, object]] | None) -> list[DataSet]:
    """The file may hold the model's other inputs too, which a generation makes for itself."""
    model = decoder.encoder or decoder.first.model
    own_name = (decoder.encoder_tokens or decoder.tokens).name
    names = dict.fromkeys([PROMPT_INPUT, own_name, "attention_mask", "position_ids", "token_type_ids"])
    ports = [Port(name, "int64", None) for name in names] + [port for port in model.inputs if port.name not in names]
    model = model._replace(inputs=ports)
    if not arrays:
        return read_inputs(Path(path or ""), model)
    return [data_set_from(f"the given data[{place}]", dict(entries), model, []) for place, entries in enumerate(arrays)]


def _token_prompt(data_set: DataSet, decoder: Decoder) -> Prompt:
    given = data_set.inputs
    tokens = given.get((decoder.encoder_tokens or decoder.tokens).name, given.get(PROMPT_INPUT))
    if not isinstance(tokens, np.ndarray) or tokens.ndim > 2:
        raise InputError(f"{data_set.name} holds no prompt. It needs {PROMPT_INPUT}, of the shape [batch, length].")
    mask = given.get("attention_mask")
    if isinstance(mask, np.ndarray) and not mask.all():
        raise InputError(f"{data_set.name} holds padded prompts. Give prompts of one length.")
    return Prompt(data_set.name, np.atleast_2d(tokens))


def _check_tokens(prompt: Prompt, decoder: Decoder) -> None:
    if not prompt.tokens.size:
        raise InputError(f"The prompt {prompt.name} is empty.")
    limit = decoder.token_count
    if prompt.tokens.min() < 0 or (limit and prompt.tokens.max() >= limit):
        span = f"{prompt.tokens.min()} to {prompt.tokens.max()}"
        known = limit or "positive ones"
        raise InputError(f"The prompt {prompt.name} holds tokens from {span}, and {decoder.source} has only {known}.")


def read_prompts(
    decoder: Decoder, options: InputOptions, arrays: Sequence[Mapping[str, object]] | None, chat: bool, most: int
) -> Prompts | None:
    """A seeded sample of them. None if the user gave none, and asked for no chat."""
    path, seed = options.inputs, options.seed
    if not path and not arrays:
        return Prompts(_tokenised([Written("", Path(), _QUESTION)], decoder, chat), 1, [], chat) if chat else None
    written, notes = read_written(Path(path), options.columns) if path and not arrays else ([], [])
    if written:
        is_chat = chat or any(isinstance(one.content, list) for one in written)
        chosen = _tokenised(sample_of(written, most, seed), decoder, is_chat)
        prompts = Prompts(chosen, len(written), list(dict.fromkeys(one.file for one in written)), is_chat, notes)
    elif chat:
        raise UsageError("--chat needs prompts as text, and --inputs holds tokens.")
    else:
        sets = _token_sets(decoder, path, arrays)
        chosen = [_token_prompt(data_set, decoder) for data_set in sample_of(sets, most, seed)]
        prompts = Prompts(chosen, len(sets), list(dict.fromkeys(file for one in sets for file in one.files)))
    for prompt in prompts.chosen:
        _check_tokens(prompt, decoder)
    return prompts


def cut_to(prompts: Prompts, length: int) -> Prompts:
    """For --prompt."""
    longest = max(prompt.tokens.shape[1] for prompt in prompts.chosen)
    if prompts.is_chat:
        raise UsageError("--prompt would cut off the end of the chat template. Leave it out.")
    if length > longest:
        raise UsageError(f"--prompt {length} is longer than the longest prompt given, which has {longest} tokens.")
    return prompts._replace(chosen=[prompt._replace(tokens=prompt.tokens[:, :length]) for prompt in prompts.chosen])


def _check_context(decoder: Decoder, lengths: Lengths, name: str) -> None:
    limit = decoder.context_limit
    # An encoder that reads the prompt has positions of its own. Its decoder then begins with one token.
    needed = max(lengths.prompt, 1 + lengths.tokens) if decoder.encoder_tokens else sum(lengths)
    if limit and needed > limit:
        raise InputError(
            f"A prompt of {lengths.prompt:,}{f' ({name})' if name else ''} and {lengths.tokens:,} new tokens pass the "
            f"context of {decoder.source}, which is {limit:,} tokens. Lower --prompt or --tokens."
        )


def choose_lengths(
    decoder: Decoder, asked: SequenceOptions, prompt: int | None, limit: int | None, name: str = ""
) -> Lengths:
    """The defaults shrink to fit `limit`, which is the least context of the models that are compared.

    `prompt` is the length, if it is known. With --until-end, --tokens is only a limit, and shrinks too.
    """
    usual_tokens = (asked.tokens or USUAL_LONGEST_ANSWER) if asked.until_end else USUAL_TOKENS
    tokens = None if asked.until_end else asked.tokens
    room = limit or USUAL_PROMPT + usual_tokens + (prompt or 0) + (tokens or 0)
    if decoder.encoder_tokens:
        lengths = Lengths(prompt or min(USUAL_PROMPT, room), tokens or min(usual_tokens, room - 1))
    else:
        room_for_tokens = room - prompt if prompt else room * usual_tokens // (USUAL_PROMPT + usual_tokens)
        tokens = tokens or max(1, min(usual_tokens, room_for_tokens))
        lengths = Lengths(prompt or max(1, min(USUAL_PROMPT, room - tokens)), tokens)
    _check_context(decoder, lengths, name)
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
