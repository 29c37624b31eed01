"""Keeps the end of the runtime's log. It is native so that a warning during a timed run calls no Python."""

from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock, PyThread_type_lock,
)
from libc.stdio cimport fprintf, snprintf, stderr
from libc.string cimport memcpy

cdef enum:
    LINES = 8
    WIDTH = 2000
    MOST_ECHOED = 1000

cdef char lines[LINES][WIDTH]
cdef size_t written = 0
cdef size_t echoes_left = 0
cdef PyThread_type_lock lock = PyThread_allocate_lock()


cdef void record(void* user, int severity, const char* category, const char* logger, const char* place,
                 const char* message) noexcept nogil:
    global written, echoes_left
    PyThread_acquire_lock(lock, WAIT_LOCK)
    snprintf(lines[written % LINES], WIDTH, "%s", message)
    written += 1
    if echoes_left:
        echoes_left -= 1
        fprintf(stderr, "%s\n", message)
    PyThread_release_lock(lock)


def callback():
    return <size_t>&record


def echo():
    """Also writes each line to standard error, where it outlives a crash."""
    global echoes_left
    echoes_left = MOST_ECHOED


def position():
    return written


def since(size_t start):
    """The last few lines logged after `position()` returned `start`."""
    cdef char copy[LINES][WIDTH]
    cdef size_t end, index
    with nogil:
        PyThread_acquire_lock(lock, WAIT_LOCK)
        memcpy(copy, lines, sizeof(lines))
        end = written
        PyThread_release_lock(lock)
    if end - start > LINES:
        start = end - LINES
    found = []
    for index in range(start, end):
        found.append((<char*>copy[index % LINES]).decode("utf-8", "replace").strip())
    return found
