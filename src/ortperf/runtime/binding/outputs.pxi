# Turns runtime values into arrays, lists and dicts.


cdef inline int check_rank(size_t rank) except -1:
    if rank > MAX_RANK:
        raise ValueError("an output has more dimensions than NumPy allows")
    return 0


cdef inline int read_shape(CApi api, Handle tensor, int64_t* sizes) except -1:
    """Returns the rank."""
    cdef Handle layout = NULL
    cdef int64_t* own_sizes = NULL
    cdef size_t rank = 0
    cdef int element_type
    if api.view_shape != NULL:
        api.check(api.view_shape(tensor, &element_type, &own_sizes, &rank))
        check_rank(rank)
        if rank:
            memcpy(sizes, own_sizes, rank * sizeof(int64_t))
        return rank
    api.check(api.get_layout(tensor, &layout))
    try:
        api.check(api.get_rank(layout, &rank))
        check_rank(rank)
        api.check(api.get_sizes(layout, sizes, rank))
    finally:
        api.release_layout(layout)
    return rank


cdef int load_strings(CApi api, Handle tensor, cnp.ndarray array) except -1:
    """The runtime gives a tensor's strings joined together, and the offset at which each starts."""
    cdef size_t count = cnp.PyArray_SIZE(array)
    cdef PyObject** texts = <PyObject**>cnp.PyArray_DATA(array)
    cdef size_t index
    cdef size_t total_bytes = 0
    if count == 0:
        return 0
    api.check(api.get_string_bytes(tensor, &total_bytes))
    cdef size_t offsets_bytes = (count + 1) * sizeof(size_t)
    buffer = PyBytes_FromStringAndSize(NULL, offsets_bytes + total_bytes)
    cdef size_t* offsets = <size_t*>PyBytes_AS_STRING(buffer)
    cdef char* joined = <char*>offsets + offsets_bytes
    api.check(api.get_strings(tensor, joined, total_bytes, offsets, count))
    offsets[count] = total_bytes
    for index in range(count):
        text = PyUnicode_DecodeUTF8(joined + offsets[index], offsets[index + 1] - offsets[index], "surrogateescape")
        Py_INCREF(text)  # The array takes over one reference.
        Py_XDECREF(texts[index])
        texts[index] = <PyObject*>text
    return 0


cdef int load_packed(CApi api, Handle tensor, cnp.ndarray array, int bits) except -1:
    """The reverse of `store_packed`."""
    cdef uint8_t* elements = <uint8_t*>cnp.PyArray_DATA(array)
    cdef uint8_t* packed = NULL
    cdef uint8_t mask = (1 << bits) - 1
    cdef size_t index, offset_bits
    api.check(api.get_data(tensor, &packed))
    for index in range(<size_t>cnp.PyArray_SIZE(array)):
        offset_bits = index * bits
        elements[index] = (packed[offset_bits // BYTE_BITS] >> (offset_bits % BYTE_BITS)) & mask
    return 0


cdef object take_tensor(CApi api, Handle* tensor, Element* element, size_t most_bytes_to_copy):
    """Where it can, the array takes over the tensor, which is then NULL. Otherwise the array is a copy."""
    cdef int64_t sizes[MAX_RANK]
    cdef int rank = read_shape(api, tensor[0], sizes)
    cdef size_t size_bytes = byte_count(element, rank, sizes)
    cdef void* data = NULL
    cdef ValueOwner owner
    if element.storage == AS_NUMPY:
        api.check(api.get_data(tensor[0], &data))
    if element.storage == AS_NUMPY and size_bytes > most_bytes_to_copy:
        array = new_array(element, rank, sizes, data)
        owner = new_owner(api)
        owner.value = tensor[0]
        tensor[0] = NULL
        cnp.set_array_base(<cnp.ndarray>array, owner)
        return array
    array = new_array(element, rank, sizes, NULL)
    if element.storage == STRINGS:
        load_strings(api, tensor[0], <cnp.ndarray>array)
    elif element.storage == PACKED:
        load_packed(api, tensor[0], <cnp.ndarray>array, element.bits)
    elif size_bytes:
        memcpy(cnp.PyArray_DATA(<cnp.ndarray>array), data, size_bytes)
    return array


cdef inline object read_tensor_part(CApi api, Handle container, int index, Element* element):
    """The runtime copies a part when it gives it out, so the array shares no memory with the container."""
    cdef Handle part = NULL
    api.check(api.get_part(container, index, api.part_allocator, &part))
    try:
        return take_tensor(api, &part, element, SMALL_PART_BYTES)
    finally:
        api.release_value(part)


cdef dict read_map(CApi api, Handle value, PortSpec* spec):
    keys = read_tensor_part(api, value, 0, &spec.key).tolist()
    values = read_tensor_part(api, value, 1, &spec.element).tolist()
    return dict(zip(keys, values))


cdef dict read_map_part(CApi api, Handle sequence, int index, PortSpec* spec):
    cdef ValueOwner part = new_owner(api)
    api.check(api.get_part(sequence, index, api.allocator, &part.value))
    return read_map(api, part.value, spec)


cdef object read_container(CApi api, Handle value, PortSpec* spec):
    """For a sequence or a map."""
    cdef size_t count = 0
    cdef size_t index
    if spec.container == MAP:
        return read_map(api, value, spec)
    api.check(api.get_part_count(value, &count))
    parts = []
    for index in range(count):
        if spec.container == SEQUENCE:
            parts.append(read_tensor_part(api, value, index, &spec.element))
        else:
            parts.append(read_map_part(api, value, index, spec))
    return parts


cdef list labelled_rows(cnp.ndarray scores, tuple labels):
    """What ZipMap makes of the scores. `labels` has each label with its column."""
    cdef Py_ssize_t column_count = len(labels)
    cdef Py_ssize_t row_count = cnp.PyArray_DIMS(scores)[0] if cnp.PyArray_NDIM(scores) > 1 else 1
    cdef float* row_scores = <float*>cnp.PyArray_DATA(scores)
    cdef Py_ssize_t column
    if cnp.PyArray_NDIM(scores) == 0 or cnp.PyArray_SIZE(scores) != row_count * column_count:
        raise RuntimeFailure(f"ZipMap has {column_count} labels, for scores of shape {list((<object>scores).shape)}.")
    rows = []
    for _ in range(row_count):
        # A copy has its table of keys already, which is quicker than growing one.
        row = PyDict_Copy(rows[0]) if rows else {}
        for label, column in labels:
            PyDict_SetItem(row, label, row_scores[column])
        rows.append(row)
        row_scores += column_count
    return rows
