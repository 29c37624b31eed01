"""Test-data folders: test_data_set_0/input_0.pb, output_0.pb and config.txt."""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ortperf.errors import InputError
from ortperf.inputs.casts import fit
from ortperf.model.load import Model
from ortperf.model.messages import read_message
from ortperf.model.proto import port_of
from ortperf.runtime.arrays import Value
from ortperf.runtime.ports import Port
from ortperf.schema import parsing
from ortperf.schema.options import Tolerance

Side = Literal["input", "output"]

_DEFAULT_TOLERANCE = 1e-3  # That of ONNX Runtime's own test runner.
_NUMBER_OR_WORD = re.compile(r"\d+|[^\W\d_]+")


class DataSet(NamedTuple):
    name: str
    inputs: dict[str, Value]
    expected: dict[str, Value]
    files: list[Path]
    notes: list[str]


class _FileValue(NamedTuple):
    file: Path
    value: Value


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
    visible = [path for path in _children(Path(model.file.path).parent) if not path.name.startswith(".")]
    return in_number_order([folder for folder in visible if numbered_files(folder, side)])


def _positions(files: list[Path], port_count: int) -> Sequence[int]:
    """The files' numbers, if those leave gaps for absent files. Otherwise only their order counts."""
    numbers = [int(re.sub(r"\D", "", file.name)) for file in files]
    has_gaps = len(files) < port_count and max(numbers, default=0) < port_count
    return numbers if has_gaps else range(len(files))


def _read_by_port(files: list[Path], ports: list[Port], by_name_only: list[Port], side: Side) -> dict[str, _FileValue]:
    """Gives each file to the port that it names, or to the port at its position if it names none."""
    known_ports = [*ports, *by_name_only]
    known_names = {port.name for port in known_ports}
    by_port: dict[str, _FileValue] = {}
    for position, file in zip(_positions(files, len(ports)), files, strict=True):
        by_position = ports[position] if position < len(ports) else None
        name, value = read_message(file, known_ports, by_position)
        if not name:
            if by_position is None:
                raise InputError(f"{file} is one file too many: the model has {len(ports)} {side}s.")
            name = by_position.name
        if name not in known_names:
            raise InputError(
                f"{file} is for the {side} '{name}', and the model's are: {', '.join(port.name for port in ports)}. "
                "Rename the tensor, or pass --generate (-I) to ignore this data."
            )
        if name in by_port:
            raise InputError(f"{file} and {by_port[name].file.name} are both for the {side} '{name}'.")
        by_port[name] = _FileValue(file, value)
    return by_port


def read_set(folder: Path, model: Model) -> DataSet:
    """The inputs and the expected outputs in one test-data folder."""
    input_files = numbered_files(folder, "input")
    output_files = numbered_files(folder, "output")
    # A file may also name an input that has an initializer, to override that.
    ports = {value.name: port_of(value) for value in model.proto.graph.input}
    ports |= {port.name: port for port in model.inputs}
    notes: list[str] = []
    inputs = {}
    for name, (file, value) in _read_by_port(input_files, model.inputs, list(ports.values()), "input").items():
        inputs[name] = fit(value, ports[name], f"{folder.name}/{file.name}", notes)
    outputs = _read_by_port(output_files, model.outputs, [], "output")
    expected = {name: output.value for name, output in outputs.items()}
    return DataSet(folder.name, inputs, expected, input_files + output_files, notes)


def _read_config(path: Path) -> dict[str, str]:
    """The 'key: value' lines of a file that may be absent, and may have been saved on Windows."""
    if not path.is_file():
        return {}
    content = path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    entries = {}
    for line in content.decode("utf-16" if is_utf16 else "utf-8-sig", "replace").splitlines():
        key, _, value = line.partition(":")
        entries[key.strip()] = value
    return entries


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
