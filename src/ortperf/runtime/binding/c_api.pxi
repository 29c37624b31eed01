# The C API's functions that the binding calls, and the ownership of the values that they return.

ctypedef Status (*BorrowTensorCall)(Handle, void*, size_t, int64_t*, size_t, int, Handle*) noexcept nogil
ctypedef Status (*AllocateTensorCall)(Handle, int64_t*, size_t, int, Handle*) noexcept nogil
ctypedef Status (*GetCall)(Handle, void*) noexcept nogil
ctypedef Status (*GetSizesCall)(Handle, int64_t*, size_t) noexcept nogil
ctypedef Status (*ViewShapeCall)(Handle, int*, int64_t**, size_t*) noexcept nogil
ctypedef Status (*ResizeStringCall)(Handle, size_t, size_t, char**) noexcept nogil
ctypedef Status (*GetStringsCall)(Handle, void*, size_t, size_t*, size_t) noexcept nogil
ctypedef Status (*CombineCall)(Handle*, size_t, int, Handle*) noexcept nogil
ctypedef Status (*GetPartCall)(Handle, int, Handle, Handle*) noexcept nogil

# The C API's allocator, and then the memory that it describes itself by.
ctypedef struct PlainAllocator:
    uint32_t version
    void* (*allocate)(PlainAllocator*, size_t) noexcept nogil
    void (*release)(PlainAllocator*, void*) noexcept nogil
    Handle (*describe)(PlainAllocator*) noexcept nogil
    void* optional_functions[8]  # Later versions have these. They stay NULL.
    Handle memory


cdef void* plain_allocate(PlainAllocator* allocator, size_t size) noexcept nogil:
    return malloc(size)


cdef void plain_release(PlainAllocator* allocator, void* data) noexcept nogil:
    free(data)


cdef Handle plain_describe(PlainAllocator* allocator) noexcept nogil:
    return allocator.memory


cdef dict plain_allocator_by_memory = {}


cdef Handle plain_allocator(size_t memory) except NULL:
    """For copies that no kernel reads. The runtime's own allocator aligns to 64 bytes, which costs more than a small copy.

    There is one for each loaded runtime, and it is never freed, since arrays may outlive their session.
    """
    cdef PlainAllocator* allocator
    if memory not in plain_allocator_by_memory:
        allocator = <PlainAllocator*>zeroed(1, sizeof(PlainAllocator))
        allocator.version = 1
        allocator.allocate = plain_allocate
        allocator.release = plain_release
        allocator.describe = plain_describe
        allocator.memory = <Handle>memory
        plain_allocator_by_memory[memory] = <size_t>allocator
    return <Handle><size_t>plain_allocator_by_memory[memory]


@cython.final
cdef class CApi:
    cdef RunCall run
    cdef BorrowTensorCall borrow_tensor
    cdef AllocateTensorCall allocate_tensor
    cdef GetCall get_data, get_layout, get_rank, get_string_bytes, get_part_count, has_value
    cdef GetSizesCall get_sizes
    cdef ViewShapeCall view_shape  # NULL on older runtimes.
    cdef ResizeStringCall resize_string
    cdef GetStringsCall get_strings
    cdef CombineCall combine
    cdef GetPartCall get_part
    cdef ReleaseCall release_value, release_status, release_layout
    cdef Handle cpu_memory, allocator, part_allocator
    cdef bint can_refill_sequences
    cdef object api

    def __cinit__(self, api):
        self.api = api
        self.run = <RunCall>address(api, "Run")
        self.borrow_tensor = <BorrowTensorCall>address(api, "CreateTensorWithDataAsOrtValue")
        self.allocate_tensor = <AllocateTensorCall>address(api, "CreateTensorAsOrtValue")
        self.get_data = <GetCall>address(api, "GetTensorMutableData")
        self.get_layout = <GetCall>address(api, "GetTensorTypeAndShape")
        self.get_rank = <GetCall>address(api, "GetDimensionsCount")
        self.get_string_bytes = <GetCall>address(api, "GetStringTensorDataLength")
        self.get_part_count = <GetCall>address(api, "GetValueCount")
        self.has_value = <GetCall>address(api, "HasValue")
        self.get_sizes = <GetSizesCall>address(api, "GetDimensions")
        if api.has("GetTensorElementTypeAndShapeDataReference"):
            self.view_shape = <ViewShapeCall>address(api, "GetTensorElementTypeAndShapeDataReference")
        self.resize_string = <ResizeStringCall>address(api, "GetResizedStringTensorElementBuffer")
        self.get_strings = <GetStringsCall>address(api, "GetStringTensorContent")
        self.combine = <CombineCall>address(api, "CreateValue")
        self.get_part = <GetPartCall>address(api, "GetValue")
        self.release_value = <ReleaseCall>address(api, "ReleaseValue")
        self.release_status = <ReleaseCall>address(api, "ReleaseStatus")
        self.release_layout = <ReleaseCall>address(api, "ReleaseTensorTypeAndShapeInfo")
        self.cpu_memory = <Handle><size_t>api.cpu_memory
        self.allocator = <Handle><size_t>api.allocator
        self.part_allocator = plain_allocator(api.cpu_memory)

    cdef inline int check(self, Status status) except -1:
        if status != NULL:
            raise self.api.failure(<size_t>status)
        return 0


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class ValueOwner:
    """Releases a runtime value when it is freed. It is the base of an array whose memory the runtime allocated.

    A value keeps its allocator alive, so the array may outlive the session.
    """

    cdef Handle value
    cdef ReleaseCall release_value
    cdef object borrowed  # The arrays that the value points into.

    def __dealloc__(self):
        if self.value != NULL:
            self.release_value(self.value)


cdef inline ValueOwner new_owner(CApi api):
    """It owns whatever is then stored in its `value`."""
    cdef ValueOwner owner = ValueOwner.__new__(ValueOwner)
    owner.release_value = api.release_value
    return owner
