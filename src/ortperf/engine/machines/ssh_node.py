"""What runs on a target. It serves one connection through its standard streams, and ends when its input does."""

import contextlib
import errno
import itertools
import os
import queue
import secrets
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

import ortperf.system as system
from ortperf.engine.host import describe_machine
from ortperf.engine.jobs import AnyJob, Round
from ortperf.engine.machines.interface import Progress
from ortperf.engine.machines.local import LocalMachine
from ortperf.engine.machines.ssh_messages import (
    GREETING,
    HEARTBEAT_S,
    Kind,
    read_message,
    source_fingerprint,
    write_message,
)
from ortperf.engine.machines.store import Bundle, own_store
from ortperf.engine.machines.transfer import arrived
from ortperf.engine.runners.process import WorkerProcess
from ortperf.errors import OrtperfError, RuntimeFailure, cause_of
from ortperf.files import scratch_folder
from ortperf.runtime.libraries import cache_folder, find_library
from ortperf.schema.measurement import Machine
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case
from ortperf.schema.survey import Survey
from ortperf.version import VERSION
from ortperf.worker import protocol

_CLEANUP_S = 2
_PROGRESS_S = 0.2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Worker(NamedTuple):
    """One that the other end drives, for untimed runs."""

    process: WorkerProcess
    case: Case
    held: contextlib.ExitStack
    waits: list[Callable[[], object]]


class Node:
    """Its public methods are what the other end calls."""

    def __init__(self, scratch: Path, tell: Callable[[Kind, object], None]) -> None:
        self._scratch = scratch
        self._tell = tell
        self._sender = secrets.token_hex(8)
        self._machine = LocalMachine()
        self._workers: dict[int, _Worker] = {}
        self._numbers = itertools.count()

    def close(self) -> None:
        for number in list(self._workers):
            self.end_worker(number)
        self._machine.close()

    def describe(self) -> Machine:
        return describe_machine()

    def survey(self, session: SessionOptions) -> Survey:
        from ortperf.engine.survey import survey  # It needs onnx, which a round does not.

        return survey(session)

    def reserve(self, digests: list[str]) -> list[str]:
        return own_store().reserve(self._sender, digests)

    def receive(self, digest: str, transfer_id: str, piece: bytes) -> None:
        own_store().receive(self._sender, digest, transfer_id, piece)

    def _counting_sets(self) -> Callable[[], None]:
        checked = itertools.count(1)
        told_s = 0.0

        def count() -> None:
            nonlocal told_s
            sets = next(checked)
            if time.monotonic() > told_s + _PROGRESS_S:
                self._tell("sets-checked", sets)
                told_s = time.monotonic()

        return count

    def run(self, job: AnyJob, bundles: dict[str, Bundle]) -> tuple[Round, dict[int, bytes]]:
        """With the profile of each Case that makes one, if this is its first round."""
        with (
            own_store().using(self._sender, bundles) as places,
            system.machine_lock("ortperf-round.lock"),
            scratch_folder() as traces,
        ):
            for member in job.members:
                member.case = arrived(member.case, places)
                if member.case.session.profile_prefix:
                    member.case.session.profile_prefix = str(traces / f"trace{member.index}")
            (finished,) = self._machine.run([job], Progress(on_set_checked=self._counting_sets()))
            files = {one.case: one.profile_file for one in finished.replicates if one.profile_file and not job.round}
            return finished, {case: Path(file).read_bytes() for case, file in files.items()}

    def rest(self) -> None:
        self._machine.rest()

    def start_worker(self, case: Case, bundles: dict[str, Bundle]) -> int:
        with contextlib.ExitStack() as held:
            case = arrived(case, held.enter_context(own_store().using(self._sender, bundles)))
            if case.workload.error:
                raise RuntimeFailure(case.workload.error)
            number = next(self._numbers)
            self._workers[number] = _Worker(WorkerProcess(case.session), case, held.pop_all(), [])
        return number

    def place(self, worker: int, bundles: dict[str, Bundle]) -> dict[str, str]:
        """Where these files are, for as long as the worker lives."""
        return self._workers[worker].held.enter_context(own_store().using(self._sender, bundles))

    def submit(self, worker: int, request: protocol.Request[Any], limit_s: float | None) -> None:
        """The request gets this machine's runtime, models and libraries, and a place for the file that it writes."""
        process, case, _, waits = self._workers[worker]
        if isinstance(request, protocol.Start):
            request.library = find_library(case.session.runtime)
        elif isinstance(request, protocol.Load):
            request.model, *request.more_models = (model.path for model in case.models)
            request.options = msgspec.to_builtins(replace(case.session, profile_prefix=None))
        written = self._scratch / f"written-{next(self._numbers)}"
        if isinstance(request, protocol.SaveOutputs | protocol.DryRunScript):
            request.path = str(written)
        wait = process.submit(request, limit_s)
        waits.append(lambda: (wait(), _taken(written)))

    def reply(self, worker: int) -> object:
        """To the oldest request, with the content of any file that it wrote."""
        return self._workers[worker].waits.pop(0)()

    def end_worker(self, worker: int) -> None:
        ended = self._workers.pop(worker)
        ended.process.close()
        ended.held.close()


def _taken(file: Path) -> bytes | None:
    if not file.exists():
        return None
    content = file.read_bytes()
    file.unlink()
    return content


def _failure(error: Exception) -> OrtperfError:
    if isinstance(error, OrtperfError):
        return error
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return RuntimeFailure(
            f"Its disk is full ({error.strerror}). Free some space there, delete {cache_folder()}, "
            "or set ORTPERF_CACHE there to a folder on another disk."
        )
    return RuntimeFailure(cause_of(error) if isinstance(error, OSError) else repr(error))


class _Connection:
    def __init__(self) -> None:
        """From here on, anything that is printed goes to standard error."""
        self._calls: queue.SimpleQueue[tuple[str, tuple[object, ...]]] = queue.SimpleQueue()
        self._input = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
        self._output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        self._writing = threading.Lock()
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        self._output.write(b"\n" + GREETING + f"{VERSION} ({source_fingerprint()})\n".encode())
        self._output.flush()
        for task in (self._listen, self._beat):
            threading.Thread(target=self._end_after, args=(task,), daemon=True).start()

    @staticmethod
    def _end_after(task: Callable[[], None]) -> None:
        """The main thread gets a moment to clean up. Workers die with this process in any case."""
        with contextlib.suppress(Exception):
            task()
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(_CLEANUP_S)
        os._exit(1)

    def _listen(self) -> None:
        while True:
            self._calls.put(read_message(self._input))

    def _beat(self) -> None:
        """It also finds a connection that broke without a word, since writing to that fails in the end."""
        while True:
            time.sleep(HEARTBEAT_S)
            self.tell("heartbeat", None)

    def tell(self, kind: Kind, content: object) -> None:
        with self._writing:
            write_message(self._output, (kind, content))

    def calls(self) -> Iterator[tuple[str, tuple[object, ...]]]:
        while True:
            yield self._calls.get()


def _serve(connection: _Connection, node: Node) -> None:
    for method, arguments in connection.calls():
        try:
            reply = getattr(node, method)(*arguments)
        except Exception as error:
            connection.tell("error", _failure(error))
        else:
            connection.tell("reply", reply)


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with scratch_folder() as scratch:
            connection = _Connection()
            with contextlib.closing(Node(scratch, connection.tell)) as node:
                _serve(connection, node)
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(0)  # A thread still reads the input, which a normal exit would wait for.
    except OrtperfError as error:
        sys.exit(str(error))
