"""`ortperf.Session`: opening a model, and the cold paths of the native binding."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn, Unpack

import numpy as np
from msgspec.structs import replace

from ortperf.errors import InputError, ModelError, UsageError, unknown_name
from ortperf.runtime._binding import SessionBase, call_keeping_float_mode, view_as_numpy
from ortperf.runtime.api import load_api
from ortperf.runtime.arrays import Array, Value, dtype_name, from_raw, numpy_dtype
from ortperf.runtime.libraries import find_library
from ortperf.runtime.native_session import FLUSH_DENORMALS, NativeSession, config_entries
from ortperf.runtime.options import resolve_options
from ortperf.runtime.port_specs import Labels, NodeArg, PortSpec, input_spec, node_arg, output_spec
from ortperf.runtime.ports import Port, fits, is_float, session_ports
from ortperf.runtime.values import read_value
from ortperf.runtime.zipmap import without_zipmap
from ortperf.schema.declaration import Keywords
from ortperf.schema.keywords import SessionKeywords
from ortperf.schema.options import SessionOptions
from ortperf.units import plural, shape_text

if TYPE_CHECKING:
    from onnx import ModelProto

    from ortperf.runtime._binding import Inputs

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
        if chosen.is_remote:
            raise UsageError("A Session runs in this process, so it takes no target.")
        for note in notes:
            warnings.warn(note, stacklevel=2)
        self._api = load_api(find_library(chosen.runtime))
        # Arrays live in CPU memory, so binding them to a device would make the same copies as a plain run.
        chosen = replace(chosen, io_binding=False)
        source, self._labels_by_output = without_zipmap(_path_or_bytes(model))
        self._native = call_keeping_float_mode(lambda: NativeSession(self._api, source, chosen))
        self.inputs = list(self._native.inputs)
        self.outputs = [_as_declared(port, self._labels_by_output.get(port.name)) for port in self._native.outputs]
        self.runtime_version = self._api.release
        self._initializers = session_ports(self._api, self._native.handle, "OverridableInitializer")
        self._feedable_ports = self._native.inputs + self._initializers
        names = tuple(port.name for port in self._feedable_ports)
        specs = [input_spec(port) for port in self._feedable_ports]
        flushes_denormals = config_entries(chosen).get(FLUSH_DENORMALS) == "1"
        self._attach(self._native, names, specs, flushes_denormals, may_call_python=bool(chosen.custom_ops))

    def get_inputs(self) -> list[NodeArg]:
        """As `InferenceSession.get_inputs`."""
        return [node_arg(port) for port in self.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """As `InferenceSession.get_outputs`."""
        return [node_arg(port) for port in self.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """As `InferenceSession.get_overridable_initializers`."""
        return [node_arg(port) for port in self._initializers]

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Session cannot be copied or pickled. Open one in each process.")

    # The native base class calls the methods below.

    def _output_specs(self, names: tuple[str, ...] | None) -> list[PortSpec]:
        """The specs of the named outputs, or of all of them if none is named."""
        port_by_name = {port.name: port for port in self._native.outputs}
        input_names = {port.name for port in self._feedable_ports}
        specs = []
        for name in names or port_by_name:
            if name not in port_by_name:
                raise unknown_name("output", str(name), port_by_name)
            specs.append(output_spec(port_by_name[name], name in input_names, self._labels_by_output.get(name, ())))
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

    def _convert_input(self, index: int, given: object) -> Value:
        """What was given, in a form that the native code takes. Raises TypeError if it does not suit the input."""
        if given is None:
            raise TypeError("it is missing")
        return _checked_value(self._feedable_ports[index], given)

    def _input_error(self, index: int, fault: Exception) -> InputError:
        port = self._feedable_ports[index]
        return InputError(f"The input '{port.name}' needs {port.type}{shape_text(port.shape)}: {fault}.")

    def _read_output(self, value: int) -> object:
        """Copies an output whose type the model does not declare."""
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


def _as_declared(port: Port, labels: Labels | None) -> Port:
    """The port as it was before its ZipMap was taken off."""
    if not labels:
        return port
    first_label, _ = labels[0]
    key_dtype = "string" if isinstance(first_label, str) else "int64"
    return Port(port.name, port.dtype, None, kind="sequence of maps", key_dtype=key_dtype)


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
    """What was given, as an array of the port's type and shape, in C order. Raises TypeError if it is not one."""
    array = _as_array(given, port.dtype)
    has_wrong_shape = port.kind == "tensor" and not fits(array.shape, port)
    if dtype_name(array) == port.dtype and not has_wrong_shape:
        return np.require(array, numpy_dtype(port.dtype), ["C_CONTIGUOUS", "ALIGNED"])
    if array.dtype == object and port.dtype != "string":
        raise TypeError(f"it was given {type(given).__name__}")
    raise TypeError(f"it was given {dtype_name(array)}{shape_text(array.shape)}")


def _as_array(given: object, dtype: str) -> Array:
    """Plain Python numbers take the type, unless it is a whole-number type that would change them.

    NumPy's own arrays and scalars are never cast.
    """
    if dtype == "string":
        return np.asarray(given, object if isinstance(given, list | tuple) else None)
    array = np.asarray(view_as_numpy(given))
    is_plain_python = isinstance(given, list | tuple | int | float) and not isinstance(given, np.generic)
    if not is_plain_python or array.dtype.kind not in _NUMBER_KINDS:
        return array
    converted = array.astype(numpy_dtype(dtype))
    if is_float(dtype) or (converted == array).all():
        return converted
    return array
