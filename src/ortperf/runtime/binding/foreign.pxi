# Views other libraries' arrays as NumPy arrays, through DLPack or the buffer protocol.
# NumPy's own `from_dlpack` lacks bfloat16 and the 8-bit floats.

ctypedef struct DlpackTensor:
    char* data
    int32_t device_type
    int32_t device_index
    int32_t rank
    uint8_t type_code
    uint8_t bits
    uint16_t lanes
    int64_t* sizes
    int64_t* strides  # In elements. NULL for C order.
    uint64_t byte_offset

# Before DLPack 1.0 a capsule points straight at its tensor.
ctypedef struct VersionedDlpackTensor:
    uint32_t major_version
    uint32_t minor_version
    void* manager
    void* deleter
    uint64_t flags
    DlpackTensor tensor

_DLPACK_VERSION = (1, 1)
_DLPACK_HOST_DEVICES = (1, 3, 11)  # The CPU, and the pinned host memory of CUDA and of ROCm.
_DLPACK_TYPE_NAMES = {
    0: "int{}",
    1: "uint{}",
    2: "float{}",
    4: "bfloat{}",
    5: "complex{}",
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
cdef dict dtype_by_dlpack_type = {}


cdef object dlpack_dtype(DlpackTensor* tensor):
    key = (tensor.type_code, tensor.bits, tensor.lanes)
    if key not in dtype_by_dlpack_type:
        name = _DLPACK_TYPE_NAMES.get(tensor.type_code, "").format(tensor.bits)
        if name not in ELEMENTS or tensor.bits < BYTE_BITS or tensor.lanes != 1:
            raise TypeError(f"it was given a DLPack type that cannot be read (code {key[0]}, {key[1]} bits)")
        dtype_by_dlpack_type[key] = numpy_dtype(name)
    return dtype_by_dlpack_type[key]


cdef object export_dlpack(object given):
    try:
        return given.__dlpack__(max_version=_DLPACK_VERSION)
    except TypeError:  # The exporter is older than that argument.
        return given.__dlpack__()


cdef DlpackTensor* tensor_in(object capsule) except NULL:
    cdef VersionedDlpackTensor* versioned
    if not PyCapsule_IsValid(capsule, "dltensor_versioned"):
        return <DlpackTensor*>PyCapsule_GetPointer(capsule, "dltensor")
    versioned = <VersionedDlpackTensor*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
    if versioned.major_version != _DLPACK_VERSION[0]:
        raise TypeError(f"it was given an array of DLPack {versioned.major_version}, which is too new")
    return &versioned.tensor


cdef object dlpack_view(object given):
    """The capsule is the view's base. It is never marked as used, so it frees the tensor when it goes."""
    cdef cnp.npy_intp strides[MAX_RANK]
    cdef int axis
    capsule = export_dlpack(given)
    cdef DlpackTensor* tensor = tensor_in(capsule)
    if tensor.device_type not in _DLPACK_HOST_DEVICES:
        raise TypeError("it was given an array that is not in CPU memory")
    if not 0 <= tensor.rank <= MAX_RANK:
        raise TypeError(f"it was given {tensor.rank} dimensions")
    dtype = dlpack_dtype(tensor)
    if tensor.strides != NULL:
        for axis in range(tensor.rank):
            strides[axis] = tensor.strides[axis] * (tensor.bits // BYTE_BITS)
    Py_INCREF(dtype)  # NumPy takes over one reference.
    view = array_from_dtype(
        &PyArray_Type, <void*>dtype, tensor.rank, <cnp.npy_intp*>tensor.sizes,
        <void*>strides if tensor.strides != NULL else NULL, tensor.data + tensor.byte_offset, 0, NULL,
    )
    cnp.set_array_base(view, capsule)
    return view


cdef object numpy_view(object given):
    """A NumPy array over the memory of another library's array. Anything else is returned as it is."""
    if cnp.PyArray_Check(given) or cnp.PyArray_CheckScalar(given):
        return given
    if hasattr(given, "__dlpack__"):
        return dlpack_view(given)
    if PyObject_CheckBuffer(given):
        return cnp.PyArray_FROM_O(memoryview(given))
    return given
