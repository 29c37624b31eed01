"""Runs scripts untimed, in a worker of its own, to learn how a model's state behaves and to check its loop."""

import itertools
import os
from collections.abc import Iterator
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


class DryRun(NamedTuple):
    """Each has an entry for each step that gives results."""

    results: list[dict[str, Value]]
    state_shapes: list[dict[str, list[int]]]


class DryRunner:
    """The models of one Case, loaded once for any number of dry runs."""

    def __init__(self, models: list[str], session: SessionOptions, timeout_s: float | None, scratch: Path) -> None:
        if captures_graph(session):
            raise UsageError(
                "A captured graph cannot carry state, whose buffers change from step to step. Turn it off."
            )
        self._models = models
        self._session = replace(session, profile_prefix=None, fixed_dims={}, fixed_denotations={})
        self._timeout_s = timeout_s
        self._data_file = str(scratch / "dry-run-data")
        self._file_numbers = itertools.count()
        self._results_file = str(scratch / "dry-run-results")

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

    def run(
        self,
        script: Script,
        sets: list[dict[str, Value]],
        steps: int,
        all_positions: bool = False,
        ports: list[Port] | None = None,
    ) -> DryRun:
        """Raises RuntimeFailure if a step fails. `ports` give the types of any maps in the data."""
        write_arrays(self._data_file, sets, ports or [])
        request = protocol.DryRunScript(
            data_file=self._data_file,
            script=msgspec.to_builtins(script),
            steps=steps,
            path=self._results_file,
            all_positions=all_positions,
        )
        state_shapes = self._worker.ask(request)
        return DryRun(read_arrays(self._results_file), state_shapes)

    def answers(self, script: Script, sets: list[dict[str, Value]], end_tokens: list[int]) -> Iterator[list[int]]:
        """The greedy answer to each prompt of a script that has spans."""
        data_file = f"{self._data_file}-{next(self._file_numbers)}"  # The worker keeps the last one that it read.
        write_arrays(data_file, sets, [])
        fields = msgspec.to_builtins(script)
        for prompt in range(len(sets)):
            request = protocol.Answer(data_file=data_file, script=fields, prompt=prompt, end_tokens=end_tokens)
            yield self._worker.begin_runs(request, planned_s=0, late_runs=script.steps)()
        os.remove(data_file)
