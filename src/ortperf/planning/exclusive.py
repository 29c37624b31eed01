"""Lets the commands that ask for it have the machine to themselves, one after another."""

import contextlib
from collections.abc import Iterator

import ortperf.system as system
from ortperf.errors import OrtperfError


@contextlib.contextmanager
def machine_to_ourselves() -> Iterator[None]:
    """Waits as long as it takes."""
    lock = system.machine_lock("ortperf-exclusive.lock")
    try:
        lock.acquire()
    except OSError as error:
        raise OrtperfError(f"--exclusive cannot lock {lock.lock_file}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
