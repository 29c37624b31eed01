"""The configuration files that exporters leave beside a model."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from ortperf.errors import ModelError

GENAI = "genai_config.json"
MODEL = "config.json"
GENERATION = "generation_config.json"
PREPROCESSOR = "preprocessor_config.json"
TOKENIZER = "tokenizer.json"

_NESTED_DECODERS = ("decoder", "text_config")  # Where a model of several parts keeps its decoder's settings.


class Config:
    """The files in a model's folder. On the Hub they often lie one folder up, above `onnx/`."""

    def __init__(self, folder: Path) -> None:
        is_subfolder = folder.name.lower().startswith("onnx") or folder.parent.parent.name == "snapshots"
        self._folders = [folder, folder.parent] if is_subfolder else [folder]

    def path(self, name: str) -> Path | None:
        return next((folder / name for folder in self._folders if (folder / name).is_file()), None)

    def _read(self, name: str) -> dict[str, Any]:
        path = self.path(name)
        if path is None:
            return {}
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, OSError) as error:
            raise ModelError(f"{path} cannot be read as JSON: {error}. Mend it, or move it away.") from None
        return content if isinstance(content, dict) else {}

    @cached_property
    def genai(self) -> dict[str, Any]:
        """The part of onnxruntime-genai's file that describes the model."""
        return section(self._read(GENAI), "model")

    @cached_property
    def model(self) -> dict[str, Any]:
        return self._read(MODEL)

    @cached_property
    def preprocessor(self) -> dict[str, Any]:
        return self._read(PREPROCESSOR)

    @cached_property
    def _decoder_sections(self) -> list[dict[str, Any]]:
        nested = [section(self.model, key) for key in _NESTED_DECODERS]
        return [section(self.genai, "decoder"), self.genai, self._read(GENERATION), self.model, *nested]

    def decoder_number(self, *keys: str) -> int | None:
        """The first of these settings that some file gives as a whole number."""
        values = (entries.get(key) for key in keys for entries in self._decoder_sections)
        return next((value for value in values if isinstance(value, int) and value >= 0), None)


def section(entries: dict[str, Any], key: str) -> dict[str, Any]:
    """Empty if there is none."""
    value = entries.get(key)
    return value if isinstance(value, dict) else {}
