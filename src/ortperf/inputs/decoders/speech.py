"""The tokens that tell Whisper what to do: the start of a transcript, its language, the task, and no timestamps."""

import re
from typing import NamedTuple

from ortperf.inputs.decoders.decoder import Decoder
from ortperf.inputs.tokenizer import Tokenizer
from ortperf.model.config import GENERATION

LANGUAGE_PLACE = 1

_START = "<|startoftranscript|>"
_TRANSCRIBE = "<|transcribe|>"
_NO_TIMESTAMPS = "<|notimestamps|>"
_LANGUAGE = re.compile(r"<\|[a-z]{2,3}\|>")
_LEAST_MULTILINGUAL_VOCABULARY = 51_865


class SpeechPrompt(NamedTuple):
    tokens: list[int]
    languages: list[int]  # If there are any, the model's choice among them belongs at LANGUAGE_PLACE.


def speech_prompt(decoder: Decoder, tokenizer: Tokenizer) -> SpeechPrompt:
    added = tokenizer.added_tokens
    if not {_START, _NO_TIMESTAMPS} <= added.keys():
        return SpeechPrompt([decoder.start_token], [])
    languages = [token for text, token in added.items() if _LANGUAGE.fullmatch(text)]
    has_large_vocabulary = (decoder.token_count or 0) >= _LEAST_MULTILINGUAL_VOCABULARY
    is_multilingual = decoder.config.read(GENERATION).get("is_multilingual", has_large_vocabulary)
    if not is_multilingual or not languages or _TRANSCRIBE not in added:
        return SpeechPrompt([added[_START], added[_NO_TIMESTAMPS]], [])
    return SpeechPrompt([added[_START], languages[0], added[_TRANSCRIBE], added[_NO_TIMESTAMPS]], languages)
