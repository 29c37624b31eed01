"""Tries inputs on a model in a worker, which is started only if there is something to try."""

from pathlib import Path
from typing import Self

from msgspec.structs import replace

from ortperf.engine.process import Hung
from ortperf.engine.remote import Remote
from ortperf.errors import RuntimeFailure
from ortperf.inputs.models import Model
from ortperf.runtime.arrays import Value, write_arrays
from ortperf.schema.options import SessionOptions

_PATIENCE_S = 1.0  # Unsuitable inputs fail early. A run that lasts this long is left to the measurement.


class Trials:
    """On the CPU and unoptimised, which loads fastest. If that cannot load the model, no input is refused."""

    def __init__(self, model: Model, session: SessionOptions, timeout_s: float | None, file: Path) -> None:
        kept = SessionOptions(runtime=session.runtime, custom_ops=session.custom_ops, opt_level="none")
        self._model, self._session, self._timeout_s, self._file = (
            model,
            replace(kept, no_spin=True),
            timeout_s,
            str(file),
        )
        self._remote: Remote | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._remote:
            self._remote.kill()
        self._remote = None

    def __call__(self, values: dict[str, Value]) -> str | None:
        try:
            if self._remote is None:
                self._remote = Remote(self._session, self._timeout_s)
                self._remote.started()
                self._remote.open(self._model.file.path)
        except RuntimeFailure:
            self.__exit__()
            return None
        write_arrays(self._file, [values], self._model.inputs)
        self._remote.send("run_once", data=self._file)
        try:
            self._remote.receive(_PATIENCE_S)
        except Hung:
            self.__exit__()
        except RuntimeFailure as error:
            if not self._remote.alive:
                self.__exit__()
                if "SIGFPE" not in str(error):
                    raise
            return str(error)
        return None
