"""The ways to call a model from Python, each set up for `ortperf bindings`."""

import ctypes
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from timeit import Timer
from typing import Any, NamedTuple

import numpy as np

from ortperf.runtime._loop import Caller, Order, Pace, Tally
from ortperf.runtime.api import encoded, load_api, release_behind
from ortperf.runtime.arrays import Value, from_raw, to_raw
from ortperf.runtime.libraries import find_library
from ortperf.runtime.native_session import NativeSession
from ortperf.runtime.session import Session
from ortperf.runtime.values import create_value, read_value
from ortperf.schema.options import SessionOptions

Feed = dict[str, Value]
_EXTENDED_MOST_PORTS = 10
_EXTENDED_TRIAL = """import sys, pickle
from onnx_extended.ortcy.wrap.ortinf import OrtSession
OrtSession(sys.argv[1]).run(pickle.load(sys.stdin.buffer))"""


class Contender(NamedTuple):
    name: str
    runtime_version: str
    outputs: list[Any]
    time: Callable[[int], float]  # The seconds that so many calls take.


def _statement(name: str, version: str, statement: str, **names: Any) -> Contender:
    """Timed as a statement, since a wrapping function would add a tenth to the quickest calls."""
    returned = eval(statement, names)
    outputs = names["binding"].copy_outputs_to_cpu() if returned is None else returned
    return Contender(name, version, [outputs] if "run_1_1" in name else outputs, Timer(statement, globals=names).timeit)


def _all_numeric(values: list[Any]) -> bool:
    return all(isinstance(value, np.ndarray) and value.dtype.kind in "biuf" for value in values)


def official(model: str, feed: Feed, threads: int, notes: list[str]) -> Iterator[Contender]:
    if not find_spec("onnxruntime"):
        notes.append("onnxruntime is not installed, so InferenceSession is left out.")
        return
    import onnxruntime

    options, version = onnxruntime.SessionOptions(), onnxruntime.__version__
    options.intra_op_num_threads = threads
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        plain = _statement("InferenceSession.run", version, "session.run(None, feed)", session=session, feed=feed)
    except Exception as error:  # Its errors have no common base.
        notes.append(f"InferenceSession cannot run this model, so it is left out: {error}")
        return
    yield plain
    if _all_numeric([*feed.values(), *plain.outputs]):
        binding, statement = session.io_binding(), "session.run_with_iobinding(binding)"
        for name, value in feed.items():
            binding.bind_cpu_input(name, value)
        for port in session.get_outputs():
            binding.bind_output(port.name)
        try:
            bound = _statement(
                "InferenceSession.run_with_iobinding", version, statement, session=session, binding=binding
            )
            bound.time(5)
        except RuntimeError:
            notes.append("IO binding is left out: it fails when an output changes shape.")
        else:
            yield bound


def extended(
    model: str, feed: Feed, threads: int, output_count: int, trusted: bool, notes: list[str]
) -> Iterator[Contender]:
    """It aborts the process on a model that it cannot run, so a user's model is tried in a child first."""
    if not find_spec("onnx_extended"):
        notes.append("onnx-extended is not installed, so it is left out.")
        return
    import pickle

    values, trial = list(feed.values()), [sys.executable, "-c", _EXTENDED_TRIAL, model]
    too_many = max(len(values), output_count) > _EXTENDED_MOST_PORTS
    if too_many or not (
        trusted or subprocess.run(trial, input=pickle.dumps(values), capture_output=True).returncode == 0
    ):
        notes.append("onnx-extended cannot run this model, so it is left out.")
        return
    from onnx_extended.ortcy.wrap import ortinf

    session, version = (
        ortinf.OrtSession(model, intra_op_num_threads=threads),
        release_behind(ctypes.CDLL(ortinf.__file__)),
    )
    yield _statement("onnx_extended.run", version, "session.run(values)", session=session, values=values)
    if len(values) == output_count == 1:
        yield _statement("onnx_extended.run_1_1", version, "session.run_1_1(x)", session=session, x=values[0])


def ours(session: Session, feed: Feed) -> Iterator[Contender]:
    values, version = list(feed.values()), session.runtime_version
    yield _statement("ortperf.run", version, "session.run(values)", session=session, values=values)
    if len(values) == len(session.outputs) == 1:
        yield _statement("ortperf.run_1_1", version, "session.run_1_1(x)", session=session, x=values[0])
    yield _statement("ortperf.bind", version, "call()", call=session.bind(values))


class NativeLoop:
    """The floor: the timing loop of the other commands, in this process."""

    def __init__(self, model: str, feed: Feed, options: SessionOptions) -> None:
        api = self._api = load_api(find_library(options.runtime))
        session = self._session = NativeSession(api, model, options)
        raws = {port.name: to_raw(feed[port.name], port.key_dtype, port.dtype) for port in session.inputs}
        self._values = {encoded(name): create_value(api, raw) for name, raw in raws.items() if raw is not None}
        outputs = [(encoded(port.name), port.reusable, 0) for port in session.outputs]
        self._caller = Caller(api, session.handle, session.run_options, [(self._values, 0)], outputs)

    def _time(self, number: int) -> float:
        tally = Tally(2, 1)
        self._caller.time(Pace(Order([0]), 0, number, None), tally)
        return tally.total_ns / 1e9

    def contender(self) -> Contender:
        self._time(1)
        outputs = [from_raw(read_value(self._api, value)) for value in self._caller.outputs()]
        return Contender("native loop", self._api.release, outputs, self._time)

    def __del__(self) -> None:
        for value in getattr(self, "_values", {}).values():
            self._api.call("ReleaseValue", value)
