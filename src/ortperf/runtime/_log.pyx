"""Keeps the end of the runtime's log. It is native so that a warning during a timed run calls no Python."""

from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock, PyThread_type_lock,
)
from libc.stdio cimport fprintf, snprintf, stderr
from libc.string cimport memcpy

cdef enum:
    # The cause of a failure is among the last few lines.
    KEPT_LINES = 32
    # A longer line is cut.
    LINE_BYTES = 2000
    # A model that warns in every run must not fill the disk.
    MAX_ECHOED_LINES = 1000

cdef char kept_lines[KEPT_LINES][LINE_BYTES]  # A ring buffer.
cdef size_t logged_count = 0
cdef size_t echoes_left = 0
cdef PyThread_type_lock lock = PyThread_allocate_lock()


cdef void record_line(
    void* user_data, int severity, const char* category, const char* logger, const char* location, const char* message
) noexcept nogil:
    global logged_count, echoes_left
    PyThread_acquire_lock(lock, WAIT_LOCK)
    snprintf(kept_lines[logged_count % KEPT_LINES], LINE_BYTES, "%s", message)
    logged_count += 1
    if echoes_left:
        echoes_left -= 1
        fprintf(stderr, "%s\n", message)
    PyThread_release_lock(lock)


def callback():
    """The address of the function that the runtime should call with each line."""
    return <size_t>&record_line


def echo():
    """From here on, also writes each line to standard error, where it outlives a crash."""
    global echoes_left
    echoes_left = MAX_ECHOED_LINES


def position():
    """The number of lines logged so far."""
    return logged_count


def since(size_t start):
    """The last few lines logged after `position()` returned `start`."""
    cdef char snapshot[KEPT_LINES][LINE_BYTES]
    cdef size_t end, index
    with nogil:
        PyThread_acquire_lock(lock, WAIT_LOCK)
        memcpy(snapshot, kept_lines, sizeof(kept_lines))
        end = logged_count
        PyThread_release_lock(lock)
    if end - start > KEPT_LINES:
        start = end - KEPT_LINES
    lines = []
    for index in range(start, end):
        lines.append((<char*>snapshot[index % KEPT_LINES]).decode("utf-8", "replace").strip())
    return lines
