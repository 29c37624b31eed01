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
from ortperf.files import digest_of
from ortperf.runtime.libraries import cache_folder
from ortperf.schema.measurement import Machine

# Files that belong in one folder: each one's relative name and its SHA-256. The first is the one that is opened.
Bundle = dict[str, str]


def _store() -> Path:
    folder = cache_folder() / "cluster"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def identify() -> tuple[str, Machine]:
    return socket.gethostname(), describe_machine()


def lacking(digests: list[str]) -> list[str]:
    return [digest for digest in digests if not (_store() / digest).exists()]


def receive(digest: str, transfer: str, piece: bytes) -> None:
    """An empty piece ends the file, which only then appears under its hash."""
    draft = _store() / f".{digest}-{transfer}"
    with draft.open("ab") as file:
        file.write(piece)
    if not piece:
        if digest_of(draft) != digest:
            draft.unlink()
            raise RuntimeFailure("A file changed while it was being sent to the cluster.")
        draft.replace(_store() / digest)


def _unpacked(bundle: Bundle) -> str:
    """A lone file is a link to the store. The runtime refuses links as external data, so a bundle is copied, once."""
    folder = _store() / hashlib.sha256(repr(bundle).encode()).hexdigest()[:32]
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=_store(), prefix=".") as draft:
            for name, digest in bundle.items():
                (target := Path(draft, "files", name)).parent.mkdir(parents=True, exist_ok=True)
                (os.link if len(bundle) == 1 else shutil.copyfile)(_store() / digest, target)
            Path(draft, "files").rename(folder)
    return str(folder / next(iter(bundle)))


def run_here(job: Job, bundles: dict[str, Bundle]) -> Round:
    """`bundles` has the files behind each of the sender's paths."""
    lock = os.path.join(tempfile.gettempdir(), "ortperf-round.lock")
    with system.exclusive(lock):
        here = {path: _unpacked(bundle) for path, bundle in bundles.items()}
        for member in job.members:
            member.case = member.case.relocated(here)
        return run_round(job)
