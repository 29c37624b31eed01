"""Questions that only the runtime can answer. Each is put to a worker of its own, so that a crash stays there."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from ortperf.engine.process import Hung, WorkerProcess
from ortperf.errors import RuntimeFailure
from ortperf.model.load import Model
from ortperf.runtime.arrays import Value, write_arrays
from ortperf.runtime.ports import Port
from ortperf.schema.options import SessionOptions
from ortperf.schema.summary import DeviceInfo
from ortperf.worker import protocol

_TRIAL_PATIENCE_S = 1.0  # Unsuitable inputs fail early. A run that lasts this long is left to the measurement.


@contextlib.contextmanager
def _started_worker(session: SessionOptions, timeout_s: float | None = 60) -> Iterator[WorkerProcess]:
    with WorkerProcess(session, timeout_s) as worker:
        worker.wait_until_started()
        yield worker


def _writing_nothing(session: SessionOptions) -> SessionOptions:
    return replace(session, optimised_path=None, profile_prefix=None)


def runtime_version(session: SessionOptions) -> str:
    with WorkerProcess(session) as worker:
        return worker.wait_until_started().runtime_version


def built_in_providers(session: SessionOptions) -> list[str]:
    with _started_worker(session) as worker:
        return worker.ask(protocol.ListProviders())


def devices(session: SessionOptions) -> list[DeviceInfo]:
    with _started_worker(session) as worker:
        return msgspec.convert(worker.ask(protocol.ListDevices(plugins=session.plugins)), list[DeviceInfo])


def ports(model: str, session: SessionOptions) -> tuple[list[Port], list[Port]]:
    """The model's inputs and outputs."""
    with _started_worker(session) as worker:
        worker.load(model, _writing_nothing(session))
        inputs, outputs = worker.ask(protocol.ListPorts())
    return [Port.from_fields(fields) for fields in inputs], [Port.from_fields(fields) for fields in outputs]


@contextlib.contextmanager
def held_session(model: str, session: SessionOptions, timeout_s: float | None) -> Iterator[int]:
    """Keeps a session open, and gives the nanoseconds that creating it took."""
    with _started_worker(session, timeout_s) as worker:
        yield worker.load(model, session).load_ns
        if session.profile_prefix:
            worker.ask(protocol.EndProfile())


def compile_model(model: str, session: SessionOptions, target: Path, embed: bool, timeout_s: float | None) -> int:
    """Writes a context model, and returns the nanoseconds that took.

    It compiles in a folder of its own first, so that a failure leaves an older context model and its binaries whole.
    """
    options = msgspec.to_builtins(_writing_nothing(session))
    with (
        _started_worker(session, timeout_s) as worker,
        tempfile.TemporaryDirectory(dir=target.parent, prefix=".ortperf-") as draft,
    ):
        request = protocol.Compile(model=model, options=options, target=f"{draft}/{target.name}", embed=embed)
        took_ns = worker.ask(request)
        for file in Path(draft).iterdir():
            shutil.move(file, target.with_name(file.name))
    return took_ns


class InputTrials:
    """Tries inputs on a model, in a worker that starts only when there is something to try.

    The model runs on the CPU and unoptimised, which loads fastest. If it cannot load that way, no input is refused.
    """

    def __init__(self, model: Model, session: SessionOptions, timeout_s: float | None, data_file: Path) -> None:
        self._model = model
        self._session = SessionOptions(
            runtime=session.runtime, custom_ops=session.custom_ops, opt_level="none", no_spin=True
        )
        self._timeout_s = timeout_s
        self._data_file = str(data_file)
        self._worker: WorkerProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _close(self) -> None:
        if self._worker:
            self._worker.kill()
        self._worker = None

    def _loaded_worker(self) -> WorkerProcess:
        if self._worker is None:
            self._worker = WorkerProcess(self._session, self._timeout_s)
            self._worker.wait_until_started()
            self._worker.load(self._model.file.path, self._session)
        return self._worker

    def __call__(self, values: dict[str, Value]) -> str | None:
        """Runs the model once, and returns the runtime's complaint if it has one."""
        try:
            worker = self._loaded_worker()
        except RuntimeFailure:
            self._close()
            return None
        write_arrays(self._data_file, [values], self._model.inputs)
        try:
            worker.ask_within(protocol.RunOnce(data_file=self._data_file), _TRIAL_PATIENCE_S)
        except Hung:
            self._close()
        except RuntimeFailure as error:
            if not worker.alive:
                self._close()
                if "SIGFPE" not in str(error):  # A division by zero is the inputs' fault; other crashes are not.
                    raise
            return str(error)
        return None
