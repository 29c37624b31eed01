"""A worker as a process: requests and replies, and what to say when it dies or hangs."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Self, TypeVar, cast

import msgspec

from ortperf import system
from ortperf.engine import clock
from ortperf.engine.load_errors import explained
from ortperf.engine.parent_worker import ParentWorker
from ortperf.errors import RuntimeFailure
from ortperf.runtime.libraries import find_library
from ortperf.schema.options import SessionOptions
from ortperf.worker import protocol

Reply = TypeVar("Reply")

_BOOT = "import sys; sys.path.append(sys.argv[1]); from ortperf.worker.server import main; main(int(sys.argv[2]))"
_LOG_TAIL_BYTES = 4000
_LOG_TAIL_LINES = 12
_STOP_GRACE_S = 0.3  # How long Ctrl-C waits for the run in progress.
_EXIT_WAIT_S = 5
_LOAD_TIMEOUTS = 10  # Loading may take this many times --timeout, since providers compile then.
_LEAST_LOAD_TIMEOUT_S = 10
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


class Hung(RuntimeFailure):
    """The worker did not answer in time, and was killed. The message is the end of its log."""


def _worker_command(interpreter: str) -> list[str]:
    flags = ["-P", "-X", f"utf8={sys.flags.utf8_mode}"]
    if sys.platform == "linux":
        flags.append("-S")  # Skipping `site` saves a tenth of the start. Elsewhere the worker needs psutil from it.
    package_folder = str(Path(__file__).parents[2])
    return [interpreter, *flags, "-c", _BOOT, package_folder, str(os.getpid())]


def _spawn(log: IO[bytes] | None, environment: dict[str, str] | None) -> "subprocess.Popen[bytes]":
    interpreter, variables = system.own_interpreter()
    if variables:
        environment = dict(environment or os.environ) | variables
    try:
        process = subprocess.Popen(
            _worker_command(interpreter),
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


class WorkerProcess:
    """Begins to load the runtime at once. Call `wait_until_started` before any request.

    The worker is a new child, unless `parent` is given.
    """

    def __init__(
        self,
        session: SessionOptions,
        timeout_s: float | None = 60,
        parent: ParentWorker | None = None,
        environment: dict[str, str] | None = None,
    ) -> None:
        library = find_library(session.runtime)
        if session.waits_for_kernels:
            environment = dict(environment or os.environ) | {"CUDA_LAUNCH_BLOCKING": "1"}
        self._limit_s = timeout_s and max(_LEAST_LOAD_TIMEOUT_S, _LOAD_TIMEOUTS * timeout_s)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in kill()
        try:
            self._process = parent or _spawn(None if session.verbose_log else self._log, environment)
        except RuntimeFailure:
            self._log.close()
            raise
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin
        self._replies = self._process.stdout
        self._is_suspended = False
        self._started: protocol.Started | None = None
        self._start_request = protocol.Start(library=library, telemetry=session.telemetry, verbose=session.verbose_log)
        self._send(self._start_request)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def wait_until_started(self) -> protocol.Started:
        self._started = self._started or self._await_reply(self._start_request)
        return self._started

    def ask(self, request: protocol.Request[Reply]) -> Reply:
        """Waits as long as loading a model may take."""
        self._send(request)
        return self._await_reply(request)

    def ask_within(self, request: protocol.Request[Reply], limit_s: float | None) -> Reply:
        """Raises Hung after the limit."""
        self._send(request)
        return cast(Reply, self._receive(limit_s))

    def load(self, model: str, session: SessionOptions, more_models: Sequence[str] = ()) -> protocol.Loaded:
        request = protocol.Load(model=model, more_models=list(more_models), options=msgspec.to_builtins(session))
        try:
            return self.ask(request)
        except RuntimeFailure as error:
            raise RuntimeFailure(explained(str(error))) from None

    @property
    def process_id(self) -> int:
        return self._process.pid

    def stop_timing(self) -> protocol.Timed | None:
        """After Ctrl-C: what the request in flight had timed, or None if that takes more than a moment."""
        with contextlib.suppress(RuntimeFailure, ValueError, TypeError, KeyError):  # Ctrl-C may have split a reply.
            if system.ask_to_stop(self._process):
                reply = self._receive(_STOP_GRACE_S)
                return reply if isinstance(reply, protocol.Timed) else None
        return None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def keep_on(self, cpu: int) -> None:
        system.keep_on_cpu(self._process.pid, cpu)

    def set_suspended(self, suspended: bool) -> None:
        if suspended != self._is_suspended:
            system.set_suspended(self._process, suspended)
        self._is_suspended = suspended

    def abort(self) -> None:
        """Another thread may call this. The request in flight then fails."""
        self._process.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._requests, self._replies, self._log):
            with contextlib.suppress(OSError):
                file.close()

    def _send(self, request: protocol.Message) -> None:
        try:
            protocol.send(self._requests, request)
        except OSError as error:
            if not system.is_broken_pipe(error):  # Otherwise waiting for the reply will say why.
                raise

    def _await_reply(self, request: protocol.Request[Reply]) -> Reply:
        try:
            return cast(Reply, self._receive(self._limit_s))
        except Hung as log:
            raise RuntimeFailure(
                f"{request.activity} took over {self._limit_s:g} s. If it needs longer, raise --timeout.{log}"
            ) from None

    def _receive(self, limit_s: float | None) -> object:
        if not clock.wait_readable(self._replies.fileno(), limit_s):
            self._process.kill()
            raise Hung(self._log_tail())
        try:
            reply = protocol.receive(self._replies)
        except EOFError:
            raise RuntimeFailure(self._exit_message() + self._log_tail()) from None
        if isinstance(reply, protocol.Failure):
            raise RuntimeFailure(reply.text)
        return reply

    def _log_tail(self) -> str:
        log_bytes = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(0, log_bytes - _LOG_TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").strip().splitlines()[-_LOG_TAIL_LINES:]
        if not lines:
            return ""
        return "\n  ".join(["\nThe end of its log:", *lines])

    def _exit_message(self) -> str:
        try:
            code = self._process.wait(_EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            return "The worker closed its pipe."
        if code in _WINDOWS_CRASHES:
            cause, like_signal = _WINDOWS_CRASHES[code]
            return f"The worker crashed with {cause} (0x{code:X}). {_SIGNAL_HINTS[like_signal]}"
        if code >= 0:
            return f"The worker exited with code {code}."
        name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        return f"The worker was killed by {name}. {_SIGNAL_HINTS.get(name, '')}".strip()
