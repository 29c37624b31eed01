"""A model's inputs and outputs: their names, element types and shapes."""

from __future__ import annotations

import ctypes

from ortperf.runtime.api import Api

# name: (number in an ONNX file, number in the C API, bits). The two numberings part above 23.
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
BY_ONNX_NUMBER = {numbers[0]: name for name, numbers in ELEMENTS.items()}
BY_API_NUMBER = {numbers[1]: name for name, numbers in ELEMENTS.items()}


def api_number(dtype: str) -> int:
    return ELEMENTS[dtype][1]


def bits(dtype: str) -> int:
    return ELEMENTS[dtype][2]


def element_count(shape: tuple[int, ...] | list[int]) -> int:
    count = 1
    for size in shape:
        count *= size
    return count


def byte_count(dtype: str, shape: tuple[int, ...] | list[int]) -> int:
    """The size of a tensor as the runtime packs it."""
    return (element_count(shape) * bits(dtype) + 7) // 8


def is_integer(dtype: str) -> bool:
    return "int" in dtype


def is_float(dtype: str) -> bool:
    return "float" in dtype


TENSOR, SEQUENCE, MAP, OPTIONAL = 1, 2, 3, 6

Dimension = int | str | None


class Port:
    """One input or output.

    `kind` is "tensor", "sequence", "map" or "sequence of maps"; `dtype` and `shape` are those of the tensors inside.
    A dimension is a size, a name or None, and `shape` is None where even the rank is unknown.
    """

    __slots__ = ("dtype", "key_dtype", "kind", "name", "optional", "shape")

    def __init__(
        self,
        name: str,
        dtype: str,
        shape: tuple[Dimension, ...] | None,
        kind: str = "tensor",
        optional: bool = False,
        key_dtype: str = "",
    ) -> None:
        self.name, self.dtype, self.shape = name, dtype, shape
        self.kind, self.optional, self.key_dtype = kind, optional, key_dtype

    def fields(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__slots__}

    @classmethod
    def from_fields(cls, fields: dict[str, object]) -> Port:
        """The reverse of `fields`, for a Port that has crossed a pipe."""
        port = cls("", "", None)
        for name, value in fields.items():
            setattr(port, name, value)
        return port

    @property
    def type(self) -> str:
        inner = f"map({self.key_dtype}, {self.dtype})" if self.key_dtype else self.dtype
        inner = f"sequence({inner})" if self.kind.startswith("sequence") else inner
        return f"optional({inner})" if self.optional else inner

    @property
    def reusable(self) -> bool:
        """Whether, as an output, one run's value can be written again by the next."""
        return self.kind == "tensor" and not self.optional

    def __repr__(self) -> str:
        return f"Port(name={self.name!r}, type={self.type!r}, shape={self.shape!r})"


def fits(shape: tuple[int, ...] | list[int], port: Port) -> bool:
    return port.shape is None or (
        len(shape) == len(port.shape)
        and all(size == wanted for size, wanted in zip(shape, port.shape, strict=True) if isinstance(wanted, int))
    )


def tensor_layout(api: Api, info: int) -> tuple[str, tuple[int, ...]]:
    """The element type and the sizes in a tensor's type information. A free size is -1."""
    rank = api.new("GetDimensionsCount", info)
    sizes = (ctypes.c_int64 * rank)()
    api.call("GetDimensions", info, sizes, rank)
    return BY_API_NUMBER.get(api.number("GetTensorElementType", info), "unknown"), tuple(sizes)


def _fill_tensor(api: Api, info: int, port: Port) -> None:
    port.dtype, sizes = tensor_layout(api, info)
    names = (ctypes.c_char_p * len(sizes))()
    api.call("GetSymbolicDimensions", info, names, len(sizes))
    # Older runtimes describe an unknown rank as they do a scalar, so there neither is taken for a scalar.
    if sizes or (api.has("TensorTypeAndShape_HasShape") and api.call("TensorTypeAndShape_HasShape", info)):
        port.shape = tuple(
            size if size >= 0 else (name or b"").decode(errors="replace") or None
            for size, name in zip(sizes, names, strict=True)
        )


def _fill(api: Api, info: int, port: Port) -> None:
    """Consumes the type information."""
    kind = api.number("GetOnnxTypeFromTypeInfo", info)
    if kind == TENSOR:
        _fill_tensor(api, api.new("CastTypeInfoToTensorInfo", info), port)
    elif kind == SEQUENCE:
        port.kind = "sequence"
        _fill(api, api.new("GetSequenceElementType", api.new("CastTypeInfoToSequenceTypeInfo", info)), port)
    elif kind == MAP:
        mapping = api.new("CastTypeInfoToMapTypeInfo", info)
        port.kind = "sequence of maps" if port.kind == "sequence" else "map"
        port.key_dtype = BY_API_NUMBER[api.number("GetMapKeyType", mapping)]
        _fill(api, api.new("GetMapValueType", mapping), port)
    elif kind == OPTIONAL:
        port.optional = True
        _fill(api, api.new("GetOptionalContainedTypeInfo", api.new("CastTypeInfoToOptionalTypeInfo", info)), port)
    else:
        port.kind = "unsupported"
    api.call("ReleaseTypeInfo", info)


def session_ports(api: Api, session: int, side: str) -> list[Port]:
    """`side` is "Input", "Output" or "OverridableInitializer"."""
    ports = []
    for index in range(api.new(f"SessionGet{side}Count", session)):
        ports.append(Port(api.allocated_text(f"SessionGet{side}Name", session, index), "unknown", None))
        _fill(api, api.new(f"SessionGet{side}TypeInfo", session, index), ports[-1])
    return ports
