"""A worker as a child process: requests and replies, and what to say when it dies or hangs."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ortperf import system
from ortperf.errors import RuntimeFailure
from ortperf.runtime import pipe

_BOOT = "import sys; sys.path.append(sys.argv[1]); from ortperf.worker.main import main; main(int(sys.argv[2]))"
_LOG_TAIL_BYTES, _LOG_TAIL_LINES = 4000, 12
_GRACE_S = 0.3
_SIGNAL_HINTS = {
    "SIGKILL": "The system sends that when memory runs out: try smaller inputs (--dim, --shape) or --no-arena.",
    "SIGFPE": "That is an integer division by zero: give the divisor another --value, or use a newer runtime.",
    "SIGILL": "This build of the runtime uses instructions that the CPU lacks: try another --runtime.",
    "SIGSEGV": "That is a crash in the runtime or a provider: try another --runtime, or --opt-level none.",
    "SIGABRT": "The runtime or a provider gave up: try another --runtime, or --opt-level none.",
}


class Hung(RuntimeFailure):
    """The worker did not answer in time, and was killed."""


class WorkerProcess:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in kill()
        # Skipping `site` saves a tenth of the start. Outside Linux the worker needs psutil from there.
        flags = ["-P", "-X", f"utf8={sys.flags.utf8_mode}", *(["-S"] if sys.platform == "linux" else [])]
        home = str(Path(__file__).parents[2])
        try:
            self._process = subprocess.Popen(
                [sys.executable, *flags, "-c", _BOOT, home, str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                **system.own_process_group(),
            )
        except OSError as error:
            self._log.close()
            raise RuntimeFailure(f"A worker process could not be started: {error}") from None
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def send(self, method: str, **arguments: object) -> None:
        with contextlib.suppress(BrokenPipeError):  # receive() says why.
            pipe.send(self._requests, (method, arguments))

    def receive(self, timeout_s: float | None) -> Any:
        if not system.wait_readable(self._replies.fileno(), timeout_s):
            self._process.kill()
            raise Hung(self._log_tail())
        try:
            succeeded, reply = pipe.receive(self._replies)
        except EOFError:
            raise RuntimeFailure(self._obituary()) from None
        if not succeeded:
            raise RuntimeFailure(reply)
        return reply

    def last_words(self) -> Any:
        """The reply to the request in flight, cut short; or None if that takes more than a moment."""
        with contextlib.suppress(RuntimeFailure, ValueError, TypeError):  # The interrupt may have split a reply.
            if system.ask_to_stop(self._process):
                return self.receive(_GRACE_S)
        return None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def keep_on(self, cpu: int) -> None:
        system.keep_on_cpu(self._process.pid, cpu)

    def set_suspended(self, suspended: bool) -> None:
        system.set_suspended(self._process, suspended)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._requests, self._replies, self._log):
            with contextlib.suppress(OSError):
                file.close()

    def _log_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").strip().splitlines()[-_LOG_TAIL_LINES:]
        return "".join(["\nThe end of its log:", *(f"\n  {line}" for line in lines)]) if lines else ""

    def _obituary(self) -> str:
        try:
            code = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return f"The worker closed its pipe.{self._log_tail()}"
        if code >= 0:
            return f"The worker exited with code {code}.{self._log_tail()}"
        name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
        return f"The worker was killed by {name}. {_SIGNAL_HINTS.get(name, '')}".strip() + self._log_tail()
