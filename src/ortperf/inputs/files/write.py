"""Inputs as files that other tools read. The same values give the same bytes."""

import io
import zipfile

import numpy as np

from ortperf.errors import InputError
from ortperf.runtime.arrays import Array, Value, dtype_name
from ortperf.runtime.ports import Port


def _in_numpy_type(array: Array) -> Array:
    """Text becomes Unicode and ml_dtypes' types float32, so that NumPy alone loads the array, without pickle."""
    dtype = dtype_name(array)
    if dtype == "string":
        return array.astype(str)
    if dtype == "bool" or hasattr(np, dtype):
        return array
    return array.astype(np.float32)


def npz_bytes(values: dict[str, Value]) -> bytes:
    """The content of an .npz file. Optional inputs that are absent are left out."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, value in values.items():
            if value is None:
                continue
            if not isinstance(value, np.ndarray):
                raise InputError(f"An .npz file cannot hold '{name}', a sequence or map. Save to a folder instead.")
            array = _in_numpy_type(value)
            entry = zipfile.ZipInfo(f"{name}.npy")  # Its date is a fixed one.
            with archive.open(entry, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)  # type: ignore[no-untyped-call,unused-ignore]
    return content.getvalue()


def message_bytes(value: Value, port: Port) -> bytes:
    """The content of a .pb file in a test-data folder."""
    from onnx import numpy_helper

    if port.optional:
        return bytes(numpy_helper.from_optional(value, port.name).SerializeToString())
    if isinstance(value, dict):
        entries = {}
        for key, item in value.items():
            encoded_key = key.encode() if isinstance(key, str) else key
            entries[encoded_key] = np.array(item, port.dtype)
        return bytes(numpy_helper.from_dict(entries, port.name).SerializeToString())
    if isinstance(value, list):
        return bytes(numpy_helper.from_list(value, port.name).SerializeToString())
    return bytes(numpy_helper.from_array(np.asarray(value), port.name).SerializeToString())
