"""Lets a model write its own answers, once and untimed, to learn their lengths and their text."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from ortperf.engine.dry_run import DryRunner
from ortperf.errors import InputError
from ortperf.inputs.decoders.chat import special_tokens
from ortperf.inputs.decoders.decoder import Decoder, StateLayout
from ortperf.inputs.decoders.prompts import tokenizer_of
from ortperf.inputs.decoders.script import Sequences, Wiring, write_prompts
from ortperf.inputs.decoders.speech import LANGUAGE_PLACE
from ortperf.planning.sequences import Request
from ortperf.schema.script import Script

_END_KEY = "eos_token_id"


def _own_end_tokens(decoder: Decoder) -> list[int]:
    if tokens := decoder.config.decoder_tokens(_END_KEY):
        return tokens
    tokenizer = tokenizer_of(decoder)
    text = special_tokens(decoder.config).get("eos_token")
    return [tokenizer.added_tokens[text]] if tokenizer and text in tokenizer.added_tokens else []


def end_tokens(decoder: Decoder, first: Decoder) -> list[int]:
    """Empty if no file names one. A quantised copy often has no such file, and then ends as the first model does."""
    return _own_end_tokens(decoder) or _own_end_tokens(first)


def require_end(decoder: Decoder, ends: list[int]) -> None:
    if decoder.step.with_role("embeddings"):
        raise InputError(f"{decoder.source} takes embeddings, so it cannot be fed its own tokens to find their end.")
    if not ends:
        raise InputError(f"No file beside {decoder.source} gives its end token, {_END_KEY}. Copy config.json there.")


def with_suppressed_tokens(script: Script, decoder: Decoder) -> Script:
    """Those that the model's configuration bars, as Whisper's does."""
    never, not_first = (
        [token for token in decoder.config.decoder_tokens(key) if token < script.vocabulary]
        for key in ("suppress_tokens", "begin_suppress_tokens")
    )
    return replace(script, suppressed=never, suppressed_first=not_first)


def answer_in(request: Request) -> list[int]:
    return list(request.sequences.tokens[0, request.sequences.prompt_length :].tolist())


def _with_answer(request: Request, answer: list[int]) -> Request:
    """Every row is then followed by these tokens."""
    prompt = request.sequences.tokens[:, : request.sequences.prompt_length]
    return request.with_tokens(np.hstack([prompt, np.broadcast_to(answer, (len(prompt), len(answer)))]))


def _with_language(request: Request, language: int) -> Request:
    tokens = request.sequences.tokens.copy()
    tokens[:, LANGUAGE_PLACE] = language
    return request.with_tokens(tokens)


class Answerer:
    """`on_progress` gets a phrase for the display."""

    def __init__(
        self,
        dry_runner: DryRunner,
        decoder: Decoder,
        layouts: list[StateLayout],
        wiring: Wiring,
        ends: list[int],
        on_progress: Callable[[str], None],
    ) -> None:
        self._dry_runner = dry_runner
        self._decoder = decoder
        self._layouts = layouts
        self._wiring = wiring
        self._ends = ends
        self._on_progress = on_progress

    def _run(self, givens: list[Sequences], adapt: Callable[[Script], Script], task: str) -> list[list[int]]:
        script, sets = write_prompts(self._decoder, self._layouts, self._wiring, givens)
        answers: list[list[int]] = []
        self._on_progress(task)
        for answer in self._dry_runner.answers(adapt(script), sets, self._ends):
            answers.append(answer)
            self._on_progress(f"{task}: {len(answers):,} of {len(givens):,}")
        return answers

    def _in_heard_languages(self, requests: list[Request], languages: list[int]) -> list[Request]:
        starts = [
            one.sequences._replace(tokens=one.sequences.tokens[:, : LANGUAGE_PLACE + 1], prompt_length=LANGUAGE_PLACE)
            for one in requests
        ]
        others = sorted(set(range(self._wiring.vocabulary)) - set(languages))
        chosen = self._run(starts, lambda script: replace(script, suppressed=others), "Finding each language")
        return [_with_language(request, language) for request, (language,) in zip(requests, chosen, strict=True)]

    def answered(self, requests: list[Request], languages: list[int]) -> list[Request]:
        """Each then ends with an end token, unless it has reached its length."""
        requests = self._in_heard_languages(requests, languages) if languages else requests
        givens = [request.sequences for request in requests]
        answers = self._run(givens, lambda script: with_suppressed_tokens(script, self._decoder), "Finding each answer")
        return list(map(_with_answer, requests, answers))
