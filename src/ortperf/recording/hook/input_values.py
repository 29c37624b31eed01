"""The values that a program feeds: their shapes, and a file that holds them."""

from __future__ import annotations

import ctypes
import json
import math
import zipfile
from typing import Any

import numpy as np

# By ONNX's number, as IO binding takes it.
_DTYPES = {
    1: "f4",
    2: "u1",
    3: "i1",
    4: "u2",
    5: "i2",
    6: "i4",
    7: "i8",
    9: "?",
    10: "f2",
    11: "f8",
    12: "u4",
    13: "u8",
}


class BoundBuffer:
    """An input that was bound by its address."""

    def __init__(self, device: str, element_type: Any, shape: Any, address: int) -> None:
        self.shape = tuple(map(int, shape))
        self._device = device
        self._element_type = element_type
        self._address = address

    def numpy(self) -> Any:
        if self._device != "cpu":
            raise ValueError(f"an input is bound by its address on {self._device}")
        is_number = isinstance(self._element_type, int)
        dtype = np.dtype(_DTYPES[self._element_type] if is_number else self._element_type)
        content = ctypes.string_at(self._address, math.prod(self.shape) * dtype.itemsize)
        return np.frombuffer(content, dtype).reshape(self.shape)


def shape_of(value: Any) -> tuple[int, ...]:
    """Of a list, as its first items show it."""
    if isinstance(value, (list, tuple)):
        return (len(value), *shape_of(value[0])) if value else (0,)
    shape = getattr(value, "shape", ())
    return tuple(shape() if callable(shape) else shape)


def _as_array(value: Any) -> Any:
    """Lists and maps stay as they are."""
    if hasattr(value, "numpy"):
        value = value.numpy()
    if isinstance(value, np.ndarray) and value.dtype.kind in "OS":
        texts = [item.decode() if isinstance(item, bytes) else item for item in value.flat]
        return np.array(texts, str).reshape(value.shape)
    return value


def write_inputs(path: str, inputs: dict[str, Any]) -> str:
    """Returns the suffix that suits the file. Only the model's own types tell a list of numbers from a sequence."""
    values = {name: _as_array(value) for name, value in inputs.items() if value is not None}
    if not all(isinstance(value, np.ndarray) for value in values.values()):
        with open(path, "w", encoding="utf-8") as file:
            json.dump(values, file, default=lambda value: _as_array(value).tolist())
        return ".json"
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in values.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return ".npz"
