"""A quick look at small outputs, without NumPy. It can only clear them: outputs.py judges all the rest."""

import math
from typing import TYPE_CHECKING, Literal

from ortperf.runtime.values import RawTensor
from ortperf.schema.options import Tolerance

if TYPE_CHECKING:
    from ortperf.runtime.values import Raw

_MOST_BYTES = 100_000  # For more, importing NumPy is quicker than a loop in Python.
_FLOAT_FORMATS: dict[str, Literal["f", "d"]] = {"float32": "f", "float64": "d"}
_EXACT_TYPES = ("int64", "int32", "uint8", "int8", "bool")


def _is_clear(output: "Raw", expected: "Raw", tolerance: Tolerance) -> bool:
    if not isinstance(output, RawTensor) or isinstance(output.data, list) or not 0 < output.data.nbytes <= _MOST_BYTES:
        return False
    expected = expected or output
    if not isinstance(expected, RawTensor) or isinstance(expected.data, list):
        return False
    if (output.dtype, output.shape) != (expected.dtype, expected.shape):
        return False
    if output.dtype not in _FLOAT_FORMATS:
        return output.dtype in _EXACT_TYPES and any(output.data) and output.data == expected.data
    numbers = output.data.cast(_FLOAT_FORMATS[output.dtype])
    wanted_numbers = expected.data.cast(_FLOAT_FORMATS[output.dtype])
    atol = tolerance.atol or 0
    rtol = tolerance.rtol or 0
    return any(numbers) and all(
        math.isfinite(wanted) and abs(number - wanted) <= atol + rtol * abs(wanted)
        for number, wanted in zip(numbers, wanted_numbers, strict=True)
    )


def passes_screen(outputs: "dict[str, Raw]", expected: "dict[str, Raw]", tolerance: Tolerance) -> bool:
    """Whether every output is small, finite, not all zeros, and within the tolerance of any expected one."""
    return all(_is_clear(output, expected.get(name), tolerance) for name, output in outputs.items())
