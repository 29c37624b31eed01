"""Which inputs would be used, and why?"""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

from ortperf.errors import ResultFileError
from ortperf.files import sha256_of, write_atomically
from ortperf.inputs.files.folders import children
from ortperf.inputs.files.test_folders import numbered_files
from ortperf.inputs.files.write import message_bytes, npz_bytes
from ortperf.model.decoder_files import locate_decoder
from ortperf.model.load import models_in
from ortperf.planning.context import Context
from ortperf.planning.guard import OutputGuard
from ortperf.runtime.arrays import Value, read_arrays
from ortperf.runtime.ports import Port
from ortperf.schema.plan import Case
from ortperf.studies.catalog import INPUTS
from ortperf.studies.request import read_options

_OTHER_SUFFIXES = (".npy", ".pb", ".json", ".onnx", ".ort")  # A folder with such a name would be a slip.
_LISTING = ".ortperf-saved"  # In a folder of data sets: the files that were written, with their hashes.


def _set_folders(target: Path, set_count: int) -> list[Path]:
    """A lone set goes straight into a target that is named like one."""
    if set_count == 1 and target.name.startswith("test_data") and target.name[-1].isdigit():
        return [target]
    return [target / f"test_data_set_{index}" for index in range(set_count)]


def _test_data_files(target: Path, sets: list[dict[str, Value]], ports: list[Port]) -> dict[Path, bytes]:
    files = {}
    for folder, values in zip(_set_folders(target, len(sets)), sets, strict=True):
        if any(folder.glob("output*.pb")):
            raise ResultFileError(
                f"{folder} holds expected outputs, which belong to other inputs. Save to another folder."
            )
        for position, port in enumerate(ports):
            files[folder / f"input_{position}.pb"] = message_bytes(values.get(port.name), port)
    return files


def _files_to_save(target: Path, sets: list[dict[str, Value]], ports: list[Port]) -> dict[Path, bytes]:
    if target.suffix.lower() == ".npz":
        if len(sets) > 1:
            raise ResultFileError(f"An .npz file holds one data set, and there are {len(sets)}. Save to a folder.")
        return {target: npz_bytes(sets[0])}
    if target.suffix.lower() in _OTHER_SUFFIXES or target.is_file():
        raise ResultFileError(f"{target} cannot be written: --save takes an .npz file or a folder.")
    return _test_data_files(target, sets, ports)


def _stale_files(folder: Path, files: Collection[Path]) -> list[Path]:
    """Those of an earlier --save, which would be read with the new ones. Any that ortperf did not write is refused."""
    listing = folder / _LISTING
    written = set(listing.read_text(encoding="utf-8").split()) if listing.is_file() else set()
    found = [file for subfolder in children(folder)[1] for file in numbered_files(subfolder, "input")]
    stale = [file for file in found if file not in files]
    for file in stale:
        if _listing_entry(file, folder) not in written or numbered_files(file.parent, "output"):
            raise ResultFileError(
                f"{file.parent} would be read with the new data sets, and ortperf did not write it as it is. "
                "Move it, or save to another folder."
            )
    return stale


def _listing_entry(file: Path, folder: Path) -> str:
    return f"{file.relative_to(folder).as_posix()}:{sha256_of(file)}"


def _save(target: Path, case: Case, ports: list[Port], guard: OutputGuard) -> None:
    files = _files_to_save(target, read_arrays(case.workload.file), ports)
    has_subfolders = any(path.parent.parent == target for path in files)
    stale = _stale_files(target, files) if has_subfolders and target.is_dir() else []
    for path in (*files, *stale):
        guard.refuse(path)
    for path, content in files.items():
        if path.suffix == ".pb":
            path.parent.mkdir(parents=True, exist_ok=True)
        guard.reserve("--save", path)
        guard.write(path, content)
    for path in stale:
        path.unlink()
        with contextlib.suppress(OSError):  # It holds other files.
            path.parent.rmdir()
    if has_subfolders:
        write_atomically(target / _LISTING, "".join(f"{_listing_entry(path, target)}\n" for path in files).encode())


def _file_to_show(model: object) -> object:
    """Of a folder with an encoder and decoders, the decoder that `generate` would use."""
    if (
        isinstance(model, str)
        and os.path.isdir(model)
        and any("decoder" in file.name for file in models_in(Path(model)))
    ):
        _, files = locate_decoder(model)
        return os.path.join(model, files.decoder)
    return model


def work_out_inputs(model: object, guard: OutputGuard | None = None, **keywords: object) -> Case:
    """The Case that `run` would measure. Its data is saved if `save` names a place, and is then gone."""
    options = read_options(INPUTS, keywords)
    with Context(options, [_file_to_show(model)], guard=guard) as context:
        (loaded,) = context.models
        if options.study.save:  # What is saved must run, as what `run` ends up with does.
            context.preparer.try_when = "always"
        case = context.preparer.case(loaded, options, loaded.file.source)
        context.protect_sources(context.plan([case]))
        if options.study.save and not case.workload.error:
            _save(Path(options.study.save), case, loaded.inputs, context.guard)
    case.workload.file = ""
    case.workload.expected_file = ""
    return case
