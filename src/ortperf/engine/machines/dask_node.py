"""What runs on a Dask worker: it keeps the files that it is sent, by hash, and runs one round at a time."""

import os
import socket
from functools import partial

from msgspec.structs import replace

import ortperf.system as system
from ortperf.engine import nvml
from ortperf.engine.engine_cache import EngineCache
from ortperf.engine.host import describe_machine
from ortperf.engine.jobs import AnyJob, Round
from ortperf.engine.machines.interface import Progress
from ortperf.engine.machines.local import LocalMachine
from ortperf.engine.machines.store import Bundle, own_store
from ortperf.engine.machines.transfer import arrived
from ortperf.engine.runners.process import WorkerProcess
from ortperf.schema.measurement import Machine
from ortperf.schema.plan import Case

_workers_by_client: dict[str, list[WorkerProcess]] = {}
_stopped_clients: set[str] = set()
_engines = EngineCache()  # It outlives a round, as the worker does.


def _sender(client_id: str) -> str:
    """A client has one round at a time on each host, but hosts may share their cache."""
    return f"{client_id}-{socket.gethostname()}"


def identify() -> tuple[str, Machine]:
    """The name of this host, and its Machine."""
    gpus = nvml.all_gpus()  # Machines with unlike GPUs must not share a Case's rounds.
    return socket.gethostname(), replace(describe_machine(), gpu=gpus[0].describe() if gpus else None)


def reserve(client_id: str, digests: list[str]) -> list[str]:
    """Keeps these files for the client's next round. Returns those that it must send."""
    return own_store().reserve(_sender(client_id), digests)


def receive(client_id: str, digest: str, transfer_id: str, piece: bytes) -> None:
    """Appends a piece to a file. An empty piece ends the file."""
    own_store().receive(_sender(client_id), digest, transfer_id, piece)


def _worker_environment() -> dict[str, str]:
    """This process's, without what Dask's nanny adds. That limits threads, and makes freeing memory slow."""
    import dask.config
    import distributed

    added = dask.config.get("distributed.nanny.pre-spawn-environ") if distributed.get_worker().nanny else {}
    return {name: value for name, value in os.environ.items() if name not in added}


def _start_runner(client_id: str, case: Case) -> WorkerProcess:
    worker = WorkerProcess(case.session, environment=_worker_environment())
    _workers_by_client[client_id].append(worker)
    if client_id in _stopped_clients:
        worker.abort()
    return worker


def stop_rounds(client_id: str) -> None:
    """Makes a client's rounds fail at once, also those that are still waiting for their turn."""
    _stopped_clients.add(client_id)
    for worker in _workers_by_client.get(client_id, []):
        worker.abort()


def run_here(job: AnyJob, bundles: dict[str, Bundle], client_id: str) -> Round:
    """Runs a round once no other runs on this host. `bundles` has the files behind each of the sender's paths."""
    with own_store().using(_sender(client_id), bundles) as local_paths, system.machine_lock("ortperf-round.lock"):
        for member in job.members:
            member.case = arrived(member.case, local_paths)
        _workers_by_client[client_id] = []
        machine = LocalMachine(partial(_start_runner, client_id), engines=_engines)
        try:
            return next(machine.run([job], Progress()))
        finally:
            machine.rest()
            del _workers_by_client[client_id]
