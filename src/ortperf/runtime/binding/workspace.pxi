# Running on the inputs that were fed, and collecting the outputs.

cdef enum:
    # Outputs are preallocated only for runs this quick. Slower runs gain nothing, and pay more for a wrong guess.
    QUICK_RUN_NS = 200000


cdef inline bint is_only_thread() noexcept:
    cdef PyThreadState* own = PyThreadState_Get()
    return PyInterpreterState_ThreadHead(PyThreadState_GetInterpreter(own)) == own and PyThreadState_Next(own) == NULL


@cython.final
@cython.no_gc_clear
cdef class Workspace(Feeder):
    """The working memory of one call at a time, for one choice of outputs.

    Most of a tiny model's time goes to allocating outputs. So while the inputs keep their shapes, the outputs are
    guessed to keep theirs too, and are preallocated as NumPy arrays.
    """

    cdef Workspace next_idle
    cdef list output_ports  # `output_specs` points into these.
    cdef PortSpec* output_specs
    cdef bint can_preallocate  # False for good once the outputs have shown that they cannot be.
    cdef bint has_only_plain_outputs  # Each can be preallocated, and is returned as it is.
    cdef bint may_keep_gil
    cdef bint reuses_outputs  # Whether each call writes into the arrays of the last one.
    cdef bint has_bound_values  # `values` holds all the inputs, and outputs over the reused arrays.
    cdef list reused_outputs
    cdef list last_copy  # Of `reused_outputs`.

    def __cinit__(self, SharedState shared not None, list output_ports not None, bint reuses_outputs):
        cdef PortSpec* spec
        self.output_ports = output_ports
        self.reuses_outputs = reuses_outputs
        self.output_specs = new_port_specs(output_ports)
        self.has_only_plain_outputs = True
        for index in range(self.output_count):
            spec = &self.output_specs[index]
            self.names[self.input_count + index] = spec.name
            self.can_preallocate |= spec.can_preallocate
            self.has_only_plain_outputs &= spec.can_preallocate and spec.container == TENSOR

    def __dealloc__(self):
        free(self.output_specs)

    cdef inline Status call_runtime(self) noexcept:
        """Runs the model without the GIL, unless the run is quick and no other thread could use it."""
        cdef uint64_t earlier_mode = 0
        cdef bint flushes_denormals = self.shared.flushes_denormals
        cdef RunCall run = self.shared.api.run
        cdef Handle session = self.shared.session
        cdef Handle run_options = self.shared.run_options
        cdef PyThreadState* thread_state = NULL
        if not (self.may_keep_gil and self.knows_output_shapes and is_only_thread()):
            thread_state = PyEval_SaveThread()
        if flushes_denormals:
            earlier_mode = float_mode()
            set_float_mode(earlier_mode | FLUSH_DENORMALS)
        cdef Status status = run(
            session, run_options,
            self.names, self.values, self.fed_count,
            self.names + self.input_count, self.output_count, self.values + self.input_count,
        )
        if flushes_denormals:
            set_float_mode(earlier_mode)
        if thread_state != NULL:
            PyEval_RestoreThread(thread_state)
        return status

    cdef inline object preallocate_output(self, Py_ssize_t index):
        """An array of the last run's shape, which the runtime will write into. None if the runtime is to allocate."""
        cdef ValueCache* cache = &self.caches[self.input_count + index]
        cdef PortSpec* spec = &self.output_specs[index]
        if not spec.can_preallocate:
            self.values[self.input_count + index] = NULL
            return None
        array = self.reused_outputs[index] if self.reuses_outputs else None
        # The program has had a reused array, and may have changed its type or its shape in place.
        if array is None or dtype_of(<cnp.ndarray>array) != spec.element.dtype or not has_cached_shape(cache, <cnp.ndarray>array):
            array = new_array(&spec.element, cache.rank, cache.sizes, NULL)
        self.values[self.input_count + index] = self.cached_value(cache, <cnp.ndarray>array, spec)
        return array

    cdef inline list preallocate_outputs(self):
        cdef Py_ssize_t index
        cdef list outputs = PyList_New(self.output_count)
        for index in range(self.output_count):
            array = self.preallocate_output(index)
            Py_INCREF(array)  # The list takes over one reference.
            PyList_SET_ITEM(outputs, index, array)
        return outputs

    cdef inline list run(self, SessionBase session):
        """Runs on what was fed, and returns the outputs."""
        if not self.knows_output_shapes:
            return self.run_without_preallocating(session)
        cdef list outputs = self.preallocate_outputs()
        cdef Status status = self.call_runtime()
        if status != NULL:
            return self.run_again(session, status)
        if not self.has_only_plain_outputs:
            self.take_outputs(session, outputs)
            self.label_outputs(outputs)
        return outputs

    cdef inline bint is_still_bound(self, list inputs) noexcept:
        """Whether the last run's values can serve as they are: the program may have changed an array in place."""
        cdef Py_ssize_t index
        if not (self.has_bound_values and self.knows_output_shapes):
            return False
        for index in range(self.input_count):
            if not self.is_unchanged(index, inputs[index], &self.shared.input_specs[index]):
                return False
        for index in range(self.output_count):
            if not self.is_unchanged(self.input_count + index, self.reused_outputs[index], &self.output_specs[index]):
                return False
        return True

    cdef inline bint is_unchanged(self, Py_ssize_t place, object array, PortSpec* spec) noexcept:
        cdef ValueCache* cache = &self.caches[place]
        if not is_array_of(array, &spec.element) or not has_cached_shape(cache, <cnp.ndarray>array):
            return False
        return cache.data[1 - cache.older_slot] == cnp.PyArray_DATA(<cnp.ndarray>array)

    cdef inline list run_bound(self, SessionBase session, list inputs):
        """Feeds the inputs only if they have changed. They stay fed afterwards."""
        cdef Status status
        if self.is_still_bound(inputs):
            status = self.call_runtime()
            return self.copy_of_reused_outputs() if status == NULL else self.run_again(session, status)
        self.has_bound_values = False
        self.release_inputs()
        self.feed_ordered(session, inputs)
        cdef bint preallocates_all = self.knows_output_shapes and self.has_only_plain_outputs
        outputs = self.run(session)
        self.has_bound_values = preallocates_all and self.fed_count == self.input_count
        return outputs

    cdef inline list copy_of_reused_outputs(self):
        """The last copy serves again if the program has dropped it, and had not changed it."""
        cdef Py_ssize_t index
        cdef bint can_serve = self.last_copy is not None and (<PyObject*>self.last_copy).ob_refcnt == 1
        can_serve = can_serve and len(self.last_copy) == self.output_count
        for index in range(self.output_count):
            can_serve = can_serve and self.last_copy[index] is self.reused_outputs[index]
        if not can_serve:
            self.last_copy = self.reused_outputs[:]
        return self.last_copy

    cdef inline object run_for_only_output(self, SessionBase session):
        """As `run`, without the cost of a list."""
        if not (self.knows_output_shapes and self.has_only_plain_outputs):
            return self.run(session)[0]
        array = self.preallocate_output(0)
        cdef Status status = self.call_runtime()
        return array if status == NULL else self.run_again(session, status)[0]

    cdef list run_again(self, SessionBase session, Status failure):
        """After a run into preallocated outputs has failed."""
        self.shared.api.release_status(failure)
        self.has_bound_values = False
        outputs = self.run_without_preallocating(session)
        # That run did not raise, so only the guess was wrong: the shapes of the outputs depend on the data.
        self.can_preallocate = False
        self.knows_output_shapes = False
        return outputs

    cdef list run_without_preallocating(self, SessionBase session):
        """As `run`, but the runtime allocates the outputs. Their shapes are noted for the next run."""
        cdef Py_ssize_t index
        cdef int64_t start_ns = now_ns()
        self.knows_output_shapes = False
        for index in range(self.output_count):
            self.values[self.input_count + index] = NULL
        self.shared.api.check(self.call_runtime())
        cdef bint is_quick = now_ns() - start_ns < QUICK_RUN_NS
        self.may_keep_gil = is_quick and not self.shared.may_call_python
        cdef list outputs = [None] * self.output_count
        self.take_outputs(session, outputs)
        if self.can_preallocate and (is_quick or self.reuses_outputs):
            for index in range(self.output_count):
                if self.output_specs[index].can_preallocate:
                    self.note_shape(&self.caches[self.input_count + index], outputs[index])
            self.reused_outputs = outputs[:] if self.reuses_outputs else None
            self.knows_output_shapes = True
        self.label_outputs(outputs)
        return outputs

    cdef int take_outputs(self, SessionBase session, list outputs) except -1:
        """Fills in the outputs that are None, which the runtime allocated, and releases their values."""
        cdef Handle* values = self.values + self.input_count
        cdef bint was_preallocated = self.knows_output_shapes
        cdef Py_ssize_t index
        try:
            for index in range(self.output_count):
                if outputs[index] is None:
                    outputs[index] = self.take_output(session, index, outputs)
        finally:
            for index in range(self.output_count):
                if not (was_preallocated and self.output_specs[index].can_preallocate):
                    self.release_value(values[index])
        return 0

    cdef object take_output(self, SessionBase session, Py_ssize_t index, list other_outputs):
        cdef Handle* value = self.values + self.input_count + index
        cdef PortSpec* spec = &self.output_specs[index]
        cdef CApi api = self.shared.api
        cdef int is_present = value[0] != NULL
        if spec.optional and is_present:
            api.check(api.has_value(value[0], &is_present))
        if not is_present:
            return None
        if spec.container == UNSUPPORTED:
            return session._read_output(<size_t>value[0])
        if spec.container != TENSOR and spec.container != LABELLED_ROWS:
            return read_container(api, value[0], spec)
        array = take_tensor(api, value, &spec.element, most_bytes_to_copy=0)
        if value[0] == NULL and self.is_aliased(cnp.PyArray_DATA(<cnp.ndarray>array), other_outputs):
            if spec.can_preallocate:
                self.can_preallocate = False  # The runtime hands such a value through, and would not fill an array.
            return array.copy()
        return array

    cdef bint is_aliased(self, void* data, list other_outputs) noexcept:
        """Whether an input or another output has its data at this address."""
        cdef Py_ssize_t index
        cdef PyObject* held
        for index in range(self.fed_count):
            held = self.held_inputs[index]
            if cnp.PyArray_Check(<object>held) and cnp.PyArray_DATA(<cnp.ndarray>held) == data:
                return True
        for output in other_outputs:
            if cnp.PyArray_Check(output) and cnp.PyArray_DATA(<cnp.ndarray>output) == data:
                return True
        return False

    cdef int label_outputs(self, list outputs) except -1:
        cdef Py_ssize_t index
        for index in range(self.output_count):
            if self.output_specs[index].container == LABELLED_ROWS:
                outputs[index] = labelled_rows(outputs[index], <tuple>self.output_specs[index].labels)
        return 0


@cython.final
cdef class WorkspacePool:
    """The Workspaces for one choice of outputs: as many as threads have used at once. The GIL guards it."""

    cdef SharedState shared
    cdef list output_ports
    cdef Workspace first_idle  # The idle ones form a linked list.

    def __cinit__(self, SharedState shared not None, list output_ports not None):
        self.shared = shared
        self.output_ports = output_ports

    cdef inline Workspace take(self):
        cdef Workspace workspace = self.first_idle
        if workspace is None:
            return Workspace(self.shared, self.output_ports, reuses_outputs=False)
        self.first_idle = workspace.next_idle
        workspace.next_idle = None
        return workspace

    cdef inline void give_back(self, Workspace workspace) noexcept:
        workspace.release_inputs()
        workspace.next_idle = self.first_idle
        self.first_idle = workspace
