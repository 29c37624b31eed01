"""Serves the engine's requests, each a method of Service with its keyword arguments, until the pipe closes."""

import os

from ortperf.errors import OrtperfError
from ortperf.runtime import _log, _loop, pipe
from ortperf.system import die_with_parent
from ortperf.worker.server import Service


def main(parent_pid: int) -> None:
    die_with_parent(parent_pid)
    _loop.stop_on_signal()
    _log.echo()
    # Providers print to standard output, so the replies move to a descriptor of their own.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    service = Service()
    try:
        while True:
            method, arguments = pipe.receive(requests)
            try:
                reply = True, getattr(service, method)(**arguments)
            except (OrtperfError, OSError) as error:
                reply = False, str(error)
            except MemoryError:
                reply = False, "The worker ran out of memory. Try smaller inputs (--dim, --shape)."
            pipe.send(replies, reply)
    except (EOFError, BrokenPipeError):
        os._exit(0)
