"""Reads the inputs and the expected outputs in a test-data folder."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ortperf.errors import InputError
from ortperf.inputs.casts import fit
from ortperf.inputs.files.test_folders import Side, numbered_files
from ortperf.model.load import Model
from ortperf.model.messages import read_message
from ortperf.model.proto import port_of
from ortperf.runtime.arrays import Value
from ortperf.runtime.ports import Port
from ortperf.schema.quality import Example


class DataSet(NamedTuple):
    name: str
    inputs: dict[str, Value]
    expected: dict[str, Value]
    files: list[Path]
    notes: list[str]
    examples: tuple[Example, ...] = ()  # Empty where nothing is known of its rows.
    batch: int = 0  # Its rows, if the last of them only pad it.


class _FileValue(NamedTuple):
    file: Path
    value: Value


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


def read_set(folder: Path, model: Model, skip_bad_outputs: bool = False) -> DataSet:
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
    try:
        outputs = _read_by_port(output_files, model.outputs, [], "output")
    except InputError as error:
        if not skip_bad_outputs:
            raise
        notes.append(f"The outputs of {folder.name} are not checked. {error}")
        outputs = {}
    expected = {name: output.value for name, output in outputs.items()}
    return DataSet(folder.name, inputs, expected, input_files + output_files, notes)
