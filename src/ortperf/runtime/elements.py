"""Tensor element types. ortperf calls each by its NumPy or ml_dtypes name."""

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
