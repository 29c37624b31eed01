"""Lets the commands that ask for it have the machine to themselves, one after another."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from ortperf.errors import OrtperfError

_LOCK_NAME = "ortperf-exclusive.lock"
_SHARED_FOLDER = "/tmp"  # Not TMPDIR, which may differ between the commands.
_ANYONE_MAY_LOCK = 0o666


@contextlib.contextmanager
def machine_to_ourselves() -> Iterator[None]:
    """Waits as long as it takes. The system frees the lock of a command that is killed."""
    from filelock import FileLock

    folder = _SHARED_FOLDER if os.access(_SHARED_FOLDER, os.W_OK) else tempfile.gettempdir()
    lock = FileLock(os.path.join(folder, _LOCK_NAME), mode=_ANYONE_MAY_LOCK)
    try:
        lock.acquire()
    except OSError as error:
        raise OrtperfError(f"--exclusive cannot lock {lock.lock_file}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
