"""Reads what --inputs names: .npz, .npy, .pb, JSON, or a folder of those. Pickles are never loaded."""

import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ortperf.errors import InputError, unknown_name
from ortperf.inputs.casts import fit
from ortperf.inputs.test_data import DataSet, read_set
from ortperf.inputs.test_folders import in_number_order, numbered_files
from ortperf.model.load import Model
from ortperf.model.messages import read_message
from ortperf.runtime.arrays import Value
from ortperf.runtime.ports import Port, fits
from ortperf.schema import limits
from ortperf.system import available_memory_bytes
from ortperf.units import byte_size

# One data set as a file or a caller gives it, before its names and types are matched to the model's.
Entries = dict[str, object]

_JSON_GROWTH = 8  # Parsed JSON takes about this many times the file's size in memory.
_PICKLE_START = b"\x80"
_NUMPY_DEFAULT_NAME = re.compile(r"arr_([0-9]{1,6})")
_NUMBERED_INPUT_FILE = re.compile(r"input_?([0-9]{1,6})")


def _check_memory(path: Path, size_bytes: int) -> None:
    room_bytes = available_memory_bytes() * limits.INPUT_MEMORY_SHARE
    if size_bytes > room_bytes:
        raise InputError(
            f"{path} holds {byte_size(size_bytes)}, and {byte_size(room_bytes)} is the most that fits in memory here."
        )


def _is_input(name: str, model: Model) -> bool:
    return any(port.name == name for port in model.inputs)


def _from_python(given: object, port: Port) -> Value:
    """Turns numbers, text and lists of them into arrays."""
    if given is None or isinstance(given, np.ndarray):
        return given
    if port.kind == "map" and isinstance(given, dict):
        key_is_text = port.key_dtype == "string"
        return {key if key_is_text else int(key): value for key, value in given.items()}
    if port.kind == "sequence" and isinstance(given, list):
        return [np.asarray(part) for part in given]
    array = np.asarray(given)
    if array.dtype == object:
        raise ValueError("it holds something that is no number, text or list of them")
    return array


def _check_texts(value: object) -> None:
    """Raises UnicodeError for half of a surrogate pair, which JSON can hold and UTF-8 cannot."""
    if isinstance(value, str):
        value.encode(errors="surrogateescape")
    elif isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        _check_texts(value.ravel().tolist())
    elif isinstance(value, dict):
        _check_texts([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            _check_texts(item)


def _position_of_unnamed(name: str) -> int | None:
    """The position of an entry that has no name, or is named arr_N as NumPy does. None if it has a real name."""
    if not name:
        return 0
    match = _NUMPY_DEFAULT_NAME.fullmatch(name)
    return int(match[1]) if match else None


def _only_input_fitting(given: object, model: Model) -> Port | None:
    if not isinstance(given, np.ndarray):
        return None
    fitting = [port for port in model.inputs if fits(given.shape, port)]
    return fitting[0] if len(fitting) == 1 else None


def _port_for_unnamed(name: str, entries: Entries, model: Model, source: str) -> Port:
    """An entry with no name goes by position or, if it is alone, to the only input that it fits."""
    position = _position_of_unnamed(name)
    if position is None or not model.inputs:
        raise InputError(f"{source}: {unknown_name('input', name, [port.name for port in model.inputs])}")
    if position >= len(model.inputs):
        raise InputError(f"{source} holds {name}, and the model has only {len(model.inputs)} inputs.")
    by_shape = _only_input_fitting(entries[name], model) if len(entries) == 1 else None
    return by_shape or model.inputs[position]


def data_set_from(source: str, entries: Entries, model: Model, files: list[Path]) -> DataSet:
    """Matches entries to the model's inputs, and casts them to the types of those."""
    ports = {port.name: port for port in model.inputs}
    values: dict[str, Value] = {}
    notes = []
    for name, given in entries.items():
        port = ports.get(name) or _port_for_unnamed(name, entries, model, source)
        if port.name != name and len(ports) > 1:
            notes.append(f"An unnamed array in {source} is taken for the input '{port.name}'.")
        if port.name in values:
            raise InputError(f"{source} holds two arrays for the input '{port.name}'.")
        try:
            value = _from_python(given, port)
            _check_texts(value)
        except UnicodeError as error:
            raise InputError(f"{source}: the text of '{port.name}' is not valid Unicode: {error}.") from None
        except (ValueError, OverflowError) as error:
            raise InputError(f"{source}: the value of '{port.name}' is no array: {error}.") from None
        # JSON has no types, so a cast from it is not worth a note.
        cast_notes = notes if isinstance(given, np.ndarray) else []
        values[port.name] = fit(value, port, source, cast_notes)
    return DataSet(source, values, {}, files, notes)


def _read_numpy(path: Path, model: Model) -> list[Entries]:
    """The content decides between .npy and .npz. A lone array is named by its file, if an input has that name."""
    if not zipfile.is_zipfile(path):
        # Mapping the file checks its length before any memory is taken for the shape that its header claims.
        mapped = np.lib.format.open_memmap(path, "r")  # type: ignore[no-untyped-call,unused-ignore]
        name = path.stem if _is_input(path.stem, model) else ""
        return [{name: np.array(mapped)}]
    with zipfile.ZipFile(path) as archive:
        _check_memory(path, sum(member.file_size for member in archive.infolist()))
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise ValueError("it is a pickle")
    with np.load(path, allow_pickle=False) as arrays:
        return [{name: np.asarray(arrays[name]) for name in arrays.files}]


def _read_protobuf(path: Path, model: Model) -> list[Entries]:
    numbered = _NUMBERED_INPUT_FILE.fullmatch(path.stem)
    position = int(numbered[1]) if numbered else 0
    by_position = model.inputs[position] if position < len(model.inputs) else None
    name, value = read_message(path, model.inputs, by_position)
    return [{name or f"arr_{position}": value}]


def _read_json(path: Path, model: Model) -> list[Entries]:
    """An object is one data set, a list of objects is several, and anything else is one unnamed value."""
    content = json.loads(path.read_bytes())
    if isinstance(content, dict):
        return [content]
    if isinstance(content, list) and content and all(isinstance(item, dict) for item in content):
        return content
    return [{"": content}]


_READERS: dict[str, Callable[[Path, Model], list[Entries]]] = {
    ".npz": _read_numpy,
    ".npy": _read_numpy,
    ".pb": _read_protobuf,
    ".json": _read_json,
}


def _read_file(path: Path, model: Model) -> list[Entries]:
    """The entries of each data set in a file."""
    suffix = path.suffix.lower()
    growth = _JSON_GROWTH if suffix == ".json" else 1
    _check_memory(path, path.stat().st_size * growth)
    if suffix not in _READERS:
        raise InputError(
            f"{path} is no .npz, .npy, .pb or .json file, and no folder of those. Pickles are never loaded."
        )
    try:
        return _READERS[suffix](path, model)
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # What NumPy, zipfile and json raise on a damaged file has no common base.
        if re.search("(?i)pickle|object", str(error)) or path.read_bytes().startswith(_PICKLE_START):
            raise InputError(
                f"{path} holds pickled objects, which are never loaded. Save plain arrays, and text as dtype=str."
            ) from None
        raise InputError(f"{path} cannot be read as {path.suffix}: {error}. Save it again.") from None


def _read_one_file_an_input(folder: Path, files: list[Path], model: Model) -> DataSet:
    entries = {}
    for file in files:
        file_entries = _read_file(file, model)[0]
        entries[file.stem] = next(iter(file_entries.values()))
    return data_set_from(folder.name, entries, model, files)


def _read_folder(folder: Path, model: Model, with_subfolders: bool) -> list[DataSet]:
    """A folder is one data set with a file for each input, or has a subfolder or a file for each data set."""
    if numbered_files(folder, "input"):
        return [read_set(folder, model)]
    children = in_number_order([child for child in folder.iterdir() if not child.name.startswith((".", "__MACOSX"))])
    sets = []
    for child in children:
        if with_subfolders and child.is_dir():
            sets += _read_folder(child, model, with_subfolders=False)
    if sets:
        return sets
    files = [child for child in children if child.suffix.lower() in _READERS and child.is_file()]
    if files and all(file.suffix in (".npy", ".pb") and _is_input(file.stem, model) for file in files):
        return [_read_one_file_an_input(folder, files, model)]
    return [data_set for file in files for data_set in read_inputs(file, model)]


def read_inputs(path: Path, model: Model) -> list[DataSet]:
    """The data sets in a file or a folder."""
    try:
        if not path.is_dir():
            return [data_set_from(path.name, entries, model, [path]) for entries in _read_file(path, model)]
        sets = _read_folder(path, model, with_subfolders=True)
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror}.") from None
    if not sets:
        raise InputError(f"The folder {path} holds no .npz, .npy, .pb or .json inputs.")
    return sets
