"""Converts between NumPy arrays and raw values."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ortperf.runtime.ports import Port, bits, element_count
from ortperf.runtime.values import RawTensor, map_sets, read_sets, write_sets

if TYPE_CHECKING:
    from ortperf.runtime.values import Raw

Array: TypeAlias = NDArray[Any]
# A tensor, a sequence, a map, or an absent optional.
Value: TypeAlias = Array | list[Any] | dict[Any, Any] | None

BYTE_BITS = 8
_STRING_KINDS = "OSUT"  # NumPy's letters for objects, bytes, fixed-width text and variable-width text.


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype == "string":
        return np.dtype(object)
    if dtype == "bool" or hasattr(np, dtype):  # NumPy 1 has no `np.bool`.
        return np.dtype(dtype)
    import ml_dtypes  # Slow to import, and seldom needed.

    scalar_type: type[np.generic] = getattr(ml_dtypes, dtype)
    return np.dtype(scalar_type)


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy takes longer to name a type than to add up a small array."""
    return "string" if dtype.kind in _STRING_KINDS else dtype.name


def dtype_name(array: Array) -> str:
    return _name_of(array.dtype)


def to_raw(value: Value, key_dtype: str = "", dtype: str = "") -> Raw:
    """`key_dtype` and `dtype` are the types of a map's keys and values, which a dict does not carry."""
    if value is None:
        return None
    if isinstance(value, list):
        return [to_raw(part, key_dtype, dtype) for part in value]
    if isinstance(value, dict):
        keys = np.array(list(value), numpy_dtype(key_dtype))
        values = np.array(list(value.values()), numpy_dtype(dtype))
        return _to_raw_tensor(keys), _to_raw_tensor(values)
    return _to_raw_tensor(value)


def _to_raw_tensor(array: Array) -> RawTensor:
    dtype = dtype_name(array)
    if dtype == "string":
        return RawTensor(dtype, array.shape, [_utf8(text) for text in array.flat])
    flat = np.ascontiguousarray(array, numpy_dtype(dtype)).reshape(-1)
    array_bytes: Array = flat.view(np.uint8)
    if bits(dtype) < BYTE_BITS:
        array_bytes = _pack(array_bytes, bits(dtype))
    return RawTensor(dtype, array.shape, array_bytes.data)


def _utf8(text: object) -> bytes:
    if isinstance(text, str):
        return text.encode(errors="surrogateescape")
    if isinstance(text, bytes):
        return bytes(text)
    raise TypeError(f"a string tensor cannot hold {type(text).__name__}")


def from_raw(raw: Raw) -> Any:
    """The Value that a raw value stands for. Where it can be, an array is a view of the raw buffer."""
    if raw is None:
        return None
    if isinstance(raw, list):
        return [from_raw(part) for part in raw]
    if isinstance(raw, tuple):
        keys, values = raw
        return dict(zip(from_raw(keys).tolist(), from_raw(values).tolist(), strict=True))
    return _from_raw_tensor(raw)


def _from_raw_tensor(tensor: RawTensor) -> Array:
    if isinstance(tensor.data, list):
        texts = [text.decode(errors="surrogateescape") for text in tensor.data]
        return np.array(texts, object).reshape(tensor.shape)
    array_bytes: Array = np.frombuffer(tensor.data, np.uint8)
    if bits(tensor.dtype) < BYTE_BITS:
        array_bytes = _unpack(array_bytes, bits(tensor.dtype), element_count(tensor.shape))
    return array_bytes.view(numpy_dtype(tensor.dtype)).reshape(tensor.shape)


def _pack(elements: Array, width: int) -> Array:
    """ml_dtypes gives a byte to each element of fewer bits. The runtime packs them, lowest bits first."""
    per_byte = BYTE_BITS // width
    packed_size = (elements.size + per_byte - 1) // per_byte
    mask = (1 << width) - 1
    shifts = np.arange(0, BYTE_BITS, width, dtype=np.uint8)
    padded = np.zeros(packed_size * per_byte, np.uint8)
    padded[: elements.size] = elements & mask
    shifted = padded.reshape(packed_size, per_byte) << shifts
    return np.asarray(np.bitwise_or.reduce(shifted, axis=1))


def _unpack(packed: Array, width: int, count: int) -> Array:
    """The reverse of `_pack`, for `count` elements."""
    mask = (1 << width) - 1
    shifts = np.arange(0, BYTE_BITS, width, dtype=np.uint8)
    elements: Array = (packed[:, np.newaxis] >> shifts) & mask
    return elements.astype(np.uint8).reshape(-1)[:count]


def _to_raw_set(data_set: dict[str, Value], port_by_name: dict[str, Port]) -> dict[str, Raw]:
    raw_set = {}
    for name, value in data_set.items():
        port = port_by_name.get(name)
        raw_set[name] = to_raw(value, port.key_dtype, port.dtype) if port else to_raw(value)
    return raw_set


def read_arrays(path: str) -> list[dict[str, Value]]:
    """The data sets in a data file."""
    return [{name: from_raw(raw) for name, raw in data_set.items()} for data_set in read_sets(path)]


def map_arrays(path: str) -> list[dict[str, Value]]:
    """The file is read only as far as the arrays are."""
    return [{name: from_raw(raw) for name, raw in data_set.items()} for data_set in map_sets(path)]


def write_arrays(path: str, sets: list[dict[str, Value]], ports: list[Port]) -> None:
    """Writes a data file. The ports give the types of any maps."""
    port_by_name = {port.name: port for port in ports}
    write_sets(path, [_to_raw_set(data_set, port_by_name) for data_set in sets])


def size_bytes(value: Value) -> int:
    """Of a tensor or a sequence. Anything else counts as nothing."""
    if isinstance(value, list):
        return sum(map(size_bytes, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0
