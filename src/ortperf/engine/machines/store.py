"""The files that a machine was sent, kept by hash within a size limit. Several processes may share one store.

In its folder:

- SHA256: a file.
- Half a SHA256: a Bundle's folder of hard links to those files, which takes no further space.
- A name that starts with a dot: something unfinished.
- use/holds/NAME: the names that a job needs, and that are not evicted. use/locks/NAME is locked while the job runs.
"""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from filelock import FileLock, Timeout

from ortperf.errors import RuntimeFailure, UsageError
from ortperf.files import sha256_of
from ortperf.runtime.libraries import cache_folder
from ortperf.schema.budgets import read_budget

# Files that belong in one folder: each one's relative name and its SHA-256. The first is the one that is opened.
Bundle = dict[str, str]

LIMIT_VARIABLE = "ORTPERF_CACHE_LIMIT"
DEFAULT_LIMIT_BYTES = 20 * 10**9
ABANDONED_AFTER_S = 3600  # A sender that is silent for this long has gone.

_PRIVATE = 0o700
_FOLDER_NAME_LENGTH = 32  # Half of a SHA-256, so that a Bundle's folder never has the name of a stored file.
_FOLDER_NAME = re.compile(f"[0-9a-f]{{{_FOLDER_NAME_LENGTH}}}")
_FILE_NAME = re.compile("[0-9a-f]{64}")
_DRAFT_NAME = re.compile(r"\..+")


def configured_limit() -> int:
    """In bytes."""
    given = os.environ.get(LIMIT_VARIABLE)
    if not given:
        return DEFAULT_LIMIT_BYTES
    try:
        return int(read_budget(f"file_size<{given}").limit)  # So a size is written as in a budget.
    except (ValueError, OverflowError):
        raise UsageError(
            f"{LIMIT_VARIABLE} is '{given}' on the machine that measures. Give a size above 0, such as 20GB."
        ) from None


class FileStore:
    """A sender calls `reserve`, then `receive` for what is missing, and runs its job inside `using`.

    A sender's name must suit a file, and stands for one job at a time.
    """

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder = folder
        self._limit_bytes = limit_bytes
        self._holds = folder / "use" / "holds"
        self._locks = folder / "use" / "locks"
        folder.mkdir(_PRIVATE, parents=True, exist_ok=True)
        folder.chmod(_PRIVATE)  # It may have been there already.
        self._holds.mkdir(parents=True, exist_ok=True)
        self._locks.mkdir(exist_ok=True)
        self._lock = FileLock(self._locks / "store")

    def reserve(self, sender: str, digests: list[str]) -> list[str]:
        """Keeps these files until the sender's job starts. Returns those that are not stored yet."""
        with self._lock:
            self._hold(_reservation_name(sender), digests)
            self._tidy()
            return [digest for digest in digests if not (self._folder / digest).exists()]

    def receive(self, sender: str, digest: str, transfer_id: str, piece: bytes) -> None:
        """Appends a piece to a file. An empty piece ends the file, which only then appears under its hash."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._holds / _reservation_name(sender))  # A slow transfer must not outlast its reservation.
        draft = self._folder / f".{digest}-{transfer_id}"
        try:
            with draft.open("ab") as file:
                file.write(piece)
            if not piece:
                self._publish(draft, digest)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise

    @contextlib.contextmanager
    def using(self, sender: str, bundles: Mapping[str, Bundle]) -> Iterator[dict[str, str]]:
        """Gives the path of each Bundle's first file. The files stay for as long as the context lasts."""
        job = f"running-{secrets.token_hex(8)}"
        digests = {digest for bundle in bundles.values() for digest in bundle.values()}
        with FileLock(self._locks / job):  # The system frees it if this process dies.
            with self._lock:
                self._hold(job, [*digests, *map(_folder_name, bundles.values())])
                (self._holds / _reservation_name(sender)).unlink(missing_ok=True)
                for digest in digests:
                    _mark_used(self._folder / digest)
                paths = {key: self._unpack(bundle) for key, bundle in bundles.items()}
            yield paths

    def _hold(self, holder: str, names: Iterable[str]) -> None:
        (self._holds / holder).write_text("\n".join(names))

    def _publish(self, draft: Path, digest: str) -> None:
        if sha256_of(draft) != digest:
            raise RuntimeFailure("A file changed while it was being sent.")
        file = self._folder / digest
        with self._lock:
            if file.exists():  # Another sender was quicker, and folders may link to its copy.
                draft.unlink()
            else:
                draft.rename(file)
            _mark_used(file)
            self._tidy()

    def _unpack(self, bundle: Bundle) -> str:
        """Puts the files in a folder under their own names, once, and returns the path of the first."""
        folder = self._folder / _folder_name(bundle)
        if not folder.is_dir():
            with tempfile.TemporaryDirectory(dir=self._folder, prefix=".") as temporary:
                draft = Path(temporary, "files")
                for name, digest in bundle.items():
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    os.link(self._folder / digest, draft / name)  # The runtime refuses symbolic links as external data.
                draft.rename(folder)
        first_name = next(iter(bundle))
        return str(folder / first_name)

    def _entries(self, pattern: re.Pattern[str]) -> list[Path]:
        return [path for path in self._folder.iterdir() if pattern.fullmatch(path.name)]

    def _tidy(self) -> None:
        """The caller has the store's lock."""
        self._drop_ended_holds()
        held = {name for hold in self._holds.iterdir() for name in hold.read_text().split()}
        self._remove_abandoned_drafts()
        self._evict_files(held)
        self._remove_folders_of_evicted_files(held)

    def _drop_ended_holds(self) -> None:
        for hold in list(self._holds.iterdir()):
            lock = self._locks / hold.name
            is_reservation = hold.name.startswith(_reservation_name(""))
            has_ended = _is_abandoned(hold) if is_reservation else not _is_locked(lock)
            if has_ended:
                lock.unlink(missing_ok=True)
                hold.unlink()

    def _remove_abandoned_drafts(self) -> None:
        for draft in self._entries(_DRAFT_NAME):
            with contextlib.suppress(FileNotFoundError):  # A transfer that fails removes its own, without the lock.
                if _is_abandoned(draft):
                    self._remove(draft)

    def _evict_files(self, held: set[str]) -> None:
        stats = {file: file.stat() for file in self._entries(_FILE_NAME)}
        total_bytes = sum(stat.st_size for stat in stats.values())
        for file in sorted(stats, key=lambda file: stats[file].st_atime_ns):
            if total_bytes > self._limit_bytes and file.name not in held:
                file.unlink()
                total_bytes -= stats[file].st_size

    def _remove_folders_of_evicted_files(self, held: set[str]) -> None:
        """A file's space is free only once its last link has gone."""
        stored_inodes = {file.stat().st_ino for file in self._entries(_FILE_NAME)}
        for folder in self._entries(_FOLDER_NAME):
            if folder.name in held:
                continue
            linked_inodes = {path.stat().st_ino for path in folder.rglob("*") if path.is_file()}
            if not linked_inodes <= stored_inodes:
                self._remove(folder)

    def _remove(self, path: Path) -> None:
        """A folder is renamed first, so that one which is half removed never passes for whole."""
        if path.is_dir():
            shutil.rmtree(path.rename(self._folder / f".{secrets.token_hex(8)}"))
        else:
            path.unlink()


def own_store() -> FileStore:
    """This machine's, for a cluster and for ssh alike."""
    return FileStore(cache_folder() / "cluster", configured_limit())


def _reservation_name(sender: str) -> str:
    return f"reserved-{sender}"


def _folder_name(bundle: Bundle) -> str:
    return hashlib.sha256(repr(bundle).encode()).hexdigest()[:_FOLDER_NAME_LENGTH]


def _mark_used(file: Path) -> None:
    """Sets the time of access, which many file systems do not keep up by themselves."""
    os.utime(file, ns=(time.time_ns(), file.stat().st_mtime_ns))


def _is_abandoned(path: Path) -> bool:
    return time.time() - path.stat().st_mtime > ABANDONED_AFTER_S


def _is_locked(lock: Path) -> bool:
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True
