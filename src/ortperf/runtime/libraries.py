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

from ortperf.errors import RuntimeFailure

_LIBRARY_PATTERNS = ("libonnxruntime.so*", "libonnxruntime.*dylib", "onnxruntime.dll")
_LIBRARY_FOLDER_PATTERNS = (
    "onnxruntime/capi",  # In an unpacked wheel, or site-packages.
    "lib*/python*/site-packages/onnxruntime/capi",  # In an environment.
    "Lib/site-packages/onnxruntime/capi",  # In an environment on Windows.
    "capi",  # In the package's folder.
    "lib",  # In a release archive.
)
# Only a runtime's own packages are fetched: a name, an optional suffix such as -gpu, and version constraints.
_REQUIREMENT = re.compile(r"(onnxruntime|ort)([-_][a-z0-9]+)*([<>=!~]=?[\w.*+]+,?)*", re.IGNORECASE)
_BARE_VERSION = re.compile(r"\d+\.\d")
_DIGEST_CHARACTERS = 10  # Enough to tell apart requirements that differ only in punctuation.
_INSTALLER_ERROR_LINES = 2  # pip ends with the versions that it found, and the one that it did not.


def find_library(spec: str | None = None) -> str:
    """The path of a runtime's C library. `spec` is a library file, an environment, a requirement or a version.

    The default is $ORTPERF_RUNTIME, then the installed runtime, then one that is fetched.
    """
    spec = spec or os.environ.get("ORTPERF_RUNTIME")
    if not spec:
        return str(installed_library() or _cached_library("onnxruntime"))
    if os.path.isfile(spec):
        return os.path.abspath(spec)
    if os.path.isdir(spec):
        return str(_library_under(Path(spec).absolute()))
    return str(_cached_library(_as_requirement(spec)))


def installed_library() -> Path | None:
    """The library of the onnxruntime package in this environment, if that is installed."""
    package = find_spec("onnxruntime")
    if package is None or package.origin is None:
        return None
    library = _library_in(Path(package.origin).parent / "capi")
    if library is None:
        raise RuntimeFailure('The installed onnxruntime has no C library. Upgrade it: pip install "onnxruntime>=1.20"')
    return library


def package_folders(package: str) -> list[Path]:
    """Finds a package without importing it, because that might import onnxruntime."""
    spec = find_spec(package)
    if spec is None or spec.submodule_search_locations is None:
        return []
    return [Path(folder) for folder in spec.submodule_search_locations]


def cache_folder() -> Path:
    import platformdirs  # Slow to import, and most commands use the installed runtime.

    return Path(os.environ.get("ORTPERF_CACHE") or platformdirs.user_cache_dir("ortperf"))


def _library_in(folder: Path) -> Path | None:
    for pattern in _LIBRARY_PATTERNS:
        if files := sorted(folder.glob(pattern)):
            return files[0]
    return None


def _library_under(root: Path) -> Path:
    usual_folders = [folder for pattern in _LIBRARY_FOLDER_PATTERNS for folder in sorted(root.glob(pattern))]
    for folder in [*usual_folders, root]:
        if library := _library_in(folder):
            return library
    raise RuntimeFailure(f"{root} holds no ONNX Runtime C library. The wheels of 1.20 and newer have one.")


def _as_requirement(spec: str) -> str:
    requirement = spec.replace(" ", "")
    if _BARE_VERSION.match(requirement):
        requirement = f"onnxruntime=={requirement}"
    if not _REQUIREMENT.fullmatch(requirement):
        raise RuntimeFailure(
            f"The runtime '{spec}' is no library file, no environment, and no requirement such as onnxruntime==1.24.4."
        )
    return requirement


def _cached_library(requirement: str) -> Path:
    """Fetches the requirement if it is not in the cache yet."""
    folder = _wheel_folder(requirement)
    if not folder.is_dir():
        _fetch(requirement, folder)
    return _library_under(folder)


def _wheel_folder(requirement: str) -> Path:
    readable_name = re.sub(r"[^A-Za-z0-9.]+", "-", requirement)
    digest = hashlib.sha256(f"{requirement} {sysconfig.get_platform()}".encode()).hexdigest()
    return cache_folder() / "runtimes" / f"{readable_name}-{digest[:_DIGEST_CHARACTERS]}"


def _fetch(requirement: str, folder: Path) -> None:
    """Unpacks a wheel into the folder. The folder appears whole or not at all, so commands can share the cache."""
    print(f"note: Fetching {requirement} into {folder}, once.", file=sys.stderr, flush=True)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".fetching-") as temporary_folder:
            draft = Path(temporary_folder, "wheel")
            _install(requirement, draft)
            draft.rename(folder)
    except OSError as error:
        if not folder.is_dir():  # Otherwise another command was quicker.
            raise RuntimeFailure(
                f"{folder} cannot be written ({error.strerror}). Set ORTPERF_CACHE to another folder."
            ) from None


def _install(requirement: str, target: Path) -> None:
    command = [*_install_command(), "--no-deps", "--only-binary", ":all:", "--target", str(target), requirement]
    installer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if installer.returncode:
        cause = "\n".join(installer.stderr.strip().splitlines()[-_INSTALLER_ERROR_LINES:])
        raise RuntimeFailure(f"{requirement} could not be fetched. Check the version and the network.\n{cause}")


def _install_command() -> list[str]:
    """This environment's pip, or else uv, or else the pip that comes bundled with Python."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", "--no-compile", "--no-input"]
    if uv := shutil.which("uv"):
        return [uv, "pip", "install", "--python", sys.executable]
    bundled_wheels = Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled").glob("pip-*.whl")
    if pip_wheel := next(bundled_wheels, None):
        return [sys.executable, str(pip_wheel / "pip"), "install", "--no-compile", "--no-input"]
    raise RuntimeFailure("Fetching a runtime needs pip or uv, and neither is installed.")
