"""What runs on a Dask worker: it keeps the files that it is sent, by hash, and runs one round at a time."""

import hashlib
import os
import shutil
import socket
import tempfile
from pathlib import Path

from ortperf import system
from ortperf.engine.host import describe_machine
from ortperf.engine.jobs import Job, Round
from ortperf.engine.round import run_round
from ortperf.errors import RuntimeFailure
from ortperf.files import sha256_of
from ortperf.runtime.libraries import cache_folder
from ortperf.schema.measurement import Machine

# Files that belong in one folder: each one's relative name and its SHA-256. The first is the one that is opened.
Bundle = dict[str, str]

_FOLDER_NAME_LENGTH = 32  # Half of a SHA-256, so that a Bundle's folder never has the name of a stored file.


def _store_folder() -> Path:
    folder = cache_folder() / "cluster"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def identify() -> tuple[str, Machine]:
    """The name of this host, and its Machine."""
    return socket.gethostname(), describe_machine()


def missing_digests(digests: list[str]) -> list[str]:
    """Those whose file is not stored here."""
    return [digest for digest in digests if not (_store_folder() / digest).exists()]


def receive(digest: str, transfer_id: str, piece: bytes) -> None:
    """Appends a piece to a file. An empty piece ends the file, which only then appears under its hash."""
    draft = _store_folder() / f".{digest}-{transfer_id}"
    with draft.open("ab") as file:
        file.write(piece)
    if piece:
        return
    if sha256_of(draft) != digest:
        draft.unlink()
        raise RuntimeFailure("A file changed while it was being sent to the cluster.")
    draft.replace(_store_folder() / digest)


def _fill_folder(folder: Path, bundle: Bundle) -> None:
    """A lone file is a link to the store. The runtime refuses links as external data, so several files are copied."""
    for name, digest in bundle.items():
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if len(bundle) == 1:
            os.link(_store_folder() / digest, target)
        else:
            shutil.copyfile(_store_folder() / digest, target)


def _unpack(bundle: Bundle) -> str:
    """Puts the files in a folder under their own names, once, and returns the path of the first."""
    bundle_digest = hashlib.sha256(repr(bundle).encode()).hexdigest()
    folder = _store_folder() / bundle_digest[:_FOLDER_NAME_LENGTH]
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=_store_folder(), prefix=".") as temporary:
            draft = Path(temporary, "files")
            _fill_folder(draft, bundle)
            draft.rename(folder)
    first_name = next(iter(bundle))
    return str(folder / first_name)


def run_here(job: Job, bundles: dict[str, Bundle]) -> Round:
    """Runs a round once no other runs on this host. `bundles` has the files behind each of the sender's paths."""
    lock_path = os.path.join(tempfile.gettempdir(), "ortperf-round.lock")
    with system.lock_exclusively(lock_path):
        local_paths = {path: _unpack(bundle) for path, bundle in bundles.items()}
        for member in job.members:
            member.case = member.case.relocated(local_paths)
        return run_round(job)
