"""`ortperf.Session`: opening a model, and the cold paths of the native binding."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from msgspec.structs import replace

from ortperf.errors import InputError, ModelError, unknown_name
from ortperf.runtime._binding import Core
from ortperf.runtime.api import encoded, load_api
from ortperf.runtime.arrays import Array, dtype_name, from_raw, numpy_dtype, to_raw
from ortperf.runtime.libraries import find_library
from ortperf.runtime.native_session import NativeSession
from ortperf.runtime.options import resolve_options
from ortperf.runtime.ports import ELEMENTS, Port, api_number, bits, fits, is_float, session_ports
from ortperf.runtime.values import create_value, read_value
from ortperf.schema.declaration import Keywords
from ortperf.schema.options import SessionOptions
from ortperf.units import plural, shape_text

if TYPE_CHECKING:
    from onnx import ModelProto

    from ortperf.runtime._binding import Inputs, Spec


def _is_plain(port: Port) -> bool:
    """Whether NumPy lays such a tensor out as the runtime does."""
    return port.kind == "tensor" and port.dtype in ELEMENTS and port.dtype != "string" and bits(port.dtype) >= 8


def _spec(port: Port, plain: bool) -> Spec:
    sizes = None if port.shape is None else [size if isinstance(size, int) else -1 for size in port.shape]
    return encoded(port.name), numpy_dtype(port.dtype) if plain else None, api_number(port.dtype) if plain else 0, sizes


def _tensor(port: Port, given: Any) -> Array:
    """An array is never cast. Plain Python numbers take the input's type, unless that would change whole numbers."""
    array = np.asarray(given, object if port.dtype == "string" and isinstance(given, list | tuple) else None)
    if (
        isinstance(given, list | tuple | int | float)
        and not isinstance(given, np.generic)
        and array.dtype.kind in "biuf"
    ):
        converted = array.astype(numpy_dtype(port.dtype))
        array = converted if port.dtype != "string" and (is_float(port.dtype) or (converted == array).all()) else array
    if dtype_name(array) != port.dtype or (port.kind == "tensor" and not fits(array.shape, port)):
        found = f"{dtype_name(array)}{shape_text(array.shape)}" if array.dtype != object else type(given).__name__
        raise TypeError(f"it was given {found}")
    return array


def _source(model: object) -> str | bytes:
    if isinstance(model, str | os.PathLike):
        if not os.path.isfile(model):
            raise ModelError(f"{os.fsdecode(model)} is not a file.")
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return bytes(model.SerializeToString())
    raise ModelError(f"A model is a path, bytes or a ModelProto, not {type(model).__name__}.")


class Session(Core):
    """A model, ready to run from any number of threads.

    The keywords are the Session options of the commands, with underscores: `Session("m.onnx", threads=1)`.
    """

    inputs: list[Port]
    outputs: list[Port]
    runtime_version: str

    def __init__(self, model: str | os.PathLike[str] | bytes | ModelProto, **options: Any) -> None:
        if hasattr(self, "_api"):
            raise RuntimeError("A Session is opened once.")
        keywords = Keywords(options)
        chosen, notes = resolve_options(keywords.take(SessionOptions))
        keywords.refuse_the_rest()
        for note in notes:
            warnings.warn(note, stacklevel=2)
        self._api = load_api(find_library(chosen.runtime))
        # Arrays live in CPU memory, so binding them to a device would make the same copies as a plain run.
        opened = NativeSession(self._api, _source(model), replace(chosen, io_binding=False))
        self.inputs, self.outputs, self.runtime_version = list(opened.inputs), list(opened.outputs), self._api.release
        self._opened = opened
        self._feedable = opened.inputs + session_ports(self._api, opened.handle, "OverridableInitializer")
        specs = [_spec(port, _is_plain(port)) for port in self._feedable]
        self._attach(opened, tuple(port.name for port in self._feedable), specs, len(opened.inputs))

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Session cannot be copied or pickled. Open one in each process.")

    def _output_specs(self, names: tuple[str, ...] | None) -> list[Spec]:
        ports = {port.name: port for port in self._opened.outputs}
        for name in names or ():
            if name not in ports:
                raise unknown_name("output", str(name), ports)
        return [_spec(ports[name], _is_plain(ports[name]) and not ports[name].optional) for name in names or ports]

    def _ordered(self, inputs: Inputs) -> list[Any]:
        """A value, or None, for each input and then each initializer that can be overridden."""
        names, required = [port.name for port in self._feedable], len(self._opened.inputs)
        if isinstance(inputs, Mapping):
            for name in inputs:
                if name not in names:
                    raise InputError(str(unknown_name("input", str(name), names)))
            return [inputs.get(name) for name in names]
        if not isinstance(inputs, Sequence) or isinstance(inputs, str | bytes):
            raise InputError(
                f"Give the inputs ({', '.join(names[:required])}) as a list or a dict, not as {type(inputs).__name__}."
            )
        if len(inputs) > len(names):
            raise InputError(
                f"The model has {plural(required, 'input')} ({', '.join(names[:required])}), and got {len(inputs)}."
            )
        return [*inputs, *[None] * (len(names) - len(inputs))]

    def _converted(self, index: int, given: Any) -> Array | int | None:
        """An array that can be passed as it is, a new runtime value, or None for an absent optional."""
        port = self._feedable[index]
        try:
            if given is None:
                if port.optional:
                    return None
                raise TypeError("it is missing")
            if port.kind == "tensor":
                given = _tensor(port, given)
                if _is_plain(port):
                    dtype = numpy_dtype(port.dtype)
                    return np.require(given, dtype, ["C", "A"]).view(dtype)
            elif not isinstance(given, dict if port.kind == "map" else list | tuple):
                raise TypeError(f"it was given {type(given).__name__}")
            elif port.kind != "map":
                given = [_tensor(port, part) if port.kind == "sequence" else dict(part) for part in given]
            return create_value(self._api, to_raw(given, port.key_dtype, port.dtype))
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"The input '{port.name}' needs {port.type}{shape_text(port.shape)}: {error}.") from None

    def _read(self, value: int) -> Any:
        return from_raw(read_value(self._api, value))

    def _refuse_1_1(self) -> NoReturn:
        inputs, outputs = (
            ", ".join(port.name for port in side) for side in (self._opened.inputs, self._opened.outputs)
        )
        raise InputError(f"run_1_1 needs one input and one output. This model has ({inputs}) and ({outputs}): use run.")
