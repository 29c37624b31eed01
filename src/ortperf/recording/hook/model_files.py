"""The file that a session is loaded from, and the one that --swap puts in its place."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from typing import Any

_DIGITS_IN_NAME = 8
_ORT_FORMAT_MARK = b"ORTM"  # In bytes 4 to 8.


def kept_link(folder: str, path: str) -> str:
    """Where a model from the temporary folder is linked, since the program may delete it."""
    return os.path.join(folder, f"link-{hashlib.sha256(os.fsencode(path)).hexdigest()}")


def _save_bytes(content: bytes, folder: str) -> str:
    suffix = ".ort" if content[4:8] == _ORT_FORMAT_MARK else ".onnx"
    path = os.path.join(folder, f"model-{hashlib.sha256(content).hexdigest()[:_DIGITS_IN_NAME]}{suffix}")
    if not os.path.exists(path):
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(content)
        os.replace(draft.name, path)
    return path


def file_of(source: Any, folder: str) -> str:
    """A model that was given as bytes is saved in the folder."""
    if isinstance(source, bytes):
        return _save_bytes(source, folder)
    path = os.path.abspath(os.fsdecode(source))
    if path.startswith(os.path.join(tempfile.gettempdir(), "")):
        with contextlib.suppress(OSError):
            os.link(path, kept_link(folder, path))
    return path


def _has_content(path: str, size_bytes: int, sha256: str) -> bool:
    if os.path.getsize(path) != size_bytes:
        return False
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest() == sha256


def _is_old_model(path: str, swap: dict[str, Any]) -> bool:
    if swap["ending"]:
        return path.endswith(os.sep + swap["ending"])
    if os.path.samefile(path, swap["old"]):
        return True
    return bool(swap["sha256"]) and _has_content(path, swap["size_bytes"], swap["sha256"])


def replacement_of(path: str, swaps: list[dict[str, Any]]) -> str | None:
    if not os.path.isfile(path):
        return None
    return next((swap["new"] for swap in swaps if _is_old_model(path, swap)), None)
