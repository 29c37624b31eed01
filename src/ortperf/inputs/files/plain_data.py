"""Test data that can be copied to a worker as it is. This needs no NumPy, which would double a short command's time."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from google.protobuf.message import DecodeError

from ortperf.inputs.files.test_folders import note_on_sets, numbered_files, set_folders
from ortperf.model.load import Model
from ortperf.model.proto import pb
from ortperf.runtime.ports import BY_ONNX_NUMBER, Port, byte_count, fits, is_float
from ortperf.runtime.values import RawTensor
from ortperf.schema.plan import InputSize, Workload

if TYPE_CHECKING:
    from ortperf.runtime.values import Raw


class PlainData(NamedTuple):
    workload: Workload
    sets: "list[dict[str, Raw]]"
    expected: "list[dict[str, Raw]]"


class _NotPlain(Exception):
    """The data needs a cast, a note or an error, all of which source.py gives."""


def _read_tensor(file: Path, port: Port, is_input: bool) -> RawTensor:
    tensor = pb.TensorProto.FromString(file.read_bytes())
    shape = tuple(tensor.dims)
    data = tensor.raw_data
    is_for_port = port.reusable and tensor.name in ("", port.name) and fits(shape, port)
    has_type = BY_ONNX_NUMBER.get(tensor.data_type) == port.dtype != "string"
    if not is_for_port or not has_type or min(shape, default=1) < 1 or len(data) != byte_count(port.dtype, shape):
        raise _NotPlain
    # Zeros, and whole numbers that may be lengths or counts, can make a model skip its work.
    may_be_lengths = not is_float(port.dtype) and len(shape) < 2
    if is_input and (may_be_lengths or not any(data)):
        raise _NotPlain
    return RawTensor(port.dtype, shape, memoryview(data))


def _read_files(files: list[Path], ports: list[Port], are_inputs: bool) -> "dict[str, Raw]":
    if len(files) != len(ports):
        raise _NotPlain
    return {port.name: _read_tensor(file, port, are_inputs) for file, port in zip(files, ports, strict=True)}


def _sizes(sets: "list[dict[str, Raw]]") -> list[InputSize]:
    """One for each data set."""
    sizes = []
    for data_set in sets:
        tensors = {name: raw for name, raw in data_set.items() if isinstance(raw, RawTensor)}
        shapes = {name: list(tensor.shape) for name, tensor in tensors.items()}
        size_bytes = sum(byte_count(tensor.dtype, tensor.shape) for tensor in tensors.values())
        sizes.append(InputSize(inputs=shapes, size_bytes=size_bytes))
    return sizes


def read_plain_data(model: Model) -> PlainData | None:
    """The test data beside a model, if each file is a raw tensor that suits its port, and all sets are of one size."""
    folders = set_folders(model)
    names = [folder.name for folder in folders]
    data = PlainData(Workload(sets=len(names), set_names=names, notes=[note_on_sets(names)], plain=True), [], [])
    try:
        for folder in folders:
            input_files = numbered_files(folder, "input")
            output_files = numbered_files(folder, "output")
            data.sets.append(_read_files(input_files, model.inputs, are_inputs=True))
            data.expected.append(_read_files(output_files, model.outputs, are_inputs=False) if output_files else {})
            data.workload.read_files += [str(file.absolute()) for file in input_files + output_files]
    except (_NotPlain, DecodeError, OSError):
        return None
    sizes = _sizes(data.sets)
    if not sizes or any(size != sizes[0] for size in sizes):
        return None
    data.workload.sizes = sizes[:1]
    return data
