"""Saves a sweep as it goes, and finds again what an earlier one measured.

Each round is appended to a journal beside the result file. The result file itself is rewritten too, but only as often
as costs a tenth of the time, so that a long sweep stays linear.
"""

import contextlib
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from ortperf.analysis.identity import case_keys, changed_case, changed_conditions
from ortperf.analysis.rounds import timed_rounds
from ortperf.engine import probes
from ortperf.engine.host import choose_threads, describe_machine
from ortperf.engine.watcher import Watcher
from ortperf.errors import ResultFileError
from ortperf.planning.guard import OutputGuard
from ortperf.schema import result_file
from ortperf.schema.measurement import Block, Conditions, Measurement, Replicate
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Plan
from ortperf.schema.secrets import without_secrets
from ortperf.studies.result import Result

_SAVING_SHARE = 0.1


def journal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.journal")


def _line(record: Measurement | Replicate) -> bytes:
    return result_file.as_json(record).strip().encode()


def _saved(path: Path) -> Measurement | None:
    """What the journal holds, or else the result file. A journal is a Measurement, then a Replicate on each line."""
    journal = journal_of(path)
    if not journal.is_file():
        return Result.load(path) if path.exists() else None
    head, *lines = journal.read_bytes().split(b"\n")
    return without_secrets(result_file.decode(head, str(journal), lines))


def _refusal(path: Path, label: str, cause: str) -> ResultFileError:
    return ResultFileError(
        f"{path} cannot be resumed: '{label}' {cause}. "
        "Repeat the first command, as it was then, with --resume, or choose another file."
    )


def _check_conditions(path: Path, plan: Plan, replicates: list[Replicate]) -> None:
    """Refuses rounds that this machine would now run differently. On any other the engine judges each new round."""
    machine = describe_machine()
    runtime_version = cache(lambda runtime: probes.runtime_version(SessionOptions(runtime=runtime)))
    for replicate in replicates:
        case = plan.cases[replicate.case]
        if case.session.is_remote:
            continue
        _, threads = choose_threads(case.session.threads, machine)
        now = Conditions(machine, runtime_version(case.session.runtime), threads)
        if changes := changed_conditions(replicate.conditions, now):
            raise _refusal(path, case.label, f"differs from then in {', '.join(changes)}")


def earlier_replicates(path: Path, plan: Plan, runs_here: bool) -> list[Replicate]:
    """The saved rounds, as Replicates of this Plan. Failed ones are left out, so that they are measured again."""
    saved = _saved(path)
    if saved is None:
        return []
    cases = without_secrets(Measurement(plan=plan, replicates=[])).plan.cases  # As they were saved.
    sound = [replicate for replicate in timed_rounds(saved.replicates) if not replicate.error]
    by_label = {case.label: index for index, case in enumerate(cases)}
    by_key = {key: index for index, key in enumerate(case_keys(cases))}
    saved_keys = case_keys(saved.plan.cases)
    new_index = {}
    for old_index in sorted({replicate.case for replicate in sound}):
        old_case = saved.plan.cases[old_index]
        is_in_place = old_index < len(cases) and cases[old_index].label == old_case.label  # Masked labels may be equal.
        index = old_index if is_in_place else by_label.get(old_case.label, by_key.get(saved_keys[old_index]))
        if index is None:
            raise _refusal(path, old_case.label, "is not a case of this sweep")
        if changes := changed_case(old_case, cases[index]):
            raise _refusal(path, old_case.label, f"differs from then in {', '.join(changes)}")
        new_index[old_index] = index
    replicates = [replace(replicate, case=new_index[replicate.case]) for replicate in sound]
    if runs_here:
        _check_conditions(path, plan, replicates)
    return replicates


class Journal(Watcher):
    """Saves each round as it ends, and passes all progress on to another Watcher."""

    def __init__(self, path: Path, display: Watcher, guard: OutputGuard) -> None:
        self._path = path
        self._guard = guard
        self._display = display
        self._next_save_s = 0.0

    def begin(self, measurement: Measurement) -> None:
        self._display.begin(measurement)
        self._measurement = measurement
        self._replicates_written = len(measurement.replicates)
        measurement.plan.study.unfinished = True
        self._guard.write(journal_of(self._path), _line(without_secrets(measurement)))

    def block(self, case: int, block: Block) -> None:
        self._display.block(case, block)

    def stretch(self, limit_s: float) -> None:
        self._display.stretch(limit_s)

    def checking_outputs(self, checked: int, wanted: int) -> None:
        self._display.checking_outputs(checked, wanted)

    def round(self, half_width: float | None) -> None:
        if not self._measurement.plan.study.save_error:
            with self._noting_failure():
                self._append_new_replicates()
                if time.monotonic() >= self._next_save_s:
                    self._save_result()
        self._display.round(half_width)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """A full disk must not end the sweep, or lose its table."""
        study = self._measurement.plan.study
        try:
            yield
        except ResultFileError as error:
            study.save_error = str(error)
        except OSError as error:
            study.save_error = f"{journal_of(self._path)} cannot be written: {error.strerror}."

    def _append_new_replicates(self) -> None:
        new_replicates = self._measurement.replicates[self._replicates_written :]
        if any(replicate.error or replicate.load_warnings for replicate in new_replicates):
            new_replicates = without_secrets(replace(self._measurement, replicates=new_replicates)).replicates
        with journal_of(self._path).open("ab") as file:
            file.writelines(b"\n" + _line(replicate) for replicate in new_replicates)
        self._replicates_written += len(new_replicates)

    def _write_result(self) -> None:
        self._guard.write(self._path, Result.of(without_secrets(self._measurement)).to_json().encode())

    def _save_result(self) -> None:
        start_s = time.monotonic()
        self._write_result()
        took_s = time.monotonic() - start_s
        self._next_save_s = time.monotonic() + took_s / _SAVING_SHARE

    def close(self) -> None:
        """Saves the finished result, after which the journal is not needed."""
        study = self._measurement.plan.study
        study.unfinished = False
        study.save_error = None
        with self._noting_failure():
            self._write_result()
            journal_of(self._path).unlink(missing_ok=True)
