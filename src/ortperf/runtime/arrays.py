"""Converts between NumPy arrays and raw values."""

from __future__ import annotations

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


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype in ("string", "bool") or hasattr(np, dtype):
        return np.dtype(object if dtype == "string" else dtype)
    import ml_dtypes  # Slow to import, and seldom needed.

    scalar: type[np.generic] = getattr(ml_dtypes, dtype)
    return np.dtype(scalar)


def dtype_name(array: Array) -> str:
    return "string" if array.dtype.kind in "OSUT" else array.dtype.name


def _packed(array: Array, width: int) -> Array:
    """ml_dtypes gives each narrow element a byte; the runtime packs them, lowest bits first."""
    per_byte = 8 // width
    padded = np.zeros(-(-array.size // per_byte) * per_byte, np.uint8)
    padded[: array.size] = array.view(np.uint8) & (1 << width) - 1
    shifted = padded.reshape(-1, per_byte) << np.arange(0, 8, width, dtype=np.uint8)
    return np.asarray(np.bitwise_or.reduce(shifted, axis=1))


def _utf8(text: object) -> bytes:
    if isinstance(text, str):
        return text.encode(errors="surrogateescape")
    if isinstance(text, bytes):
        return bytes(text)
    raise TypeError(f"a string tensor cannot hold {type(text).__name__}")


def to_raw(value: Value, key_dtype: str = "", dtype: str = "") -> Raw:
    """`key_dtype` and `dtype` are the types of a map's keys and values, which a dict does not carry."""
    if value is None:
        return None
    if isinstance(value, list):
        return [to_raw(part, key_dtype, dtype) for part in value]
    if isinstance(value, dict):
        keys, values = np.array(list(value), numpy_dtype(key_dtype)), np.array([*value.values()], numpy_dtype(dtype))
        return to_raw(keys), to_raw(values)
    dtype = dtype_name(value)
    if dtype == "string":
        return RawTensor(dtype, value.shape, [_utf8(text) for text in value.flat])
    flat = np.ascontiguousarray(value, numpy_dtype(dtype)).reshape(-1)
    data = _packed(flat, bits(dtype)) if bits(dtype) < 8 else flat.view(np.uint8)
    return RawTensor(dtype, value.shape, data.data)


def from_raw(raw: Raw) -> Any:
    if raw is None:
        return None
    if isinstance(raw, list):
        return [from_raw(part) for part in raw]
    if isinstance(raw, tuple):
        return dict(zip(from_raw(raw[0]).tolist(), from_raw(raw[1]).tolist(), strict=True))
    if isinstance(raw.data, list):
        return np.array([text.decode(errors="surrogateescape") for text in raw.data], object).reshape(raw.shape)
    data, width = np.frombuffer(raw.data, np.uint8), bits(raw.dtype)
    if width < 8:
        spread = data[:, None] >> np.arange(0, 8, width, dtype=np.uint8) & (1 << width) - 1
        data = spread.astype(np.uint8).reshape(-1)[: element_count(raw.shape)]
    return data.view(numpy_dtype(raw.dtype)).reshape(raw.shape)


def read_arrays(path: str) -> list[dict[str, Value]]:
    return [{name: from_raw(raw) for name, raw in values.items()} for values in read_sets(path)]


def map_arrays(path: str) -> list[dict[str, Value]]:
    """As `read_arrays`, but the arrays are read-only views of the file."""
    return [{name: from_raw(raw) for name, raw in values.items()} for values in map_sets(path)]


def write_arrays(path: str, sets: list[dict[str, Value]], ports: list[Port]) -> None:
    types = {port.name: (port.key_dtype, port.dtype) for port in ports}
    write_sets(path, [{name: to_raw(value, *types.get(name, ())) for name, value in each.items()} for each in sets])
