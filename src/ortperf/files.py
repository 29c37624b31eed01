"""Safe writes, scratch folders and hashes."""

import contextlib
import errno
import hashlib
import io
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

import ortperf.system as system
from ortperf.errors import ResultFileError, ScratchError, writing_scratch

_SCRATCH_PREFIX = "ortperf-scratch-"  # The owner's process id follows it.
_FULL_BELOW_BYTES = 1_000_000


def check_writable(path: Path) -> None:
    """Raises the error that writing the file would raise, so that it comes before a long measurement."""
    if os.path.isdir(path):
        raise ResultFileError(f"{path} is a folder. Name a file to write.")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise ResultFileError(f"{path} cannot be written: it is read-only. Choose another path.")
    if _is_stream(path):
        return
    try:
        with contextlib.suppress(FileNotFoundError):
            path.stat()  # Finds a name that is too long, and a loop of links.
        probe = _temporary_path_beside(Path(os.path.realpath(path)))
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise _write_error(path, error) from None


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file so that it holds either its old content or all of the new. Links and permissions are kept."""
    try:
        if _is_stream(path):
            path.write_bytes(content)
        else:
            _replace_file(Path(os.path.realpath(path)), io.BytesIO(content))
    except OSError as error:
        raise _write_error(path, error) from None


def copy_atomically(source: Path, path: Path) -> None:
    """As `write_atomically`, for content that may be too large to hold."""
    try:
        with source.open("rb") as content:
            _replace_file(Path(os.path.realpath(path)), content)
    except OSError as error:
        raise _write_error(path, error) from None


def _replace_file(target: Path, content: io.BufferedIOBase) -> None:
    draft = _temporary_path_beside(target)
    try:
        with draft.open("xb") as file:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _is_stream(path: Path) -> bool:
    """Such as /dev/null or a named pipe, which must be written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _temporary_path_beside(target: Path) -> Path:
    return target.with_name(f".ortperf-{os.urandom(6).hex()}.tmp")


def _write_error(path: Path, error: OSError) -> ResultFileError:
    cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
    return ResultFileError(f"{path} cannot be written: {cause}. Choose another path.")


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new temporary folder, which is removed afterwards."""
    with contextlib.ExitStack() as cleanup:
        with writing_scratch("The temporary folder"):
            _remove_abandoned_scratch_folders()
            prefix = f"{_SCRATCH_PREFIX}{os.getpid()}-"
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True))
            if (lock := system.lock_folder(folder)) is not None:
                cleanup.callback(os.close, lock)
        yield Path(folder)


def full_scratch_error(folder: Path) -> ScratchError | None:
    """Tools report a full disk in many ways, and some blame the model. So after a failure the disk is looked at."""
    is_full = shutil.disk_usage(folder).free < _FULL_BELOW_BYTES
    return ScratchError.at(folder.parent, os.strerror(errno.ENOSPC)) if is_full else None


def _remove_abandoned_scratch_folders() -> None:
    """A command that is killed leaves its folder behind.

    Containers may share the temporary folder but not their process ids, so the owner's lock must be free too.
    """
    for folder in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
        with contextlib.suppress(OSError, ValueError, OverflowError):
            owner_pid, _, _ = folder.name.removeprefix(_SCRATCH_PREFIX).partition("-")
            if not _is_running(int(owner_pid)) and not system.is_folder_locked(str(folder)):
                shutil.rmtree(folder)


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def sha256_of(path: str | Path) -> str:
    """The file's SHA-256, in hexadecimal."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class BackgroundHash:
    """Hashes a file while other work goes on. A pool from concurrent.futures would take longer to import."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._digest: str | None = None
        self._thread = threading.Thread(target=self._hash, daemon=True)
        self._thread.start()

    def _hash(self) -> None:
        with contextlib.suppress(OSError):  # `result` meets the error again, and raises it.
            self._digest = sha256_of(self._path)

    def result(self) -> str:
        self._thread.join()
        return self._digest or sha256_of(self._path)
