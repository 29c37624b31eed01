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
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

# The letters of a signature, which slots.py explains.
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
_ALL_SLOTS = SLOTS | COMPILE_SLOTS

# The two entries of OrtApiBase.
_GET_API_INDEX = 0
_GET_VERSION_INDEX = 1

# Values of the C API's enums.
DEVICE_ALLOCATOR = 0
DEFAULT_MEMORY_TYPE = 0
_LOG_EVERYTHING = 0
_LOG_WARNINGS = 2

_api_by_path: dict[str, Api] = {}
_loading_lock = _thread.allocate_lock()


def text_at(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace")


def encoded(text: str) -> bytes:
    """UTF-8, in which a name that was not valid UTF-8 gets its original bytes back."""
    return text.encode(errors="surrogateescape")


def pointer_array(addresses: Iterable[int]) -> ctypes.Array[c_void_p]:
    items = list(addresses)
    return (c_void_p * len(items))(*items)


def text_array(texts: Iterable[str]) -> ctypes.Array[c_char_p]:
    items = [encoded(text) for text in texts]
    return (c_char_p * len(items))(*items)


def dict_arguments(entries: Mapping[str, str]) -> tuple[object, object, int]:
    """The keys, the values and their count: the three arguments with which the C API takes a dictionary."""
    return text_array(entries), text_array(entries.values()), len(entries)


def _function_at(address: int, signature: str) -> Callable[..., Any]:
    return_letter, _, argument_letters = signature.partition(":")
    argument_types = [_C_TYPES[letter] for letter in argument_letters]
    return CFUNCTYPE(_C_TYPES[return_letter], *argument_types)(address)


def _table_entry(table: int, index: int) -> int:
    return c_void_p.from_address(table + index * ctypes.sizeof(c_void_p)).value or 0


def _api_base(library: ctypes.CDLL) -> int:
    get_api_base = CFUNCTYPE(c_void_p)(("OrtGetApiBase", library))
    return int(get_api_base())


def _signature_of(name: str) -> str:
    _, _, signature = _ALL_SLOTS[name]
    return signature


def runtime_version_of(library: ctypes.CDLL) -> str:
    """The version of the runtime that a library is, or links to."""
    get_version = _function_at(_table_entry(_api_base(library), _GET_VERSION_INDEX), "t:")
    return str(get_version().decode())


class Api:
    """One loaded runtime and its environment. Both live as long as the process.

    `release` is the runtime's version, such as "1.24.4". `version` is that of the API in use, such as 24.
    """

    def __init__(self, path: str, telemetry: bool, verbose: bool) -> None:
        if not telemetry:
            os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Only this, before the library loads, stops all of it.
        self.path = path
        try:
            self.library = ctypes.CDLL(path)
            api_base = _api_base(self.library)
        except (OSError, AttributeError) as error:
            raise RuntimeFailure(f"{path} does not load as an ONNX Runtime library: {error}") from None
        self.release = runtime_version_of(self.library)
        minor_version = int(self.release.split(".")[1])
        self.version = min(minor_version, NEWEST_VERSION)
        if self.version < OLDEST_VERSION:
            raise RuntimeFailure(f"ONNX Runtime {self.release} is too old: install 1.{OLDEST_VERSION} or newer.")
        get_api = _function_at(_table_entry(api_base, _GET_API_INDEX), "p:u")
        self._table: int = get_api(self.version)
        self._functions: dict[str, Callable[..., Any]] = {}
        self.plugins: dict[str, str] = {}  # The library of each registered plugin, by its name.
        self.env = self._create_environment(verbose)
        if not telemetry:
            self.call("DisableTelemetryEvents", self.env)
        self.allocator = self.call_for_pointer("GetAllocatorWithDefaultOptions")
        self.cpu_memory = self.call_for_pointer("CreateCpuMemoryInfo", DEVICE_ALLOCATOR, DEFAULT_MEMORY_TYPE)

    def _create_environment(self, verbose: bool) -> int:
        if verbose:  # The runtime's own logger writes to standard error, in the form that scripts know.
            return self.call_for_pointer("CreateEnv", _LOG_EVERYTHING, b"Default")
        return self.call_for_pointer("CreateEnvWithCustomLogger", _log.callback(), None, _LOG_WARNINGS, b"ortperf")

    def has(self, name: str) -> bool:
        """Whether this runtime is new enough to have the function."""
        _, added_in, _ = _ALL_SLOTS[name]
        return added_in <= self.version

    def address(self, name: str) -> int:
        index, added_in, _ = _ALL_SLOTS[name]
        if added_in > self.version:
            raise RuntimeFailure(
                f"This needs ONNX Runtime 1.{added_in} or newer ({name}); the one in use is {self.release}."
            )
        table = self._table if name in SLOTS else self.call("GetCompileApi")
        return _table_entry(table, index)

    def function(self, name: str) -> Callable[..., Any]:
        if name not in self._functions:
            self._functions[name] = _function_at(self.address(name), _signature_of(name))
        return self._functions[name]

    def call(self, name: str, *arguments: object) -> Any:
        """Calls a function of the table. A failing status is raised."""
        returned = self.function(name)(*arguments)
        if returned and _signature_of(name).startswith("s"):
            raise self.failure(returned)
        return returned

    def call_exported(self, symbol: str, signature: str, *arguments: object) -> None:
        """Calls a function that only some builds export, outside the table."""
        if not hasattr(self.library, symbol):
            raise RuntimeFailure(f"this build does not export {symbol}")
        address = ctypes.cast(self.library[symbol], c_void_p).value or 0
        status = _function_at(address, signature)(*arguments)
        if status:
            raise self.failure(status)

    def call_for_pointer(self, name: str, *arguments: object) -> int:
        """Calls a function whose last argument receives a pointer or a size, and returns that."""
        result = c_size_t()
        self.call(name, *arguments, byref(result))
        return result.value

    def call_for_int(self, name: str, *arguments: object) -> int:
        """Calls a function whose last argument receives an int or an enum, and returns that."""
        result = c_int()
        self.call(name, *arguments, byref(result))
        return result.value

    def pointer_list(self, name: str, *arguments: object) -> list[int]:
        """Calls a function whose last two arguments receive an array of pointers that it owns, and its length."""
        items = POINTER(c_void_p)()
        count = self.call_for_pointer(name, *arguments, byref(items))
        return [items[index] for index in range(count)]

    def allocated_text(self, name: str, *arguments: object) -> str:
        """Calls a function whose last two arguments are an allocator and the place for a string."""
        address = self.call_for_pointer(name, *arguments, self.allocator)
        text = ctypes.string_at(address).decode(errors="surrogateescape")
        self.call("AllocatorFree", self.allocator, address)
        return text

    def failure(self, status: int) -> RuntimeFailure:
        """Releases a failing status, and returns the error to raise for it."""
        message = self.call("GetErrorMessage", status).decode(errors="replace").strip()
        self.call("ReleaseStatus", status)
        return RuntimeFailure(message)


def load_api(path: str, telemetry: bool = False, verbose: bool = False) -> Api:
    """Loads each library once. A later call returns the same Api, whatever its other arguments say."""
    with _loading_lock:
        real_path = os.path.realpath(path)
        if real_path not in _api_by_path:
            _api_by_path[real_path] = Api(path, telemetry, verbose)
        return _api_by_path[real_path]
