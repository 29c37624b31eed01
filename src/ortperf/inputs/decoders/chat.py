"""A model's chat template. It comes with the model and is a program, so it runs in Jinja's sandbox."""

import json
import re
from datetime import date
from importlib.util import find_spec
from typing import Any

from ortperf.errors import InputError, MissingExtra
from ortperf.inputs.files.plain_text import read_text
from ortperf.model.config import CHAT_TEMPLATE, TOKENIZER_SETTINGS, Config

Messages = list[dict[str, Any]]

_TRAINING_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")  # It only marks the answers for training.
_TODAY = date(2025, 1, 1)  # So that the prompts are the same on any day.


def special_tokens(config: Config) -> dict[str, str]:
    """Such as bos_token, as text."""
    named = {key: value for key, value in config.tokenizer_settings.items() if key.endswith("_token")}
    texts = {key: value.get("content") if isinstance(value, dict) else value for key, value in named.items()}
    return {key: text for key, text in texts.items() if isinstance(text, str)}


def _source(config: Config, model: str) -> str:
    if path := config.path(CHAT_TEMPLATE):
        return read_text(path)
    source = config.tokenizer_settings.get("chat_template")
    if isinstance(source, list):
        source = next((one.get("template") for one in source if one.get("name") == "default"), None)
    if not isinstance(source, str):
        raise InputError(
            f"{model} has no chat template: there is no {CHAT_TEMPLATE} beside it, and none in {TOKENIZER_SETTINGS}. "
            "Copy the model's own there, or give plain text without --chat."
        )
    return source


def _as_plain_block(tag: re.Match[str]) -> str:
    return f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}"


def _refuse(message: str) -> None:
    raise ValueError(message)


class ChatTemplate:
    def __init__(self, config: Config, model: str) -> None:
        if find_spec("jinja2") is None:
            raise MissingExtra("--chat", "data")
        from jinja2 import TemplateError
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
        names = {"raise_exception": _refuse, "strftime_now": _TODAY.strftime, **special_tokens(config)}
        source = _TRAINING_TAG.sub(_as_plain_block, _source(config, model))
        self._model = model
        try:
            self._template = environment.from_string(source, names)
        except TemplateError as error:
            raise InputError(f"The chat template of {model} cannot be read: {error}.") from None

    def apply(self, messages: Messages, place: str) -> str:
        """The text ends where the model is to answer."""
        try:
            return self._template.render(messages=messages, add_generation_prompt=True)
        except Exception as error:  # A template can raise anything.
            raise InputError(f"The chat template of {self._model} fails on {place or 'a question'}: {error}") from None
