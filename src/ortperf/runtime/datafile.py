"""The scratch file that carries data sets to a worker and outputs back: a small index, then aligned raw buffers."""

from __future__ import annotations

import ctypes
import marshal
import os

from ortperf.runtime.values import RawTensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ortperf.runtime.values import Raw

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
