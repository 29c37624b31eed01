# cython: binding=False
"""The hot path of `ortperf.Session`: NumPy arrays in and out, with no Python frame and no copy.

A call takes a Workspace from a WorkspacePool, feeds it the inputs, runs it, and gives it back. Whatever is unusual
(other layouts, strings, packed types, sequences, mistakes) goes to the methods of `Session` in session.py.
"""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_GetItem
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t
from libc.stdlib cimport free

from ortperf.runtime.calls cimport *

cdef extern from "numpy/arrayobject.h":
    object array_from_dtype "PyArray_NewFromDescr"(void*, void*, int, cnp.npy_intp*, void*, void*, int, void*)
    void* dtype_of "PyArray_DESCR"(cnp.ndarray)
    int PyArray_Type

cdef extern from "Python.h":
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState*)

cnp.import_array()

cdef enum:
    # NumPy's limit.
    MAX_RANK = 64
    # A rank or a size that the model leaves open.
    UNKNOWN = -1
    # Outputs are preallocated only for runs this quick. Slower runs gain nothing, and pay more for a wrong guess.
    QUICK_RUN_NS = 200000
    # `y = session.run(...)` in a loop alternates between two buffers. `cached_value` relies on there being two.
    CACHE_SLOTS = 2
    # Bounds the memory of a program that keeps asking for new choices of outputs.
    MAX_POOLS = 64

ctypedef Status (*CreateTensorCall)(Handle, void*, size_t, int64_t*, size_t, int, Handle*) noexcept nogil
ctypedef Status (*GetCall)(Handle, void*) noexcept nogil
ctypedef Status (*GetSizesCall)(Handle, int64_t*, size_t) noexcept nogil

# What the model declares about an input or an output.
ctypedef struct PortSpec:
    const char* name
    void* dtype  # NumPy's. It is NULL where the runtime and NumPy cannot share memory.
    int element_type  # The C API's number for it.
    int rank
    int64_t sizes[MAX_RANK]

# The runtime values last created for one port, all of one shape. A value only points to its data, so it serves again
# for any array of that shape at that address.
ctypedef struct ValueCache:
    int rank
    int older_slot
    int64_t sizes[MAX_RANK]
    void* data[CACHE_SLOTS]
    Handle values[CACHE_SLOTS]


cdef PortSpec* new_port_specs(list ports) except NULL:
    """Converts the tuples from session.py. The result points into them, so the list must outlive it."""
    cdef PortSpec* specs = <PortSpec*>zeroed(len(ports), sizeof(PortSpec))
    cdef PortSpec* spec
    for index, (name, dtype, element_type, sizes) in enumerate(ports):
        spec = &specs[index]
        spec.name = name
        spec.element_type = element_type
        spec.dtype = NULL if dtype is None else <void*>dtype
        if sizes is None or len(sizes) > MAX_RANK:
            spec.rank = UNKNOWN
        else:
            spec.rank = len(sizes)
        for axis in range(spec.rank):
            spec.sizes[axis] = sizes[axis]
    return specs


cdef inline bint needs_no_conversion(object given, PortSpec* spec) noexcept:
    """Whether this is an array of the port's type and shape, laid out so that the runtime can read it in place."""
    if spec.dtype == NULL or not cnp.PyArray_Check(given) or dtype_of(<cnp.ndarray>given) != spec.dtype:
        return False
    cdef int axis
    cdef cnp.npy_intp* sizes = cnp.PyArray_DIMS(<cnp.ndarray>given)
    if spec.rank != UNKNOWN and cnp.PyArray_NDIM(<cnp.ndarray>given) != spec.rank:
        return False
    for axis in range(spec.rank):
        if spec.sizes[axis] != UNKNOWN and spec.sizes[axis] != sizes[axis]:
            return False
    return cnp.PyArray_CHKFLAGS(<cnp.ndarray>given, cnp.NPY_ARRAY_C_CONTIGUOUS | cnp.NPY_ARRAY_ALIGNED)


cdef inline bint has_cached_shape(ValueCache* cache, cnp.ndarray array) noexcept:
    cdef int axis
    if cnp.PyArray_NDIM(array) != cache.rank:
        return False
    for axis in range(cache.rank):
        if cnp.PyArray_DIMS(array)[axis] != cache.sizes[axis]:
            return False
    return True


cdef inline object new_array(PortSpec* spec, int rank, int64_t* sizes, void* data):
    """An array over `data`. If that is NULL, NumPy allocates the memory."""
    cdef int flags = cnp.NPY_ARRAY_CARRAY if data != NULL else 0
    Py_INCREF(<object>spec.dtype)  # NumPy takes over one reference.
    return array_from_dtype(&PyArray_Type, spec.dtype, rank, <cnp.npy_intp*>sizes, NULL, data, flags, NULL)


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class ValueOwner:
    """Releases a runtime value when it is freed. It is the base of an array whose memory the runtime allocated.

    A value keeps its allocator alive, so the array may outlive the session.
    """

    cdef Handle value
    cdef ReleaseCall release_value

    def __dealloc__(self):
        if self.value != NULL:
            self.release_value(self.value)


@cython.final
cdef class SharedState:
    """What all calls on one session share: the C API's functions, the session's handles, and its inputs.

    The inputs are the model's required ones, followed by the initializers that can be overridden.
    """

    cdef RunCall run
    cdef CreateTensorCall create_tensor
    cdef GetCall get_data, get_layout, get_rank
    cdef GetSizesCall get_sizes
    cdef ReleaseCall release_value, release_status, release_layout
    cdef Handle session, run_options, cpu_memory
    cdef Py_ssize_t input_count, required_count
    cdef PortSpec* input_specs
    cdef object native_session
    cdef object input_ports  # `input_specs` points into these.
    cdef tuple input_names

    def __cinit__(self, native_session, tuple input_names, list input_ports, Py_ssize_t required_count):
        api = native_session.api
        self.native_session = native_session
        self.input_ports = input_ports
        self.input_names = input_names
        self.run = <RunCall>address(api, "Run")
        self.create_tensor = <CreateTensorCall>address(api, "CreateTensorWithDataAsOrtValue")
        self.get_data = <GetCall>address(api, "GetTensorMutableData")
        self.get_layout = <GetCall>address(api, "GetTensorTypeAndShape")
        self.get_rank = <GetCall>address(api, "GetDimensionsCount")
        self.get_sizes = <GetSizesCall>address(api, "GetDimensions")
        self.release_value = <ReleaseCall>address(api, "ReleaseValue")
        self.release_status = <ReleaseCall>address(api, "ReleaseStatus")
        self.release_layout = <ReleaseCall>address(api, "ReleaseTensorTypeAndShapeInfo")
        self.session = <Handle><size_t>native_session.handle
        self.run_options = <Handle><size_t>native_session.run_options
        self.cpu_memory = <Handle><size_t>api.cpu_memory
        self.input_count = len(input_ports)
        self.required_count = required_count
        self.input_specs = new_port_specs(input_ports)

    def __dealloc__(self):
        free(self.input_specs)

    cdef inline int check(self, Status status) except -1:
        if status != NULL:
            raise self.native_session.api.failure(<size_t>status)
        return 0


@cython.final
@cython.no_gc_clear
cdef class Workspace:
    """The working memory of one call at a time, for one choice of outputs.

    Most of a tiny model's time goes to allocating outputs. So while the inputs keep their shapes, the outputs are
    guessed to keep theirs too, and are preallocated as NumPy arrays.
    """

    cdef SharedState shared
    cdef Workspace next_idle
    cdef list output_ports  # `output_specs` points into these.
    cdef Py_ssize_t input_count, output_count, fed_count
    cdef PortSpec* output_specs
    cdef ValueCache* caches  # The inputs', then the outputs'.
    cdef PyObject** held_inputs  # Another thread could otherwise free them during the run.
    # These two hold the inputs that were fed and then, from `input_count` on, the outputs.
    cdef const char** names
    cdef Handle* values
    cdef ReleaseCall release_value
    cdef bint can_preallocate  # False for good once the outputs have shown that they cannot be.
    cdef bint knows_output_shapes
    cdef bint reuses_outputs  # Whether each call writes into the arrays of the last one.
    cdef list reused_outputs

    def __cinit__(self, SharedState shared not None, list output_ports not None, bint reuses_outputs):
        self.shared = shared
        self.output_ports = output_ports
        self.reuses_outputs = reuses_outputs
        self.release_value = shared.release_value
        port_count = shared.input_count + len(output_ports)
        self.output_specs = new_port_specs(output_ports)
        self.caches = <ValueCache*>zeroed(port_count, sizeof(ValueCache))
        self.held_inputs = <PyObject**>zeroed(port_count, sizeof(PyObject*))
        self.names = <const char**>zeroed(port_count, sizeof(char*))
        self.values = <Handle*>zeroed(port_count, sizeof(Handle))
        # The counts stay 0 until here, so that `__dealloc__` reads no cache after a failed allocation.
        self.input_count = shared.input_count
        self.output_count = len(output_ports)
        self.can_preallocate = True
        for index in range(self.output_count):
            self.names[self.input_count + index] = self.output_specs[index].name
            if self.output_specs[index].dtype == NULL:
                self.can_preallocate = False

    def __dealloc__(self):
        for index in range(self.input_count + self.output_count):
            self.clear_cache(&self.caches[index])
        free(self.output_specs)
        free(self.caches)
        free(self.held_inputs)
        free(self.names)
        free(self.values)

    cdef void clear_cache(self, ValueCache* cache) noexcept:
        cdef int slot
        for slot in range(CACHE_SLOTS):
            self.release_value(cache.values[slot])
            cache.values[slot] = NULL
            cache.data[slot] = NULL

    cdef void set_cached_shape(self, ValueCache* cache, cnp.ndarray array) noexcept:
        cdef int axis
        if not has_cached_shape(cache, array):
            self.clear_cache(cache)
            cache.rank = cnp.PyArray_NDIM(array)
            for axis in range(cache.rank):
                cache.sizes[axis] = cnp.PyArray_DIMS(array)[axis]

    cdef inline Handle cached_value(self, ValueCache* cache, cnp.ndarray array, PortSpec* spec) except NULL:
        """A runtime value over an array that has the cached shape. On a miss, a new value replaces the older one."""
        cdef void* data = cnp.PyArray_DATA(array)
        cdef int slot = 1 if cache.data[1] == data else 0
        cdef Status status
        if cache.data[slot] != data or cache.values[slot] == NULL:
            slot = cache.older_slot
            self.release_value(cache.values[slot])
            cache.values[slot] = NULL
            cache.data[slot] = data
            status = self.shared.create_tensor(
                self.shared.cpu_memory, data, cnp.PyArray_NBYTES(array),
                cache.sizes, cache.rank, spec.element_type, &cache.values[slot],
            )
            self.shared.check(status)
        cache.older_slot = 1 - slot
        return cache.values[slot]

    cdef inline int feed(self, SessionBase session, Py_ssize_t index, object given) except -1:
        """Adds one input to the next run, and holds on to it until `release_inputs`."""
        cdef PortSpec* spec = &self.shared.input_specs[index]
        cdef ValueCache* cache = &self.caches[index]
        cdef ValueOwner owner
        if not needs_no_conversion(given, spec):
            given = session._convert_input(index, given)
            if not cnp.PyArray_Check(given):
                self.knows_output_shapes = False
                if given is None:  # An absent optional.
                    return 0
                owner = ValueOwner.__new__(ValueOwner)  # `given` is the address of a new runtime value.
                owner.value = <Handle><size_t>given
                owner.release_value = self.release_value
                self.values[self.fed_count] = owner.value
                given = owner
        if cnp.PyArray_Check(given):
            if not has_cached_shape(cache, <cnp.ndarray>given):
                self.knows_output_shapes = False
                self.set_cached_shape(cache, <cnp.ndarray>given)
            self.values[self.fed_count] = self.cached_value(cache, <cnp.ndarray>given, spec)
        Py_INCREF(given)
        self.held_inputs[self.fed_count] = <PyObject*>given
        self.names[self.fed_count] = spec.name
        self.fed_count += 1
        return 0

    cdef inline int feed_all(self, SessionBase session, object inputs) except -1:
        """A plain dict or list of exactly the required inputs is read here. Anything else is ordered in Python."""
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
        for index, given in enumerate(session._order_inputs(inputs)):
            if index < required_count or given is not None:
                self.feed(session, index, given)
        return 0

    cdef inline void release_inputs(self) noexcept:
        while self.fed_count:
            self.fed_count -= 1
            Py_XDECREF(self.held_inputs[self.fed_count])

    cdef inline Status call_runtime(self) noexcept:
        """Runs the model without the GIL."""
        cdef SharedState shared = self.shared
        cdef PyThreadState* thread_state = PyEval_SaveThread()
        cdef Status status = shared.run(
            shared.session, shared.run_options,
            self.names, self.values, self.fed_count,
            self.names + self.input_count, self.output_count, self.values + self.input_count,
        )
        PyEval_RestoreThread(thread_state)
        return status

    cdef inline object preallocate_output(self, Py_ssize_t index):
        """An array of the last run's shape, which the runtime will write into."""
        cdef ValueCache* cache = &self.caches[self.input_count + index]
        cdef PortSpec* spec = &self.output_specs[index]
        array = self.reused_outputs[index] if self.reuses_outputs else None
        # The program has had a reused array, and may have changed its type or its shape in place.
        if array is None or dtype_of(<cnp.ndarray>array) != spec.dtype or not has_cached_shape(cache, <cnp.ndarray>array):
            array = new_array(spec, cache.rank, cache.sizes, NULL)
        self.values[self.input_count + index] = self.cached_value(cache, <cnp.ndarray>array, spec)
        return array

    cdef inline object run(self, SessionBase session, bint single_output):
        """Runs on what was fed. Returns a list of the outputs or, with `single_output`, the only one."""
        cdef Py_ssize_t index
        cdef Status status
        if not self.knows_output_shapes:
            return self.run_without_preallocating(session, single_output)
        if single_output:
            result = self.preallocate_output(0)
        else:
            result = PyList_New(self.output_count)
            for index in range(self.output_count):
                array = self.preallocate_output(index)
                Py_INCREF(array)  # The list takes over one reference.
                PyList_SET_ITEM(result, index, array)
        status = self.call_runtime()
        if status == NULL:
            return result
        self.shared.release_status(status)
        result = self.run_without_preallocating(session, single_output)
        # That run did not raise, so only the guess was wrong: the shapes of the outputs depend on the data.
        self.can_preallocate = False
        self.knows_output_shapes = False
        return result

    cdef object run_without_preallocating(self, SessionBase session, bint single_output):
        """As `run`, but the runtime allocates the outputs. Their shapes are noted for the next run."""
        cdef Handle* output_values = self.values + self.input_count
        cdef Py_ssize_t index
        cdef int64_t start_ns = now_ns()
        self.knows_output_shapes = False
        for index in range(self.output_count):
            output_values[index] = NULL
        try:
            self.shared.check(self.call_runtime())
            is_quick = now_ns() - start_ns < QUICK_RUN_NS
            outputs = []
            for index in range(self.output_count):
                outputs.append(self.take_output(session, index, outputs))
        finally:
            for index in range(self.output_count):
                self.release_value(output_values[index])
        if self.can_preallocate and (is_quick or self.reuses_outputs):
            for index in range(self.output_count):
                self.set_cached_shape(&self.caches[self.input_count + index], outputs[index])
            self.reused_outputs = outputs[:] if self.reuses_outputs else None
            self.knows_output_shapes = True
        return outputs[0] if single_output else outputs

    cdef object take_output(self, SessionBase session, Py_ssize_t index, list earlier_outputs):
        """An output that the runtime allocated. Where it can be, it is an array that owns the runtime's value."""
        cdef Handle* value = self.values + self.input_count + index
        cdef SharedState shared = self.shared
        cdef Handle layout = NULL
        cdef size_t rank = 0
        cdef void* data = NULL
        cdef int64_t sizes[MAX_RANK]
        cdef ValueOwner owner
        if self.output_specs[index].dtype == NULL:
            return session._read_output(<size_t>value[0])
        shared.check(shared.get_layout(value[0], &layout))
        try:
            shared.check(shared.get_rank(layout, &rank))
            if rank > MAX_RANK:
                raise ValueError("an output has more dimensions than NumPy allows")
            shared.check(shared.get_sizes(layout, sizes, rank))
        finally:
            shared.release_layout(layout)
        shared.check(shared.get_data(value[0], &data))
        array = new_array(&self.output_specs[index], rank, sizes, data)
        if data == NULL:  # It has no elements.
            return array
        if self.is_aliased(data, earlier_outputs):
            self.can_preallocate = False  # The runtime hands such a value through, and would not fill an array.
            return array.copy()
        owner = ValueOwner.__new__(ValueOwner)
        owner.value = value[0]
        owner.release_value = self.release_value
        value[0] = NULL  # So that the caller does not release it.
        cnp.set_array_base(array, owner)
        return array

    cdef bint is_aliased(self, void* data, list earlier_outputs) noexcept:
        """Whether an input or an earlier output has its data at this address."""
        cdef Py_ssize_t index
        cdef PyObject* held
        for index in range(self.fed_count):
            held = self.held_inputs[index]
            if cnp.PyArray_Check(<object>held) and cnp.PyArray_DATA(<cnp.ndarray>held) == data:
                return True
        for output in earlier_outputs:
            if cnp.PyArray_Check(output) and cnp.PyArray_DATA(<cnp.ndarray>output) == data:
                return True
        return False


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


cdef class SessionBase:
    """The native half of `Session`. The methods that it calls and does not define are in session.py."""

    cdef WorkspacePool default_pool  # For all the outputs.
    cdef dict pool_by_outputs

    def _attach(self, native_session, tuple input_names, list input_ports, Py_ssize_t required_count):
        shared = SharedState(native_session, input_names, input_ports, required_count)
        self.default_pool = WorkspacePool(shared, self._output_specs(None))
        self.pool_by_outputs = {}

    cdef inline WorkspacePool pool_for(self, object outputs):
        if self.default_pool is None:
            raise RuntimeError("Session.__init__ has not run")
        if outputs is None:
            return self.default_pool
        if isinstance(outputs, dict):
            raise TypeError("the inputs come first: run(inputs, outputs=None)")
        names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        pool = self.pool_by_outputs.get(names)
        if pool is None:
            if len(self.pool_by_outputs) >= MAX_POOLS:
                self.pool_by_outputs.clear()
            pool = WorkspacePool(self.default_pool.shared, self._output_specs(names))
            self.pool_by_outputs[names] = pool
        return pool

    def run(self, inputs, outputs=None):
        """run($self, inputs, outputs=None)\n--\n
        Runs on a list in the order of `inputs`, or a dict by name. Returns a list of all the outputs, or those named.
        """
        cdef WorkspacePool pool = self.pool_for(outputs)
        cdef Workspace workspace = pool.take()
        try:
            workspace.feed_all(self, inputs)
            return workspace.run(self, single_output=False)
        finally:
            pool.give_back(workspace)

    @cython.always_allow_keywords(False)
    def run_1_1(self, x):
        """run_1_1($self, x, /)\n--\n
        Runs a model that has one input and one output, and returns that output.
        """
        cdef WorkspacePool pool = self.pool_for(None)
        cdef Workspace workspace = pool.take()
        try:
            if pool.shared.required_count != 1 or workspace.output_count != 1:
                self._refuse_1_1()
            workspace.feed(self, 0, x)
            return workspace.run(self, single_output=True)
        finally:
            pool.give_back(workspace)

    def bind(self, inputs, outputs=None):
        """bind($self, inputs, outputs=None)\n--\n
        A call on fixed buffers: change the inputs in place and call it again. Each call overwrites the last one's outputs.
        """
        cdef WorkspacePool pool = self.pool_for(outputs)
        cdef BoundCall bound = BoundCall.__new__(BoundCall)
        ordered = self._order_inputs(inputs)
        # Initializers that are not overridden are dropped from the end, so that the call can take its quick path.
        while len(ordered) > pool.shared.required_count and ordered[len(ordered) - 1] is None:
            ordered.pop()
        bound.session = self
        bound.workspace = Workspace(pool.shared, pool.output_ports, reuses_outputs=True)
        bound.inputs = ordered
        try:
            bound.workspace.feed_all(self, ordered)  # So that a wrong input is refused now.
        finally:
            bound.workspace.release_inputs()
        return bound.call  # The interpreter calls a built-in method more directly than it does `__call__`.


@cython.final
cdef class BoundCall:
    """`Session.bind` returns the `call` method of one of these. It serves one thread at a time."""

    cdef SessionBase session
    cdef Workspace workspace
    cdef list inputs
    cdef bint is_running

    def __init__(self):
        raise TypeError("use Session.bind")

    def call(self):
        cdef Py_ssize_t index
        if self.is_running or self.workspace is None:
            raise RuntimeError("A bound call serves one thread at a time: bind once for each thread.")
        self.is_running = True
        try:
            if len(self.inputs) == self.workspace.shared.required_count:
                for index in range(len(self.inputs)):
                    self.workspace.feed(self.session, index, self.inputs[index])
            else:
                self.workspace.feed_all(self.session, self.inputs)
            return self.workspace.run(self.session, single_output=False)
        finally:
            self.workspace.release_inputs()
            self.is_running = False
