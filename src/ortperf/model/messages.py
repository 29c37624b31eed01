"""Reads values from ONNX's protobuf messages."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from ortperf.errors import InputError
from ortperf.model.proto import pb
from ortperf.runtime.arrays import Array, Value, from_raw
from ortperf.runtime.ports import BY_ONNX_NUMBER, Port, byte_count
from ortperf.runtime.values import RawTensor

if TYPE_CHECKING:  # The onnx package is slow to import, so only the rarer messages import it.
    from onnx import MapProto, SequenceProto

# Where the common types keep their numbers in a tensor that has no raw data.
_NUMBER_FIELDS = {
    "float32": "float_data",
    "float64": "double_data",
    "int32": "int32_data",
    "int64": "int64_data",
    "bool": "int32_data",
}


class NamedValue(NamedTuple):
    name: str  # Empty if the message has none.
    value: Value


def tensor_value(tensor: pb.TensorProto) -> Array:
    """Raises ValueError if the data is absent or does not fill the shape."""
    dtype = BY_ONNX_NUMBER.get(tensor.data_type)
    shape = tuple(tensor.dims)
    if dtype is None or min(shape, default=0) < 0 or tensor.data_location == pb.TensorProto.EXTERNAL:
        raise ValueError("it has no known type and shape, or keeps its data in another file")
    if dtype == "string":
        return np.asarray(from_raw(RawTensor(dtype, shape, list(tensor.string_data))))
    if tensor.HasField("raw_data"):
        data = tensor.raw_data
        if len(data) != byte_count(dtype, shape):
            raise ValueError(f"its {len(data):,} bytes do not make {dtype}{list(shape)}")
        return np.asarray(from_raw(RawTensor(dtype, shape, memoryview(data))))
    if dtype in _NUMBER_FIELDS:
        return np.array(getattr(tensor, _NUMBER_FIELDS[dtype]), dtype).reshape(shape)
    from onnx import numpy_helper

    return numpy_helper.to_array(tensor)


def _map_value(message: "MapProto") -> Value:
    keys = [key.decode() for key in message.string_keys] or list(message.keys)
    values = [value.item() for value in _sequence_value(message.values)]
    return dict(zip(keys, values, strict=True))


def _sequence_value(message: "SequenceProto") -> list[Any]:
    return [
        *map(tensor_value, message.tensor_values),
        *map(_sequence_value, message.sequence_values),
        *map(_map_value, message.map_values),
    ]


def _message_kind(port: Port | None) -> str:
    """Which message holds a port's value: "optional", or else the port's own kind."""
    if port is None:
        return "tensor"
    return "optional" if port.optional else port.kind


def _parse(content: bytes, kind: str) -> NamedValue:
    if kind == "tensor":
        tensor = pb.TensorProto.FromString(content)
        return NamedValue(tensor.name, tensor_value(tensor))
    import onnx

    if kind == "optional":
        optional = onnx.OptionalProto.FromString(content)
        if optional.HasField("tensor_value"):
            return NamedValue(optional.name, tensor_value(optional.tensor_value))
        if optional.HasField("sequence_value"):
            return NamedValue(optional.name, _sequence_value(optional.sequence_value))
        return NamedValue(optional.name, None)
    if kind == "map":
        mapping = onnx.MapProto.FromString(content)
        return NamedValue(mapping.name, _map_value(mapping))
    sequence = onnx.SequenceProto.FromString(content)
    return NamedValue(sequence.name, _sequence_value(sequence))


def read_message(path: Path, ports: list[Port], by_position: Port | None) -> NamedValue:
    """The value in a .pb file, which is for the port that it names, or else for the port `by_position`.

    A file does not say what kind of message it holds, so it is read as each kind that the ports have.
    """
    content = path.read_bytes()
    problem = "it is empty"
    readings: dict[str, NamedValue] = {}
    for kind in dict.fromkeys(map(_message_kind, [*ports, by_position])):
        try:
            readings[kind] = _parse(content, kind)
        except (DecodeError, ValueError) as error:
            problem = str(error)
    for port in ports:
        reading = readings.get(_message_kind(port))
        if reading and reading.name == port.name:
            return reading
    expected_kind = _message_kind(by_position)
    if expected_kind != "tensor":
        with contextlib.suppress(DecodeError, ValueError):  # A tensor's bytes can also pass for another message.
            return _parse(content, "tensor")
    if expected_kind in readings:
        return readings[expected_kind]
    needed = by_position.kind if by_position else "tensor"
    raise InputError(f"{path} does not hold an ONNX {needed}: {problem}. Save it with onnx.numpy_helper.from_array.")
