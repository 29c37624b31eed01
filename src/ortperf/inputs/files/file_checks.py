"""What every reader checks of a file before it reads it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ortperf.errors import InputError
from ortperf.schema import limits
from ortperf.system import available_memory_bytes
from ortperf.units import byte_size

_LFS_POINTER_START = b"version https://git-lfs"
_LARGEST_LFS_POINTER = 1024  # In bytes, by its specification.


def check_memory(holder: Path | str, size_bytes: int) -> None:
    if size_bytes < limits.ALWAYS_FITTING_BYTES:
        return
    room_bytes = available_memory_bytes() * limits.INPUT_MEMORY_SHARE
    if size_bytes > room_bytes:
        raise InputError(
            f"{holder} holds {byte_size(size_bytes)}, and {byte_size(room_bytes)} is the most that fits in memory here."
        )


def check_file(path: Path, growth: int = 1) -> None:
    """Refuses a file that stands in for another, or that would not fit in memory once it has grown so many times."""
    size_bytes = path.stat().st_size
    check_memory(path, size_bytes * growth)
    if size_bytes < _LARGEST_LFS_POINTER and path.read_bytes().startswith(_LFS_POINTER_START):
        raise InputError(f"{path} is a Git LFS pointer, and not the data. Fetch that with 'git lfs pull'.")


@contextlib.contextmanager
def reading_files(path: Path) -> Iterator[None]:
    """Explains a file that cannot be opened."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror}.") from None
