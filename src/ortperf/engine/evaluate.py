"""Runs a Case untimed, in a process of its own: data sets in, outputs out, as a stream."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

import msgspec
from msgspec.structs import replace

from ortperf.engine.host import choose_threads, describe_machine
from ortperf.engine.runners.driver import Driver
from ortperf.engine.runners.interface import OpenChannel
from ortperf.files import scratch_folder
from ortperf.runtime.values import RawTensor, map_sets
from ortperf.schema.options import Traffic
from ortperf.schema.plan import Case
from ortperf.worker import protocol

if TYPE_CHECKING:
    from ortperf.runtime.values import Raw

RawOutputs: TypeAlias = "dict[str, Raw]"

# Outputs come in batches, each a file. A batch ends at the first of these limits.
_BATCH_NS = 100_000_000
_BATCH_BYTES = 16_000_000
_BATCH_SETS = 512


class _Batch(NamedTuple):
    path: Path
    wait: Callable[[], int]  # Gives the number of its data sets, once it is written.


class Evaluator:
    """Its methods raise an OrtperfError if the process fails.

    One of several `sharers` of the machine lets its idle threads sleep. Unless the user chose the threads, it takes
    only its share of the cores, which changes outputs by no more than another machine would.
    """

    def __init__(self, case: Case, start_runner: OpenChannel, timeout_s: float | None, sharers: int = 1) -> None:
        threads, self.threads = choose_threads(case.session.threads, describe_machine())
        if sharers > 1 and case.session.threads is None:
            threads = self.threads = max(1, self.threads // sharers)
        no_spin = case.session.no_spin or sharers > 1
        session = replace(case.session, threads=threads, no_spin=no_spin, optimised_path=None, profile_prefix=None)
        self._case = replace(case, session=session, traffic=Traffic())
        self._start_runner = start_runner
        self._timeout_s = timeout_s
        self._file_numbers = itertools.count()
        self._is_fed = False

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            self._folder = cleanup.enter_context(scratch_folder())
            runner = self._start_runner(self._case)
            self._driver = cleanup.enter_context(Driver(runner, self._case.session, self._timeout_s))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def load(self) -> Callable[[], object]:
        """Returns the function that waits for the end of loading, so that several Cases can load at once."""
        self.runtime_version = self._driver.wait_until_started().runtime_version
        return self._driver.begin_load([model.path for model in self._case.models], self._case.session)

    def _new_path(self) -> Path:
        return self._folder / f"outputs-{next(self._file_numbers)}"

    def _begin_batch(self, data_sets: Sequence[int], run_again: bool) -> _Batch:
        path = self._new_path()
        request = protocol.SaveOutputs(
            data_sets=list(data_sets),
            path=str(path),
            duration_ns=_BATCH_NS,
            most_bytes=_BATCH_BYTES,
            run_again=run_again,
        )
        return _Batch(path, self._driver.begin_runs(request, _BATCH_NS / 1e9, late_runs=1))

    def _wanted(self, outputs: RawOutputs) -> RawOutputs:
        names = self._case.only_outputs
        return {name: value for name, value in outputs.items() if name in names} if names else outputs

    def outputs(self, data_sets: Sequence[int], run_again: bool = False) -> Iterator[RawOutputs]:
        """Those of each data set in turn. The process makes the next batch while the last one is looked at."""
        if not self._is_fed:
            self._driver.feed(self._case, rotation=[0])
            self._is_fed = True
        done = 0
        batch = self._begin_batch(data_sets[:_BATCH_SETS], run_again)
        while done < len(data_sets):
            done += batch.wait()
            finished = batch.path
            if done < len(data_sets):
                batch = self._begin_batch(data_sets[done : done + _BATCH_SETS], run_again)
            yield from map(self._wanted, map_sets(str(finished)))
            finished.unlink()

    def steps(
        self, count: int, tokens: list[list[int]] | None = None, all_positions: bool = False, prompt: int = 0
    ) -> list[RawOutputs]:
        """The results of a script's first steps. A generation makes the answer in its data, these tokens, or its own.

        A chain's step is one run of each of its models.
        """
        workload = self._case.workload
        assert workload.script
        path = str(self._new_path())
        script = msgspec.to_builtins(workload.script)
        runs_in_step = workload.script.steps if workload.is_chain else 1
        has_answer = workload.generation is not None and workload.generation.ends_itself
        request = protocol.DryRunScript(
            data_file=workload.file,
            script=script,
            steps=count * runs_in_step,
            path=path,
            greedy=not tokens and not has_answer,
            prompt=prompt,
            tokens=None if has_answer else tokens,
            all_positions=all_positions,
        )
        inferences = request.steps + sum(phase.steps for phase in (*workload.script.setup, *workload.script.phases))
        self._driver.begin_runs(request, planned_s=0, late_runs=inferences)()
        runs = map_sets(path)
        os.remove(path)
        steps = (runs[start : start + runs_in_step] for start in range(0, len(runs), runs_in_step))
        return [{name: value for results in step for name, value in results.items()} for step in steps]

    def answer(self, prompt: int, count: int, tokens: list[list[int]] | None) -> RawOutputs:
        """The logits of a prompt's first steps, as one example with a position for each row of each step."""
        steps = self.steps(count, tokens, prompt=prompt)
        ((name, first),) = steps[0].items()
        assert isinstance(first, RawTensor)
        data = b"".join(step[name].data for step in steps)  # type: ignore[union-attr,misc]
        return {name: RawTensor(first.dtype, (1, len(steps) * first.shape[0], first.shape[1]), memoryview(data))}
