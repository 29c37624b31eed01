"""A worker as a process: requests and replies, and what to say when it dies or hangs."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Protocol, cast

import ortperf.system as system
from ortperf.engine import clock
from ortperf.engine.runners.interface import DividedByZero, Hung, Reply, WorkerLost
from ortperf.engine.runners.runtime_errors import refusal
from ortperf.errors import RuntimeFailure
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case
from ortperf.worker import protocol

_BOOT = "import sys; sys.path.append(sys.argv[1]); from ortperf.worker.server import main; main(int(sys.argv[2]))"
_LOG_TAIL_BYTES = 4000
_LOG_TAIL_LINES = 12
_STOP_GRACE_S = 0.3  # How long Ctrl-C waits for the run in progress.
_EXIT_WAIT_S = 5
_SIGNAL_HINTS = {
    "SIGKILL": "The system sends that when memory runs out: try smaller inputs (--dim, --shape) or --no-arena.",
    "SIGFPE": "That is an integer division by zero: give the divisor another --value, or use a newer runtime.",
    "SIGILL": "This build of the runtime uses instructions that the CPU lacks: try another --runtime.",
    "SIGSEGV": "That is a crash in the runtime or a provider: try another --runtime, or --opt-level none.",
    "SIGABRT": "The runtime or a provider gave up: try another --runtime, or --opt-level none.",
}
# On Windows a crash is an exit code. For each: what it means, and the signal whose hint applies.
_WINDOWS_CRASHES = {
    0xC0000005: ("an access violation", "SIGSEGV"),
    0xC000001D: ("an illegal instruction", "SIGILL"),
    0xC0000094: ("an arithmetic fault", "SIGFPE"),
    0xC0000095: ("an integer overflow", "SIGFPE"),
    0xC00000FD: ("a stack overflow", "SIGSEGV"),
    0xC0000374: ("a corrupted heap", "SIGSEGV"),
    0xC0000409: ("a fatal error", "SIGABRT"),
    0xE06D7363: ("an unhandled C++ exception", "SIGABRT"),
}


def _ending(code: int) -> tuple[str, str]:
    """How a worker ended, and the signal that caused that or is most like it."""
    if code in _WINDOWS_CRASHES:
        cause, like_signal = _WINDOWS_CRASHES[code]
        return f"The worker crashed with {cause} (0x{code:X}).", like_signal
    if code >= 0:
        return f"The worker exited with code {code}.", ""
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"The worker was killed by {name}.", name


def worker_command(interpreter: str, boot: str = _BOOT) -> list[str]:
    flags = ["-P", "-X", f"utf8={sys.flags.utf8_mode}"]
    if sys.platform == "linux":
        flags.append("-S")  # Skipping `site` saves a tenth of the start. Elsewhere the worker needs psutil from it.
    package_folder = str(Path(__file__).parents[3])
    return [interpreter, *flags, "-c", boot, package_folder, str(os.getpid())]


def _spawn(log: IO[bytes] | None, environment: dict[str, str] | None) -> "subprocess.Popen[bytes]":
    interpreter, variables = system.own_interpreter()
    if variables:
        environment = dict(environment or os.environ) | variables
    try:
        process = subprocess.Popen(
            worker_command(interpreter),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
            **system.own_process_group(),
        )
    except OSError as error:
        raise RuntimeFailure(f"A worker process could not be started: {error}") from None
    system.tie_to_this_process(process.pid)
    return process


class Process(Protocol):
    """The part of Popen that a worker needs."""

    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def send_signal(self, number: int, /) -> None: ...

    def kill(self) -> None: ...


class WorkerProcess:
    """The Runner that measures for real. The worker is a new child, unless `begin` makes it from its log."""

    def __init__(
        self,
        session: SessionOptions,
        begin: Callable[[IO[bytes]], Process] | None = None,
        environment: dict[str, str] | None = None,
    ) -> None:
        if session.waits_for_kernels:
            environment = dict(environment or os.environ) | {"CUDA_LAUNCH_BLOCKING": "1"}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in close()
        try:
            log = None if session.verbose_log else self._log
            self._process: Process = begin(self._log) if begin else _spawn(log, environment)
        except (RuntimeFailure, OSError):
            self._log.close()
            raise
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin
        self._replies = self._process.stdout
        self._is_suspended = False

    def submit(self, request: protocol.Request[Reply], limit_s: float | None) -> Callable[[], Reply]:
        try:
            protocol.send(self._requests, request)
        except OSError as error:
            if not system.is_broken_pipe(error):  # Otherwise waiting for the reply will say why.
                raise
        return lambda: cast(Reply, self._receive(limit_s))

    @property
    def process_ids(self) -> list[int]:
        return [self._process.pid]

    def stop_timing(self) -> protocol.Timed | None:
        with contextlib.suppress(RuntimeFailure, ValueError, TypeError, KeyError):  # Ctrl-C may have split a reply.
            if system.ask_to_stop(self._process):
                reply = self._receive(_STOP_GRACE_S)
                return reply if isinstance(reply, protocol.Timed) else None
        return None

    def keep_on(self, cpu: int) -> None:
        system.keep_on_cpu(self._process.pid, cpu)

    def set_suspended(self, suspended: bool) -> None:
        if suspended != self._is_suspended:
            system.set_suspended(self._process, suspended)
        self._is_suspended = suspended

    def abort(self) -> None:
        """Another thread may call this. The request in flight then fails."""
        self._process.kill()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._requests, self._replies, self._log):
            with contextlib.suppress(OSError):
                file.close()

    def _receive(self, limit_s: float | None) -> object:
        if not clock.wait_readable(self._replies.fileno(), limit_s):
            self._process.kill()
            raise Hung(self._log_tail())
        try:
            reply = protocol.receive(self._replies)
        except EOFError:
            raise self._loss() from None
        if isinstance(reply, protocol.Failure):
            raise refusal(reply.text)
        return reply

    def _log_tail(self) -> str:
        log_bytes = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(0, log_bytes - _LOG_TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").strip().splitlines()[-_LOG_TAIL_LINES:]
        if not lines:
            return ""
        return "\n  ".join(["\nThe end of its log:", *lines])

    def _loss(self) -> WorkerLost:
        try:
            sentence, signal_name = _ending(self._process.wait(_EXIT_WAIT_S))
        except subprocess.TimeoutExpired:
            sentence, signal_name = "The worker closed its pipe.", ""
        message = f"{sentence} {_SIGNAL_HINTS.get(signal_name, '')}".strip() + self._log_tail()
        return DividedByZero(message) if signal_name == "SIGFPE" else WorkerLost(message)


def start_process(case: Case) -> WorkerProcess:
    return WorkerProcess(case.session)
