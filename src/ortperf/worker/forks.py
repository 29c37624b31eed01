"""A process that has loaded the runtime's library and no model, and forks workers. It is only used on Linux.

It reads requests from a socket on its standard input. One with three descriptors forks a worker on them, and the
reply is its process id. One with a process id waits for that worker, and the reply is its exit code.
"""

import _socket
import array
import os

from ortperf.runtime.api import load_api
from ortperf.system import die_with_parent
from ortperf.worker import server

_MESSAGE_BYTES = 32
_STREAMS = 3  # Standard input, output and error.


def _become_worker(streams: list[int], parent_pid: int) -> None:
    try:
        os.setpgid(0, 0)
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
            os.close(descriptor)
        server.main(parent_pid)
    except BaseException:
        import traceback

        traceback.print_exc()
    os._exit(1)


def _fork(streams: list[int]) -> int:
    own_pid = os.getpid()
    if not (child_pid := os.fork()):
        _become_worker(streams, own_pid)
    for descriptor in streams:
        os.close(descriptor)
    return child_pid


def main(parent_pid: int, library: str) -> None:
    """It ends at once if the library has started a thread, which a fork would lack."""
    die_with_parent(parent_pid)
    load_api(library)
    if len(os.listdir("/proc/self/task")) > 1:
        os._exit(1)
    channel = _socket.socket(fileno=0)
    while True:
        streams = array.array("i")
        request, attached, _, _ = channel.recvmsg(_MESSAGE_BYTES, _socket.CMSG_SPACE(_STREAMS * streams.itemsize))
        if not request:
            os._exit(0)
        if attached:
            streams.frombytes(attached[0][2])
            reply = _fork(list(streams))
        else:
            reply = os.waitstatus_to_exitcode(os.waitpid(int(request), 0)[1])
        channel.send(b"%d" % reply)
