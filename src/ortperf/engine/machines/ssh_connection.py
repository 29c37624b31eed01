"""One session of the user's own ssh, in which a target's Node is called."""

import contextlib
import io
import os
import pickle
import queue
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Callable
from typing import IO, Any

import ortperf.system as system
from ortperf.engine.machines.ssh_messages import (
    GREETING,
    HEARTBEAT_S,
    Kind,
    read_message,
    source_fingerprint,
    write_message,
)
from ortperf.errors import RuntimeFailure, UsageError
from ortperf.schema.target import SshAddress, ssh_address
from ortperf.version import VERSION

COMMAND_VARIABLE = "ORTPERF_SSH"

_SILENT_BEATS = 9  # Then the connection counts as lost.
_EXIT_WAIT_S = 3
_LOG_TAIL_LINES = 6

# Exit codes: the boot program's, a shell's and ssh's.
_OLD_PYTHON, _NO_ORTPERF, _OLD_ORTPERF = 71, 72, 73
_NO_PROGRAM = (126, 127)
_SSH_FAILED = 255

# Any Python can run this. The working folder may hold a clone called ortperf, which must not be imported.
_BOOT = f"""
import sys
sys.path = list(filter(None, sys.path))
if sys.version_info < (3, 11):
    sys.exit({_OLD_PYTHON})
try:
    from ortperf.engine.machines.ssh_node import main
except ModuleNotFoundError as error:
    if not error.name.startswith("ortperf"):
        raise
    sys.exit({_NO_ORTPERF} if error.name == "ortperf" else {_OLD_ORTPERF})
main()
"""
_OTHER_PYTHON = "name another Python, as in ssh://HOST/home/me/venv/bin/python"


class ConnectionLost(RuntimeFailure):
    """The target takes no more calls."""


def ssh_command(address: SshAddress) -> list[str]:
    """The target's shell reads the last word, so all of that is quoted."""
    try:
        ssh = shlex.split(os.environ.get(COMMAND_VARIABLE, "")) or ["ssh"]
    except ValueError as error:
        raise UsageError(f"{COMMAND_VARIABLE} cannot be read: {error}.") from None
    port = ["-p", str(address.port)] if address.port else []
    return [*ssh, "-T", *port, "--", address.destination, shlex.join([address.python, "-c", f"exec({_BOOT!r})"])]


class _WatchedPipe(io.RawIOBase):
    """It ends when nothing has come for too long. Counting waits, and not seconds, lets Ctrl-Z pass."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.is_watched = False  # Until then the user may be typing a password.
        self._pipe = pipe
        self._descriptor = pipe.fileno()

    def close(self) -> None:
        self._pipe.close()
        super().close()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        waits = (system.wait_readable(self._descriptor, HEARTBEAT_S) for _ in range(_SILENT_BEATS))
        content = os.read(self._descriptor, len(buffer)) if not self.is_watched or any(waits) else b""
        buffer[: len(content)] = content
        return len(content)


class SshConnection:
    def __init__(self, target: str) -> None:
        self._target = target
        self._address = ssh_address(target)
        self._messages: queue.SimpleQueue[tuple[Kind, Any] | None] = queue.SimpleQueue()
        self._loss: ConnectionLost | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in close()
        command = ssh_command(self._address)
        try:
            self._ssh = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        except OSError as error:
            self._log.close()
            cure = f"Install OpenSSH's client, or set {COMMAND_VARIABLE} to your ssh command."
            raise RuntimeFailure(f"'{command[0]}' cannot be started: {error.strerror}. {cure}") from None
        assert self._ssh.stdin and self._ssh.stdout
        self._requests = self._ssh.stdin
        pipe = _WatchedPipe(self._ssh.stdout)
        replies = io.BufferedReader(pipe)
        try:
            self._greet(replies)
        except BaseException:
            replies.close()
            self.close()
            raise
        pipe.is_watched = True
        threading.Thread(target=self._listen, args=(replies,), daemon=True).start()

    def _log_tail(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()[-_LOG_TAIL_LINES:]
        return "\n  ".join(["", *lines])

    def _why_no_node(self) -> str:
        code = self._ssh.wait()
        python = self._address.python
        install = f"Install the same ortperf as here ({VERSION}) there, or {_OTHER_PYTHON}."
        if code in _NO_PROGRAM:
            return f"has no Python at {python}. Install Python 3.11 or newer there, or {_OTHER_PYTHON}."
        causes = {
            _OLD_PYTHON: f"has a {python} that is older than 3.11. Install a newer one, or {_OTHER_PYTHON}.",
            _NO_ORTPERF: f"has no ortperf in {python}. {install}",
            _OLD_ORTPERF: f"has a different ortperf. {install}",
            _SSH_FAILED: f"cannot be reached. Check that 'ssh {self._address.destination}' works.{self._log_tail()}",
        }
        return causes.get(code, f"could not start ortperf. {install}{self._log_tail()}")

    def _greet(self, replies: IO[bytes]) -> None:
        greeting = next((line for line in replies if line.startswith(GREETING)), None)
        if greeting is None:
            raise RuntimeFailure(f"{self._target} {self._why_no_node()}")
        theirs = greeting.removeprefix(GREETING).decode(errors="replace").strip()
        ours = f"{VERSION} ({source_fingerprint()})"
        if theirs != ours:
            raise RuntimeFailure(
                f"{self._target} has a different ortperf: {theirs} there, and {ours} here. "
                "Install the same version, from the same commit, on both."
            )

    def _listen(self, replies: IO[bytes]) -> None:
        """Ending ssh also frees a thread that is writing to it."""
        try:
            with replies, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
                while True:
                    self._messages.put(read_message(replies))
        finally:
            self._ssh.kill()
            self._messages.put(None)

    def _lost(self) -> ConnectionLost:
        self._loss = self._loss or ConnectionLost(
            f"The connection to {self._target} was lost. Check that machine and the network, and run the command "
            f"again: files that arrived are not sent twice, and a sweep with --json goes on with --resume."
            f"{self._log_tail()}"
        )
        return self._loss

    def _reply(self, on_sets_checked: Callable[[int], None]) -> Any:
        while message := self._messages.get():
            kind, content = message
            if kind == "reply":
                return content
            if kind == "error":
                content.args = (f"On {self._target}: {content}",)
                raise content
            if kind == "sets-checked":
                on_sets_checked(content)
        raise self._lost()

    def call(self, method: str, *arguments: object, on_sets_checked: Callable[[int], None] = lambda _: None) -> Any:
        """Ctrl-C ends the connection, and with it all that runs there."""
        if self._loss:
            raise self._loss
        try:
            write_message(self._requests, (method, arguments))
            return self._reply(on_sets_checked)
        except OSError:
            raise self._lost() from None
        except KeyboardInterrupt:
            self._lost()
            self._end_input()
            raise

    def _end_input(self) -> None:
        with contextlib.suppress(OSError):
            self._requests.close()

    def close(self) -> None:
        self._end_input()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._ssh.wait(_EXIT_WAIT_S)
        self._ssh.kill()
        self._ssh.wait()
        self._log.close()
