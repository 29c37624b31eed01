"""Fetches a runtime's wheel, once, from the user's own package index into ortperf's cache."""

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
