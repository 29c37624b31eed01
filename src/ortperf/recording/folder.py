"""The folder of a recording. It lists the files that ortperf wrote, and no others are replaced or removed."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from ortperf.errors import ResultFileError, cause_of
from ortperf.files import sha256_of, write_atomically
from ortperf.schema.recording import Recording
from ortperf.schema.result_file import as_json

SUITE_FILE = "ortperf.toml"
SWAPPED_FOLDER = "swapped"

_OWN_FOLDER = ".ortperf"  # It has the list, the lock and the log of a program that is running.
_IGNORE_FILE = ".gitignore"
_OWNER_ONLY = 0o700


class _Contents(msgspec.Struct):
    files: dict[str, str] = {}  # The hash of each, by its path in the folder.
    recording: Recording | None = None


class RecordingFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.log_folder = path.absolute() / _OWN_FOLDER / "log"
        self._contents_file = path / _OWN_FOLDER / "contents.json"
        self._contents = _Contents()

    @property
    def recording(self) -> Recording | None:
        """The one that it holds."""
        return self._contents.recording

    def _refusal(self, cause: str) -> ResultFileError:
        return ResultFileError(f"{self.path} cannot take the recording: {cause}. Name another folder with --into.")

    def _create(self) -> None:
        if self.path.exists() and not (self.path / _OWN_FOLDER).is_dir() and os.listdir(self.path):
            raise self._refusal("it holds files, and no recording")
        self.path.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
        self.path.chmod(_OWNER_ONLY)
        (self.path / _OWN_FOLDER).mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError), (self.path / _IGNORE_FILE).open("x") as file:
            file.write("*\n")

    def _remove_if_unused(self) -> None:
        if self.recording is None and set(os.listdir(self.path)) == {_OWN_FOLDER, _IGNORE_FILE}:
            shutil.rmtree(self.path, ignore_errors=True)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """It is private from the start. Nobody else may record into it meanwhile."""
        with contextlib.ExitStack() as cleanup:
            try:
                self._create()
                lock = FileLock(self.path / _OWN_FOLDER / "lock", timeout=0)
                lock.acquire()
                cleanup.callback(lock.release)
                if self._contents_file.exists():
                    self._contents = msgspec.json.decode(self._contents_file.read_bytes(), type=_Contents)
            except Timeout:
                raise self._refusal("another command is recording there") from None
            except (OSError, msgspec.DecodeError) as error:
                raise self._refusal(cause_of(error)) from None
            yield
        self._remove_if_unused()

    def _is_unchanged(self, name: str) -> bool:
        return (self.path / name).is_file() and sha256_of(self.path / name) == self._contents.files.get(name)

    def _check_replaceable(self) -> None:
        folders = {os.path.dirname(name) for name in self._contents.files} - {""}
        present = [f"{folder}/{file.name}" for folder in folders for file in (self.path / folder).glob("[!.]*")]
        for name in sorted({SUITE_FILE, *self._contents.files, *present}):
            if (self.path / name).exists() and not self._is_unchanged(name):
                raise self._refusal(f"you have changed or added {name}, which would be lost. Move that file")

    @contextlib.contextmanager
    def logging(self) -> Iterator[None]:
        """Raises before the program starts if the new recording could not take the old one's place."""
        self._check_replaceable()
        shutil.rmtree(self.log_folder, ignore_errors=True)
        self.log_folder.mkdir()
        try:
            yield
        finally:
            shutil.rmtree(self.log_folder, ignore_errors=True)

    def clear(self, keeping: set[str]) -> None:
        """Removes the old recording, but for these absolute paths and any file that was changed meanwhile."""
        kept = {}
        for name in filter(self._is_unchanged, self._contents.files):
            if os.path.abspath(self.path / name) in keeping:
                kept[name] = self._contents.files[name]
                continue
            (self.path / name).unlink()
            if os.path.dirname(name):
                with contextlib.suppress(OSError):
                    (self.path / name).parent.rmdir()
        self._contents = _Contents(kept)

    def is_free(self, name: str) -> bool:
        return name != SWAPPED_FOLDER and not os.path.lexists(self.path / name)

    def take(self, file: Path, name: str) -> Path:
        """Moves a file in, unless the name is taken."""
        target = self.path / name
        if not os.path.lexists(target):
            target.parent.mkdir(exist_ok=True)
            file.replace(target)
            self._contents.files[name] = sha256_of(target)
        return target

    def finish(self, recording: Recording) -> None:
        self._contents.recording = recording
        write_atomically(self._contents_file, as_json(self._contents).encode())
