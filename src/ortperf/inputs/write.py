"""Inputs as files that other tools read. The same values give the same bytes."""

import io
import zipfile

import numpy as np

from ortperf.errors import InputError
from ortperf.runtime.arrays import Value, dtype_name
from ortperf.runtime.ports import Port


def npz_bytes(values: dict[str, Value]) -> bytes:
    """Text becomes Unicode arrays and ml_dtypes' types float32, so that NumPy alone loads it, without pickle."""
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, value in values.items():
            if value is None:
                continue
            if not isinstance(value, np.ndarray):
                raise InputError(f"An .npz file cannot hold '{name}', a sequence or map. Save to a folder instead.")
            dtype = dtype_name(value)
            plain = (
                value.astype(str)
                if dtype == "string"
                else value
                if dtype == "bool" or hasattr(np, dtype)
                else value.astype(np.float32)
            )
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, plain, allow_pickle=False)  # type: ignore[no-untyped-call,unused-ignore]
    return out.getvalue()


def message_bytes(value: Value, port: Port) -> bytes:
    from onnx import numpy_helper

    if port.optional:
        return bytes(numpy_helper.from_optional(value, port.name).SerializeToString())
    if isinstance(value, dict):
        keyed = {
            key.encode() if isinstance(key, str) else key: np.array(each, port.dtype) for key, each in value.items()
        }
        return bytes(numpy_helper.from_dict(keyed, port.name).SerializeToString())
    if isinstance(value, list):
        return bytes(numpy_helper.from_list(value, port.name).SerializeToString())
    return bytes(numpy_helper.from_array(np.asarray(value), port.name).SerializeToString())
