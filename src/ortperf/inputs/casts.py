"""Fits a user's value to a model's input: casts that lose at most float precision are made, and the rest refused."""

import numpy as np

from ortperf.errors import InputError
from ortperf.runtime.arrays import Array, Value, dtype_name, numpy_dtype
from ortperf.runtime.ports import Port, fits, is_float
from ortperf.units import shape_text

_KIND_NAMES = {list: "a sequence", dict: "a map", type(None): "nothing"}


def _can_be_cast(array: Array, dtype: str) -> bool:
    is_text = "string" in (dtype_name(array), dtype)
    is_time_or_record = array.dtype.kind in "mM" or bool(array.dtype.names)
    loses_imaginary_part = array.dtype.kind == "c" and "complex" not in dtype
    return not (is_text or is_time_or_record or loses_imaginary_part)


def cast(array: Array, dtype: str) -> Array | None:
    """The array in another type, or None if its values would change by more than a float's rounding."""
    if dtype_name(array) == dtype:
        return array
    if not _can_be_cast(array, dtype):
        return None
    target = numpy_dtype(dtype)
    if array.dtype.kind == "V" and dtype_name(array).startswith("void"):
        # NumPy saves bfloat16 and the other types of ml_dtypes as bare bytes.
        return array.view(target) if target.kind == "V" and target.itemsize == array.itemsize else None
    with np.errstate(all="ignore"):
        converted = array.astype(target)
        if is_float(dtype) or "complex" in dtype:
            unchanged = np.isfinite(converted) == np.isfinite(array)
        else:
            # Between signed and unsigned types a value can wrap round and back, so the sign is checked too.
            unchanged = (converted.astype(array.dtype) == array) & ((converted < 0) == (array < 0))
    return converted if unchanged.all() else None


def _holds_float_bits(array: Array, dtype: str) -> bool:
    """Older onnx packages saved the narrow float types as unsigned integers with the same bits."""
    is_narrow_float = dtype.startswith(("bfloat", "float8"))
    return is_narrow_float and array.dtype.kind == "u" and array.itemsize == numpy_dtype(dtype).itemsize


def _fit_tensor(array: Array, port: Port, source: str, notes: list[str]) -> Array:
    dtype = dtype_name(array)
    mismatch = (
        f"{source} holds {dtype}{shape_text(array.shape)}, "
        f"and the input '{port.name}' needs {port.dtype}{shape_text(port.shape)}"
    )
    # The runtime does not hold the parts of a sequence to the declared shape.
    if port.kind == "tensor" and port.shape is not None and not fits(array.shape, port):
        if array.ndim != len(port.shape):
            mismatch += f": rank {len(port.shape)}, not {array.ndim}"
        raise InputError(f"{mismatch}. Save it in that shape.")
    if _holds_float_bits(array, port.dtype):
        return array.view(numpy_dtype(port.dtype))
    converted = cast(array, port.dtype)
    if converted is None:
        raise InputError(f"{mismatch}. A cast would change its values: save it as {port.dtype}.")
    if dtype != port.dtype:
        notes.append(f"Cast {source} from {dtype} to {port.dtype} for the input '{port.name}'.")
    return converted


def fit(value: Value, port: Port, source: str, notes: list[str]) -> Value:
    """The value as the input needs it. Each cast adds to `notes`, and `source` names the value in messages."""
    if isinstance(value, np.ndarray) and port.kind == "tensor":
        return _fit_tensor(value, port, source, notes)
    if isinstance(value, list) and port.kind.startswith("sequence"):
        if not value:
            raise InputError(
                f"{source} holds an empty sequence for '{port.name}', which the runtime's C API cannot create."
            )
        if port.kind == "sequence of maps":
            return value
        return [_fit_tensor(part, port, source, notes) for part in value]
    if (value is None and port.optional) or (isinstance(value, dict) and port.kind == "map"):
        return value
    kind = _KIND_NAMES.get(type(value), "a tensor")
    raise InputError(f"{source} holds {kind}, and the input '{port.name}' needs {port.type}.")
