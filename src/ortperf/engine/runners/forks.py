"""Starts workers as forks of a parent that has loaded the runtime's library, which is many times cheaper."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from typing import IO

import ortperf.system as system
from ortperf.engine.runners.process import WorkerProcess, worker_command
from ortperf.runtime.libraries import find_library
from ortperf.schema.plan import Case

_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); from ortperf.worker.forks import main; "
    "main(int(sys.argv[2]), sys.argv[3])"
)
_MESSAGE_BYTES = 32
# Forks share their parent's layout of addresses. A new parent now and then keeps one layout from deciding a result.
_FORKS_OF_A_PARENT = 32


def can_fork(case: Case) -> bool:
    """Other providers bring libraries and devices of their own, whose start a fork would not spare."""
    session = case.session
    is_plain = session.provider == "cpu" and not (session.plugins or session.verbose_log or session.telemetry)
    return sys.platform == "linux" and is_plain and case.traffic.processes == 1


class _Parent:
    def __init__(self, library: str) -> None:
        self.forks = 0
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [*worker_command(sys.executable, _BOOT), library],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                **system.own_process_group(),
            )

    def _reply(self) -> int:
        """Raises OSError if the parent has gone. Ctrl-C ends it, since its reply would answer the next request."""
        try:
            if not (reply := self._channel.recv(_MESSAGE_BYTES)):
                raise BrokenPipeError
        except BaseException:
            self.close()
            raise
        return int(reply)

    def fork(self, streams: list[int]) -> int:
        self.forks += 1
        socket.send_fds(self._channel, [b"fork"], streams)
        return self._reply()

    def exit_code_of(self, pid: int) -> int:
        self._channel.send(b"%d" % pid)
        return self._reply()

    def close(self) -> None:
        """Its forks die with it."""
        self._process.kill()
        self._process.wait()
        self._channel.close()


class _Fork:
    """It has the part of Popen that the engine uses on a worker."""

    def __init__(self, parent: _Parent, log: IO[bytes]) -> None:
        requests_in, requests_out = os.pipe()
        replies_in, replies_out = os.pipe()
        self.stdin: IO[bytes] | None = os.fdopen(requests_out, "wb")
        self.stdout: IO[bytes] | None = os.fdopen(replies_in, "rb")
        self._parent = parent
        self._exit_code: int | None = None
        try:
            self.pid = parent.fork([requests_in, replies_out, log.fileno()])
        finally:
            os.close(requests_in)
            os.close(replies_out)

    def poll(self) -> int | None:
        return self._exit_code

    def wait(self, timeout: float | None = None) -> int:
        """It is only waited for once it was killed, or has closed its pipe."""
        if self._exit_code is None:
            self._exit_code = -signal.SIGKILL
            with contextlib.suppress(OSError):
                self._exit_code = self._parent.exit_code_of(self.pid)
        return self._exit_code

    def send_signal(self, number: int) -> None:
        if self._exit_code is None:  # Until it is waited for, no other process can have its id.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class Forker:
    """It keeps a parent for each runtime."""

    def __init__(self) -> None:
        self._parents: dict[str, _Parent] = {}

    def begin_round(self) -> None:
        """No fork is alive at this time."""
        if any(parent.forks >= _FORKS_OF_A_PARENT for parent in self._parents.values()):
            self.close()

    def start(self, case: Case) -> WorkerProcess:
        """A fresh process stands in if the parent fails."""
        library = find_library(case.session.runtime)
        try:
            if library not in self._parents:
                self._parents[library] = _Parent(library)
            return WorkerProcess(case.session, lambda log: _Fork(self._parents[library], log))
        except OSError:
            return WorkerProcess(case.session)

    def close(self) -> None:
        while self._parents:
            self._parents.popitem()[1].close()
