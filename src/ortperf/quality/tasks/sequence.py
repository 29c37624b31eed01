"""A class at each position, as for tags or CTC, or a transcript."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from ortperf.quality.tasks.interface import CHANGE_OF_SHARE, Incomparable, Score, Scorer, Term, unpadded
from ortperf.runtime.arrays import Array
from ortperf.schema.quality import LOSS, Label, Task

Units = list[str] | str  # Words or tags, or else characters.

_WORD_BREAK = "|"  # In the vocabularies of speech models.


def _counts_characters(task: Task) -> bool:
    """Text recognition is judged by characters, and speech by words."""
    return task.blank is not None and bool(task.classes) and _WORD_BREAK not in task.classes


def _read(task: Task, row: Any, inputs: Mapping[str, Array]) -> Units:
    values = np.asarray(row)
    if values.dtype.kind in "OU":
        return " ".join(values.flat).split()
    if values.dtype.kind not in "iu":
        if values.ndim != 2:
            raise Incomparable(f"has the shape {list(values.shape)} for one example, and not [positions, classes]")
        values = values.argmax(-1)
    indexes = unpadded(values.ravel(), task, inputs).tolist()
    if task.blank is not None:
        indexes = [index for index, _ in groupby(indexes) if index != task.blank]
    symbols = [task.classes[index] if 0 <= index < len(task.classes) else str(index) for index in indexes]
    if task.blank is None or not task.classes:
        return symbols
    text = "".join(symbols)
    return text.strip() if _counts_characters(task) else text.replace(_WORD_BREAK, " ").split()


def _units_of(task: Task, label: Label) -> Units:
    if isinstance(label, list):
        return [task.classes[int(index)] if index < len(task.classes) else str(int(index)) for index in label]
    text = str(label)
    letters = "".join(symbol for symbol in task.classes if len(symbol) == 1)
    if task.blank is not None and (letters.isupper() or letters.islower()):  # The model knows only one letter case.
        text = text.upper() if letters.isupper() else text.lower()
    return text if _counts_characters(task) else text.split()


def _shown(units: Units) -> str:
    return units if isinstance(units, str) else " ".join(units)


def _score(task: Task, answer: Units, reference: Units | None, label: Label | None) -> Score:
    score = Score(answer=_shown(answer))
    if reference is not None:
        score.reference = _shown(reference)
        score.badness = Levenshtein.distance(reference, answer)
        score.terms[LOSS] = Term(score.badness, len(reference) or len(answer))
    if label is not None:
        expected = _units_of(task, label)
        score.expected = _shown(expected)
        score.badness = errors = Levenshtein.distance(expected, answer)
        score.terms["error_rate"] = Term(errors, len(expected))
        if reference is not None:
            score.badness = errors - Levenshtein.distance(expected, reference)
            score.terms[LOSS] = Term(score.badness, len(expected), CHANGE_OF_SHARE)
    return score


SCORER = Scorer(_read, _score, nothing_to_compare="decodes to nothing in every example")
