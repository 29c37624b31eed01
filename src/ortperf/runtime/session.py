"""`ortperf.Session`: opening a model, and the cold paths of the native binding."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn, Unpack

import numpy as np
from msgspec.structs import replace

from ortperf.errors import InputError, ModelError, unknown_name
from ortperf.runtime._binding import SessionBase
from ortperf.runtime.api import encoded, load_api
from ortperf.runtime.arrays import BYTE_BITS, Array, Value, dtype_name, from_raw, numpy_dtype, to_raw
from ortperf.runtime.libraries import find_library
from ortperf.runtime.native_session import NativeSession
from ortperf.runtime.options import resolve_options
from ortperf.runtime.ports import ELEMENTS, Port, api_number, bits, fits, is_float, session_ports
from ortperf.runtime.values import create_value, read_value
from ortperf.schema.declaration import Keywords
from ortperf.schema.keywords import SessionKeywords
from ortperf.schema.options import SessionOptions
from ortperf.units import plural, shape_text

if TYPE_CHECKING:
    from onnx import ModelProto

    from ortperf.runtime._binding import Inputs, PortSpec

_UNKNOWN_SIZE = -1  # UNKNOWN in _binding.pyx.
_NUMBER_KINDS = "biuf"  # NumPy's letters for booleans, signed and unsigned integers, and floats.


class Session(SessionBase):
    """A model, ready to run from any number of threads.

    The keywords are the Session options of the commands, with underscores: `Session("m.onnx", threads=1)`.
    """

    inputs: list[Port]
    outputs: list[Port]
    runtime_version: str

    def __init__(self, model: str | os.PathLike[str] | bytes | ModelProto, **options: Unpack[SessionKeywords]) -> None:
        if hasattr(self, "_api"):
            raise RuntimeError("A Session is opened once.")
        keywords = Keywords(options)
        chosen, notes = resolve_options(keywords.take(SessionOptions))
        keywords.refuse_the_rest()
        for note in notes:
            warnings.warn(note, stacklevel=2)
        self._api = load_api(find_library(chosen.runtime))
        # Arrays live in CPU memory, so binding them to a device would make the same copies as a plain run.
        self._native = NativeSession(self._api, _path_or_bytes(model), replace(chosen, io_binding=False))
        self.inputs = list(self._native.inputs)
        self.outputs = list(self._native.outputs)
        self.runtime_version = self._api.release
        initializers = session_ports(self._api, self._native.handle, "OverridableInitializer")
        self._feedable_ports = self._native.inputs + initializers
        names = tuple(port.name for port in self._feedable_ports)
        specs = [_port_spec(port, _has_numpy_layout(port)) for port in self._feedable_ports]
        self._attach(self._native, names, specs, required_count=len(self._native.inputs))

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Session cannot be copied or pickled. Open one in each process.")

    # The native base class calls the methods below.

    def _output_specs(self, names: tuple[str, ...] | None) -> list[PortSpec]:
        """The specs of the named outputs, or of all of them if none is named."""
        port_by_name = {port.name: port for port in self._native.outputs}
        specs = []
        for name in names or port_by_name:
            if name not in port_by_name:
                raise unknown_name("output", str(name), port_by_name)
            port = port_by_name[name]
            specs.append(_port_spec(port, _has_numpy_layout(port) and not port.optional))
        return specs

    def _order_inputs(self, inputs: Inputs) -> list[object]:
        """A value, or None, for each input and then each initializer that can be overridden."""
        names = [port.name for port in self._feedable_ports]
        if isinstance(inputs, Mapping):
            for name in inputs:
                if name not in names:
                    raise InputError(str(unknown_name("input", str(name), names)))
            return [inputs.get(name) for name in names]
        required = self._native.inputs
        if not isinstance(inputs, Sequence) or isinstance(inputs, str | bytes):
            raise InputError(
                f"Give the inputs ({_list_names(required)}) as a list or a dict, not as {type(inputs).__name__}."
            )
        if len(inputs) > len(names):
            raise InputError(
                f"The model has {plural(len(required), 'input')} ({_list_names(required)}), and got {len(inputs)}."
            )
        padding = [None] * (len(names) - len(inputs))
        return [*inputs, *padding]

    def _convert_input(self, index: int, given: object) -> Array | int | None:
        """An array that the runtime can read in place, a new runtime value, or None for an absent optional."""
        port = self._feedable_ports[index]
        try:
            if given is None:
                if port.optional:
                    return None
                raise TypeError("it is missing")
            if _has_numpy_layout(port):
                dtype = numpy_dtype(port.dtype)
                array = np.require(_checked_array(port, given), dtype, ["C_CONTIGUOUS", "ALIGNED"])
                return array.view(dtype)  # The native code compares types by identity.
            return create_value(self._api, to_raw(_checked_value(port, given), port.key_dtype, port.dtype))
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"The input '{port.name}' needs {port.type}{shape_text(port.shape)}: {error}.") from None

    def _read_output(self, value: int) -> object:
        """Copies an output that NumPy cannot view in place."""
        return from_raw(read_value(self._api, value))

    def _refuse_1_1(self) -> NoReturn:
        inputs = _list_names(self._native.inputs)
        outputs = _list_names(self._native.outputs)
        raise InputError(f"run_1_1 needs one input and one output. This model has ({inputs}) and ({outputs}): use run.")


def _path_or_bytes(model: object) -> str | bytes:
    if isinstance(model, str | os.PathLike):
        if not os.path.isfile(model):
            raise ModelError(f"{os.fsdecode(model)} is not a file.")
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return bytes(model.SerializeToString())
    raise ModelError(f"A model is a path, bytes or a ModelProto, not {type(model).__name__}.")


def _list_names(ports: list[Port]) -> str:
    return ", ".join(port.name for port in ports)


def _has_numpy_layout(port: Port) -> bool:
    """Whether the port is a tensor that NumPy lays out as the runtime does."""
    if port.kind != "tensor" or port.dtype not in ELEMENTS:
        return False
    return port.dtype != "string" and bits(port.dtype) >= BYTE_BITS


def _port_spec(port: Port, shares_memory: bool) -> PortSpec:
    """Describes a port to the native code, which handles it alone only if it `shares_memory` with an array."""
    sizes = None
    if port.shape is not None:
        sizes = [size if isinstance(size, int) else _UNKNOWN_SIZE for size in port.shape]
    if not shares_memory:
        return encoded(port.name), None, 0, sizes
    return encoded(port.name), numpy_dtype(port.dtype), api_number(port.dtype), sizes


def _checked_value(port: Port, given: object) -> Value:
    """What was given, as a value of the port's kind. Raises TypeError if it is not one."""
    if port.kind == "tensor":
        return _checked_array(port, given)
    if port.kind == "map":
        if isinstance(given, dict):
            return given
    elif isinstance(given, list | tuple):
        if port.kind == "sequence":
            return [_checked_array(port, part) for part in given]
        return [dict(part) for part in given]
    raise TypeError(f"it was given {type(given).__name__}")


def _checked_array(port: Port, given: object) -> Array:
    """What was given, as an array of the port's type and shape. Raises TypeError if it is not one."""
    array = _as_array(given, port.dtype)
    has_wrong_shape = port.kind == "tensor" and not fits(array.shape, port)
    if dtype_name(array) == port.dtype and not has_wrong_shape:
        return array
    if array.dtype == object:
        raise TypeError(f"it was given {type(given).__name__}")
    raise TypeError(f"it was given {dtype_name(array)}{shape_text(array.shape)}")


def _as_array(given: object, dtype: str) -> Array:
    """Plain Python numbers take the type, unless it is a whole-number type that would change them.

    NumPy's own arrays and scalars are never cast.
    """
    if dtype == "string":
        return np.asarray(given, object if isinstance(given, list | tuple) else None)
    array = np.asarray(given)
    is_plain_python = isinstance(given, list | tuple | int | float) and not isinstance(given, np.generic)
    if not is_plain_python or array.dtype.kind not in _NUMBER_KINDS:
        return array
    converted = array.astype(numpy_dtype(dtype))
    if is_float(dtype) or (converted == array).all():
        return converted
    return array
