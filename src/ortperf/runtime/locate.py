"""Finds the runtime's C library without importing onnxruntime, whose extension is a second copy of it."""

from importlib.util import find_spec
from pathlib import Path

from ortperf.errors import RuntimeFailure

_PATTERNS = ("libonnxruntime.so*", "libonnxruntime.*dylib", "onnxruntime.dll")


def library_in(folder: Path) -> Path | None:
    return next((file for pattern in _PATTERNS for file in sorted(folder.glob(pattern))), None)


def installed_library() -> Path | None:
    package = find_spec("onnxruntime")
    if package is None or package.origin is None:
        return None
    library = library_in(Path(package.origin).parent / "capi")
    if library is None:
        raise RuntimeFailure('The installed onnxruntime has no C library. Upgrade it: pip install "onnxruntime>=1.20"')
    return library


def find_library() -> str:
    library = installed_library()
    if library is None:
        raise RuntimeFailure('ONNX Runtime is not installed: pip install "ortperf[cpu]"')
    return str(library)
