# Turning a call's inputs into the runtime's values, and keeping those values for the next call.

cdef enum:
    # `y = session.run(...)` in a loop alternates between two buffers. `cached_value` relies on there being two.
    CACHE_SLOTS = 2

# The runtime values last created for one port, all of one shape. A value only points to its data, so it serves again
# for any array of that shape at that address. Strings and packed types have one value, which is filled again.
ctypedef struct ValueCache:
    int rank
    int older_slot
    void* data[CACHE_SLOTS]
    Handle values[CACHE_SLOTS]
    int64_t sizes[MAX_RANK]


cdef inline bint has_cached_shape(ValueCache* cache, cnp.ndarray array) noexcept:
    cdef int axis
    if cnp.PyArray_NDIM(array) != cache.rank:
        return False
    for axis in range(cache.rank):
        if cnp.PyArray_DIMS(array)[axis] != cache.sizes[axis]:
            return False
    return True


@cython.final
cdef class SharedState:
    """What all calls on one session share: the C API's functions, the session's handles, and its inputs.

    The inputs are the model's required ones, followed by the initializers that can be overridden.
    """

    cdef CApi api
    cdef Handle session, run_options
    cdef bint flushes_denormals
    cdef bint may_call_python  # A custom operator can, from one of the runtime's threads.
    cdef Py_ssize_t input_count, required_count
    cdef PortSpec* input_specs
    cdef object native_session
    cdef object input_ports  # `input_specs` points into these.
    cdef tuple input_names

    def __cinit__(self, native_session, tuple input_names, list input_ports, bint flushes_denormals, bint may_call_python):
        self.api = CApi(native_session.api)
        if any(port.container == SEQUENCE for port in input_ports):
            self.api.can_refill_sequences = sequences_share_tensors(self.api)
        self.native_session = native_session
        self.input_ports = input_ports
        self.input_names = input_names
        self.session = <Handle><size_t>native_session.handle
        self.run_options = <Handle><size_t>native_session.run_options
        self.flushes_denormals = flushes_denormals
        self.may_call_python = may_call_python
        self.input_count = len(input_ports)
        self.required_count = len(native_session.inputs)
        self.input_specs = new_port_specs(input_ports)

    def __dealloc__(self):
        free(self.input_specs)


@cython.no_gc_clear
cdef class Feeder:
    """The names and values that one call passes to the runtime. It fills in the inputs, and Workspace the outputs."""

    cdef SharedState shared
    cdef Py_ssize_t input_count, output_count, fed_count
    cdef ValueCache* caches  # The inputs', then the outputs'.
    cdef PyObject** held_inputs  # Another thread could otherwise free them during the run.
    # These two hold the inputs that were fed and then, from `input_count` on, the outputs.
    cdef const char** names
    cdef Handle* values
    cdef ReleaseCall release_value
    cdef bint knows_output_shapes
    cdef list staged_sequences  # One for each input.

    def __cinit__(self, SharedState shared not None, list output_ports not None, bint reuses_outputs):
        self.shared = shared
        self.release_value = shared.api.release_value
        port_count = shared.input_count + len(output_ports)
        self.caches = <ValueCache*>zeroed(port_count, sizeof(ValueCache))
        self.held_inputs = <PyObject**>zeroed(port_count, sizeof(PyObject*))
        self.names = <const char**>zeroed(port_count, sizeof(char*))
        self.values = <Handle*>zeroed(port_count, sizeof(Handle))
        # The counts stay 0 until here, so that `__dealloc__` reads no cache after a failed allocation.
        self.input_count = shared.input_count
        self.output_count = len(output_ports)
        self.staged_sequences = [StagedSequence() for _ in range(self.input_count)]

    def __dealloc__(self):
        self.release_inputs()
        for index in range(self.input_count + self.output_count):
            self.clear_cache(&self.caches[index])
        free(self.caches)
        free(self.held_inputs)
        free(self.names)
        free(self.values)

    cdef inline void clear_cache(self, ValueCache* cache) noexcept:
        cdef int slot
        for slot in range(CACHE_SLOTS):
            self.release_value(cache.values[slot])
            cache.values[slot] = NULL
            cache.data[slot] = NULL

    cdef inline void note_shape(self, ValueCache* cache, cnp.ndarray array) noexcept:
        """A new shape empties the cache, and leaves the shapes of the outputs in doubt."""
        cdef int axis
        if has_cached_shape(cache, array):
            return
        self.knows_output_shapes = False
        self.clear_cache(cache)
        cache.rank = cnp.PyArray_NDIM(array)
        for axis in range(cache.rank):
            cache.sizes[axis] = cnp.PyArray_DIMS(array)[axis]

    cdef inline Handle cached_value(self, ValueCache* cache, cnp.ndarray array, PortSpec* spec) except NULL:
        """A runtime value over an array that has the cached shape. On a miss, a new value replaces the older one."""
        cdef void* data = cnp.PyArray_DATA(array)
        cdef int slot = 1 if cache.data[1] == data else 0
        if cache.data[slot] != data or cache.values[slot] == NULL:
            slot = cache.older_slot
            self.release_value(cache.values[slot])
            cache.values[slot] = NULL
            cache.data[slot] = data
            borrow(self.shared.api, array, &spec.element, &cache.values[slot])
        cache.older_slot = 1 - slot
        return cache.values[slot]

    cdef inline void add_input(self, PortSpec* spec, Handle value, object holder) noexcept:
        """`holder` keeps the value's memory alive, and is held until `release_inputs`."""
        Py_INCREF(holder)
        self.held_inputs[self.fed_count] = <PyObject*>holder
        self.names[self.fed_count] = spec.name
        self.values[self.fed_count] = value
        self.fed_count += 1

    cdef inline int feed_in_place(self, Py_ssize_t index, cnp.ndarray array) except -1:
        cdef PortSpec* spec = &self.shared.input_specs[index]
        self.note_shape(&self.caches[index], array)
        self.add_input(spec, self.cached_value(&self.caches[index], array, spec), array)
        return 0

    cdef int feed_natively(self, Py_ssize_t index, object given) except -1:
        """Feeds a value of any port, in one of the forms that inputs.pxi takes."""
        cdef PortSpec* spec = &self.shared.input_specs[index]
        cdef ValueCache* cache = &self.caches[index]
        cdef CApi api = self.shared.api
        cdef ValueOwner owner
        cdef cnp.ndarray array
        if given is None and spec.optional:
            self.knows_output_shapes = False
            return 0
        if spec.container != TENSOR:
            owner = container_value(api, given, spec, self.staged_sequences[index])
            self.knows_output_shapes = False
            self.add_input(spec, owner.value, owner)
            return 0
        array = as_tensor(given, &spec.element)
        if not has_declared_shape(array, spec):
            raise TypeError("its shape differs")
        if spec.shares_memory:
            return self.feed_in_place(index, array)
        self.note_shape(cache, array)
        if cache.values[0] == NULL:
            allocate_like(api, array, &spec.element, &cache.values[0])
        copy_elements(api, cache.values[0], array, &spec.element)
        self.add_input(spec, cache.values[0], None)
        return 0

    cdef int feed_converted(self, SessionBase session, Py_ssize_t index, object given) except -1:
        """What the native code does not take is converted in Python, which also explains what is wrong with it."""
        try:
            return self.feed_natively(index, given)
        except INPUT_FAULTS:
            pass
        try:
            return self.feed_natively(index, session._convert_input(index, given))
        except INPUT_FAULTS as fault:
            raise session._input_error(index, fault) from None

    cdef inline int feed(self, SessionBase session, Py_ssize_t index, object given) except -1:
        """Adds one input to the next run."""
        if is_readable_in_place(given, &self.shared.input_specs[index]):
            return self.feed_in_place(index, <cnp.ndarray>given)
        return self.feed_converted(session, index, given)

    cdef inline int feed_all(self, SessionBase session, object inputs) except -1:
        """A plain dict or list of exactly the required inputs is read here. Anything else is ordered first."""
        cdef Py_ssize_t index
        cdef Py_ssize_t required_count = self.shared.required_count
        cdef PyObject* found
        if type(inputs) is dict and len(<dict>inputs) == required_count:
            for index in range(required_count):
                found = PyDict_GetItem(inputs, self.shared.input_names[index])
                if found == NULL:
                    break
                self.feed(session, index, <object>found)
            else:
                return 0
            self.release_inputs()  # A name is missing, so start again below.
        elif type(inputs) is list and len(<list>inputs) == required_count:
            for index in range(required_count):
                if index >= len(<list>inputs):
                    raise RuntimeError("the list of inputs changed during the call")
                self.feed(session, index, (<list>inputs)[index])
            return 0
        return self.feed_ordered(session, session.order_inputs(inputs))

    cdef int feed_ordered(self, SessionBase session, list ordered) except -1:
        """`ordered` has a value, or None, for every input."""
        cdef Py_ssize_t index
        for index in range(self.input_count):
            if index < self.shared.required_count or ordered[index] is not None:
                self.feed(session, index, ordered[index])
        return 0

    cdef inline void release_inputs(self) noexcept:
        while self.fed_count:
            self.fed_count -= 1
            Py_XDECREF(self.held_inputs[self.fed_count])
