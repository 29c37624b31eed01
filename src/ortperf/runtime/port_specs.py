"""Describes a session's ports: to the native binding, and as onnxruntime's own Python package does."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ortperf.runtime.api import encoded
from ortperf.runtime.arrays import BYTE_BITS, numpy_dtype
from ortperf.runtime.ports import ELEMENTS, Dimension, Port, api_number, bits

Labels = tuple[tuple[int | str, int], ...]  # Each label of a ZipMap with its column, in the order of its dicts.

_UNKNOWN_SIZE = -1  # UNKNOWN in binding/ports.pxi.
_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}


class Storage(IntEnum):
    """How the runtime stores a tensor's elements. This enum and the next are also in binding/ports.pxi."""

    AS_NUMPY = 0
    PACKED = 1
    STRINGS = 2


class Container(IntEnum):
    TENSOR = 0
    SEQUENCE = 1
    MAP = 2
    SEQUENCE_OF_MAPS = 3
    LABELLED_ROWS = 4
    UNSUPPORTED = 5


_CONTAINER_OF_KIND = {
    "tensor": Container.TENSOR,
    "sequence": Container.SEQUENCE,
    "map": Container.MAP,
    "sequence of maps": Container.SEQUENCE_OF_MAPS,
}


class Element(NamedTuple):
    dtype: np.dtype[np.generic]
    api_number: int
    bits: int
    storage: Storage


class PortSpec(NamedTuple):
    name: bytes
    container: Container
    element: Element | None
    key: Element | None
    optional: bool
    sizes: list[int] | None
    can_preallocate: bool = False
    labels: Labels = ()


class NodeArg(NamedTuple):
    """An input or an output, as `InferenceSession.get_inputs` gives it."""

    name: str
    type: str  # Such as 'tensor(float)'.
    shape: list[Dimension]


def _element(dtype: str) -> Element | None:
    if dtype not in ELEMENTS:
        return None
    storage = Storage.PACKED if bits(dtype) < BYTE_BITS else Storage.AS_NUMPY
    return Element(
        numpy_dtype(dtype), api_number(dtype), bits(dtype), Storage.STRINGS if dtype == "string" else storage
    )


def input_spec(port: Port) -> PortSpec:
    element = _element(port.dtype)
    container = _CONTAINER_OF_KIND.get(port.kind, Container.UNSUPPORTED) if element else Container.UNSUPPORTED
    sizes = None
    if port.shape is not None:
        sizes = [size if isinstance(size, int) else _UNKNOWN_SIZE for size in port.shape]
    return PortSpec(encoded(port.name), container, element, _element(port.key_dtype), port.optional, sizes)


def output_spec(port: Port, is_also_input: bool, labels: Labels = ()) -> PortSpec:
    """The runtime hands an input through as an output, and would leave a preallocated array as it was."""
    spec = input_spec(port)
    if labels:
        return spec._replace(container=Container.LABELLED_ROWS, can_preallocate=True, labels=labels)
    is_plain = spec.element is not None and spec.element.storage == Storage.AS_NUMPY and port.reusable
    return spec._replace(can_preallocate=is_plain and not is_also_input)


def node_arg(port: Port) -> NodeArg:
    text = f"tensor({_ONNX_TYPE_NAMES.get(port.dtype, port.dtype.replace('_', ''))})"
    if port.key_dtype:
        text = f"map({port.key_dtype},{text})"
    if port.kind.startswith("sequence"):
        text = f"seq({text})"
    if port.optional:
        text = f"optional({text})"
    return NodeArg(port.name, text, list(port.shape or ()) if port.kind == "tensor" else [])
