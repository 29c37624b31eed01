"""Values as raw buffers, to and from the runtime and the data file. No NumPy: see arrays.py for that."""

from __future__ import annotations

import ctypes
import marshal
import os

from ortperf.errors import InputError, RuntimeFailure
from ortperf.runtime.api import Api, pointers
from ortperf.runtime.ports import MAP, SEQUENCE, TENSOR, api_number, byte_count, element_count, tensor_layout


class RawTensor:
    """`data` is packed as the runtime stores it; for strings it is a list of UTF-8 texts."""

    __slots__ = ("data", "dtype", "shape")

    def __init__(self, dtype: str, shape: tuple[int, ...], data: memoryview | list[bytes]) -> None:
        self.dtype, self.shape, self.data = dtype, shape, data


TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeAlias

    # A list is a sequence, a pair is a map's keys and values, and None is an absent optional.
    Raw: TypeAlias = RawTensor | list["Raw"] | tuple["Raw", "Raw"] | None


def _create_tensor(api: Api, tensor: RawTensor, borrow: bool) -> int:
    layout = (ctypes.c_int64 * len(tensor.shape))(*tensor.shape), len(tensor.shape), api_number(tensor.dtype)
    data = tensor.data
    if borrow and isinstance(data, memoryview) and data.nbytes:
        start = ctypes.byref(ctypes.c_char.from_buffer(data))
        return api.new("CreateTensorWithDataAsOrtValue", api.cpu_memory, start, data.nbytes, *layout)
    value = api.new("CreateTensorAsOrtValue", api.allocator, *layout)
    if isinstance(data, list):
        for index, text in enumerate(data):
            ctypes.memmove(api.new("GetResizedStringTensorElementBuffer", value, index, len(text)), text, len(text))
    elif data.nbytes:
        ctypes.memmove(api.new("GetTensorMutableData", value), bytes(data), data.nbytes)
    return value


def create_value(api: Api, raw: Raw, borrow: bool = False) -> int:
    """A new runtime value. With `borrow`, tensors point into their buffers, which must outlive them."""
    if isinstance(raw, RawTensor):
        return _create_tensor(api, raw, borrow)
    if not raw:
        raise InputError("ONNX Runtime's C API cannot create an empty sequence")
    parts: list[int] = []
    try:
        parts.extend(create_value(api, part, borrow) for part in raw)
        return api.new("CreateValue", pointers(parts), len(parts), SEQUENCE if isinstance(raw, list) else MAP)
    finally:
        for part in parts:
            api.call("ReleaseValue", part)


def _read_tensor(api: Api, value: int, borrow: bool) -> RawTensor:
    info = api.new("GetTensorTypeAndShape", value)
    dtype, shape = tensor_layout(api, info)
    api.call("ReleaseTensorTypeAndShapeInfo", info)
    if dtype == "string":
        count, length = element_count(shape), api.new("GetStringTensorDataLength", value)
        content, starts = ctypes.create_string_buffer(length + 1), (ctypes.c_size_t * count)()
        api.call("GetStringTensorContent", value, content, length, starts, count)
        joined, edges = content.raw, [*starts, length]
        return RawTensor(dtype, shape, [joined[edges[index] : edges[index + 1]] for index in range(count)])
    size_bytes = byte_count(dtype, shape)
    if not size_bytes:
        return RawTensor(dtype, shape, memoryview(bytearray()))
    memory = (ctypes.c_char * size_bytes).from_address(api.new("GetTensorMutableData", value))
    return RawTensor(dtype, shape, memoryview(memory if borrow else bytearray(memory)))


def read_value(api: Api, value: int, borrow: bool = False) -> Raw:
    """Copies a runtime value that lies in CPU memory. With `borrow`, a numeric tensor is a view of the value."""
    if not value or not api.number("HasValue", value):
        return None
    kind = api.number("GetValueType", value)
    if kind == TENSOR:
        return _read_tensor(api, value, borrow)
    if kind not in (SEQUENCE, MAP):
        raise RuntimeFailure("Sparse and opaque values cannot be read.")
    parts = []
    for index in range(api.new("GetValueCount", value)):
        part = api.new("GetValue", value, index, api.allocator)
        parts.append(read_value(api, part))
        api.call("ReleaseValue", part)
    return parts if kind == SEQUENCE else (parts[0], parts[1])


TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


_ALIGNMENT = 64
_LENGTH_BYTES = 8  # The file ends with the length of its index.
_MARSHAL_VERSION = 2  # The newest whose bytes depend on the values alone, so that equal data has an equal hash.


def write_sets(path: str, sets: list[dict[str, Raw]]) -> None:
    with open(path, "wb") as file:

        def store(raw: Any) -> object:
            if not isinstance(raw, RawTensor):
                return raw and type(raw)(store(part) for part in raw)
            if isinstance(raw.data, list):
                return {"dtype": raw.dtype, "shape": raw.shape, "texts": raw.data}
            file.write(bytes(-file.tell() % _ALIGNMENT))
            return {"dtype": raw.dtype, "shape": raw.shape, "start": file.tell(), "length": file.write(raw.data)}

        index: Any = [{name: store(raw) for name, raw in values.items()} for values in sets]
        packed = marshal.dumps(index, _MARSHAL_VERSION)
        file.write(packed + len(packed).to_bytes(_LENGTH_BYTES, "little"))


def _restored(entry: Any, content: memoryview) -> Any:
    """The raw value that an entry of the index stands for."""
    if not isinstance(entry, dict):
        return entry and type(entry)(_restored(part, content) for part in entry)
    data = entry["texts"] if "texts" in entry else content[entry["start"] :][: entry["length"]]
    return RawTensor(entry["dtype"], entry["shape"], data)


def _parse(content: memoryview) -> list[dict[str, Raw]]:
    index_length = int.from_bytes(content[-_LENGTH_BYTES:], "little")
    index = marshal.loads(content[-_LENGTH_BYTES - index_length : -_LENGTH_BYTES])
    return [{name: _restored(entry, content) for name, entry in values.items()} for values in index]


def read_sets(path: str) -> list[dict[str, Raw]]:
    """Reads the whole file now. The tensors are views of one buffer, so the data is in memory once."""
    size = os.path.getsize(path)
    buffer = bytearray(size + _ALIGNMENT)
    skip = -ctypes.addressof(ctypes.c_char.from_buffer(buffer)) % _ALIGNMENT
    content = memoryview(buffer)[skip : skip + size]
    with open(path, "rb") as file:
        file.readinto(content)
    return _parse(content)


def map_sets(path: str) -> list[dict[str, Raw]]:
    """Maps the file. The tensors are read-only views, which the system reads as they are used and may drop again."""
    import mmap  # A worker never needs it.

    with open(path, "rb") as file:
        return _parse(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
