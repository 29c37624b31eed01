"""Fits a user's value to a model's input: casts that lose at most float precision are made, and the rest refused."""

import numpy as np

from ortperf.errors import InputError
from ortperf.runtime.arrays import Array, Value, dtype_name, numpy_dtype
from ortperf.runtime.ports import Port, fits, is_float
from ortperf.units import shape_text


def cast(array: Array, dtype: str) -> Array | None:
    """None if the values would change by more than a float's rounding."""
    found = dtype_name(array)
    if found == dtype:
        return array
    if (
        "string" in (found, dtype)
        or array.dtype.kind in "mM"
        or array.dtype.names
        or (array.dtype.kind == "c" and "complex" not in dtype)
    ):
        return None
    if array.dtype.kind == "V" and found.startswith("void"):
        # NumPy saves bfloat16 and its kin as bare bytes.
        return (
            array.view(numpy_dtype(dtype))
            if numpy_dtype(dtype).kind == "V" and numpy_dtype(dtype).itemsize == array.itemsize
            else None
        )
    with np.errstate(all="ignore"):
        converted = array.astype(numpy_dtype(dtype))
        if is_float(dtype) or "complex" in dtype:
            kept = np.isfinite(converted) == np.isfinite(array)
        else:
            kept = (converted.astype(array.dtype) == array) & ((converted < 0) == (array < 0))
    return converted if kept.all() else None


def _fit_tensor(array: Array, port: Port, source: str, notes: list[str]) -> Array:
    found = f"{dtype_name(array)}{shape_text(array.shape)}"
    needs = f"{source} holds {found}, and the input '{port.name}' needs {port.dtype}{shape_text(port.shape)}"
    # The runtime does not hold the parts of a sequence to the declared shape.
    if port.kind == "tensor" and not fits(array.shape, port):
        assert port.shape is not None
        ranks = f": rank {len(port.shape)}, not {array.ndim}" if array.ndim != len(port.shape) else ""
        raise InputError(f"{needs}{ranks}. Save it in that shape.")
    if (
        port.dtype.startswith(("bfloat", "float8"))
        and array.dtype.kind == "u"
        and array.itemsize == numpy_dtype(port.dtype).itemsize
    ):
        return array.view(numpy_dtype(port.dtype))  # Older onnx packages saved these as their bits.
    converted = cast(array, port.dtype)
    if converted is None:
        raise InputError(f"{needs}. A cast would change its values: save it as {port.dtype}.")
    if dtype_name(array) != port.dtype:
        notes.append(f"Cast {source} from {dtype_name(array)} to {port.dtype} for the input '{port.name}'.")
    return converted


def fit(value: Value, port: Port, source: str, notes: list[str]) -> Value:
    if isinstance(value, np.ndarray) and port.kind == "tensor":
        return _fit_tensor(value, port, source, notes)
    if isinstance(value, list) and port.kind.startswith("sequence"):
        if not value:
            raise InputError(
                f"{source} holds an empty sequence for '{port.name}', which the runtime's C API cannot create."
            )
        return [_fit_tensor(part, port, source, notes) for part in value] if port.kind == "sequence" else value
    if (value is None and port.optional) or (isinstance(value, dict) and port.kind == "map"):
        return value
    found = {list: "a sequence", dict: "a map", type(None): "nothing"}.get(type(value), "a tensor")
    raise InputError(f"{source} holds {found}, and the input '{port.name}' needs {port.type}.")
