"""Reads data that is arrays already: .npz, .npy, .pb, JSON, or a folder of those. Pickles are never loaded."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ortperf.errors import InputError, unknown_name
from ortperf.inputs.casts import fit
from ortperf.inputs.files.file_checks import check_file, check_memory, reading_files
from ortperf.inputs.files.folders import Listing, children, find_data, kind_of, left_out_note
from ortperf.inputs.files.labels import Labels, examples_with
from ortperf.inputs.files.records import read_json
from ortperf.inputs.files.sampling import Page, read_pages
from ortperf.inputs.files.test_data import DataSet, read_set
from ortperf.inputs.files.test_folders import numbered_files
from ortperf.model.load import Model
from ortperf.model.messages import read_message
from ortperf.runtime.arrays import Value
from ortperf.runtime.ports import Port, fits
from ortperf.schema import limits

# One data set as a file or a caller gives it, before its names and types are matched to the model's.
Entries = dict[str, object]

# What small files held, by their path and the model's inputs. Opening many takes long, so each Case need not.
SmallFiles = dict[tuple[Path, str], list[Entries]]

_SMALL_FILE_BYTES = 8192
_JSON_GROWTH = 8  # Parsed JSON takes about this many times the file's size in memory.
_PICKLE_START = b"\x80"
_NUMPY_DEFAULT_NAME = re.compile(r"arr_([0-9]{1,6})")
_NUMBERED_INPUT_FILE = re.compile(r"input_?([0-9]{1,6})")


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


def data_set_from(
    source: str, entries: Entries, model: Model, files: list[Path], labels: Labels | None = None
) -> DataSet:
    """Matches entries to the model's inputs, and casts them to the types of those."""
    ports = {port.name: port for port in model.inputs}
    values: dict[str, Value] = {}
    notes = []
    label_name = labels.column_among([name for name in entries if name not in ports]) if labels else None
    if label_name:
        data_set = data_set_from(
            source, {name: one for name, one in entries.items() if name != label_name}, model, files
        )
        return data_set._replace(examples=examples_with(entries[label_name], data_set))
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
        check_memory(path, sum(member.file_size for member in archive.infolist()))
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
    content = read_json(path)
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
    check_file(path, _JSON_GROWTH if suffix == ".json" else 1)
    if not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    try:
        sets = _READERS[suffix](path, model)
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # What NumPy and zipfile raise on a damaged file has no common base.
        if re.search("(?i)pickle|object", str(error)) or path.read_bytes().startswith(_PICKLE_START):
            raise InputError(
                f"{path} holds pickled objects, which are never loaded. Save plain arrays, and text as dtype=str."
            ) from None
        raise InputError(f"{path} cannot be read as {path.suffix}: {error}. Save it again.") from None
    if model.inputs and not all(sets):
        raise InputError(f"{path} holds a data set with no arrays. Leave out --inputs to have all of them generated.")
    return sets


def _is_small(path: Path, sets: list[Entries]) -> bool:
    """A compressed file can hold far more than its size."""
    array_bytes = sum(getattr(value, "nbytes", 0) for entries in sets for value in entries.values())
    return max(array_bytes, path.stat().st_size) <= _SMALL_FILE_BYTES


def _sets_in_file(path: Path, model: Model, labels: Labels | None, known: SmallFiles) -> list[DataSet]:
    key = path, " ".join(f"{port.name}:{port.type}" for port in model.inputs)
    sets = known.get(key) or _read_file(path, model)
    if key not in known and len(known) < limits.ITEMS and _is_small(path, sets):
        known[key] = sets
    return [data_set_from(path.name, entries, model, [path], labels) for entries in sets]


def _files_by_input(files: list[Path], model: Model) -> list[Path]:
    """The files that are named after inputs, if the others are not just more of the same, as x2.npy beside x.npy."""
    named = [file for file in files if file.suffix.lower() in (".npy", ".pb") and _is_input(file.stem, model)]
    others = set(files).difference(named)
    are_numbered = any(re.match(rf"{re.escape(own.stem)}\W?_?\(?\d", file.stem) for own in named for file in others)
    return [] if are_numbered else named


def _set_of_files(folder: Path, named: list[Path], files: list[Path], model: Model) -> DataSet:
    """One data set with a file for each input. The other files, such as labels, are left out."""
    entries = {file.stem: next(iter(_read_file(file, model)[0].values())) for file in named}
    data_set = data_set_from(folder.name, entries, model, named)
    data_set.notes.extend(left_out_note(folder, [file for file in files if file not in named]))
    return data_set


def _sets_in_subfolder(folder: Path, model: Model, labels: Labels | None, known: SmallFiles) -> list[DataSet]:
    if numbered_files(folder, "input"):
        return [read_set(folder, model)]
    files = [file for file in children(folder)[0] if kind_of(file) == "arrays"]
    if named := _files_by_input(files, model):
        return [_set_of_files(folder, named, files, model)]
    return [data_set for file in files for data_set in _sets_in_file(file, model, labels, known)]


def read_arrays_in(
    path: Path, listing: Listing, model: Model, seed: int, labels: Labels | None, known: SmallFiles
) -> Iterator[Page[DataSet]]:
    """The data sets in the listing of a file or a folder, a page at a time."""

    def read(child: Path) -> list[DataSet]:
        return (_sets_in_subfolder if child.is_dir() else _sets_in_file)(child, model, labels, known)

    if path.is_dir() and (named := _files_by_input(listing.paths, model)):
        yield Page([_set_of_files(path, named, listing.paths, model)], 1, [])
        return
    for page in read_pages(listing.paths, read, seed, least=1, most_bytes=math.inf):
        if not page.items:
            raise InputError(f"The inputs in {path} lie too deep. Name the folder that holds the data sets.")
        yield page


def read_inputs(path: Path, model: Model) -> list[DataSet]:
    """The data sets in a file or a folder of arrays."""
    with reading_files(path):
        listing = find_data(path)
        if listing.kind != "arrays":
            raise InputError(f"{path} holds {listing.kind}, which cannot be used here. Give .npz, .npy, .pb or .json.")
        return next(read_arrays_in(path, listing, model, seed=0, labels=None, known={})).items
