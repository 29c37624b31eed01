"""Checks outputs after a round's timing, one data set at a time, so that memory does not grow with their number."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from ortperf.analysis.output_screen import passes_screen
from ortperf.engine.case_run import CaseRun
from ortperf.errors import OrtperfError
from ortperf.runtime.values import map_sets
from ortperf.schema.plan import Case

if TYPE_CHECKING:  # It needs NumPy, which the drop-in command imports only if outputs fail the screen.
    from ortperf.analysis.outputs import OutputLog, Outputs

# Where the Cases do not fit in memory together, the base's outputs wait on disk, up to this much.
_MOST_KEPT_BYTES = 2_000_000_000
# How far a script is rehearsed. A lone generation is only searched for NaN and zeros.
_MOST_TOKENS_COMPARED = 64
_TOKENS_SCREENED = 4
_LEAST_CHUNKS = 20
_MOST_CHUNKS = 1000


class OutputChecker:
    """Compares each Case's outputs with the expected ones, and with the base's if both are fed the same data.

    The first of `runs` is the base. At least one data set is checked, and more until `limit_ns` is spent.
    """

    def __init__(self, runs: list[CaseRun], limit_ns: int | None, elapsed_ns: Callable[[], int]) -> None:
        self.spent_ns = 0
        self._runs = runs
        self._base = runs[0]
        self._limit_ns = limit_ns
        self._elapsed_ns = elapsed_ns
        self._base_files: dict[int, str] = {}  # By data set.
        self._cleanup = contextlib.ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def _folder(self) -> str:
        return self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ortperf-", ignore_cleanup_errors=True))

    def _share_ns(self, runs: list[CaseRun]) -> int | None:
        return None if self._limit_ns is None else self._limit_ns * len(runs) // len(self._runs)

    def expected_ns(self, runs: list[CaseRun]) -> int:
        """About how long checking these Cases will take."""
        all_sets_ns = sum(run.rotation.set_count * run.latency_ns for run in runs)
        share_ns = self._share_ns(runs)
        return all_sets_ns if share_ns is None else min(share_ns, all_sets_ns)

    def check(self, runs: list[CaseRun]) -> None:
        """Takes all the Cases at once or, where they do not fit in memory together, each by itself, the base first."""
        began_ns = self._elapsed_ns()
        if not all(map(self._passes_screen, runs)):
            self._compare(runs, began_ns)
        self.spent_ns += self._elapsed_ns() - began_ns

    def _passes_screen(self, run: CaseRun) -> bool:
        """Whether plain data gives outputs of which there is nothing to say."""
        workload = run.case.workload
        if not workload.plain:
            return False
        expected = map_sets(workload.expected_file) if workload.expected_file else [{}] * workload.sets
        with contextlib.suppress(OrtperfError, OSError):  # The full check meets the same error, and reports it.
            for data_set in range(workload.sets):
                (outputs,) = map_sets(self._save(run, data_set, f"screened-{data_set}"))
                if not passes_screen(outputs, expected[data_set], run.case.tolerance):
                    return False
            run.replicate.sets_checked = workload.sets
            return True
        return False

    def _compare(self, runs: list[CaseRun], began_ns: int) -> None:
        from ortperf.analysis.outputs import OutputLog

        share_ns = self._share_ns(runs)
        logs = {run: OutputLog(run.case) for run in self._runs if run in runs}
        for run, log in logs.items():
            run.replicate.outputs = log.checks
            run.replicate.sets_checked = 0
        for position in range(max((run.rotation.set_count for run in runs), default=0)):
            self._check_position(logs, position)
            if self._base.case.workload.script:  # One rehearsal goes through the data sets in order.
                break
            is_late = share_ns is not None and self._elapsed_ns() - began_ns >= share_ns
            if is_late or not self._can_go_on(runs, position + 1):
                break

    def _check_position(self, logs: "dict[CaseRun, OutputLog]", position: int) -> None:
        for run, log in logs.items():
            if run.runner and position < run.rotation.set_count:
                with self._keeping_timings(run):
                    if run.case.workload.script:
                        self._check_script(run, log)
                    else:
                        self._check_set(run, log, run.rotation.order[position])
                        run.replicate.sets_checked = position + 1
        if not self._base.replicate.alone:
            while self._base_files:
                os.remove(self._base_files.popitem()[1])

    def _can_go_on(self, runs: list[CaseRun], next_position: int) -> bool:
        """A Case by itself is bound by the base's outputs that wait on disk."""
        if not self._base.replicate.alone:
            return True
        if self._base in runs:
            return sum(map(os.path.getsize, self._base_files.values())) < _MOST_KEPT_BYTES
        return next_position < len(self._base_files) or not runs[0].case.has_data_of(self._base.case)

    @contextlib.contextmanager
    def _keeping_timings(self, run: CaseRun) -> Iterator[None]:
        """A check that fails ends the Case's process, and leaves what it timed."""
        try:
            yield
        except (OrtperfError, OSError, MemoryError) as error:
            run.replicate.check_error = str(error) or "Out of memory."
            run.close()

    def _save(self, run: CaseRun, data_set: int, name: str, run_again: bool = False) -> str:
        path = os.path.join(self._folder, name)
        run.save_outputs(data_set, path, run_again)
        return path

    def _check_set(self, run: CaseRun, log: "OutputLog", data_set: int) -> None:
        is_base = run is self._base and len(self._runs) > 1
        path = self._save(run, data_set, f"base-{data_set}" if is_base else "case")
        outputs = _read(path)
        log.add(data_set, outputs)
        if is_base:
            self._base_files[data_set] = path
            if not run.replicate.sets_checked:
                log.add_repeat(outputs, _read(self._save(run, data_set, "repeat", run_again=True)))
        elif run.case.has_data_of(self._base.case) and data_set in self._base_files:
            log.add_base(data_set, outputs, _read(self._base_files[data_set]), self._base.case)

    def _rehearse(self, run: CaseRun, steps: int, name: str, tokens: list[list[int]] | None = None) -> str:
        path = os.path.join(self._folder, name)
        run.rehearse(steps, path, tokens)
        return path

    def _steps_to_check(self, run: CaseRun) -> int:
        workload = run.case.workload
        if workload.script and workload.script.is_chain:
            return workload.script.steps
        if workload.script and workload.script.vocabulary:
            return _MOST_TOKENS_COMPARED if len(self._runs) > 1 and workload.generation else _TOKENS_SCREENED
        return max(_LEAST_CHUNKS, min(workload.sets, _MOST_CHUNKS))

    def _check_script(self, run: CaseRun, log: "OutputLog") -> None:
        """Each step's results count as a data set. All Cases follow the base's top tokens, on state of their own."""
        is_base = run is self._base and len(self._runs) > 1
        is_compared = not is_base and bool(self._base_files) and run.case.has_data_of(self._base.case)
        base_results = _read_all(self._base_files[0]) if is_compared else []
        tokens = _top_tokens(base_results, run.case, self._base.case)
        path = self._rehearse(run, self._steps_to_check(run), "base" if is_base else "case", tokens)
        results = _read_all(path)
        for step, outputs in enumerate(results):
            log.add(step, outputs)
        if is_base:
            self._base_files[0] = path
            log.add_repeat(results[0], _read(self._rehearse(run, 1, "repeat")))
        for step, (outputs, base_outputs) in enumerate(zip(results, base_results, strict=False)):
            log.add_base(step, outputs, base_outputs, self._base.case)
        run.replicate.sets_checked = min(len(results), run.case.workload.sets)


def _top_tokens(base_results: "list[Outputs]", case: Case, base: Case) -> list[list[int]] | None:
    """For each step, the base's choice in each row. None unless both models have the same tokens to choose from."""
    vocabulary, base_vocabulary = (
        side.workload.script.vocabulary if side.workload.script else 0 for side in (case, base)
    )
    if not vocabulary or vocabulary != base_vocabulary:
        return None
    return [logits.argmax(-1).tolist() for step in base_results for logits in step.values()]  # type: ignore[union-attr]


def _read(path: str) -> "Outputs":
    return _read_all(path)[0]


def _read_all(path: str) -> "list[Outputs]":
    from ortperf.runtime.arrays import map_arrays

    return map_arrays(path)
