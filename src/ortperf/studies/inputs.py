"""Which inputs would be used, and why?"""

import os
from pathlib import Path
from typing import Any

from ortperf.errors import ResultFileError
from ortperf.files import check_writable, refuse_overwriting, scratch_folder, write_whole
from ortperf.inputs.write import message_bytes, npz_bytes
from ortperf.model.load import Source
from ortperf.runtime.arrays import Value, read_arrays
from ortperf.runtime.ports import Port
from ortperf.schema.plan import Case
from ortperf.studies.options import Options
from ortperf.studies.preparation import Preparer


def _files(target: Path, sets: list[dict[str, Value]], ports: list[Port]) -> dict[Path, bytes]:
    if target.suffix.lower() == ".npz":
        if len(sets) > 1:
            raise ResultFileError(f"An .npz file holds one data set, and there are {len(sets)}. Save to a folder.")
        return {target: npz_bytes(sets[0])}
    if target.suffix.lower() in (".npy", ".pb", ".json", ".onnx", ".ort") or target.is_file():
        raise ResultFileError(f"{target} cannot be written: --save takes an .npz file or a folder.")
    is_set = target.name.startswith("test_data") and target.name[-1].isdigit() and len(sets) == 1
    folders = [target] if is_set else [target / f"test_data_set_{index}" for index in range(len(sets))]
    for stale in (file for folder in folders for file in folder.glob("output*.pb")):
        raise ResultFileError(
            f"{stale.parent} holds expected outputs, which belong to other inputs. Save to another folder."
        )
    return {
        folder / f"input_{index}.pb": message_bytes(values.get(port.name), port)
        for folder, values in zip(folders, sets, strict=True)
        for index, port in enumerate(ports)
    }


def work_out_inputs(model: Source, save: str | None = None, **options: Any) -> Case:
    chosen = Options.read(options)
    with scratch_folder() as scratch:
        preparer = Preparer(scratch)
        read = preparer.model(model, chosen.session)
        case = preparer.case(read, chosen, os.fspath(model))
        if save and not case.workload.error:
            files = _files(Path(save), read_arrays(case.workload.file), read.inputs)
            refuse_overwriting(files, case.source_files())
            for path, content in files.items():
                if path.suffix == ".pb":
                    path.parent.mkdir(parents=True, exist_ok=True)
                check_writable(path)
                write_whole(path, content)
    return case
