"""Runs scripts untimed, in a worker of its own, to learn how a model's state behaves and to check its loop."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from ortperf.engine.runners.driver import Driver
from ortperf.engine.runners.interface import OpenChannel
from ortperf.errors import UsageError
from ortperf.runtime.arrays import Value, read_arrays, write_arrays
from ortperf.runtime.ports import Port
from ortperf.runtime.providers import captures_graph
from ortperf.schema.plan import Case
from ortperf.schema.script import Script
from ortperf.worker import protocol


class DryRun(NamedTuple):
    """Each has an entry for each step that gives results."""

    results: list[dict[str, Value]]
    state_shapes: list[dict[str, list[int]]]


class DryRunner:
    """The models of one Case, loaded once for any number of dry runs."""

    def __init__(self, case: Case, start_worker: OpenChannel, timeout_s: float | None, scratch: Path) -> None:
        if captures_graph(case.session):
            raise UsageError(
                "A captured graph cannot carry state, whose buffers change from step to step. Turn it off."
            )
        self._session = replace(case.session, profile_prefix=None, fixed_dims={}, fixed_denotations={})
        self._case = replace(case, session=self._session)
        self._start_worker = start_worker
        self._timeout_s = timeout_s
        self._scratch = scratch
        self._file_numbers = itertools.count()
        self._results_file = str(scratch / "dry-run-results")

    @contextlib.contextmanager
    def _data_file(self, sets: list[dict[str, Value]], ports: list[Port]) -> Iterator[str]:
        """Each has a new name, since a worker may keep what it has read."""
        path = self._scratch / f"dry-run-data-{next(self._file_numbers)}"
        write_arrays(str(path), sets, ports)
        yield str(path)
        path.unlink()

    def __enter__(self) -> Self:
        self._worker = Driver(self._start_worker(self._case), self._session, self._timeout_s)
        try:
            self._worker.wait_until_started()
            self._worker.load([model.path for model in self._case.models], self._session)
        except BaseException:
            self._worker.runner.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.runner.close()

    def run(
        self,
        script: Script,
        sets: list[dict[str, Value]],
        steps: int,
        all_positions: bool = False,
        ports: list[Port] | None = None,
    ) -> DryRun:
        """Raises RuntimeFailure if a step fails. `ports` give the types of any maps in the data."""
        with self._data_file(sets, ports or []) as data_file:
            request = protocol.DryRunScript(
                data_file=data_file,
                script=msgspec.to_builtins(script),
                steps=steps,
                path=self._results_file,
                all_positions=all_positions,
            )
            state_shapes = self._worker.ask(request)
        return DryRun(read_arrays(self._results_file), state_shapes)

    def answers(self, script: Script, sets: list[dict[str, Value]], end_tokens: list[int]) -> Iterator[list[int]]:
        """The greedy answer to each prompt of a script that has spans."""
        fields = msgspec.to_builtins(script)
        with self._data_file(sets, []) as data_file:
            for prompt in range(len(sets)):
                request = protocol.Answer(data_file=data_file, script=fields, prompt=prompt, end_tokens=end_tokens)
                yield self._worker.begin_runs(request, planned_s=0, late_runs=script.steps)()
