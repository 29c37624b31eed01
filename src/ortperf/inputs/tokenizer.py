"""Text to tokens and back, through the tokenizer.json beside a model."""

import json
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ortperf.errors import InputError, MissingExtra

Text = str | tuple[str, str]  # A pair, such as a question and a passage, becomes one sequence.


class Encoded(NamedTuple):
    tokens: list[int]
    segments: list[int]


def can_tokenise() -> bool:
    return find_spec("tokenizers") is not None


class Tokenizer:
    def __init__(self, path: Path, limit: int | None = None) -> None:
        """It pads nothing, and cuts only to `limit`, whatever the file says. Cutting keeps the special tokens."""
        if not can_tokenise():
            raise MissingExtra("Reading text", "data")
        import tokenizers

        try:
            settings = json.loads(path.read_bytes())
            self.pad_token: int | None = (settings.get("padding") or {}).get("pad_id")
            self.added_tokens: dict[str, int] = {
                one["content"]: one["id"] for one in settings.get("added_tokens") or ()
            }
            truncation = {"direction": "Right", "max_length": limit, "strategy": "LongestFirst", "stride": 0}
            settings |= {"padding": None, "truncation": truncation if limit else None}
            tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(settings))
            # From version 1.0 a tokenizer is compiled before use. transformers still pins an older one.
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # The library raises nothing narrower.
            raise InputError(f"{path} cannot be read as a tokenizer: {error}.") from None

    def tokens(self, text: str, adds_special_tokens: bool = True) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=adds_special_tokens).ids)

    def encode(self, texts: Sequence[Text]) -> list[Encoded]:
        return [Encoded(list(one.ids), list(one.type_ids)) for one in self._tokenizer.encode_batch(list(texts))]

    def text(self, tokens: Sequence[int], shows_special_tokens: bool = True) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=not shows_special_tokens))
