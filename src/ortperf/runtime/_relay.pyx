"""The signal handlers of a worker whose controller is its child. See relay.h."""

cdef extern from "relay.h" nogil:
    void relay_to(int child, int crash_pipe, int reply_pipe)
    void exit_with_child()


def start(int child, int crash_pipe, int reply_pipe):
    """From now on the child gets this process's stop signals, and this process exits when the child does.

    After a crash, the signal's number is written to `crash_pipe`, and `reply_pipe` is closed.
    """
    relay_to(child, crash_pipe, reply_pipe)


def wait_and_exit():
    """Exits with the child's code, once it has one."""
    with nogil:
        exit_with_child()
