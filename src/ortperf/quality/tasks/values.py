"""Any numbers or texts. An error is measured against the spread of the first Case's values."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ortperf.quality.tasks.interface import Figure, Score, Scorer, Term, UnsuitableLabel, is_flat, require_same_shape
from ortperf.runtime.arrays import Array
from ortperf.schema.quality import LOSS, Label, Task

_MOST_COLUMNS = 64  # A longer vector is one quantity, and not many.
_MOST_JOINED = 512
_LEAST_VALUES_IN_COLUMN = 8  # Fewer do not show its spread.
_LEAST_SPREAD = 1e-6  # Of the mean. Below that, the values count as constant.
_VALUES_SHOWN = 4
_RELATIVE_ERROR = Figure("root", least=0)
_RISE_OF_ERROR = Figure("root-rise", least=0)


class _Columns(NamedTuple):
    """An entry for each column of one example."""

    size: int  # The values in each.
    means: Array  # Of the reference, as is the next.
    variances: Array
    squared_errors: Array  # Their sums.


def _read(task: Task, row: Any, inputs: Mapping[str, Array]) -> Array:
    values = np.asarray(list(row.values()) if isinstance(row, Mapping) else row)
    return values if values.dtype.kind in "iubOU" else values.astype(complex if values.dtype.kind == "c" else float)


def _shown(values: Array) -> str | None:
    if values.size > _VALUES_SHOWN:
        return None
    return ", ".join(f"{value:.5g}" if isinstance(value, float) else str(value) for value in values.ravel().tolist())


def _by_column(task: Task, values: Array) -> Array:
    """A row for each column, or for each place along the axis on which a Concat joined its parts."""
    axis = task.joined_axis
    if axis is not None and axis < values.ndim and values.shape[axis] <= _MOST_JOINED:
        return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
    return values.reshape(-1, 1) if values.ndim == 1 and values.size <= _MOST_COLUMNS else values.reshape(1, -1)


def require_numbers(label: Label) -> None:
    if isinstance(label, str):
        raise UnsuitableLabel(f"has the label {label!r}, and the output holds numbers. If they are scores, give --task")


def _squared_error(values: Array, label: Label) -> float:
    require_numbers(label)
    if np.size(label) != values.size:
        raise UnsuitableLabel(f"has {np.size(label)} numbers in its label, and the output has {values.size}")
    return float(np.square(np.abs(values.ravel() - np.ravel(label))).sum())


def _score(task: Task, values: Array, reference: Array | None, label: Label | None) -> Score:
    score = Score(answer=_shown(values))
    if reference is not None:
        require_same_shape(values, reference)
        score.reference = _shown(reference)
        score.is_flat = is_flat(values, reference)
        if reference.dtype.kind in "iubOU" or not values.size:
            score.badness = int((values != reference).sum())
            score.terms["relative_error"] = score.terms[LOSS] = Term(score.badness, values.size)
        else:
            now, before = _by_column(task, values), _by_column(task, reference)
            score.kept = _Columns(before.shape[1], before.mean(1), before.var(1), np.square(abs(now - before)).sum(1))
    if label is not None:
        score.expected = _shown(np.asarray(label))
        score.badness = error = _squared_error(values, label)
        score.terms["rms_error"] = Term(error, values.size, _RELATIVE_ERROR)
        if reference is not None:
            score.terms[LOSS] = Term(error, _squared_error(reference, label), _RISE_OF_ERROR)
            score.badness -= score.terms[LOSS].weight
    return score


def _as_one_column(columns: _Columns) -> _Columns:
    variance = columns.variances.mean() + columns.means.var()
    parts = (np.array([part]) for part in (columns.means.mean(), variance, columns.squared_errors.sum()))
    return _Columns(columns.size * len(columns.means), *parts)


def _squared_spreads(examples: Sequence[_Columns]) -> Array:
    """Of each column. A constant one is measured against its own size or, if that is 0, against the others'."""
    counts = [one.size for one in examples]
    means = np.array([one.means for one in examples])
    mean = np.average(means, 0, counts)
    variance = np.average(np.array([one.variances for one in examples]) + abs(means - mean) ** 2, 0, counts)
    squared_size = abs(mean) ** 2
    spreads = np.where(variance > _LEAST_SPREAD**2 * squared_size, variance, squared_size)
    return np.where(spreads > 0, spreads, spreads.mean() or 1)


def _finish(scores: Sequence[Score], documents: Mapping[str, Score]) -> None:
    """The column with the largest relative error stands for the output."""
    scores = [score for score in scores if score.kept]
    examples: list[_Columns] = [score.kept for score in scores]
    if not examples:
        return
    if len({len(one.means) for one in examples}) > 1 or sum(one.size for one in examples) < _LEAST_VALUES_IN_COLUMN:
        examples = list(map(_as_one_column, examples))
    errors = np.array([one.squared_errors for one in examples]) / _squared_spreads(examples)
    worst_column = errors[:, errors.sum(0).argmax()]
    for score, one, error in zip(scores, examples, worst_column.tolist(), strict=True):
        score.terms["relative_error"] = Term(error, one.size, _RELATIVE_ERROR)
        score.answer = score.answer or f"{(error / one.size) ** 0.5:.1%} off"
        if LOSS not in score.terms:
            score.terms[LOSS] = score.terms["relative_error"]
            score.badness = error / one.size


SCORER = Scorer(_read, _score, _finish, nothing_to_compare="is empty in every example")
