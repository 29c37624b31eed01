"""What runs on a Dask worker: it keeps the files that it is sent, by hash, and runs one round at a time."""

import hashlib
import os
import socket
import tempfile
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ortperf import system
from ortperf.engine import nvml
from ortperf.engine.host import describe_machine
from ortperf.engine.jobs import Job, Round
from ortperf.engine.process import WorkerProcess
from ortperf.engine.round import run_round
from ortperf.engine.runner import WorkerRunner
from ortperf.errors import RuntimeFailure
from ortperf.files import sha256_of
from ortperf.runtime.libraries import cache_folder
from ortperf.runtime.options import with_installed_libraries
from ortperf.schema.measurement import Machine
from ortperf.schema.plan import Case

# Files that belong in one folder: each one's relative name and its SHA-256. The first is the one that is opened.
Bundle = dict[str, str]

_FOLDER_NAME_LENGTH = 32  # Half of a SHA-256, so that a Bundle's folder never has the name of a stored file.

_workers_by_client: dict[str, list[WorkerProcess]] = {}
_stopped_clients: set[str] = set()


def _store_folder() -> Path:
    folder = cache_folder() / "cluster"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def identify() -> tuple[str, Machine]:
    """The name of this host, and its Machine."""
    gpus = nvml.all_gpus()  # Machines with unlike GPUs must not share a Case's rounds.
    return socket.gethostname(), replace(describe_machine(), gpu=gpus[0].describe() if gpus else None)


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
    """The links are hard ones, since the runtime refuses symbolic links as external data."""
    for name, digest in bundle.items():
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        os.link(_store_folder() / digest, target)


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


def _worker_environment() -> dict[str, str]:
    """This process's, without what Dask's nanny adds. That limits threads, and makes freeing memory slow."""
    import dask.config
    import distributed

    added = dask.config.get("distributed.nanny.pre-spawn-environ") if distributed.get_worker().nanny else {}
    return {name: value for name, value in os.environ.items() if name not in added}


def _start_runner(client_id: str, case: Case, timeout_s: float | None) -> WorkerRunner:
    session = with_installed_libraries(case.session)
    worker = WorkerProcess(session, timeout_s, environment=_worker_environment())
    _workers_by_client[client_id].append(worker)
    if client_id in _stopped_clients:
        worker.abort()
    return WorkerRunner(replace(case, session=session), timeout_s, worker)


def stop_rounds(client_id: str) -> None:
    """Makes a client's rounds fail at once, also those that are still waiting for their turn."""
    _stopped_clients.add(client_id)
    for worker in _workers_by_client.get(client_id, []):
        worker.abort()


def run_here(job: Job, bundles: dict[str, Bundle], client_id: str) -> Round:
    """Runs a round once no other runs on this host. `bundles` has the files behind each of the sender's paths."""
    with system.machine_lock("ortperf-round.lock"):
        local_paths = {path: _unpack(bundle) for path, bundle in bundles.items()}
        for member in job.members:
            member.case = member.case.relocated(local_paths)
        _workers_by_client[client_id] = []
        try:
            return run_round(job, partial(_start_runner, client_id))
        finally:
            del _workers_by_client[client_id]
