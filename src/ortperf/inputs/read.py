"""Reads what --inputs names: .npz, .npy, .pb, JSON, or a folder of those. Pickles are never loaded."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ortperf.errors import InputError, unknown_name
from ortperf.inputs.casts import fit
from ortperf.inputs.test_data import DataSet, in_number_order, numbered_files, read_set
from ortperf.model.load import Model
from ortperf.model.messages import read_message
from ortperf.runtime.ports import Port, fits
from ortperf.schema import limits
from ortperf.system import available_memory_bytes
from ortperf.units import byte_size


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > (room := available_memory_bytes() * limits.INPUT_MEMORY_SHARE):
        raise InputError(
            f"{path} holds {byte_size(size_bytes)}, and {byte_size(room)} is the most that fits in memory here."
        )


def _from_python(given: Any, port: Port) -> Any:
    if given is None or isinstance(given, np.ndarray):
        return given
    if port.kind == "map" and isinstance(given, dict):
        return {key if port.key_dtype == "string" else int(key): value for key, value in given.items()}
    if port.kind == "sequence" and isinstance(given, list):
        return [np.asarray(part) for part in given]
    array = np.asarray(given)
    if array.dtype == object:
        raise ValueError("it holds something that is no number, text or list of them")
    return array


def data_set(source: str, entries: dict[str, Any], model: Model, files: list[Path]) -> DataSet:
    """An entry that is unnamed, or named arr_N as NumPy does, goes by position, or to the only input that it fits."""
    ports, values, notes = {port.name: port for port in model.inputs}, dict[str, Any](), list[str]()
    for name, given in entries.items():
        if name not in ports and (numbered := re.fullmatch(r"arr_([0-9]{1,6})|", name)) and model.inputs:
            suited = [port for port in model.inputs if isinstance(given, np.ndarray) and fits(given.shape, port)]
            if int(numbered[1] or 0) >= len(ports):
                raise InputError(f"{source} holds {name}, and the model has only {len(ports)} inputs.")
            name = (suited[0] if len(entries) == len(suited) == 1 else model.inputs[int(numbered[1] or 0)]).name
            notes += [f"An unnamed array in {source} is taken for the input '{name}'."] if len(ports) > 1 else []
        if name not in ports:
            raise InputError(f"{source}: {unknown_name('input', name, ports)}")
        if name in values:
            raise InputError(f"{source} holds two arrays for the input '{name}'.")
        try:
            value = _from_python(given, ports[name])
        except (ValueError, OverflowError) as error:
            raise InputError(f"{source}: the value of '{name}' is no array: {error}.") from None
        # JSON has no types, so a cast from it is not worth a note.
        values[name] = fit(value, ports[name], source, notes if isinstance(given, np.ndarray) else [])
    return DataSet(source, values, {}, files, notes)


def _numpy_entries(path: Path, model: Model) -> dict[str, Any]:
    if not zipfile.is_zipfile(path):
        mapped = np.lib.format.open_memmap(path, "r")  # type: ignore[no-untyped-call,unused-ignore]
        return {path.stem if path.stem in [port.name for port in model.inputs] else "": np.array(mapped)}
    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise ValueError("it is a pickle")
    with np.load(path, allow_pickle=False) as arrays:
        return {name: np.asarray(arrays[name]) for name in arrays.files}


def _entries(path: Path, model: Model) -> list[dict[str, Any]]:
    _check_size(path, path.stat().st_size * (8 if path.suffix.lower() == ".json" else 1))
    try:
        if path.suffix.lower() in (".npz", ".npy"):
            return [_numpy_entries(path, model)]
        if path.suffix.lower() == ".pb":
            numbered = re.fullmatch(r"input_?([0-9]{1,6})", path.stem)
            position = int(numbered[1]) if numbered else 0
            name, value = read_message(path, model.inputs, next(iter(model.inputs[position:]), None))
            return [{name or f"arr_{position}": value}]
        if path.suffix.lower() == ".json":
            content = json.loads(path.read_bytes())
            several = isinstance(content, list) and content and all(isinstance(each, dict) for each in content)
            return list(content) if several else [content if isinstance(content, dict) else {"": content}]
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # What NumPy, zipfile and json raise on a damaged file has no common base.
        if re.search("(?i)pickle|object", str(error)) or path.read_bytes()[:1] == b"\x80":
            raise InputError(
                f"{path} holds pickled objects, which are never loaded. Save plain arrays, and text as dtype=str."
            ) from None
        raise InputError(f"{path} cannot be read as {path.suffix}: {error}. Save it again.") from None
    raise InputError(f"{path} is no .npz, .npy, .pb or .json file, and no folder of those. Pickles are never loaded.")


def _read_folder(folder: Path, model: Model, depth: int) -> list[DataSet]:
    if numbered_files(folder, "input"):
        return [read_set(folder, model)]
    children = in_number_order([each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX"))])
    files = [each for each in children if each.suffix.lower() in (".npz", ".npy", ".pb", ".json") and each.is_file()]
    inner = [found for each in children if each.is_dir() and not depth for found in _read_folder(each, model, 1)]
    if inner:
        return inner
    if files and all(
        each.suffix in (".npy", ".pb") and each.stem in [port.name for port in model.inputs] for each in files
    ):
        return [
            data_set(
                folder.name, {each.stem: next(iter(_entries(each, model)[0].values())) for each in files}, model, files
            )
        ]
    return [found for each in files for found in read_inputs(each, model)]


def read_inputs(path: Path, model: Model) -> list[DataSet]:
    try:
        if path.is_dir():
            if sets := _read_folder(path, model, 0):
                return sets
            raise InputError(f"The folder {path} holds no .npz, .npy, .pb or .json inputs.")
        return [data_set(path.name, entries, model, [path]) for entries in _entries(path, model)]
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror}.") from None
