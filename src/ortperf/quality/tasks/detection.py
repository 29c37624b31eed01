"""Boxes with classes, in the layouts of Ultralytics and of DETR."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ortperf.quality.tasks.interface import Incomparable, Score, Scorer, Term
from ortperf.runtime.arrays import Array
from ortperf.schema.quality import LOSS, Label, Task

# Ultralytics' defaults.
_LEAST_SCORE = 0.25
_SUPPRESSION_OVERLAP = 0.7
_MOST_BOXES = 300
_MOST_CANDIDATES = 3000

_LEAST_DETR_SCORE = 0.5
_MATCHING_OVERLAP = 0.5
_FINISHED_WIDTH = 6  # Two corners, a score and a class.
_CLASSES_LISTED = 4


class Boxes(NamedTuple):
    corners: Array  # Left, top, right, bottom.
    scores: Array
    classes: Array

    def only(self, chosen: Any) -> "Boxes":
        return Boxes(*(part[chosen] for part in self))


def _of_centres(centres: Array, class_scores: Array) -> Boxes:
    middle, half = centres[:, :2], centres[:, 2:4] / 2
    return Boxes(np.hstack([middle - half, middle + half]), class_scores.max(1), class_scores.argmax(1))


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union."""
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared
    is_same = (others == box).all(1)  # It decides between boxes without any area.
    return np.asarray(np.divide(shared, union, out=is_same.astype(float), where=union > 0))


def _suppressed(boxes: Boxes) -> Boxes:
    boxes = boxes.only(boxes.scores > _LEAST_SCORE)
    waiting = np.argsort(-boxes.scores, kind="stable")[:_MOST_CANDIDATES]
    kept: list[int] = []
    while len(waiting) and len(kept) < _MOST_BOXES:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        is_near = _overlaps(boxes.corners[best], boxes.corners[waiting]) > _SUPPRESSION_OVERLAP
        waiting = waiting[~is_near | (boxes.classes[waiting] != boxes.classes[best])]
    return boxes.only(np.array(kept, int))


def _of_detr(task: Task, rows: Array) -> Boxes:
    """Each row has the logits, and then the box. One class more than there are names is 'no object'."""
    logits = rows[:, :-4]
    if logits.shape[1] == len(task.classes):
        class_scores = 1 / (1 + np.exp(-logits))
    else:
        powers = np.exp(logits - logits.max(1, keepdims=True))
        class_scores = (powers / powers.sum(1, keepdims=True))[:, :-1]
    boxes = _of_centres(rows[:, -4:], class_scores)
    return boxes.only(boxes.scores > _LEAST_DETR_SCORE)


def _is_finished(rows: Array) -> bool:
    """Whether the model has suppressed boxes itself, and gives the number of each one's class."""
    return rows.shape[1] == _FINISHED_WIDTH and len(rows) <= _MOST_BOXES and bool((rows[:, -1] % 1 == 0).all())


def _read(task: Task, row: Any, inputs: Mapping[str, Array]) -> Boxes:
    rows = np.asarray(row, float)
    if rows.ndim != 2:
        raise Incomparable(f"has the shape {list(rows.shape)} for one picture, which is no known layout of boxes")
    if task.boxes:
        return _of_detr(task, rows)
    if _is_finished(rows):
        return Boxes(rows[:, :4], rows[:, 4], rows[:, 5].astype(int)).only(rows[:, 4] > _LEAST_SCORE)
    count = len(task.classes) or None
    if len(rows) < rows.shape[1] or len(rows) - 4 == count:  # A column for each box, as from YOLOv8 on.
        return _suppressed(_of_centres(rows.T, rows.T[:, 4:][:, :count]))
    if rows.shape[1] - 4 == count:
        return _suppressed(_of_centres(rows, rows[:, 4:]))
    if rows.shape[1] < _FINISHED_WIDTH:
        raise Incomparable(f"has only {rows.shape[1]} numbers for each box, which is no known layout")
    return _suppressed(_of_centres(rows, rows[:, 4:5] * rows[:, 5:][:, :count]))  # With objectness, as in YOLOv5.


def _matches(boxes: Boxes, reference: Boxes) -> int:
    is_free = np.ones(len(reference.scores), bool)
    for index in np.argsort(-boxes.scores) if len(is_free) else ():
        is_alike = is_free & (reference.classes == boxes.classes[index])
        overlaps = _overlaps(boxes.corners[index], reference.corners) * is_alike
        if overlaps.max() >= _MATCHING_OVERLAP:
            is_free[overlaps.argmax()] = False
    return int((~is_free).sum())


def _shown(task: Task, boxes: Boxes) -> str:
    counts = Counter(boxes.classes.tolist()).most_common(_CLASSES_LISTED)
    names = [f"{count} {task.classes[at] if at < len(task.classes) else f'of class {at}'}" for at, count in counts]
    return ", ".join(names) or "no box"


def _score(task: Task, boxes: Boxes, reference: Boxes | None, label: Label | None) -> Score:
    if reference is None:
        return Score()
    both = len(boxes.scores) + len(reference.scores)
    matched = 2 * _matches(boxes, reference)
    terms = {"detections_kept": Term(matched, both), LOSS: Term(both - matched, both)}
    return Score(
        terms,
        badness=both - matched,
        answer=f"{_shown(task, boxes)}; {matched // 2} the same",
        reference=_shown(task, reference),
    )


SCORER = Scorer(
    _read, _score, nothing_to_compare="has no detection in any picture. Give pictures that show its classes"
)
