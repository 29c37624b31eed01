# The C API functions on the hot paths. Their addresses come from the table in slots.py.

from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc

ctypedef void* Handle
ctypedef void* Status

ctypedef Status (*RunCall)(Handle, Handle, const char**, Handle*, size_t, const char**, size_t, Handle*) noexcept nogil
ctypedef Status (*RunBoundCall)(Handle, Handle, Handle) noexcept nogil
ctypedef Status (*BindCall)(Handle, const char*, Handle) noexcept nogil
ctypedef Status (*SynchronizeCall)(Handle) noexcept nogil
ctypedef Status (*CopyCall)(Handle, Handle*, Handle*, Handle, size_t) noexcept nogil
ctypedef void (*ReleaseCall)(Handle) noexcept nogil

cdef extern from "native.h" nogil:
    int64_t now_ns()
    int64_t fetch_add(int64_t* at, int64_t step)
    int64_t WAKING_NS
    void sleep_ns(int64_t span)
    uint64_t FLUSH_DENORMALS
    uint64_t float_mode()
    void set_float_mode(uint64_t mode)
    int stop_asked
    void listen_for_stop()


cdef inline void* address(api, str name) except NULL:
    return <void*><size_t>api.address(name)


cdef inline void* zeroed(size_t count, size_t size) except NULL:
    cdef void* memory = calloc(count + 1, size)
    if memory == NULL:
        raise MemoryError()
    return memory
