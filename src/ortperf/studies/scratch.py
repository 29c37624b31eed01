"""A temporary folder for the data that workers read and write."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

_PREFIX = "ortperf-scratch-"
_ABANDONED_S = 24 * 3600  # Containers may share the folder but not process numbers, so age must agree.


def _clear_abandoned() -> None:
    """Removes what a killed command left behind."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError, ValueError):
            owner = int(folder.name.removeprefix(_PREFIX).partition("-")[0])
            if not psutil.pid_exists(owner) and time.time() - folder.stat().st_mtime > _ABANDONED_S:
                shutil.rmtree(folder)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    _clear_abandoned()
    with tempfile.TemporaryDirectory(prefix=f"{_PREFIX}{os.getpid()}-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)
