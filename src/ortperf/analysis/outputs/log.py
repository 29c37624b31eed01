"""Adds up what a Case's outputs held over many data sets, and how they departed from their references."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ortperf.analysis.outputs.differences import ROUNDING, difference, pieces_of
from ortperf.runtime.arrays import Value, dtype_name, from_raw
from ortperf.runtime.ports import is_float
from ortperf.runtime.values import map_sets
from ortperf.schema.measurement import Difference, OutputCheck
from ortperf.schema.plan import Case

if TYPE_CHECKING:
    from ortperf.runtime.values import Raw

Outputs = dict[str, Value]


def _of_set(found: Difference, data_set: int) -> Difference:
    """Makes one data set's Difference a total of that one set."""
    found.data_set = data_set
    found.sets_exceeded = int(found.exceeded)
    if found.max_abs is not None or found.differing:
        found.max_abs_set = found.max_rel_set = data_set
    if found.cosine is not None:
        found.cosine_set = data_set
    if found.scale is not None:
        found.scale_set = data_set
    if found.sets_non_finite:
        found.non_finite_set = data_set
    return found


def _severity(found: Difference) -> tuple[bool, int, int]:
    return bool(found.mismatch), found.differing, bool(found.elements)


def _error_rank(error: float | None, data_set: int | None) -> float:
    """None is an infinite error, unless no set has it."""
    if data_set is None:
        return -math.inf
    return math.inf if error is None else error


def _scale_rank(scale: float | None) -> float:
    return -math.inf if scale is None else abs(math.log(scale))


def _add_difference(total: Difference | None, found: Difference | None) -> Difference | None:
    """Both are totals over some data sets. It changes the first."""
    if total is None or found is None:
        return total or found
    if _severity(found) > _severity(total):
        total.data_set = found.data_set
        total.mismatch = found.mismatch
        total.elements = found.elements
        total.differing = found.differing
        total.worst = found.worst
    if _error_rank(found.max_abs, found.max_abs_set) > _error_rank(total.max_abs, total.max_abs_set):
        total.max_abs, total.max_abs_set = found.max_abs, found.max_abs_set
    if _error_rank(found.max_rel, found.max_rel_set) > _error_rank(total.max_rel, total.max_rel_set):
        total.max_rel, total.max_rel_set = found.max_rel, found.max_rel_set
    if found.max_scaled is not None:
        total.max_scaled = max(total.max_scaled or 0, found.max_scaled)
    if found.cosine is not None and (total.cosine is None or found.cosine < total.cosine):
        total.cosine, total.cosine_set = found.cosine, found.cosine_set
    if _scale_rank(found.scale) > _scale_rank(total.scale):
        total.scale, total.scale_set = found.scale, found.scale_set
    if total.non_finite_set is None:
        total.non_finite_set = found.non_finite_set
    total.is_text |= found.is_text
    total.is_rounding &= found.is_rounding
    total.squared_error += found.squared_error
    total.squared_size += found.squared_size
    total.sets_non_finite += found.sets_non_finite
    total.sets_exceeded += found.sets_exceeded
    total.score_rows += found.score_rows
    total.same_top_class += found.same_top_class
    return total


def add_checks(totals: list[OutputCheck], more: list[OutputCheck]) -> None:
    """Adds what further data sets showed."""
    by_name = {check.name: check for check in totals}
    for check in more:
        total = by_name.get(check.name)
        if total is None:
            totals.append(check)
            continue
        total.elements += check.elements
        total.non_zero += check.non_zero
        total.non_finite += check.non_finite
        total.random |= check.random
        total.from_expected = _add_difference(total.from_expected, check.from_expected)
        total.from_base = _add_difference(total.from_base, check.from_base)


def as_arrays(outputs: "dict[str, Raw]") -> Outputs:
    return {name: from_raw(raw) for name, raw in outputs.items()}


class OutputLog:
    """`first_number` is the number, among all the data sets, of the first that the Case's Workload holds."""

    def __init__(self, case: Case, first_number: int = 0) -> None:
        self.checks: list[OutputCheck] = []
        self._case = case
        self._first_number = first_number
        self._by_name: dict[str, OutputCheck] = {}
        self._expected = map_sets(case.workload.expected_file) if case.workload.expected_file else []

    def _check_of(self, name: str) -> OutputCheck:
        if name not in self._by_name:
            self._by_name[name] = OutputCheck(name=name)
            self.checks.append(self._by_name[name])
        return self._by_name[name]

    def add(self, data_set: int, outputs: Outputs) -> None:
        """Counts what the outputs hold, and compares them with the expected ones."""
        expected = self._expected[data_set] if data_set < len(self._expected) else {}  # A stream repeats its chunks.
        for name, value in outputs.items():
            check = self._check_of(name)
            for piece in pieces_of(value):
                check.elements += piece.size
                check.non_zero += int(np.count_nonzero(piece))
                if is_float(dtype_name(piece)):
                    check.non_finite += piece.size - int(np.count_nonzero(np.isfinite(piece)))
            if name in expected:
                found = difference(value, from_raw(expected[name]), self._case.tolerance)
                found = _of_set(found, self._first_number + data_set)
                check.from_expected = _add_difference(check.from_expected, found)

    def add_repeat(self, outputs: Outputs, repeated: Outputs) -> None:
        """Takes two runs on one data set, which show whether the model is random inside."""
        for name, value in outputs.items():
            self._check_of(name).random |= difference(value, repeated[name], ROUNDING).exceeded

    def add_base(self, data_set: int, outputs: Outputs, base_outputs: Outputs, base: Case) -> None:
        """Outputs are matched by name, or by position if they were only renamed."""
        were_renamed = len(outputs) == len(base_outputs) and not set(outputs) & set(base_outputs)
        batch = base.workload.rows_in(data_set % base.workload.sets)
        for name, base_name in zip(outputs if were_renamed else base_outputs, base_outputs, strict=True):
            if name in outputs:
                holds_scores = name in self._case.model.score_outputs or base_name in base.model.score_outputs
                joined = base.workload.joined_outputs.get(base_name)
                tolerance = self._case.tolerance
                found = difference(outputs[name], base_outputs[base_name], tolerance, holds_scores, batch, joined)
            else:
                found = Difference(mismatch="is missing")
            found.reference = base_name
            check = self._check_of(name)
            check.from_base = _add_difference(check.from_base, _of_set(found, self._first_number + data_set))
