"""Reads values from ONNX's protobuf messages."""

from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ortperf.errors import InputError
from ortperf.model.proto import pb
from ortperf.runtime.arrays import Array, Value, from_raw
from ortperf.runtime.ports import BY_ONNX_NUMBER, Port, byte_count
from ortperf.runtime.values import RawTensor

_LISTED = {
    "float32": "float_data",
    "float64": "double_data",
    "int32": "int32_data",
    "int64": "int64_data",
    "bool": "int32_data",
}


def tensor_value(tensor: pb.TensorProto) -> Array:
    """Raises ValueError if the data is absent or does not fill the shape."""
    dtype, shape = BY_ONNX_NUMBER.get(tensor.data_type), tuple(tensor.dims)
    if dtype is None or min(shape, default=0) < 0 or tensor.data_location == pb.TensorProto.EXTERNAL:
        raise ValueError("it has no known type and shape, or keeps its data in another file")
    if dtype == "string":
        return np.asarray(from_raw(RawTensor(dtype, shape, list(tensor.string_data))))
    if tensor.HasField("raw_data"):
        data = tensor.raw_data
        if len(data) != byte_count(dtype, shape):
            raise ValueError(f"its {len(data):,} bytes do not make {dtype}{list(shape)}")
        return np.asarray(from_raw(RawTensor(dtype, shape, memoryview(data))))
    if dtype in _LISTED:
        return np.array(getattr(tensor, _LISTED[dtype]), dtype).reshape(shape)
    from onnx import numpy_helper

    return numpy_helper.to_array(tensor)


def _map_value(message: Any) -> dict[Any, Any]:
    keys = [key.decode() for key in message.string_keys] or list(message.keys)
    return dict(zip(keys, (each.item() for each in _sequence_value(message.values)), strict=True))


def _sequence_value(message: Any) -> list[Any]:
    return [
        *map(tensor_value, message.tensor_values),
        *map(_sequence_value, message.sequence_values),
        *map(_map_value, message.map_values),
    ]


def _parse(content: bytes, port: Port) -> tuple[str, Value]:
    if port.kind == "tensor" and not port.optional:
        tensor = pb.TensorProto.FromString(content)
        return tensor.name, tensor_value(tensor)
    import onnx

    if port.optional:
        optional = onnx.OptionalProto.FromString(content)
        if optional.HasField("tensor_value"):
            return optional.name, tensor_value(optional.tensor_value)
        return optional.name, _sequence_value(optional.sequence_value) if optional.HasField("sequence_value") else None
    message = (onnx.MapProto if port.kind == "map" else onnx.SequenceProto).FromString(content)
    return message.name, _map_value(message) if port.kind == "map" else _sequence_value(message)


def _is_tensor(content: bytes) -> bool:

    try:
        tensor_value(pb.TensorProto.FromString(content))
    except (DecodeError, ValueError):
        return False
    return True


def read_message(path: Path, ports: list[Port], by_position: Port | None) -> tuple[str, Value]:
    """The name, or '', and the value in a .pb file. It does not say what kind it holds: the model's types do."""
    content, problem = path.read_bytes(), "it is empty"
    as_tensor = Port("", "unknown", None)
    kinds = {(port.kind, port.optional): port for port in [*ports, by_position or as_tensor]}
    readings = {}
    for kind, port in kinds.items():
        try:
            readings[kind] = _parse(content, port)
        except (DecodeError, ValueError) as error:
            problem = str(error)
    for port in ports:
        if readings.get((port.kind, port.optional), ("",))[0] == port.name:
            return readings[port.kind, port.optional]
    wanted = by_position or as_tensor
    if (wanted.kind != "tensor" or wanted.optional) and _is_tensor(content):
        return _parse(content, as_tensor)
    if (wanted.kind, wanted.optional) in readings:
        return readings[wanted.kind, wanted.optional]
    raise InputError(
        f"{path} does not hold an ONNX {wanted.kind}: {problem}. Save it with onnx.numpy_helper.from_array."
    )
