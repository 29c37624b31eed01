"""Loads one ONNX Runtime library and calls its C API by name."""

from __future__ import annotations

import _thread
import ctypes
import os
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_void_p

from ortperf.errors import RuntimeFailure
from ortperf.runtime import _log
from ortperf.runtime.slots import COMPILE_SLOTS, NEWEST_VERSION, OLDEST_VERSION, SLOTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

_C_TYPES: dict[str, Any] = {
    "p": c_void_p,
    "s": c_void_p,
    "t": c_char_p,
    "i": c_int,
    "u": ctypes.c_uint32,
    "q": ctypes.c_int64,
    "z": c_size_t,
    "b": ctypes.c_bool,
    "v": None,
}
_LOG_WARNINGS = 2


def _function(address: int, signature: str) -> Any:
    return CFUNCTYPE(_C_TYPES[signature[0]], *(_C_TYPES[letter] for letter in signature[2:]))(address)


def _entry(table: int, index: int) -> int:
    return c_void_p.from_address(table + index * ctypes.sizeof(c_void_p)).value or 0


def text_at(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace")


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def pointers(addresses: Iterable[int]) -> ctypes.Array[c_void_p]:
    items = list(addresses)
    return (c_void_p * len(items))(*items)


def texts(words: Iterable[str]) -> ctypes.Array[c_char_p]:
    items = [encoded(word) for word in words]
    return (c_char_p * len(items))(*items)


def key_values(entries: Mapping[str, str]) -> tuple[object, object, int]:
    """The three arguments with which the C API takes a dictionary."""
    return texts(entries), texts(entries.values()), len(entries)


def _base(library: ctypes.CDLL) -> int:
    return int(CFUNCTYPE(c_void_p)(("OrtGetApiBase", library))())


def release_behind(library: ctypes.CDLL) -> str:
    """The version of the runtime that a library is, or links to."""
    return str(_function(_entry(_base(library), 1), "t:")().decode())


class Api:
    """One loaded runtime and its environment. Both live as long as the process."""

    def __init__(self, path: str, telemetry: bool) -> None:
        if not telemetry:
            os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Only this, before the library loads, stops all of it.
        self.path = path
        try:
            self.library = ctypes.CDLL(path)
            base = _base(self.library)
        except (OSError, AttributeError) as error:
            raise RuntimeFailure(f"{path} does not load as an ONNX Runtime library: {error}") from None
        self.release = release_behind(self.library)
        self.version = min(int(self.release.split(".")[1]), NEWEST_VERSION)
        if self.version < OLDEST_VERSION:
            raise RuntimeFailure(f"ONNX Runtime {self.release} is too old: install 1.{OLDEST_VERSION} or newer.")
        self._table: int = _function(_entry(base, 0), "p:u")(self.version)
        self._functions: dict[str, Any] = {}
        self.plugins: dict[str, str] = {}
        self.env = self.new("CreateEnvWithCustomLogger", _log.callback(), None, _LOG_WARNINGS, b"ortperf")
        if not telemetry:
            self.call("DisableTelemetryEvents", self.env)
        self.allocator = self.new("GetAllocatorWithDefaultOptions")
        self.cpu_memory = self.new("CreateCpuMemoryInfo", 0, 0)

    def has(self, name: str) -> bool:
        return SLOTS[name][1] <= self.version

    def address(self, name: str) -> int:
        index, version, _ = SLOTS.get(name) or COMPILE_SLOTS[name]
        if version > self.version:
            raise RuntimeFailure(
                f"This needs ONNX Runtime 1.{version} or newer ({name}); the one in use is {self.release}."
            )
        return _entry(self._table if name in SLOTS else self.call("GetCompileApi"), index)

    def function(self, name: str) -> Any:
        if name not in self._functions:
            self._functions[name] = _function(self.address(name), (SLOTS.get(name) or COMPILE_SLOTS[name])[2])
        return self._functions[name]

    def call(self, name: str, *arguments: object) -> Any:
        """Calls a function of the table. A failing status is raised."""
        signature = (SLOTS.get(name) or COMPILE_SLOTS[name])[2]
        returned = self.function(name)(*arguments)
        if signature[0] == "s" and returned:
            raise self.failure(returned)
        return returned

    def call_exported(self, symbol: str, signature: str, *arguments: object) -> None:
        """Calls a function that only some builds export, outside the table."""
        if not hasattr(self.library, symbol):
            raise RuntimeFailure(f"this build does not export {symbol}")
        status = _function(ctypes.cast(self.library[symbol], c_void_p).value or 0, signature)(*arguments)
        if status:
            raise self.failure(status)

    def new(self, name: str, *arguments: object) -> int:
        """Calls a function whose last argument receives a pointer or a size."""
        out = c_size_t()
        self.call(name, *arguments, byref(out))
        return out.value

    def number(self, name: str, *arguments: object) -> int:
        """Calls a function whose last argument receives an int or an enum."""
        out = c_int()
        self.call(name, *arguments, byref(out))
        return out.value

    def listing(self, name: str, *arguments: object) -> list[int]:
        """Calls a function whose last two arguments receive an array of pointers that it owns, and its length."""
        items = POINTER(c_void_p)()
        count = self.new(name, *arguments, byref(items))
        return [items[index] for index in range(count)]

    def allocated_text(self, name: str, *arguments: object) -> str:
        """Calls a function whose last two arguments are an allocator and the place for a string."""
        address = self.new(name, *arguments, self.allocator)
        text = ctypes.string_at(address).decode(errors="surrogateescape")
        self.call("AllocatorFree", self.allocator, address)
        return text

    def failure(self, status: int) -> RuntimeFailure:
        """Consumes a status."""
        message = self.call("GetErrorMessage", status).decode(errors="replace").strip()
        self.call("ReleaseStatus", status)
        return RuntimeFailure(message)


_loaded: dict[str, Api] = {}
_loading = _thread.allocate_lock()


def load_api(path: str, telemetry: bool = False) -> Api:
    with _loading:
        key = os.path.realpath(path)
        if key not in _loaded:
            _loaded[key] = Api(path, telemetry)
        return _loaded[key]
