"""The configuration files that exporters leave beside a model."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from ortperf.schema import limits

GENAI = "genai_config.json"
MODEL = "config.json"
GENERATION = "generation_config.json"
PREPROCESSOR = "preprocessor_config.json"
AUDIO_PROCESSOR = "audio_processor_config.json"  # onnxruntime-genai's.
CHAT_TEMPLATE = "chat_template.jinja"
TOKENIZER = "tokenizer.json"
TOKENIZER_SETTINGS = "tokenizer_config.json"
VOCABULARY = "vocab.json"
POOLING = "1_Pooling/config.json"  # As sentence-transformers saves it.

Settings = dict[str, Any]
Finder = Callable[[str], Path | None]  # Gives the path of a file with this name, if there is one.

_NESTED_DECODERS = ("decoder", "text_config")  # Where a model of several parts keeps its decoder's settings.
_PREPARATION_FILES = (PREPROCESSOR, AUDIO_PROCESSOR, CHAT_TEMPLATE, TOKENIZER, TOKENIZER_SETTINGS)
ALL_FILES = (GENAI, MODEL, GENERATION, *_PREPARATION_FILES)


def finder_in(folder: Path) -> Finder:
    """On the Hub the files often lie one folder up, above `onnx/`."""
    is_subfolder = folder.name.lower().startswith("onnx") or folder.parent.parent.name == "snapshots"
    folders = [folder, folder.parent] if is_subfolder else [folder]
    return lambda name: next((folder / name for folder in folders if (folder / name).is_file()), None)


class Config:
    """A file is looked for only when it is needed, since that may be a download."""

    def __init__(self, find: Finder, lender: "Config | None" = None) -> None:
        self._find = find
        self._lender = lender
        self._paths: dict[str, Path | None] = {}
        self._borrowed: set[str] = set()
        self.notes: list[str] = []  # On the files that could not be read.

    def prepared_like(self, other: "Config") -> "Config":
        """A Config that takes the other's tokenizer or preprocessor where it has none of its own."""
        return Config(self.path, other)

    def path(self, name: str) -> Path | None:
        if name not in self._paths:
            self._paths[name] = self._find(name)
            if self._paths[name] is None and self._lender and name in _PREPARATION_FILES:
                self._paths[name] = self._lender.path(name)
                self._borrowed.add(name)
        return self._paths[name]

    def name_of(self, name: str) -> str:
        """How to call a file in a note."""
        return f"the first model's {name}" if name in self._borrowed else name

    def read(self, name: str) -> Settings:
        path = self.path(name)
        if path is None:
            return {}
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, OSError, RecursionError) as error:
            self.notes.append(f"{path} is ignored, since it cannot be read as JSON: {error}.")
            return {}
        return content if isinstance(content, dict) else {}

    @cached_property
    def genai(self) -> Settings:
        """The part of onnxruntime-genai's file that describes the model."""
        return section(self.read(GENAI), "model")

    @cached_property
    def model(self) -> Settings:
        return self.read(MODEL)

    @cached_property
    def preprocessor(self) -> Settings:
        return self.read(PREPROCESSOR)

    @cached_property
    def tokenizer_settings(self) -> Settings:
        return self.read(TOKENIZER_SETTINGS)

    @cached_property
    def _decoder_sections(self) -> list[Settings]:
        nested = [section(self.model, key) for key in _NESTED_DECODERS]
        return [section(self.genai, "decoder"), self.genai, self.read(GENERATION), self.model, *nested]

    def decoder_number(self, *keys: str) -> int | None:
        """The first of these settings that some file gives as a whole number."""
        values = (entries.get(key) for key in keys for entries in self._decoder_sections)
        return next((value for value in values if isinstance(value, int) and value >= 0), None)

    def decoder_tokens(self, key: str) -> list[int]:
        """From the first file that has this setting, which may be one token or several."""
        for entries in self._decoder_sections:
            value = entries.get(key)
            listed = value if isinstance(value, list) else [value]
            if tokens := [token for token in listed if type(token) is int and token >= 0]:
                return tokens
        return []


def section(entries: Settings, key: str) -> Settings:
    """Empty if there is none."""
    value = entries.get(key)
    return value if isinstance(value, dict) else {}


def size_in(entries: Settings, key: str) -> int | None:
    """The setting, if it is a whole number that could be a size."""
    value = entries.get(key)
    return value if type(value) is int and 0 < value <= limits.DIMENSION else None
