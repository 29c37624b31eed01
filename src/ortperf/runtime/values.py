"""Values as raw buffers, to and from the runtime and the data file. No NumPy: see arrays.py for that.

A data file holds the bytes of its tensors, then an index in `marshal` format, then the length of that index.
"""

from __future__ import annotations

import ctypes
import marshal
import os
import sys

from ortperf.errors import InputError, RuntimeFailure, writing_scratch
from ortperf.runtime.api import Api, pointer_array
from ortperf.runtime.ports import MAP, SEQUENCE, TENSOR, api_number, byte_count, element_count, tensor_layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, BinaryIO, TypeAlias

    # A list is a sequence, a pair is a map's keys and values, and None is an absent optional.
    Raw: TypeAlias = "RawTensor | list[Raw] | tuple[Raw, Raw] | None"

_ALIGNMENT = 64  # Each tensor starts on a cache line, as those that the runtime allocates do.
_INDEX_LENGTH_BYTES = 8
_MARSHAL_VERSION = 2  # The newest whose bytes depend on the values alone, so that equal data has an equal hash.


class RawTensor:
    """`data` is packed as the runtime stores it; for strings it is a list of UTF-8 texts."""

    __slots__ = ("data", "dtype", "shape")

    def __init__(self, dtype: str, shape: tuple[int, ...], data: memoryview | list[bytes]) -> None:
        self.dtype = dtype
        self.shape = shape
        self.data = data


def create_value(api: Api, raw: Raw, borrow: bool = False) -> int:
    """A new runtime value. With `borrow`, tensors point into their buffers, which must outlive them."""
    if isinstance(raw, RawTensor):
        return _create_tensor(api, raw, borrow)
    if not raw:
        raise InputError("ONNX Runtime's C API cannot create an empty sequence")
    kind = SEQUENCE if isinstance(raw, list) else MAP
    part_values = []
    try:
        for part in raw:
            part_values.append(create_value(api, part, borrow))
        return api.call_for_pointer("CreateValue", pointer_array(part_values), len(part_values), kind)
    finally:
        for value in part_values:
            api.call("ReleaseValue", value)


def _create_tensor(api: Api, tensor: RawTensor, borrow: bool) -> int:
    rank = len(tensor.shape)
    sizes = (ctypes.c_int64 * rank)(*tensor.shape)
    element_type = api_number(tensor.dtype)
    data = tensor.data
    if borrow and isinstance(data, memoryview) and data.nbytes:
        start = ctypes.byref(ctypes.c_char.from_buffer(data))
        return api.call_for_pointer(
            "CreateTensorWithDataAsOrtValue", api.cpu_memory, start, data.nbytes, sizes, rank, element_type
        )
    value = api.call_for_pointer("CreateTensorAsOrtValue", api.allocator, sizes, rank, element_type)
    if isinstance(data, list):
        for index, text in enumerate(data):
            target = api.call_for_pointer("GetResizedStringTensorElementBuffer", value, index, len(text))
            ctypes.memmove(target, text, len(text))
    elif data.nbytes:
        ctypes.memmove(api.call_for_pointer("GetTensorMutableData", value), bytes(data), data.nbytes)
    return value


def read_value(api: Api, value: int, borrow: bool = False) -> Raw:
    """Copies a runtime value that lies in CPU memory. With `borrow`, a numeric tensor is a view of the value."""
    if not value or not api.call_for_int("HasValue", value):
        return None
    kind = api.call_for_int("GetValueType", value)
    if kind == TENSOR:
        return _read_tensor(api, value, borrow)
    if kind == SEQUENCE:
        return _read_parts(api, value)
    if kind == MAP:
        keys, values = _read_parts(api, value)
        return keys, values
    raise RuntimeFailure("Sparse and opaque values cannot be read.")


def _read_parts(api: Api, value: int) -> list[Raw]:
    parts = []
    for index in range(api.call_for_pointer("GetValueCount", value)):
        part_value = api.call_for_pointer("GetValue", value, index, api.allocator)
        parts.append(read_value(api, part_value))
        api.call("ReleaseValue", part_value)
    return parts


def type_and_shape(api: Api, value: int) -> tuple[str, list[int]]:
    """Of a tensor, wherever it lies."""
    tensor_info = api.call_for_pointer("GetTensorTypeAndShape", value)
    dtype, shape = tensor_layout(api, tensor_info)
    api.call("ReleaseTensorTypeAndShapeInfo", tensor_info)
    return dtype, list(shape)


def _read_tensor(api: Api, value: int, borrow: bool) -> RawTensor:
    dtype, sizes = type_and_shape(api, value)
    shape = tuple(sizes)
    if dtype == "string":
        return RawTensor(dtype, shape, _read_texts(api, value, element_count(shape)))
    size_bytes = byte_count(dtype, shape)
    if not size_bytes:
        return RawTensor(dtype, shape, memoryview(bytearray()))
    memory = (ctypes.c_char * size_bytes).from_address(api.call_for_pointer("GetTensorMutableData", value))
    return RawTensor(dtype, shape, memoryview(memory if borrow else bytearray(memory)))


def _read_texts(api: Api, value: int, count: int) -> list[bytes]:
    """The runtime gives a tensor's strings joined together, and the offset at which each starts."""
    total_bytes = api.call_for_pointer("GetStringTensorDataLength", value)
    buffer = ctypes.create_string_buffer(total_bytes + 1)
    starts = (ctypes.c_size_t * count)()
    api.call("GetStringTensorContent", value, buffer, total_bytes, starts, count)
    joined = buffer.raw
    offsets = [*starts, total_bytes]
    return [joined[offsets[index] : offsets[index + 1]] for index in range(count)]


def write_sets(path: str, sets: Iterable[dict[str, Raw]], most_bytes: int | None = None) -> int:
    """Writes a data file, and returns how many sets it holds. It takes no more of them once it has `most_bytes`."""
    with writing_scratch(path), open(path, "wb") as file:
        index = []
        for data_set in sets:
            index.append({name: _write_value(file, raw) for name, raw in data_set.items()})
            if most_bytes and file.tell() >= most_bytes:
                break
        index_bytes = marshal.dumps(index, _MARSHAL_VERSION)
        file.write(index_bytes + len(index_bytes).to_bytes(_INDEX_LENGTH_BYTES, "little"))
    return len(index)


def _write_value(file: BinaryIO, raw: Raw) -> Any:
    """Writes a value's bytes, and returns its entry in the index: the same structure, with a dict for each tensor."""
    if raw is None:
        return None
    if isinstance(raw, list):
        return [_write_value(file, part) for part in raw]
    if isinstance(raw, tuple):
        return tuple(_write_value(file, part) for part in raw)
    if isinstance(raw.data, list):
        return {"dtype": raw.dtype, "shape": raw.shape, "texts": raw.data}
    file.write(bytes(_padding_after(file.tell())))
    start = file.tell()
    length = file.write(raw.data)
    return {"dtype": raw.dtype, "shape": raw.shape, "start": start, "length": length}


def _padding_after(offset: int) -> int:
    """The number of bytes up to the next aligned offset."""
    return -offset % _ALIGNMENT


def read_sets(path: str) -> list[dict[str, Raw]]:
    """Reads a whole data file now. The tensors are views of one buffer, so the data is in memory once."""
    size_bytes = os.path.getsize(path)
    buffer = bytearray(size_bytes + _ALIGNMENT)
    start = _padding_after(ctypes.addressof(ctypes.c_char.from_buffer(buffer)))
    content = memoryview(buffer)[start : start + size_bytes]
    with open(path, "rb") as file:
        file.readinto(content)
    return _parse_sets(content)


def map_sets(path: str) -> list[dict[str, Raw]]:
    """Maps a data file. The tensors are read-only views, which the system reads as they are used and may drop again."""
    if sys.platform == "win32":  # A mapped file could not be removed while one of its tensors is in use.
        return read_sets(path)
    import mmap  # A worker never needs it.

    with open(path, "rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return _parse_sets(memoryview(mapping))


def _parse_sets(content: memoryview) -> list[dict[str, Raw]]:
    index_end = len(content) - _INDEX_LENGTH_BYTES
    index_length = int.from_bytes(content[index_end:], "little")
    index = marshal.loads(content[index_end - index_length : index_end])
    return [{name: _parse_value(entry, content) for name, entry in entries.items()} for entries in index]


def _parse_value(entry: Any, content: memoryview) -> Raw:
    """The value that an entry of the index stands for."""
    if entry is None:
        return None
    if isinstance(entry, list):
        return [_parse_value(part, content) for part in entry]
    if isinstance(entry, tuple):
        keys, values = entry
        return _parse_value(keys, content), _parse_value(values, content)
    if "texts" in entry:
        return RawTensor(entry["dtype"], entry["shape"], entry["texts"])
    start = entry["start"]
    return RawTensor(entry["dtype"], entry["shape"], content[start : start + entry["length"]])
