"""A class at each position, as for tags or CTC, or a transcript."""

import re
import unicodedata
from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from ortperf.quality.tasks.interface import (
    CHANGE_OF_SHARE,
    Incomparable,
    Score,
    Scorer,
    Term,
    UnsuitableLabel,
    unpadded,
)
from ortperf.runtime.arrays import Array
from ortperf.schema.quality import LOSS, Label, Task

Units = list[str] | str  # Words or tags, or else characters.

_WORD_BREAK = "|"  # In the vocabularies of speech models.
_APOSTROPHES = re.compile("['\u2019]")


def _counts_characters(task: Task) -> bool:
    """Text recognition is judged by characters, and speech by words."""
    return task.blank is not None and bool(task.classes) and _WORD_BREAK not in task.classes


def _joined(task: Task, symbols: list[str]) -> Units:
    if task.blank is None or not task.classes:
        return symbols
    text = "".join(symbols)
    return text.strip() if _counts_characters(task) else text.replace(_WORD_BREAK, " ").split()


def _words(task: Task, text: str) -> list[str]:
    if not task.is_speech:
        return text.split()
    plain = _APOSTROPHES.sub("", text.casefold())
    return "".join(" " if unicodedata.category(character).startswith("P") else character for character in plain).split()


def _read(task: Task, row: Any, inputs: Mapping[str, Array]) -> Units:
    values = np.asarray(row)
    if values.dtype.kind in "OU":
        return _words(task, " ".join(values.flat))
    if values.dtype.kind not in "iu":
        if values.ndim != 2:
            raise Incomparable(f"has the shape {list(values.shape)} for one example, and not [positions, classes]")
        values = values.argmax(-1)
    indexes = unpadded(values.ravel(), task, inputs).tolist()
    if task.blank is not None:
        indexes = [index for index, _ in groupby(indexes) if index != task.blank]
    symbols = [task.classes[index] if 0 <= index < len(task.classes) else str(index) for index in indexes]
    return _joined(task, symbols)


def _symbols_of(task: Task, numbers: list[float]) -> list[str]:
    """A negative number, such as -100, marks a position that has no label."""
    if task.classes and max(numbers, default=0) >= len(task.classes):
        raise UnsuitableLabel(f"has the label {max(numbers):g}, and the model has only {len(task.classes)} classes")
    return [task.classes[int(number)] if task.classes else str(int(number)) for number in numbers if number >= 0]


def units_of(task: Task, label: Label) -> Units:
    if isinstance(label, list):
        return _joined(task, _symbols_of(task, label))
    text = str(label)
    if task.blank is None:
        tags = _words(task, text)
        if task.classes and all(tag.lstrip("-").isdecimal() and tag not in task.classes for tag in tags):
            return _symbols_of(task, list(map(float, tags)))
        if task.classes and (unknown := [tag for tag in tags if tag not in task.classes]):
            raise UnsuitableLabel(f"has the tag {unknown[0]!r}, which is not one of the model's classes")
        return tags
    letters = "".join(symbol for symbol in task.classes if len(symbol) == 1)
    if letters.isupper() or letters.islower():  # The model knows only one letter case.
        text = text.upper() if letters.isupper() else text.lower()
    if letters and not set(letters) & set("".join(text.split())):
        raise UnsuitableLabel(f"has the label {label!r}, of which the model knows no character")
    return text if _counts_characters(task) else text.split()


def _where_labelled(task: Task, units: Units, label: Label) -> Units:
    if task.blank is not None or not isinstance(label, list) or min(label, default=0) >= 0:
        return units
    return [unit for unit, number in zip(units, label, strict=False) if number >= 0]


def _shown(units: Units) -> str:
    return units if isinstance(units, str) else " ".join(units)


def _score(task: Task, answer: Units, reference: Units | None, label: Label | None) -> Score:
    score = Score(answer=_shown(answer))
    if reference is not None:
        score.reference = _shown(reference)
        score.badness = Levenshtein.distance(reference, answer)
        score.terms[LOSS] = Term(score.badness, len(reference) or len(answer))
    if label is not None:
        expected = units_of(task, label)
        score.expected = _shown(expected)
        score.badness = errors = Levenshtein.distance(expected, _where_labelled(task, answer, label))
        score.terms["error_rate"] = Term(errors, len(expected))
        if reference is not None:
            score.badness = errors - Levenshtein.distance(expected, _where_labelled(task, reference, label))
            score.terms[LOSS] = Term(score.badness, len(expected), CHANGE_OF_SHARE)
    return score


SCORER = Scorer(_read, _score, nothing_to_compare="decodes to nothing in every example")
