"""Finds the runtime's C library, or fetches it, without importing onnxruntime."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from ortperf.errors import RuntimeFailure


def cache_folder() -> Path:
    return Path(os.environ.get("ORTPERF_CACHE") or platformdirs.user_cache_dir("ortperf"))


def wheel_folder(requirement: str) -> Path:
    """Where the requirement is unpacked. The folder appears whole or not at all, so commands can share the cache."""
    digest = hashlib.sha256(f"{requirement} {sysconfig.get_platform()}".encode()).hexdigest()[:10]
    return cache_folder() / "runtimes" / f"{re.sub(r'[^A-Za-z0-9.]+', '-', requirement)}-{digest}"


def _installer() -> list[str]:
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", "--no-compile", "--no-input"]
    if uv := shutil.which("uv"):
        return [uv, "pip", "install", "--python", sys.executable]
    for bundled in Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled").glob("pip-*.whl"):
        return [sys.executable, str(bundled / "pip"), "install", "--no-compile", "--no-input"]
    raise RuntimeFailure("Fetching a runtime needs pip or uv, and neither is installed.")


def fetch(requirement: str) -> None:
    folder = wheel_folder(requirement)
    print(f"note: Fetching {requirement} into {folder}, once.", file=sys.stderr, flush=True)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".fetching-") as draft:
            target = Path(draft, "wheel")
            command = [*_installer(), "--no-deps", "--only-binary", ":all:", "--target", str(target), requirement]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
            if done.returncode:
                said = "\n".join(done.stderr.strip().splitlines()[-2:])
                raise RuntimeFailure(f"{requirement} could not be fetched. Check the version and the network.\n{said}")
            target.rename(folder)
    except OSError as error:
        if not folder.is_dir():  # Otherwise another command was quicker.
            raise RuntimeFailure(
                f"{folder} cannot be written ({error.strerror}). Set ORTPERF_CACHE to another folder."
            ) from None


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
