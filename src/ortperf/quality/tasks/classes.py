"""One class for each example: the highest score, or a label that the model gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ortperf.quality.tasks.interface import CHANGE_OF_SHARE, Incomparable, Score, Scorer, Term, UnsuitableLabel
from ortperf.runtime.arrays import Array
from ortperf.schema.quality import LOSS, Label, Task

_CLASSES_LISTED = 6


class _Choice(NamedTuple):
    name: str
    among: int  # The scores that it was chosen from.


def _name(task: Task, index: int) -> str:
    return task.classes[index] if index < len(task.classes) else str(index)


def _spellings(name: str) -> set[str]:
    """ImageNet's classes have several names each, such as 'tench, Tinca tinca'."""
    return {" ".join(part.replace("_", " ").casefold().split()) for part in (name, *name.split(", "))}


def class_of(task: Task, label: Label) -> str:
    """The name of the class that a label stands for, by that name or by its number."""
    if isinstance(label, list) and sorted(label) == [0] * (len(label) - 1) + [1]:  # One-hot.
        label = label.index(1)
    if str(label) in task.classes:
        return str(label)
    wanted = " ".join(str(label).replace("_", " ").casefold().split())
    named = [name for name in task.classes if wanted in _spellings(name)]
    if len(named) == 1:
        return named[0]
    has_numbered_names = any(name.lstrip("-").isdecimal() for name in task.classes)
    count = len(task.classes) or task.class_count
    if count is None:  # The model gives labels, and does not say which.
        return str(label)
    if isinstance(label, int) and not has_numbered_names and 0 <= label < count:
        return _name(task, label)
    known = f"Give numbers from 0 to {count - 1}, or name the classes under id2label in a config.json beside the model"
    if task.classes:
        known = f"They are {', '.join(task.classes[:_CLASSES_LISTED])}{', ...' * (count > _CLASSES_LISTED)}"
    raise UnsuitableLabel(f"has the label {label!r}, which is not one of the model's classes. {known}")


def _top_class(task: Task, row: Any) -> str:
    if isinstance(row, Mapping):  # From a ZipMap.
        return str(max(row, key=row.__getitem__))
    values = np.squeeze(row)
    if values.ndim == 0 and values.dtype.kind in "iuOU":
        return str(values.item())
    if values.ndim == 0:  # One probability, or else one logit, for two classes.
        return _name(task, int(values > (0.5 if task.is_probability else 0)))
    if values.ndim > 1:
        raise Incomparable(f"has the shape {list(values.shape)} for one example, and not one score for each class")
    return _name(task, int(values.argmax()))


def _read(task: Task, row: Any, inputs: Mapping[str, Array]) -> _Choice:
    return _Choice(_top_class(task, row), len(row) if isinstance(row, Mapping) else np.size(row))


def _score(task: Task, choice: _Choice, first_choice: _Choice | None, label: Label | None) -> Score:
    if first_choice and first_choice.among != choice.among:
        raise Incomparable(f"has {choice.among:,} classes, and the first case's has {first_choice.among:,}")
    answer = choice.name
    reference = first_choice.name if first_choice else None
    score = Score(answer=answer, reference=reference)
    if reference is not None:
        score.terms["agreement"] = Term(answer == reference)
        score.terms[LOSS] = Term(answer != reference)
        score.badness = answer != reference
    if label is not None:
        score.expected = expected = class_of(task, label)
        score.terms["accuracy"] = Term(answer == expected)
        if reference is None:
            score.badness = answer != expected
        else:
            lost = (reference == expected) - (answer == expected)
            score.terms[LOSS] = Term(lost, figure=CHANGE_OF_SHARE)
            score.badness *= 2 + lost
    return score


SCORER = Scorer(_read, _score)
