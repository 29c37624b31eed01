"""A model's inputs and outputs: their names, element types and shapes."""

from __future__ import annotations

import ctypes

from ortperf.runtime.api import Api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# name: (number in an ONNX file, number in the C API, bits). The two numberings differ above 23.
ELEMENTS: dict[str, tuple[int, int, int]] = {
    "float32": (1, 1, 32),
    "uint8": (2, 2, 8),
    "int8": (3, 3, 8),
    "uint16": (4, 4, 16),
    "int16": (5, 5, 16),
    "int32": (6, 6, 32),
    "int64": (7, 7, 64),
    "string": (8, 8, 64),
    "bool": (9, 9, 8),
    "float16": (10, 10, 16),
    "float64": (11, 11, 64),
    "uint32": (12, 12, 32),
    "uint64": (13, 13, 64),
    "complex64": (14, 14, 64),
    "complex128": (15, 15, 128),
    "bfloat16": (16, 16, 16),
    "float8_e4m3fn": (17, 17, 8),
    "float8_e4m3fnuz": (18, 18, 8),
    "float8_e5m2": (19, 19, 8),
    "float8_e5m2fnuz": (20, 20, 8),
    "uint4": (21, 21, 4),
    "int4": (22, 22, 4),
    "float4_e2m1fn": (23, 23, 4),
    "float8_e8m0fnu": (24, 26, 8),
    "uint2": (25, 24, 2),
    "int2": (26, 25, 2),
}
BY_ONNX_NUMBER = {number: dtype for dtype, (number, _, _) in ELEMENTS.items()}
_BY_API_NUMBER = {number: dtype for dtype, (_, number, _) in ELEMENTS.items()}

# The C API's numbers for the kinds of value.
TENSOR = 1
SEQUENCE = 2
MAP = 3
OPTIONAL = 6

Dimension = int | str | None


class Port:
    """One input or output.

    `kind` is "tensor", "sequence", "map" or "sequence of maps"; `dtype` and `shape` are those of the tensors inside.
    A dimension is a size, a name or None, and `shape` is None where even the rank is unknown.
    """

    name: str
    dtype: str
    shape: tuple[Dimension, ...] | None
    kind: str
    optional: bool
    key_dtype: str

    def __init__(
        self,
        name: str,
        dtype: str,
        shape: tuple[Dimension, ...] | None,
        kind: str = "tensor",
        optional: bool = False,
        key_dtype: str = "",
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.kind = kind
        self.optional = optional
        self.key_dtype = key_dtype

    @property
    def type(self) -> str:
        """Such as 'float32' or 'sequence(map(int64, float32))'."""
        text = self.dtype
        if self.key_dtype:
            text = f"map({self.key_dtype}, {text})"
        if self.kind.startswith("sequence"):
            text = f"sequence({text})"
        if self.optional:
            text = f"optional({text})"
        return text

    @property
    def reusable(self) -> bool:
        """Whether, as an output, one run's value can be written again by the next."""
        return self.kind == "tensor" and not self.optional

    def __repr__(self) -> str:
        return f"Port(name={self.name!r}, type={self.type!r}, shape={self.shape!r})"


def api_number(dtype: str) -> int:
    """The C API's number for an element type."""
    _, number, _ = ELEMENTS[dtype]
    return number


def bits(dtype: str) -> int:
    """The width of one element."""
    _, _, width = ELEMENTS[dtype]
    return width


def is_integer(dtype: str) -> bool:
    return "int" in dtype


def is_float(dtype: str) -> bool:
    return "float" in dtype


def element_count(shape: Sequence[int]) -> int:
    count = 1
    for size in shape:
        count *= size
    return count


def byte_count(dtype: str, shape: Sequence[int]) -> int:
    """The size of a tensor as the runtime packs it, rounded up to whole bytes."""
    return (element_count(shape) * bits(dtype) + 7) // 8


def fits(shape: Sequence[int], port: Port) -> bool:
    """Whether a shape has the rank and the fixed sizes that the port declares."""
    if port.shape is None:
        return True
    if len(shape) != len(port.shape):
        return False
    return all(size == declared for size, declared in zip(shape, port.shape, strict=True) if isinstance(declared, int))


def tensor_layout(api: Api, tensor_info: int) -> tuple[str, tuple[int, ...]]:
    """The element type and the sizes in a tensor's type information. A free size is -1."""
    rank = api.call_for_pointer("GetDimensionsCount", tensor_info)
    sizes = (ctypes.c_int64 * rank)()
    api.call("GetDimensions", tensor_info, sizes, rank)
    dtype = _BY_API_NUMBER.get(api.call_for_int("GetTensorElementType", tensor_info), "unknown")
    return dtype, tuple(sizes)


def _dimension(size: int, name: bytes | None) -> Dimension:
    if size >= 0:
        return size
    return name.decode(errors="replace") if name else None


def _is_scalar(api: Api, tensor_info: int) -> bool:
    """For a tensor with no dimensions. Older runtimes cannot tell a scalar from an unknown rank, so it is unknown."""
    return api.has("TensorTypeAndShape_HasShape") and bool(api.call("TensorTypeAndShape_HasShape", tensor_info))


def _read_tensor_type(api: Api, tensor_info: int, port: Port) -> None:
    port.dtype, sizes = tensor_layout(api, tensor_info)
    names = (ctypes.c_char_p * len(sizes))()
    api.call("GetSymbolicDimensions", tensor_info, names, len(sizes))
    if sizes or _is_scalar(api, tensor_info):
        port.shape = tuple(_dimension(size, name) for size, name in zip(sizes, names, strict=True))


def _read_type(api: Api, type_info: int, port: Port) -> None:
    """Fills in the port from the type information, from the outermost type inwards. Releases `type_info`."""
    kind = api.call_for_int("GetOnnxTypeFromTypeInfo", type_info)
    if kind == TENSOR:
        _read_tensor_type(api, api.call_for_pointer("CastTypeInfoToTensorInfo", type_info), port)
    elif kind == SEQUENCE:
        port.kind = "sequence"
        sequence_info = api.call_for_pointer("CastTypeInfoToSequenceTypeInfo", type_info)
        _read_type(api, api.call_for_pointer("GetSequenceElementType", sequence_info), port)
    elif kind == MAP:
        port.kind = "sequence of maps" if port.kind == "sequence" else "map"
        map_info = api.call_for_pointer("CastTypeInfoToMapTypeInfo", type_info)
        port.key_dtype = _BY_API_NUMBER[api.call_for_int("GetMapKeyType", map_info)]
        _read_type(api, api.call_for_pointer("GetMapValueType", map_info), port)
    elif kind == OPTIONAL:
        port.optional = True
        optional_info = api.call_for_pointer("CastTypeInfoToOptionalTypeInfo", type_info)
        _read_type(api, api.call_for_pointer("GetOptionalContainedTypeInfo", optional_info), port)
    else:
        port.kind = "unsupported"
    api.call("ReleaseTypeInfo", type_info)


def session_ports(api: Api, session: int, side: str) -> list[Port]:
    """Asks a session for its ports. `side` is "Input", "Output" or "OverridableInitializer"."""
    ports = []
    for index in range(api.call_for_pointer(f"SessionGet{side}Count", session)):
        name = api.allocated_text(f"SessionGet{side}Name", session, index)
        port = Port(name, dtype="unknown", shape=None)
        _read_type(api, api.call_for_pointer(f"SessionGet{side}TypeInfo", session, index), port)
        ports.append(port)
    return ports
