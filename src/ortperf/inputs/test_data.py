"""Test-data folders: test_data_set_0/input_0.pb, output_0.pb and config.txt."""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

from ortperf.errors import InputError
from ortperf.inputs.casts import fit
from ortperf.model.load import Model
from ortperf.model.messages import read_message
from ortperf.model.proto import port_of
from ortperf.runtime.arrays import Value
from ortperf.runtime.ports import Port
from ortperf.schema import parsing
from ortperf.schema.options import Tolerance

_DEFAULT_TOLERANCE = 1e-3


class DataSet(NamedTuple):
    name: str
    inputs: dict[str, Value]
    expected: dict[str, Value]
    files: list[Path]
    notes: list[str]


def in_number_order(paths: list[Path]) -> list[Path]:
    def key(path: Path) -> list[tuple[int, str]]:
        return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.findall(r"\d+|[^\W\d_]+", path.stem)]

    return sorted(paths, key=lambda path: (key(path), path.name))


def numbered_files(folder: Path, side: str) -> list[Path]:
    with contextlib.suppress(OSError):  # A folder that cannot be listed is somebody else's.
        return in_number_order([each for each in folder.iterdir() if re.fullmatch(rf"{side}_?\d+\.pb", each.name)])
    return []


def set_folders(model: Model) -> list[Path]:
    """Those beside the model. One without inputs has only outputs to show that a folder is a data set."""
    parent, side = Path(model.file.path).parent, "input" if model.inputs else "output"
    with contextlib.suppress(OSError):
        return in_number_order(
            [each for each in parent.iterdir() if not each.name.startswith(".") and numbered_files(each, side)]
        )
    return []


def _bind(files: list[Path], ports: list[Port], by_name_only: list[Port], side: str) -> dict[str, tuple[Path, Value]]:
    """By the name in the file if the model has it, otherwise by position."""
    numbers = [int(re.sub(r"\D", "", file.name)) for file in files]
    # Numbers are positions while they leave gaps for absent files; otherwise only their order counts.
    gaps = len(files) < len(ports) and max(numbers, default=0) < len(ports)
    known, bound = [*ports, *by_name_only], dict[str, tuple[Path, Value]]()
    for position, file in zip(numbers if gaps else range(len(files)), files, strict=True):
        in_place = ports[position] if position < len(ports) else None
        name, value = read_message(file, known, in_place)
        if name and name not in [port.name for port in known]:
            raise InputError(
                f"{file} is for the {side} '{name}', and the model's are: {', '.join(port.name for port in ports)}. "
                "Rename the tensor, or pass --generate (-I) to ignore this data."
            )
        if not name and in_place is None:
            raise InputError(f"{file} is one file too many: the model has {len(ports)} {side}s.")
        name = name or ports[position].name
        if name in bound:
            raise InputError(f"{file} and {bound[name][0].name} are both for the {side} '{name}'.")
        bound[name] = file, value
    return bound


def read_set(folder: Path, model: Model) -> DataSet:
    inputs, outputs, notes = numbered_files(folder, "input"), numbered_files(folder, "output"), list[str]()
    ports = {value.name: port_of(value) for value in model.graph.graph.input} | {
        port.name: port for port in model.inputs
    }
    values = {
        name: fit(value, ports[name], f"{folder.name}/{file.name}", notes)
        for name, (file, value) in _bind(inputs, model.inputs, list(ports.values()), "input").items()
    }
    expected = {name: value for name, (_, value) in _bind(outputs, model.outputs, [], "output").items()}
    return DataSet(folder.name, values, expected, inputs + outputs, notes)


def folder_tolerance(folder: Path, given: Tolerance) -> Tolerance:
    """The options come first, then config.txt, then the default."""
    path, entries = folder / "config.txt", {}
    if path.is_file():
        content = path.read_bytes()
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
        entries = {key.strip(): value for key, _, value in (line.partition(":") for line in text.splitlines())}

    def choose(option: float | None, key: str) -> float:
        try:
            return parsing.real(entries.get(key, _DEFAULT_TOLERANCE)) if option is None else option
        except ValueError as error:
            raise InputError(f"{path}: {key}: {error}.") from None

    return Tolerance(
        atol=choose(given.atol, "per_sample_tolerance"), rtol=choose(given.rtol, "relative_per_sample_tolerance")
    )
