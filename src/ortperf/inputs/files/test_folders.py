"""Finds test-data folders and their files: test_data_set_0/input_0.pb, output_0.pb and config.txt."""

import re
from pathlib import Path
from typing import Literal

from ortperf.errors import InputError
from ortperf.inputs.files.plain_text import read_lines
from ortperf.model.load import Model
from ortperf.schema import parsing
from ortperf.schema.options import Tolerance
from ortperf.units import plural

Side = Literal["input", "output"]

_DEFAULT_TOLERANCE = 1e-3  # That of ONNX Runtime's own test runner.
_NUMBER_OR_WORD = re.compile(r"\d+|[^\W\d_]+")
_NAMES_LISTED = 4


def in_number_order(paths: list[Path]) -> list[Path]:
    """Sorted by name, with input_2 before input_10."""

    def parts(path: Path) -> list[tuple[int, str]]:
        return [(int(part), "") if part.isdecimal() else (-1, part) for part in _NUMBER_OR_WORD.findall(path.stem)]

    return sorted(paths, key=lambda path: (parts(path), path.name))


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:  # It is a file, or somebody else's folder.
        return []


def numbered_files(folder: Path, side: Side) -> list[Path]:
    """Such as input_0.pb and input_1.pb, in order."""
    return in_number_order([file for file in _children(folder) if re.fullmatch(rf"{side}_?\d+\.pb", file.name)])


def set_folders(model: Model) -> list[Path]:
    """The test-data folders beside a model. If it has no inputs, only outputs can show that a folder is one."""
    side: Side = "input" if model.inputs else "output"
    visible = [path for path in _children(model.folder) if not path.name.startswith(".")]
    return in_number_order([folder for folder in visible if numbered_files(folder, side)])


def note_on_sets(names: list[str]) -> str:
    """Says which test data is in use."""
    listed = ", ".join(names[:_NAMES_LISTED])
    if len(names) > _NAMES_LISTED:
        listed += ", ..."
    return f"Using {plural(len(names), 'data set')} found beside the model: {listed}."


def _read_config(path: Path) -> dict[str, str]:
    """The 'key: value' lines of a file that may be absent."""
    entries = (line.partition(":") for line in (read_lines(path) if path.is_file() else ()))
    return {key.strip(): value for key, _, value in entries}


def folder_tolerance(folder: Path, given: Tolerance) -> Tolerance:
    """The options come first, then config.txt, then the default."""
    path = folder / "config.txt"
    config = _read_config(path)

    def choose(option: float | None, key: str) -> float:
        if option is not None:
            return option
        try:
            return parsing.real(config.get(key, _DEFAULT_TOLERANCE))
        except ValueError as error:
            raise InputError(f"{path}: {key}: {error}.") from None

    return Tolerance(
        atol=choose(given.atol, "per_sample_tolerance"), rtol=choose(given.rtol, "relative_per_sample_tolerance")
    )
