# cython: binding=False
"""The hot path of `ortperf.Session`: NumPy arrays in and out, with no Python frame and no copy.

Whatever is unusual (other layouts, strings, packed types, sequences, mistakes) goes to the methods of session.py.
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
    object new_array "PyArray_NewFromDescr"(void*, void*, int, cnp.npy_intp*, void*, void*, int, void*)
    void* descr_of "PyArray_DESCR"(cnp.ndarray)
    int PyArray_Type

cdef extern from "Python.h":
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState*)

cnp.import_array()

cdef enum:
    MOST_DIMS = 64
    # Outputs are allocated ahead only for runs this quick. Slower ones would gain nothing, and pay more for a wrong guess.
    QUICK_NS = 200000

ctypedef Status (*WrapCall)(Handle, void*, size_t, int64_t*, size_t, int, Handle*) noexcept nogil
ctypedef Status (*GetCall)(Handle, void*) noexcept nogil
ctypedef Status (*DimsCall)(Handle, int64_t*, size_t) noexcept nogil

# What the model declares of a port. `dtype` is NULL where an array cannot be passed as it is.
ctypedef struct Spec:
    const char* name
    void* dtype
    int element
    int rank
    int64_t sizes[MOST_DIMS]

# The runtime values last made for one port. They only wrap an address, so one serves again for any array of that shape
# at that address. There are two, since `y = session.run(...)` in a loop alternates between two buffers.
ctypedef struct Wrappers:
    int rank
    int older
    int64_t sizes[MOST_DIMS]
    void* data[2]
    Handle value[2]


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Owner:
    """The base of an array whose memory the runtime allocated. The value keeps its allocator alive."""

    cdef Handle value
    cdef ReleaseCall release

    def __dealloc__(self):
        if self.value != NULL:
            self.release(self.value)


@cython.final
cdef class Engine:
    """What all calls on one session share."""

    cdef RunCall run
    cdef WrapCall wrap
    cdef GetCall get_data, get_layout, get_rank
    cdef DimsCall get_sizes
    cdef ReleaseCall release_value, release_status, release_layout
    cdef Handle session, options, memory
    cdef Py_ssize_t input_count, required_count
    cdef Spec* inputs
    cdef object opened, kept
    cdef tuple input_names

    def __cinit__(self, opened, tuple input_names, list inputs, Py_ssize_t required_count):
        api = opened.api
        self.opened, self.kept, self.input_names = opened, inputs, input_names
        self.run = <RunCall>address(api, "Run")
        self.wrap = <WrapCall>address(api, "CreateTensorWithDataAsOrtValue")
        self.get_data = <GetCall>address(api, "GetTensorMutableData")
        self.get_layout = <GetCall>address(api, "GetTensorTypeAndShape")
        self.get_rank = <GetCall>address(api, "GetDimensionsCount")
        self.get_sizes = <DimsCall>address(api, "GetDimensions")
        self.release_value = <ReleaseCall>address(api, "ReleaseValue")
        self.release_status = <ReleaseCall>address(api, "ReleaseStatus")
        self.release_layout = <ReleaseCall>address(api, "ReleaseTensorTypeAndShapeInfo")
        self.session, self.options = <Handle><size_t>opened.handle, <Handle><size_t>opened.run_options
        self.memory = <Handle><size_t>api.cpu_memory
        self.input_count, self.required_count = len(inputs), required_count
        self.inputs = specs(inputs)

    def __dealloc__(self):
        free(self.inputs)

    cdef inline int check(self, Status status) except -1:
        if status != NULL:
            raise self.opened.api.failure(<size_t>status)
        return 0


cdef Spec* specs(list ports) except NULL:
    """From (name, dtype or None, element number, sizes or None). The list must outlive the result."""
    cdef Spec* made = <Spec*>zeroed(len(ports), sizeof(Spec))
    for index, (name, dtype, element, sizes) in enumerate(ports):
        made[index].name, made[index].element = name, element
        made[index].dtype = NULL if dtype is None else <void*>dtype
        made[index].rank = -1 if sizes is None or len(sizes) > MOST_DIMS else len(sizes)
        for axis in range(made[index].rank):
            made[index].sizes[axis] = sizes[axis]
    return made


cdef inline bint passes_as_it_is(object given, Spec* spec) noexcept:
    if spec.dtype == NULL or not cnp.PyArray_Check(given) or descr_of(<cnp.ndarray>given) != spec.dtype:
        return False
    cdef int axis
    cdef cnp.npy_intp* sizes = cnp.PyArray_DIMS(<cnp.ndarray>given)
    if spec.rank >= 0 and cnp.PyArray_NDIM(<cnp.ndarray>given) != spec.rank:
        return False
    for axis in range(spec.rank):
        if spec.sizes[axis] >= 0 and spec.sizes[axis] != sizes[axis]:
            return False
    return cnp.PyArray_CHKFLAGS(<cnp.ndarray>given, cnp.NPY_ARRAY_C_CONTIGUOUS | cnp.NPY_ARRAY_ALIGNED)


cdef inline bint has_shape(Wrappers* wrappers, cnp.ndarray array) noexcept:
    cdef int axis
    if cnp.PyArray_NDIM(array) != wrappers.rank:
        return False
    for axis in range(wrappers.rank):
        if cnp.PyArray_DIMS(array)[axis] != wrappers.sizes[axis]:
            return False
    return True


cdef inline object array_of(Spec* spec, int rank, int64_t* sizes, void* data):
    Py_INCREF(<object>spec.dtype)
    return new_array(&PyArray_Type, spec.dtype, rank, <cnp.npy_intp*>sizes, NULL, data,
                     cnp.NPY_ARRAY_CARRAY if data != NULL else 0, NULL)


@cython.final
@cython.no_gc_clear
cdef class Lane:
    """The working memory of one call at a time, for one choice of outputs. It remembers the last call's shapes."""

    cdef Engine engine
    cdef Lane next_idle
    cdef list ports
    cdef Py_ssize_t input_count, output_count, fed
    cdef Spec* outputs
    cdef Wrappers* wrappers  # The inputs', then the outputs'.
    cdef PyObject** held  # The input arrays, which another thread could otherwise free during the run.
    cdef const char** names  # The inputs fed, then from `input_count` the outputs.
    cdef Handle* values
    cdef ReleaseCall release
    cdef bint may_guess, shapes_known, keeps_outputs
    cdef list kept

    def __cinit__(self, Engine engine not None, list ports not None, bint keeps_outputs):
        self.engine, self.ports, self.keeps_outputs, self.release = engine, ports, keeps_outputs, engine.release_value
        count = engine.input_count + len(ports)
        self.outputs = specs(ports)
        self.wrappers = <Wrappers*>zeroed(count, sizeof(Wrappers))
        self.held = <PyObject**>zeroed(count, sizeof(PyObject*))
        self.names = <const char**>zeroed(count, sizeof(char*))
        self.values = <Handle*>zeroed(count, sizeof(Handle))
        self.input_count, self.output_count, self.may_guess = engine.input_count, len(ports), True
        for index in range(self.output_count):
            self.names[self.input_count + index] = self.outputs[index].name
            self.may_guess &= self.outputs[index].dtype != NULL

    def __dealloc__(self):
        for index in range(self.input_count + self.output_count):
            self.forget(&self.wrappers[index])
        free(self.outputs)
        free(self.wrappers)
        free(self.held)
        free(self.names)
        free(self.values)

    cdef void forget(self, Wrappers* wrappers) noexcept:
        cdef int way
        for way in range(2):
            self.release(wrappers.value[way])
            wrappers.value[way] = wrappers.data[way] = NULL

    cdef void remember_shape(self, Wrappers* wrappers, cnp.ndarray array) noexcept:
        cdef int axis
        if not has_shape(wrappers, array):
            self.forget(wrappers)
            wrappers.rank = cnp.PyArray_NDIM(array)
            for axis in range(wrappers.rank):
                wrappers.sizes[axis] = cnp.PyArray_DIMS(array)[axis]

    cdef inline Handle wrapped(self, Wrappers* wrappers, cnp.ndarray array, Spec* spec) except NULL:
        """A runtime value over an array that has the shape in `wrappers`."""
        cdef void* data = cnp.PyArray_DATA(array)
        cdef int way = 1 if wrappers.data[1] == data else 0
        if wrappers.data[way] != data or wrappers.value[way] == NULL:
            way = wrappers.older
            self.release(wrappers.value[way])
            wrappers.value[way], wrappers.data[way] = NULL, data
            self.engine.check(self.engine.wrap(self.engine.memory, data, cnp.PyArray_NBYTES(array), wrappers.sizes,
                                               wrappers.rank, spec.element, &wrappers.value[way]))
        wrappers.older = 1 - way
        return wrappers.value[way]

    cdef inline int feed(self, Core core, Py_ssize_t index, object given) except -1:
        cdef Spec* spec = &self.engine.inputs[index]
        cdef Wrappers* wrappers = &self.wrappers[index]
        cdef Owner owner
        if not passes_as_it_is(given, spec):
            given = core._converted(index, given)
            if not cnp.PyArray_Check(given):
                self.shapes_known = False
                if given is None:
                    return 0
                owner = Owner.__new__(Owner)
                owner.value, owner.release = <Handle><size_t>given, self.release
                self.values[self.fed], given = owner.value, owner
        if cnp.PyArray_Check(given):
            if not has_shape(wrappers, <cnp.ndarray>given):
                self.shapes_known = False
                self.remember_shape(wrappers, <cnp.ndarray>given)
            self.values[self.fed] = self.wrapped(wrappers, <cnp.ndarray>given, spec)
        Py_INCREF(given)
        self.held[self.fed], self.names[self.fed] = <PyObject*>given, spec.name
        self.fed += 1
        return 0

    cdef inline void let_go(self) noexcept:
        while self.fed:
            self.fed -= 1
            Py_XDECREF(self.held[self.fed])

    cdef inline Status execute(self) noexcept:
        cdef Engine engine = self.engine
        cdef PyThreadState* state = PyEval_SaveThread()
        cdef Status status = engine.run(engine.session, engine.options, self.names, self.values, self.fed,
                                        self.names + self.input_count, self.output_count, self.values + self.input_count)
        PyEval_RestoreThread(state)
        return status

    cdef inline object output_ahead(self, Py_ssize_t index):
        """An array of the last run's shape, which the runtime will write into."""
        cdef Wrappers* wrappers = &self.wrappers[self.input_count + index]
        cdef Spec* spec = &self.outputs[index]
        array = self.kept[index] if self.keeps_outputs else None
        if array is None or descr_of(<cnp.ndarray>array) != spec.dtype or not has_shape(wrappers, <cnp.ndarray>array):
            array = array_of(spec, wrappers.rank, wrappers.sizes, NULL)
        self.values[self.input_count + index] = self.wrapped(wrappers, <cnp.ndarray>array, spec)
        return array

    cdef inline object run(self, Core core, bint only_one):
        """Runs on what was fed. Most of a tiny model's time goes to allocating outputs, so their shapes are guessed."""
        cdef Py_ssize_t index
        cdef Status status
        if not self.shapes_known:
            return self.run_fresh(core, only_one)
        if only_one:
            made = self.output_ahead(0)
        else:
            made = PyList_New(self.output_count)
            for index in range(self.output_count):
                array = self.output_ahead(index)
                Py_INCREF(array)
                PyList_SET_ITEM(made, index, array)
        status = self.execute()
        if status == NULL:
            return made
        self.engine.release_status(status)
        made = self.run_fresh(core, only_one)
        self.may_guess = self.shapes_known = False  # The run is sound, so the guess was wrong: shapes follow the data.
        return made

    cdef object run_fresh(self, Core core, bint only_one):
        cdef Handle* results = self.values + self.input_count
        cdef Py_ssize_t index
        cdef int64_t start_ns = now_ns()
        self.shapes_known = False
        for index in range(self.output_count):
            results[index] = NULL
        try:
            self.engine.check(self.execute())
            quick = now_ns() - start_ns < QUICK_NS
            made = []
            for index in range(self.output_count):
                made.append(self.adopt(core, index, made))
        finally:
            for index in range(self.output_count):
                self.release(results[index])
        if self.may_guess and (quick or self.keeps_outputs):
            for index in range(self.output_count):
                self.remember_shape(&self.wrappers[self.input_count + index], made[index])
            self.kept = made[:] if self.keeps_outputs else None
            self.shapes_known = True
        return made[0] if only_one else made

    cdef object adopt(self, Core core, Py_ssize_t index, list earlier):
        """An output of a fresh run, as an array over the runtime's memory."""
        cdef Handle* value = self.values + self.input_count + index
        cdef Engine engine = self.engine
        cdef Handle layout = NULL
        cdef size_t rank = 0
        cdef void* data = NULL
        cdef int64_t sizes[MOST_DIMS]
        cdef Owner owner
        if self.outputs[index].dtype == NULL:
            return core._read(<size_t>value[0])
        engine.check(engine.get_layout(value[0], &layout))
        try:
            engine.check(engine.get_rank(layout, &rank))
            if rank > MOST_DIMS:
                raise ValueError("an output has more dimensions than NumPy allows")
            engine.check(engine.get_sizes(layout, sizes, rank))
        finally:
            engine.release_layout(layout)
        engine.check(engine.get_data(value[0], &data))
        array = array_of(&self.outputs[index], rank, sizes, data)
        if data == NULL:
            return array
        if self.is_shared(data, earlier):
            self.may_guess = False  # The runtime hands such a value through, and would not write one made ahead.
            return array.copy()
        owner = Owner.__new__(Owner)
        owner.value, owner.release, value[0] = value[0], self.release, NULL
        cnp.set_array_base(array, owner)
        return array

    cdef bint is_shared(self, void* data, list earlier) noexcept:
        cdef Py_ssize_t index
        for index in range(self.fed):
            if cnp.PyArray_Check(<object>self.held[index]) and cnp.PyArray_DATA(<cnp.ndarray>self.held[index]) == data:
                return True
        for other in earlier:
            if cnp.PyArray_Check(other) and cnp.PyArray_DATA(<cnp.ndarray>other) == data:
                return True
        return False

    cdef inline int feed_all(self, Core core, object inputs) except -1:
        cdef Py_ssize_t index, count = self.engine.required_count
        cdef PyObject* found
        if type(inputs) is dict and len(<dict>inputs) == count:
            for index in range(count):
                found = PyDict_GetItem(inputs, self.engine.input_names[index])
                if found == NULL:
                    break
                self.feed(core, index, <object>found)
            else:
                return 0
            self.let_go()
        elif type(inputs) is list and len(<list>inputs) == count:
            for index in range(count):
                if index >= len(<list>inputs):
                    raise RuntimeError("the list of inputs changed during the call")
                self.feed(core, index, (<list>inputs)[index])
            return 0
        for index, given in enumerate(core._ordered(inputs)):
            if index < count or given is not None:
                self.feed(core, index, given)
        return 0


@cython.final
cdef class Route:
    """One choice of outputs, with as many Lanes as threads have used it at once."""

    cdef Engine engine
    cdef list ports
    cdef Lane idle

    def __cinit__(self, Engine engine not None, list ports not None):
        self.engine, self.ports = engine, ports

    cdef inline Lane take(self):
        cdef Lane lane = self.idle
        if lane is None:
            return Lane(self.engine, self.ports, False)
        self.idle, lane.next_idle = lane.next_idle, None
        return lane

    cdef inline void give_back(self, Lane lane) noexcept:
        lane.let_go()
        lane.next_idle, self.idle = self.idle, lane


cdef class Core:
    cdef Route route
    cdef dict routes

    def _attach(self, opened, tuple input_names, list inputs, Py_ssize_t required_count):
        self.route = Route(Engine(opened, input_names, inputs, required_count), self._output_specs(None))
        self.routes = {}

    cdef inline Route route_to(self, object outputs):
        if self.route is None:
            raise RuntimeError("Session.__init__ has not run")
        if outputs is None:
            return self.route
        if isinstance(outputs, dict):
            raise TypeError("the inputs come first: run(inputs, outputs=None)")
        key = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        route = self.routes.get(key)
        if route is None:
            if len(self.routes) >= 64:
                self.routes.clear()
            route = self.routes[key] = Route(self.route.engine, self._output_specs(key))
        return route

    def run(self, inputs, outputs=None):
        """run($self, inputs, outputs=None)\n--\n
        Runs on a list in the order of `inputs`, or a dict by name. Returns a list of all the outputs, or those named.
        """
        cdef Route route = self.route_to(outputs)
        cdef Lane lane = route.take()
        try:
            lane.feed_all(self, inputs)
            return lane.run(self, False)
        finally:
            route.give_back(lane)

    @cython.always_allow_keywords(False)
    def run_1_1(self, x):
        """run_1_1($self, x, /)\n--\n
        Runs a model that has one input and one output, and returns that output.
        """
        cdef Route route = self.route_to(None)
        cdef Lane lane = route.take()
        try:
            if route.engine.required_count != 1 or lane.output_count != 1:
                self._refuse_1_1()
            lane.feed(self, 0, x)
            return lane.run(self, True)
        finally:
            route.give_back(lane)

    def bind(self, inputs, outputs=None):
        """bind($self, inputs, outputs=None)\n--\n
        A call on fixed buffers: change the inputs in place and call it again. Each call overwrites the last one's outputs.
        """
        cdef Route route = self.route_to(outputs)
        cdef BoundCall bound = BoundCall.__new__(BoundCall)
        ordered = self._ordered(inputs)
        while len(ordered) > route.engine.required_count and ordered[len(ordered) - 1] is None:
            ordered.pop()
        bound.core, bound.lane, bound.inputs = self, Lane(route.engine, route.ports, True), ordered
        try:
            bound.lane.feed_all(self, ordered)  # So that a wrong input is refused now.
        finally:
            bound.lane.let_go()
        return bound.call  # The interpreter calls a built-in method more directly than it does `__call__`.


@cython.final
cdef class BoundCall:
    """What lies behind `Session.bind`. It serves one thread at a time."""

    cdef Core core
    cdef Lane lane
    cdef list inputs
    cdef bint busy

    def __init__(self):
        raise TypeError("use Session.bind")

    def call(self):
        cdef Py_ssize_t index
        if self.busy or self.lane is None:
            raise RuntimeError("A bound call serves one thread at a time: bind once for each thread.")
        self.busy = True
        try:
            if len(self.inputs) == self.lane.engine.required_count:
                for index in range(len(self.inputs)):
                    self.lane.feed(self.core, index, self.inputs[index])
            else:
                self.lane.feed_all(self.core, self.inputs)
            return self.lane.run(self.core, False)
        finally:
            self.lane.let_go()
            self.busy = False
