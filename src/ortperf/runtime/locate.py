"""Finds the runtime's C library without importing onnxruntime, whose extension is a second copy of it."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from ortperf.errors import RuntimeFailure
from ortperf.runtime.fetching import fetch, wheel_folder

_PATTERNS = ("libonnxruntime.so*", "libonnxruntime.*dylib", "onnxruntime.dll")
_PLACES = (
    "onnxruntime/capi",
    "lib*/python*/site-packages/onnxruntime/capi",
    "Lib/site-packages/onnxruntime/capi",
    "capi",
    "lib",
    "",
)
_REQUIREMENT = re.compile(r"(onnxruntime|ort)([-_][a-z0-9]+)*([<>=!~]=?[\w.*+]+,?)*", re.IGNORECASE)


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


def _library_under(folder: Path) -> Path:
    for pattern in _PLACES:
        for place in sorted(folder.glob(pattern)) if pattern else [folder]:
            if library := library_in(place):
                return library
    raise RuntimeFailure(f"{folder} holds no ONNX Runtime C library. Its wheels have one from 1.20.")


def find_library(spec: str | None = None) -> str:
    """`spec` is a library file, an environment or a requirement. By default the installed runtime, else a fetch."""
    spec = spec or os.environ.get("ORTPERF_RUNTIME")
    if not spec and (installed := installed_library()):
        return str(installed)
    if spec and os.path.isfile(spec):
        return os.path.abspath(spec)
    if spec and os.path.isdir(spec):
        return str(_library_under(Path(spec).absolute()))
    requirement = re.sub(r"^(?=\d+\.\d)", "onnxruntime==", (spec or "onnxruntime").replace(" ", ""))
    if not _REQUIREMENT.fullmatch(requirement):
        raise RuntimeFailure(
            f"The runtime '{spec}' is no library file, no environment, and no requirement such as onnxruntime==1.24.4."
        )
    if not wheel_folder(requirement).is_dir():
        fetch(requirement)
    return str(_library_under(wheel_folder(requirement)))
