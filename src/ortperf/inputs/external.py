"""The files that hold a model's weights outside it."""

import os
from pathlib import Path, PurePosixPath, PureWindowsPath

from ortperf.errors import ModelError
from ortperf.inputs.graph import all_tensors
from ortperf.inputs.proto import pb
from ortperf.runtime.elements import BY_ONNX_NUMBER, byte_count


def external_needs(model: pb.ModelProto, path: Path) -> dict[str, int]:
    """Each file's name, relative to the model's folder, and the size that it must have at least."""
    needs: dict[str, int] = {}
    for tensor in all_tensors(model):
        if tensor.data_location != pb.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        name = os.fsdecode(entries.get("location", "").encode())
        windows = PureWindowsPath(name)
        if (
            not name
            or "\0" in name
            or windows.anchor
            or PurePosixPath(os.path.normpath(windows.as_posix())).parts[:1] == ("..",)
        ):
            raise ModelError(
                f"{path} keeps '{tensor.name}' in '{name}', outside its own folder, which ortperf never reads. "
                "Save the model again with its external data beside it."
            )
        try:
            length = int(entries.get("length") or byte_count(BY_ONNX_NUMBER[tensor.data_type], list(tensor.dims)))
            needs[name] = max(needs.get(name, 0), int(entries.get("offset") or 0) + length)
        except (KeyError, ValueError):
            raise ModelError(f"{path} is damaged: the external data of '{tensor.name}' has no valid place.") from None
    return needs


def check_external(path: Path, needs: dict[str, int]) -> None:
    # In a download cache the model is itself a link into a store, and its data lies in that store too.
    homes = path.parent.resolve(), path.resolve().parent
    for name, size_bytes in needs.items():
        file = path.parent / name
        if not file.is_file():
            raise ModelError(f"The external data file {file} is missing. Copy it beside {path.name}.")
        if not any(file.resolve().is_relative_to(home) for home in homes):
            raise ModelError(
                f"The external data file {file} links outside the model's folder, which ortperf never reads. "
                f"Copy it beside {path.name}."
            )
        if (found := file.stat().st_size) < size_bytes:
            raise ModelError(
                f"The external data file {file} is short: it has {found:,} bytes, and the model needs {size_bytes:,}. "
                "Download it again ('git lfs pull' in a Git clone)."
            )
