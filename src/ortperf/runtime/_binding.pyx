# cython: binding=False
"""The hot path of `ortperf.Session`: values in and out with no Python frame, and numeric tensors with no copy.

A call takes a Workspace from a WorkspacePool, feeds it the inputs, runs it, and gives it back. Other layouts, plain
numbers and mistakes go to the methods of `Session` in session.py. The parts in binding/ are compiled into this one
module, so that they can be inlined.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.dict cimport PyDict_Copy, PyDict_GetItem, PyDict_Keys, PyDict_SetItem, PyDict_Values
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from cpython.pystate cimport PyThreadState
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.sequence cimport PySequence_Fast_GET_ITEM
from cpython.unicode cimport PyUnicode_AsEncodedString, PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from ortperf.runtime.calls cimport *

from collections.abc import Mapping

from ortperf.errors import RuntimeFailure
from ortperf.runtime.arrays import numpy_dtype
from ortperf.runtime.ports import ELEMENTS

cdef extern from "numpy/arrayobject.h":
    object array_from_dtype "PyArray_NewFromDescr"(void*, void*, int, cnp.npy_intp*, void*, void*, int, void*)
    object array_from_any "PyArray_FromAny"(object, void*, int, int, int, void*)
    void* dtype_of "PyArray_DESCR"(cnp.ndarray)
    bint are_equivalent "PyArray_EquivTypes"(void*, void*)
    int PyArray_Type

cdef extern from "Python.h":
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState*)
    PyThreadState* PyThreadState_Get()
    PyThreadState* PyThreadState_Next(PyThreadState*)
    void* PyThreadState_GetInterpreter(PyThreadState*)
    PyThreadState* PyInterpreterState_ThreadHead(void*)
    bint is_ascii "PyUnicode_IS_ASCII"(object)

cnp.import_array()

cdef enum:
    # Bounds the memory of a program that keeps asking for new choices of outputs.
    MAX_POOLS = 64

# What converting an unsuitable input raises. An exporter of DLPack that refuses raises BufferError.
cdef tuple INPUT_FAULTS = (TypeError, ValueError, OverflowError, BufferError)
cdef object NOT_GIVEN = object()

include "binding/c_api.pxi"
include "binding/ports.pxi"
include "binding/foreign.pxi"
include "binding/inputs.pxi"
include "binding/outputs.pxi"
include "binding/feeder.pxi"
include "binding/workspace.pxi"


def view_as_numpy(given):
    """A NumPy array over the memory of another library's array. Anything else is returned as it is."""
    return numpy_view(given)


def call_keeping_float_mode(function):
    """The runtime sets how the thread that opens a process's first session treats denormals. This undoes that."""
    cdef uint64_t mode = float_mode()
    try:
        return function()
    finally:
        set_float_mode(mode)


cdef inline bint is_feed(object argument) except -1:
    if argument is None or type(argument) is list:
        return False
    return isinstance(argument, dict) or isinstance(argument, Mapping)


cdef class SessionBase:
    """The native half of `Session`. The methods that it calls and does not define are in session.py."""

    cdef WorkspacePool default_pool  # For all the outputs.
    cdef dict pool_by_outputs
    cdef dict index_by_input

    def _attach(self, native_session, tuple input_names, list input_ports, bint flushes_denormals, bint may_call_python):
        shared = SharedState(native_session, input_names, input_ports, flushes_denormals, may_call_python)
        self.default_pool = WorkspacePool(shared, self._output_specs(None))
        self.pool_by_outputs = {}
        self.index_by_input = {name: index for index, name in enumerate(input_names)}

    cdef inline WorkspacePool pool_for(self, object outputs):
        if self.default_pool is None:
            raise RuntimeError("Session.__init__ has not run")
        if outputs is None:
            return self.default_pool
        names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        pool = self.pool_by_outputs.get(names)
        if pool is None:
            if len(self.pool_by_outputs) >= MAX_POOLS:
                self.pool_by_outputs.clear()
            pool = WorkspacePool(self.default_pool.shared, self._output_specs(names))
            self.pool_by_outputs[names] = pool
        return pool

    cdef list order_inputs(self, object inputs):
        """A value, or None, for each input and then each initializer that can be overridden."""
        if type(inputs) is not dict:
            return self._order_inputs(inputs)
        ordered = [None] * self.default_pool.shared.input_count
        for name, given in (<dict>inputs).items():
            index = self.index_by_input.get(name)
            if index is None:
                return self._order_inputs(inputs)
            ordered[index] = given
        return ordered

    def run(self, inputs=NOT_GIVEN, outputs=None, run_options=None, *, output_names=None, input_feed=None):
        """run($self, inputs=None, outputs=None, run_options=None, *, output_names=None, input_feed=None)\n--\n
        Runs on a list in the order of `inputs`, or a dict by name. Returns a list of all the outputs, or those named.

        It can also be called as InferenceSession.run is: run(output_names, input_feed).
        """
        if input_feed is not None:
            outputs = output_names if inputs is NOT_GIVEN else inputs
            inputs = input_feed
        elif inputs is NOT_GIVEN:
            raise TypeError("run() needs the inputs")
        elif is_feed(outputs):
            inputs, outputs = outputs, inputs
        elif output_names is not None:
            outputs = output_names
        if run_options is not None:
            raise TypeError("run_options must be None: an onnxruntime.RunOptions belongs to another copy of the runtime")
        cdef WorkspacePool pool = self.pool_for(outputs)
        cdef Workspace workspace = pool.take()
        try:
            workspace.feed_all(self, inputs)
            return workspace.run(self)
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
            return workspace.run_for_only_output(self)
        finally:
            pool.give_back(workspace)

    def bind(self, inputs, outputs=None):
        """bind($self, inputs, outputs=None)\n--\n
        A call on fixed buffers: change the inputs in place and call it again. Each call overwrites the last one's outputs.
        """
        if is_feed(outputs):
            raise TypeError("the inputs come first: bind(inputs, outputs=None)")
        cdef WorkspacePool pool = self.pool_for(outputs)
        cdef BoundCall bound = BoundCall.__new__(BoundCall)
        bound.session = self
        bound.workspace = Workspace(pool.shared, pool.output_ports, reuses_outputs=True)
        bound.inputs = self.order_inputs(inputs)
        try:
            bound.workspace.feed_ordered(self, bound.inputs)  # So that a wrong input is refused now.
        finally:
            bound.workspace.release_inputs()
        for index in range(len(bound.inputs)):
            if pool.shared.input_specs[index].shares_memory:
                bound.inputs[index] = numpy_view(bound.inputs[index])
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

    @cython.always_allow_keywords(False)
    def call(self):
        if self.is_running or self.workspace is None:
            raise RuntimeError("A bound call serves one thread at a time: bind once for each thread.")
        self.is_running = True
        try:
            return self.workspace.run_bound(self.session, self.inputs)
        finally:
            self.is_running = False
