"""Decides which output the labels are for, and checks them against it before anything runs."""

import contextlib
from collections.abc import Sequence

from ortperf.errors import InputError
from ortperf.quality.tasks.classes import class_of
from ortperf.quality.tasks.embedding import NEAREST
from ortperf.quality.tasks.interface import UnsuitableLabel
from ortperf.quality.tasks.sequence import units_of
from ortperf.quality.tasks.values import require_numbers
from ortperf.schema.quality import Example, Label, Task

_TAKING_LABELS = ("classes", "sequence", "embedding", "values")  # The likeliest first.


def names_a_class(tasks: dict[str, Task], labels: set[str]) -> bool:
    """Whether any of these is the name or the number of one of the model's classes."""
    for task in tasks.values():
        for label in labels if task.kind == "classes" and (task.classes or task.class_count) else ():
            with contextlib.suppress(UnsuitableLabel):
                return bool(class_of(task, int(label) if label.isdecimal() else label))
    return False


def _check_label(task: Task, label: Label | None) -> None:
    if label is None:
        raise UnsuitableLabel("has no label, and other examples have one")
    if task.kind == "classes":
        class_of(task, label)
    elif task.kind == "sequence":
        units_of(task, label)
    elif task.kind == "values":
        require_numbers(label)


def why_of_no_use(tasks: dict[str, Task], examples: Sequence[Example], can_search: bool) -> str | None:
    """Why the model's task can do nothing with these labels, if it cannot. To search, it is run on the labels too."""
    output = _labelled_output(tasks)
    if output is None:
        return f"the task '{next(iter(tasks.values())).kind}' is judged against the first model only. See --task"
    if tasks[output].kind == "embedding" and not can_search:
        return "only a model that runs by itself, without state, can search for the texts that they name"
    texts = {example.label for example in examples if isinstance(example.label, str)}
    if tasks[output].kind == "embedding" and len(texts) <= NEAREST:
        return f"an embedding's label is the text that it should find, and that takes over {NEAREST} different ones"
    numbers = {example.label for example in examples if isinstance(example.label, int | float)}
    if not tasks[output].is_known and (texts or numbers == {0, 1}):
        return (
            "they look like classes, and the output is judged as plain values. If it holds scores, give --task classes"
        )
    return None


def _labelled_output(tasks: dict[str, Task]) -> str | None:
    suitable = [name for name, task in tasks.items() if task.kind in _TAKING_LABELS]
    return min(suitable, key=lambda name: _TAKING_LABELS.index(tasks[name].kind), default=None)


def mark_labelled_output(tasks: dict[str, Task], examples: Sequence[Example]) -> None:
    """Raises InputError for a label that this output could not give."""
    output = _labelled_output(tasks)
    assert output
    task = tasks[output]
    checked: set[str] = set()
    for example in examples:
        if repr(example.label) not in checked:
            checked.add(repr(example.label))
            try:
                _check_label(task, example.label)
            except UnsuitableLabel as problem:
                raise InputError(f"{example.name} {problem}.") from None
    task.uses_labels = True
