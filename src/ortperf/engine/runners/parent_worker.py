"""Makes the process that the user started the worker, with a child to control it.

Scripts watch the memory and CPU time of the process that they started, so that one must run the model.
"""

from __future__ import annotations

import os
import signal
import sys

from ortperf.system import die_with_parent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, NoReturn


class ParentWorker:
    """The controller's handle on its parent. It has the part of Popen that the engine uses on other workers."""

    def __init__(self, pid: int, request_pipe: int, reply_pipe: int, crash_pipe: int) -> None:
        self.pid = pid
        self.stdin: IO[bytes] | None = os.fdopen(request_pipe, "wb")
        self.stdout: IO[bytes] | None = os.fdopen(reply_pipe, "rb")
        self._crash_pipe = crash_pipe
        self._exit_code: int | None = None
        os.set_blocking(crash_pipe, False)

    def poll(self) -> int | None:
        """None while it serves. After a crash, the signal's number negated."""
        try:
            if crash := os.read(self._crash_pipe, 1):
                self._exit_code = -crash[0]
        except BlockingIOError:
            pass
        return self._exit_code

    def wait(self, timeout: float | None = None) -> int:
        """It cannot be waited for, since it ends after this process."""
        return self.poll() or 0

    def send_signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def kill(self) -> None:
        """Only gives it up: it has to pass on this process's exit code."""
        self._exit_code = self.wait()


def fork_controller() -> ParentWorker | None:
    """Returns only in a new child, while this process goes on as its worker. None on a system that cannot fork."""
    if sys.platform == "win32":
        return None
    else:
        parent_pid = os.getpid()
        requests_in, requests_out = os.pipe()
        replies_in, replies_out = os.pipe()
        crashes_in, crashes_out = os.pipe()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Whoever started this may have had children reaped unseen.
        # Signals wait until the parent has its handlers.
        earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        if child_pid := os.fork():
            _close(requests_out, replies_in, crashes_in)
            _serve_child(child_pid, requests_in, replies_out, crashes_out, earlier_mask - {signal.SIGCHLD})
        _close(requests_in, replies_out, crashes_out)
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier_mask)
        die_with_parent(parent_pid)
        return ParentWorker(parent_pid, requests_out, replies_in, crashes_in)


def _close(*pipes: int) -> None:
    for pipe in pipes:
        os.close(pipe)


def _serve_child(child_pid: int, request_pipe: int, reply_pipe: int, crash_pipe: int, mask: set[int]) -> NoReturn:
    from ortperf.runtime import _relay
    from ortperf.worker.server import serve

    _relay.start(child_pid, crash_pipe, reply_pipe)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    serve(os.fdopen(request_pipe, "rb"), os.fdopen(reply_pipe, "wb", closefd=False))
    _relay.wait_and_exit()
