"""Saves a sweep as it goes, and finds again what an earlier one measured.

Each round is appended to a journal beside the result file. The result file itself is rewritten too, but only as often
as costs a tenth of the time, so that a long sweep stays linear.
"""

import contextlib
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ortperf.engine.measure import Watcher
from ortperf.errors import ResultFileError
from ortperf.report.saving import write_whole
from ortperf.schema import result_file
from ortperf.schema.measurement import Block, Measurement, Replicate
from ortperf.schema.plan import Case, Plan
from ortperf.studies.result import Result


def _journal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.journal")


def _identity(case: Case) -> str:
    model = case.model.sha256, case.model.size_bytes
    return result_file.as_json([model, case.session, case.traffic, case.workload.data_id, case.machine, case.label])


def _saved(path: Path) -> Measurement | None:
    if not _journal_of(path).is_file():
        return Result.load(path) if path.exists() else None
    head, *lines = _journal_of(path).read_bytes().split(b"\n")
    saved = result_file.decode(head, str(_journal_of(path)))
    with contextlib.suppress(msgspec.DecodeError):  # A kill may have cut the last line short.
        for line in lines:
            saved.replicates.append(msgspec.json.decode(line, type=Replicate))
    return saved


def earlier_replicates(path: Path, plan: Plan) -> list[Replicate]:
    saved, places = _saved(path), {_identity(case): index for index, case in enumerate(plan.cases)}
    if saved is None:
        return []
    identities = [_identity(case) for case in saved.plan.cases]
    for each in saved.replicates:
        if each.blocks and identities[each.case] not in places:
            raise ResultFileError(
                f"{path} holds '{saved.plan.cases[each.case].label}' with a "
                f"model or options that this sweep does not have. "
                "Repeat the first command with --resume, or choose another file."
            )
    return [
        replace(each, case=places[identities[each.case]])
        for each in saved.replicates
        if identities[each.case] in places
    ]


class Journal(Watcher):
    def __init__(self, path: Path, display: Watcher) -> None:
        self._path, self._display, self._due_s = path, display, 0.0

    def begin(self, measurement: Measurement) -> None:
        self._display.begin(measurement)
        self._measurement, self._written = measurement, len(measurement.replicates)
        write_whole(_journal_of(self._path), result_file.as_json(measurement).strip().encode())

    def block(self, case: int, block: Block) -> None:
        self._display.block(case, block)

    def round(self, half_width: float | None) -> None:
        with _journal_of(self._path).open("ab") as file:
            file.writelines(
                b"\n" + result_file.as_json(each).strip().encode()
                for each in self._measurement.replicates[self._written :]
            )
        self._written = len(self._measurement.replicates)
        if (start_s := time.monotonic()) >= self._due_s:
            Result.of(self._measurement).save(self._path)
            self._due_s = time.monotonic() + 10 * (time.monotonic() - start_s)
        self._display.round(half_width)

    def close(self, result: Result) -> None:
        result.save(self._path)
        _journal_of(self._path).unlink(missing_ok=True)
