# What the model declares about its inputs and outputs, as C structures. port_specs.py describes them in Python.

cdef enum:
    # NumPy's limit.
    MAX_RANK = 64
    # A rank or a size that the model leaves open.
    UNKNOWN = -1
    BYTE_BITS = 8
    # For a tensor this small in a sequence, a copy costs less than a runtime value of its own does.
    SMALL_PART_BYTES = 1024

# How the runtime stores a tensor's elements. These two enums are also in port_specs.py.
cdef enum Storage:
    AS_NUMPY
    PACKED
    STRINGS

cdef enum Container:
    TENSOR
    SEQUENCE
    MAP
    SEQUENCE_OF_MAPS
    # A tensor of scores that is returned as a dict for each row: see zipmap.py.
    LABELLED_ROWS
    UNSUPPORTED

ctypedef struct Element:
    void* dtype  # NumPy's.
    int api_number
    int bits
    Storage storage

ctypedef struct PortSpec:
    const char* name
    Container container
    Element element
    Element key  # Of a map.
    bint optional
    bint shares_memory  # It is a tensor that the runtime and NumPy lay out alike.
    bint can_preallocate
    PyObject* labels  # For LABELLED_ROWS: each label and its column, in the order of the dict.
    int rank
    int64_t sizes[MAX_RANK]


cdef Element element_of(described) except *:
    if described is None:
        return Element(NULL, 0, 0, AS_NUMPY)
    return Element(<void*>described.dtype, described.api_number, described.bits, described.storage)


cdef PortSpec* new_port_specs(list ports) except NULL:
    """The result points into the ports, so the list must outlive it."""
    cdef PortSpec* specs = <PortSpec*>zeroed(len(ports), sizeof(PortSpec))
    cdef PortSpec* spec
    for index, port in enumerate(ports):
        spec = &specs[index]
        name = port.name
        spec.name = name
        spec.container = port.container
        spec.element = element_of(port.element)
        spec.key = element_of(port.key)
        spec.optional = port.optional
        spec.shares_memory = spec.container == TENSOR and spec.element.storage == AS_NUMPY
        spec.can_preallocate = port.can_preallocate
        spec.labels = <PyObject*>port.labels
        spec.rank = UNKNOWN if port.sizes is None or len(port.sizes) > MAX_RANK else len(port.sizes)
        for axis in range(spec.rank):
            spec.sizes[axis] = port.sizes[axis]
    return specs


cdef inline bint is_array_of(object given, Element* element) noexcept:
    """Whether this is an array of the element's type, laid out so that it can be read in place."""
    if not cnp.PyArray_Check(given):
        return False
    cdef void* dtype = dtype_of(<cnp.ndarray>given)
    if dtype != element.dtype and not are_equivalent(dtype, element.dtype):
        return False
    return cnp.PyArray_CHKFLAGS(<cnp.ndarray>given, cnp.NPY_ARRAY_C_CONTIGUOUS | cnp.NPY_ARRAY_ALIGNED)


cdef inline bint has_declared_shape(cnp.ndarray array, PortSpec* spec) noexcept:
    cdef int axis
    cdef cnp.npy_intp* sizes = cnp.PyArray_DIMS(array)
    if spec.rank != UNKNOWN and cnp.PyArray_NDIM(array) != spec.rank:
        return False
    for axis in range(spec.rank):
        if spec.sizes[axis] != UNKNOWN and spec.sizes[axis] != sizes[axis]:
            return False
    return True


cdef inline bint is_readable_in_place(object given, PortSpec* spec) noexcept:
    return spec.shares_memory and is_array_of(given, &spec.element) and has_declared_shape(<cnp.ndarray>given, spec)


cdef inline object new_array(Element* element, int rank, int64_t* sizes, void* data):
    """An array over `data`. If that is NULL, NumPy allocates the memory."""
    cdef int flags = cnp.NPY_ARRAY_CARRAY if data != NULL else 0
    Py_INCREF(<object>element.dtype)  # NumPy takes over one reference.
    return array_from_dtype(&PyArray_Type, element.dtype, rank, <cnp.npy_intp*>sizes, NULL, data, flags, NULL)


cdef inline size_t byte_count(Element* element, int rank, int64_t* sizes) noexcept:
    cdef size_t count = element.bits // BYTE_BITS
    cdef int axis
    for axis in range(rank):
        count *= sizes[axis]
    return count
