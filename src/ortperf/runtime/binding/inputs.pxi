# Makes runtime values from what a program passes. Each function raises TypeError for a form that it does not take.

cdef enum:
    # The C API's numbers for the kinds of value.
    SEQUENCE_KIND = 2
    MAP_KIND = 3
    FLOAT32_NUMBER = 1
    # Bounds the memory that one long sequence leaves behind.
    MOST_STAGED_PARTS = 1024


cdef cnp.ndarray as_tensor(object given, Element* element):
    """An array of the element's type in C order. Strings become an array of objects."""
    if is_array_of(given, element):
        return given
    if element.storage != STRINGS:
        given = numpy_view(given)
    elif type(given) is list or cnp.PyArray_Check(given):
        given = cnp.PyArray_FROM_OTF(given, cnp.NPY_OBJECT, cnp.NPY_ARRAY_CARRAY_RO)
    if not is_array_of(given, element):
        raise TypeError(f"it was given {type(given).__name__}")
    return given


cdef inline int store_string(CApi api, Handle tensor, size_t index, object text) except -1:
    cdef const char* source
    cdef char* target
    cdef Py_ssize_t length
    if isinstance(text, str) and is_ascii(text):
        source = PyUnicode_AsUTF8AndSize(text, &length)  # For ASCII this is the string's own memory.
    else:
        if isinstance(text, str):
            text = PyUnicode_AsEncodedString(text, "utf-8", "surrogateescape")
        elif not isinstance(text, bytes):
            raise TypeError(f"a string tensor cannot hold {type(text).__name__}")
        source = PyBytes_AS_STRING(text)
        length = PyBytes_GET_SIZE(text)
    api.check(api.resize_string(tensor, index, length, &target))
    memcpy(target, source, length)
    return 0


cdef int store_strings(CApi api, Handle tensor, cnp.ndarray array) except -1:
    cdef PyObject** texts = <PyObject**>cnp.PyArray_DATA(array)
    cdef Py_ssize_t index
    for index in range(cnp.PyArray_SIZE(array)):
        store_string(api, tensor, index, <object>texts[index] if texts[index] != NULL else None)
    return 0


cdef int store_packed(CApi api, Handle tensor, cnp.ndarray array, int bits) except -1:
    """ml_dtypes gives a byte to each element of fewer bits. The runtime packs them, lowest bits first."""
    cdef uint8_t* elements = <uint8_t*>cnp.PyArray_DATA(array)
    cdef uint8_t* packed = NULL
    cdef uint8_t mask = (1 << bits) - 1
    cdef size_t index, offset_bits
    api.check(api.get_data(tensor, &packed))
    for index in range(<size_t>cnp.PyArray_SIZE(array)):
        offset_bits = index * bits
        if offset_bits % BYTE_BITS == 0:
            packed[offset_bits // BYTE_BITS] = 0
        packed[offset_bits // BYTE_BITS] |= (elements[index] & mask) << (offset_bits % BYTE_BITS)
    return 0


cdef inline int allocate_like(CApi api, cnp.ndarray array, Element* element, Handle* tensor) except -1:
    cdef int64_t* sizes = <int64_t*>cnp.PyArray_DIMS(array)
    return api.check(api.allocate_tensor(api.allocator, sizes, cnp.PyArray_NDIM(array), element.api_number, tensor))


cdef inline int copy_elements(CApi api, Handle tensor, cnp.ndarray array, Element* element) except -1:
    """For the elements that the runtime stores in its own way."""
    if element.storage == STRINGS:
        return store_strings(api, tensor, array)
    return store_packed(api, tensor, array, element.bits)


cdef inline size_t array_bytes(cnp.ndarray array, Element* element) noexcept:
    return byte_count(element, cnp.PyArray_NDIM(array), <int64_t*>cnp.PyArray_DIMS(array))


cdef inline int borrow(CApi api, cnp.ndarray array, Element* element, Handle* tensor) except -1:
    """Makes a tensor that points into the array."""
    cdef Status status = api.borrow_tensor(
        api.cpu_memory, cnp.PyArray_DATA(array), array_bytes(array, element),
        <int64_t*>cnp.PyArray_DIMS(array), cnp.PyArray_NDIM(array), element.api_number, tensor,
    )
    return api.check(status)


cdef ValueOwner tensor_value(CApi api, object given, Element* element):
    cdef cnp.ndarray array = as_tensor(given, element)
    cdef ValueOwner owner = new_owner(api)
    if element.storage == AS_NUMPY:
        owner.borrowed = array
        borrow(api, array, element, &owner.value)
    else:
        allocate_like(api, array, element, &owner.value)
        copy_elements(api, owner.value, array, element)
    return owner


cdef ValueOwner combined(CApi api, list parts, int kind):
    """A sequence or a map, from the owners of its parts."""
    cdef ValueOwner owner = new_owner(api)
    cdef Handle* values = <Handle*>zeroed(len(parts), sizeof(Handle))
    cdef Py_ssize_t index
    for index in range(len(parts)):
        values[index] = (<ValueOwner>parts[index]).value
    owner.borrowed = parts
    cdef Status status = api.combine(values, len(parts), kind, &owner.value)
    free(values)
    api.check(status)
    return owner


cdef ValueOwner column_value(CApi api, list items, Element* element):
    """The keys or the values of a dict, as a tensor."""
    Py_INCREF(<object>element.dtype)  # NumPy takes over one reference.
    array = array_from_any(items, element.dtype, 1, 1, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST, NULL)
    return tensor_value(api, array, element)


cdef ValueOwner map_value(CApi api, object given, PortSpec* spec):
    if not isinstance(given, dict):
        raise TypeError(f"it was given {type(given).__name__}")
    keys = column_value(api, PyDict_Keys(given), &spec.key)
    values = column_value(api, PyDict_Values(given), &spec.element)
    return combined(api, [keys, values], MAP_KIND)


cdef inline bint have_same_shape(cnp.ndarray first, cnp.ndarray second) noexcept:
    cdef int axis
    if cnp.PyArray_NDIM(first) != cnp.PyArray_NDIM(second):
        return False
    for axis in range(cnp.PyArray_NDIM(first)):
        if cnp.PyArray_DIMS(first)[axis] != cnp.PyArray_DIMS(second)[axis]:
            return False
    return True


cdef bint sequences_share_tensors(CApi api) except -1:
    """Whether a sequence sees later changes to the tensors that it was made from. The C API does not promise it."""
    probe = cnp.PyArray_ZEROS(0, NULL, cnp.NPY_FLOAT32, False)
    cdef Element element = Element(dtype_of(<cnp.ndarray>probe), FLOAT32_NUMBER, 32, AS_NUMPY)
    cdef ValueOwner sequence = combined(api, [tensor_value(api, probe, &element)], SEQUENCE_KIND)
    probe.fill(1)
    return read_tensor_part(api, sequence.value, 0, &element) == 1


@cython.final
cdef class StagedSequence:
    """One input's last sequence of small tensors. A sequence of the same shapes is copied into it."""

    cdef ValueOwner sequence
    cdef list copies  # The arrays that its tensors point into.
    cdef size_t last_total_bytes

    cdef bint refill(self, object parts, Element* element) except -1:
        """False if the parts do not fit."""
        cdef Py_ssize_t index
        cdef cnp.ndarray copy
        if self.sequence is None or len(parts) != len(self.copies):
            return False
        for index in range(len(self.copies)):
            copy = <cnp.ndarray>self.copies[index]
            part = PySequence_Fast_GET_ITEM(parts, index)
            if not is_array_of(<object>part, element) or not have_same_shape(copy, <cnp.ndarray>part):
                return False
            memcpy(cnp.PyArray_DATA(copy), cnp.PyArray_DATA(<cnp.ndarray>part), array_bytes(copy, element))
        return True

    cdef ValueOwner value_of(self, CApi api, object parts, Element* element):
        if self.refill(parts, element):
            return self.sequence
        arrays = [as_tensor(part, element) for part in parts]
        cdef bint is_staged = element.storage == AS_NUMPY and len(arrays) <= MOST_STAGED_PARTS and api.can_refill_sequences
        cdef size_t total_bytes = 0
        for array in arrays:
            total_bytes += array_bytes(<cnp.ndarray>array, element)
            is_staged &= array_bytes(<cnp.ndarray>array, element) <= SMALL_PART_BYTES
        # Copying pays only if the next call is alike, so it waits until two calls in a row have agreed in size.
        is_staged &= total_bytes == self.last_total_bytes
        self.last_total_bytes = total_bytes
        if is_staged:
            arrays = [array.copy() for array in arrays]
        cdef ValueOwner sequence = combined(api, [tensor_value(api, array, element) for array in arrays], SEQUENCE_KIND)
        if is_staged:
            self.sequence = sequence
            self.copies = arrays
        return sequence


cdef ValueOwner container_value(CApi api, object given, PortSpec* spec, StagedSequence staged):
    """For any port that is not a tensor."""
    if spec.container == MAP:
        return map_value(api, given, spec)
    if spec.container == UNSUPPORTED or not isinstance(given, (list, tuple)):
        raise TypeError(f"it was given {type(given).__name__}")
    if not given:
        raise ValueError("ONNX Runtime's C API cannot create an empty sequence")
    if spec.container == SEQUENCE:
        return staged.value_of(api, given, &spec.element)
    return combined(api, [map_value(api, part, spec) for part in given], SEQUENCE_KIND)
