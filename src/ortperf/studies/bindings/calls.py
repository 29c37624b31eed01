"""The ways to call a model from Python, each set up for `ortperf bindings`."""

import ctypes
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from timeit import Timer
from typing import Any, NamedTuple

import numpy as np

from ortperf.runtime._loop import Caller, Order, Pace, Tally
from ortperf.runtime.api import encoded, load_api, runtime_version_of
from ortperf.runtime.arrays import Value, from_raw, to_raw
from ortperf.runtime.libraries import find_library
from ortperf.runtime.native_session import NativeSession
from ortperf.runtime.session import Session
from ortperf.runtime.values import create_value, read_value
from ortperf.schema.options import SessionOptions

Feed = dict[str, Value]

_IO_BINDING_TEST_CALLS = 5  # An output that changes shape fails only after the first call.
_EXTENDED_MOST_PORTS = 10  # onnx-extended has room for no more inputs, or outputs, than this.
_EXTENDED_TEST_SCRIPT = """import sys, pickle
from onnx_extended.ortcy.wrap.ortinf import OrtSession
OrtSession(sys.argv[1]).run(pickle.load(sys.stdin.buffer))"""


class Binding(NamedTuple):
    """One way to call a model, ready to be timed."""

    name: str
    runtime_version: str
    outputs: list[Value]  # Of its first call.
    time: Callable[[int], float]  # The seconds that so many calls take.


def _binding_of_statement(
    name: str,
    runtime_version: str,
    statement: str,
    variables: dict[str, object],
    read_outputs: Callable[[Any], list[Value]] = list,
) -> Binding:
    """Runs the statement once. `read_outputs` turns what it returns into the model's outputs.

    It is timed as a statement, since a wrapping function would add a tenth to the quickest calls.
    """
    outputs = read_outputs(eval(statement, variables))
    return Binding(name, runtime_version, outputs, Timer(statement, globals=variables).timeit)


def _run_1_1_binding(package: str, runtime_version: str, session: object, value: Value) -> Binding:
    """The short cut for a model with one input and one output."""
    return _binding_of_statement(
        f"{package}.run_1_1",
        runtime_version,
        "session.run_1_1(x)",
        {"session": session, "x": value},
        read_outputs=lambda output: [output],
    )


def _is_numeric_tensor(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _io_binding(session: Any, runtime_version: str, feed: Feed) -> Binding | None:
    """`session` is an InferenceSession. Returns None if an output changes shape between runs."""
    io_binding = session.io_binding()
    for name, value in feed.items():
        io_binding.bind_cpu_input(name, value)
    for port in session.get_outputs():
        io_binding.bind_output(port.name)
    try:
        binding = _binding_of_statement(
            "InferenceSession.run_with_iobinding",
            runtime_version,
            "session.run_with_iobinding(io_binding)",
            {"session": session, "io_binding": io_binding},
            read_outputs=lambda _: io_binding.copy_outputs_to_cpu(),
        )
        binding.time(_IO_BINDING_TEST_CALLS)
    except RuntimeError:
        return None
    return binding


def onnxruntime_bindings(model_path: str, feed: Feed, threads: int, notes: list[str]) -> Iterator[Binding]:
    """Those of the official package. A note says why any is left out."""
    if not find_spec("onnxruntime"):
        notes.append("onnxruntime is not installed, so InferenceSession is left out.")
        return
    import onnxruntime

    version = onnxruntime.__version__
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    try:
        session = onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"])
        plain_run = _binding_of_statement(
            "InferenceSession.run", version, "session.run(None, feed)", {"session": session, "feed": feed}
        )
    except Exception as error:  # Its errors have no common base.
        notes.append(f"InferenceSession cannot run this model, so it is left out: {error}")
        return
    yield plain_run

    if not all(_is_numeric_tensor(value) for value in [*feed.values(), *plain_run.outputs]):
        return
    if bound_run := _io_binding(session, version, feed):
        yield bound_run
    else:
        notes.append("IO binding is left out: it fails when an output changes shape.")


def _onnx_extended_can_run(model_path: str, values: list[Value], output_count: int, is_builtin: bool) -> bool:
    """It aborts the process on a model that it cannot run, so a user's model is tried in a child process."""
    if max(len(values), output_count) > _EXTENDED_MOST_PORTS:
        return False
    if is_builtin:
        return True
    command = [sys.executable, "-c", _EXTENDED_TEST_SCRIPT, model_path]
    return subprocess.run(command, input=pickle.dumps(values), capture_output=True).returncode == 0


def onnx_extended_bindings(
    model_path: str, feed: Feed, threads: int, notes: list[str], *, output_count: int, is_builtin: bool
) -> Iterator[Binding]:
    """Those of the onnx-extended package. A note says why they are left out, if they are."""
    if not find_spec("onnx_extended"):
        notes.append("onnx-extended is not installed, so it is left out.")
        return
    values = list(feed.values())
    if not _onnx_extended_can_run(model_path, values, output_count, is_builtin):
        notes.append("onnx-extended cannot run this model, so it is left out.")
        return
    from onnx_extended.ortcy.wrap import ortinf

    session = ortinf.OrtSession(model_path, intra_op_num_threads=threads)
    version = runtime_version_of(ctypes.CDLL(ortinf.__file__))
    variables = {"session": session, "values": values}
    yield _binding_of_statement("onnx_extended.run", version, "session.run(values)", variables)
    if len(values) == output_count == 1:
        yield _run_1_1_binding("onnx_extended", version, session, values[0])


def ortperf_bindings(session: Session, feed: Feed) -> Iterator[Binding]:
    """Those of `ortperf.Session`."""
    values = list(feed.values())
    version = session.runtime_version
    yield _binding_of_statement("ortperf.run", version, "session.run(values)", {"session": session, "values": values})
    if len(values) == len(session.outputs) == 1:
        yield _run_1_1_binding("ortperf", version, session, values[0])
    yield _binding_of_statement("ortperf.bind", version, "call()", {"call": session.bind(values)})


class NativeLoop:
    """The timing loop of the other commands, in this process. It shows what a run costs without Python."""

    def __init__(self, model_path: str, feed: Feed, options: SessionOptions) -> None:
        self._values: dict[bytes, int] = {}  # First, since __del__ runs even if the rest fails.
        self._api = load_api(find_library(options.runtime))
        self._session = NativeSession(self._api, model_path, options)
        for port in self._session.inputs:
            raw = to_raw(feed[port.name], port.key_dtype, port.dtype)
            if raw is not None:
                self._values[encoded(port.name)] = create_value(self._api, raw)
        outputs = [(encoded(port.name), port.reusable, 0) for port in self._session.outputs]
        data_sets = [(self._values, 0)]
        self._caller = Caller(self._api, self._session.handle, self._session.run_options, data_sets, outputs)

    def _time(self, calls: int) -> float:
        tally = Tally(2, 1)  # Only its total is read, so it needs little room for samples.
        self._caller.time(Pace(Order([0]), 0, calls, None), tally)
        return tally.total_ns / 1e9

    def binding(self) -> Binding:
        self._time(1)
        outputs = [from_raw(read_value(self._api, value)) for value in self._caller.outputs()]
        return Binding("native loop", self._api.release, outputs, self._time)

    def __del__(self) -> None:
        for value in self._values.values():
            self._api.call("ReleaseValue", value)
