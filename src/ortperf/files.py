"""Safe writes, scratch folders and hashes."""

import contextlib
import hashlib
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from ortperf.errors import ResultFileError


def _is_stream(path: Path) -> bool:
    """Such as /dev/null or a named pipe, which must be written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _beside(target: Path) -> Path:
    return target.with_name(f".ortperf-{secrets.token_hex(6)}.tmp")


def _refusal(path: Path, error: OSError) -> ResultFileError:
    cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
    return ResultFileError(f"{path} cannot be written: {cause}. Choose another path.")


def check_writable(path: Path) -> None:
    if os.path.isdir(path):
        raise ResultFileError(f"{path} is a folder. Name a file to write.")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise ResultFileError(f"{path} cannot be written: it is read-only. Choose another path.")
    if not _is_stream(path):
        try:
            with contextlib.suppress(FileNotFoundError):
                path.stat()  # Finds a name that is too long, and a loop of links.
            probe = _beside(Path(os.path.realpath(path)))
            probe.touch()
            probe.unlink()
        except OSError as error:
            raise _refusal(path, error) from None


def refuse_models(outputs: Iterable[Path]) -> None:
    """A model in the place of a report is a slip, such as a glob that matched two files."""
    for path in outputs:
        if path.suffix.lower() in (".onnx", ".ort") and os.path.isfile(path):
            raise ResultFileError(f"Writing {path} would overwrite a model. Choose another path.")


def refuse_overwriting(outputs: Iterable[Path], sources: Iterable[str]) -> None:
    existing = [path for path in outputs if os.path.isfile(path)]
    for source in sources:
        for path in existing:
            if os.path.exists(source) and os.path.samefile(path, source):
                raise ResultFileError(
                    f"Writing {path} would overwrite {source}, which is read here. Choose another path."
                )


def write_whole(path: Path, content: bytes) -> None:
    target = Path(os.path.realpath(path))
    draft = _beside(target)
    try:
        if _is_stream(path):
            path.write_bytes(content)
            return
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise _refusal(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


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


def digest_of(path: str | Path) -> str:
    with open(path, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
