"""Scores that each say yes above one half: masks, voice activity, and detectors of no known layout."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ortperf.quality.tasks.interface import Score, Scorer, Term, is_flat, require_same_shape
from ortperf.runtime.arrays import Array
from ortperf.schema.quality import LOSS, Label, Task

_THRESHOLD = 0.5
_ROUNDING = 0.02  # A quantised sigmoid may pass its range by a little.


def _read(task: Task, row: Any, inputs: Mapping[str, Array]) -> Array:
    values = np.asarray(row, np.float32)
    return (1 + np.tanh(values / 2)) / 2 if task.holds_logits else values  # A sigmoid that cannot overflow.


def _part_of_scores(reference: Array) -> tuple[Any, ...]:
    """In an output that joins scores to other values, the most that stays from 0 to 1 along some axis."""
    is_score = (reference >= -_ROUNDING) & (reference <= 1 + _ROUNDING)
    axes = range(reference.ndim)
    by_axis = [is_score.all(tuple(other for other in axes if other != axis)) for axis in axes]
    best = max(axes, key=lambda axis: by_axis[axis].mean())
    return (*[slice(None)] * best, by_axis[best])


def _shown(values: Array) -> str:
    return f"{values.item():.3g}" if values.size == 1 else f"{int((values > _THRESHOLD).sum()):,} over {_THRESHOLD}"


def _score(task: Task, values: Array, reference: Array | None, label: Label | None) -> Score:
    if reference is None:
        return Score()
    require_same_shape(values, reference)
    if task.joined_axis is not None and reference.ndim:
        part = _part_of_scores(reference)
        values, reference = values[part], reference[part]
    is_on, was_on = values > _THRESHOLD, reference > _THRESHOLD
    changed = int((is_on != was_on).sum())
    both = int(is_on.sum() + was_on.sum())
    terms = {"detections_kept": Term(both - changed, both), LOSS: Term(changed, both)}
    return Score(terms, changed, _shown(values), _shown(reference), is_flat=is_flat(values, reference))


SCORER = Scorer(
    _read, _score, nothing_to_compare=f"has no score over {_THRESHOLD} in any example. Give data on which it has"
)
