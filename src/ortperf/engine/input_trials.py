"""Tries inputs on a model, in a worker of its own."""

from pathlib import Path
from typing import Self

from ortperf.engine.runners.driver import Driver
from ortperf.engine.runners.interface import DividedByZero, Hung, Runner, WorkerLost
from ortperf.errors import RuntimeFailure
from ortperf.model.load import Model
from ortperf.runtime.arrays import Value, write_arrays
from ortperf.schema.options import SessionOptions
from ortperf.worker import protocol


class InputTrials:
    """The worker starts only when there is something to try.

    The model runs on the CPU and unoptimised, which loads fastest. If it cannot load that way, no input is refused.
    """

    def __init__(self, model: Model, session: SessionOptions, timeout_s: float | None, data_file: Path) -> None:
        self._model = model
        self._session = SessionOptions(
            runtime=session.runtime, custom_ops=session.custom_ops, opt_level="none", no_spin=True
        )
        self._timeout_s = timeout_s
        self._data_file = str(data_file)
        self._worker: Driver[Runner] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _close(self) -> None:
        if self._worker:
            self._worker.runner.close()
        self._worker = None

    def _loaded_worker(self) -> Driver[Runner]:
        if self._worker is None:
            self._worker = Driver.of_new_process(self._session, self._timeout_s)
            self._worker.wait_until_started()
            self._worker.load([self._model.file.path], self._session)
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
            # Any shorter wait would make the inputs depend on how busy the machine is.
            worker.begin_runs(protocol.RunOnce(data_file=self._data_file), planned_s=0, late_runs=1)()
        except Hung:  # That is left to the measurement to report.
            self._close()
        except RuntimeFailure as error:
            if isinstance(error, WorkerLost):
                self._close()
                if not isinstance(error, DividedByZero):  # Other crashes are not the inputs' fault.
                    raise
            return str(error)
        return None
