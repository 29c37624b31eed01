"""Plays scripts untimed, in a worker of its own, to learn how a model's state behaves and to prove its loop."""

from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from ortperf.engine.runners.driver import Driver
from ortperf.errors import UsageError
from ortperf.runtime.arrays import Value, read_arrays, write_arrays
from ortperf.runtime.ports import Port
from ortperf.runtime.providers import captures_graph
from ortperf.schema.options import SessionOptions
from ortperf.schema.script import Script
from ortperf.worker import protocol


class Rehearsed(NamedTuple):
    """Each has an entry for each step that gives results."""

    results: list[dict[str, Value]]
    state_shapes: list[dict[str, list[int]]]


class Stage:
    """The models of one Case, loaded once for any number of rehearsals."""

    def __init__(self, models: list[str], session: SessionOptions, timeout_s: float | None, scratch: Path) -> None:
        if captures_graph(session):
            raise UsageError(
                "A captured graph cannot carry state, whose buffers change from step to step. Turn it off."
            )
        self._models = models
        self._session = replace(session, profile_prefix=None, fixed_dims={}, fixed_denotations={})
        self._timeout_s = timeout_s
        self._data_file = str(scratch / "rehearsal-data")
        self._results_file = str(scratch / "rehearsal-results")

    def __enter__(self) -> Self:
        self._worker = Driver.of_new_process(self._session, self._timeout_s)
        try:
            self._worker.wait_until_started()
            self._worker.load(self._models, self._session)
        except BaseException:
            self._worker.runner.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.runner.close()

    def rehearse(
        self,
        script: Script,
        sets: list[dict[str, Value]],
        steps: int,
        all_positions: bool = False,
        ports: list[Port] | None = None,
    ) -> Rehearsed:
        """Raises RuntimeFailure if a step fails. `ports` give the types of any maps in the data."""
        write_arrays(self._data_file, sets, ports or [])
        request = protocol.Rehearse(
            data_file=self._data_file,
            script=msgspec.to_builtins(script),
            steps=steps,
            path=self._results_file,
            all_positions=all_positions,
        )
        state_shapes = self._worker.ask(request)
        return Rehearsed(read_arrays(self._results_file), state_shapes)
