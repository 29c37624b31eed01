"""Scores one Case's outputs as they come, one data set at a time. The outputs are not kept."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from ortperf.errors import InputError
from ortperf.quality.own_metric import OwnMetric, own_score
from ortperf.quality.tasks.catalog import SCORERS
from ortperf.quality.tasks.interface import CHANGE_OF_SHARE, Incomparable, Score, Term, UnsuitableLabel
from ortperf.runtime.arrays import Array, Value
from ortperf.schema.quality import LOSS, Example, SetExamples, Task

OWN_METRIC = "--metric"  # It stands in the place of an output's name.


class Scored(NamedTuple):
    """One example on one output. It has no Score if it could not be judged."""

    example: Example
    data_set: int
    score: Score | None
    unjudged: str | None = None
    is_non_finite: bool = False  # Where the first Case is finite.


class _NonFinite:
    """The answer of an example that holds NaN or infinity."""


class Answers(NamedTuple):
    """What one Case gave for one data set."""

    outputs: Mapping[str, Value]
    by_output: dict[str, list[Any]]  # For each row its answer, a _NonFinite, or an Incomparable.
    own_score: float | None


def _rows(value: Any, batch: int) -> list[Any]:
    """An output without a batch is one example."""
    if isinstance(value, list):
        if value and not isinstance(value[0], Mapping):  # A sequence of tensors.
            return [np.concatenate([np.ravel(part) for part in value])]
        return value or [np.empty(0)]
    if not isinstance(value, np.ndarray):
        return [np.empty(0) if value is None else value]
    if value.shape[:1] == (batch,):
        return list(value)
    return list(np.moveaxis(value, 1, 0)) if value.ndim > 2 and value.shape[1] == batch else [value]


def _is_finite(row: Any, task: Task) -> bool:
    """Logits may rule a class out with minus infinity."""
    values = np.asarray(list(row.values()) if isinstance(row, Mapping) else row)
    if values.dtype.kind in "iubOU" or not values.size:
        return True
    holds_logits = task.kind in ("classes", "sequence", "language")
    return bool(np.isfinite(values.max(-1) if holds_logits and values.ndim else values).all())


def _answer(task: Task, row: Any, inputs: Mapping[str, Array]) -> Any:
    if not _is_finite(row, task):
        return _NonFinite()
    if not np.size(row) and task.kind not in ("values", "detection"):
        return Incomparable("is empty")
    try:
        return SCORERS[task.kind].read(task, row, inputs)
    except Incomparable as problem:
        return problem


def _as_named_in(reference: Mapping[str, Value], outputs: Mapping[str, Value]) -> Mapping[str, Value]:
    """Outputs that were only renamed go by position."""
    were_renamed = len(outputs) == len(reference) and not set(outputs) & set(reference)
    return dict(zip(reference, outputs.values(), strict=True)) if were_renamed else outputs


class Scoring:
    """`tasks` and this Case's own `class_orders` are by the names of the first Case's outputs."""

    def __init__(
        self, tasks: Mapping[str, Task], metric: OwnMetric | None, class_orders: Mapping[str, list[str]]
    ) -> None:
        self.scored: dict[str, list[Scored]] = {}
        self._tasks = tasks
        self._own_tasks = {
            name: replace(task, classes=class_orders.get(name, task.classes)) for name, task in tasks.items()
        }
        self._metric = metric

    def _read(self, name: str, outputs: Mapping[str, Any], inputs: Mapping[str, Value], batch: int) -> list[Any]:
        task = self._own_tasks[name]
        if name not in outputs or (task.boxes and task.boxes not in outputs):
            return [Incomparable("is missing")] * batch
        rows = _rows(np.concatenate([outputs[name], outputs[task.boxes]], -1) if task.boxes else outputs[name], batch)
        columns = {key: _rows(inputs[key], batch) for key in (task.mask, task.tokens) if key and key in inputs}
        return [
            _answer(task, row, {key: column[index] for key, column in columns.items() if len(column) == len(rows)})
            for index, row in enumerate(rows)
        ]

    def _scored(self, task: Task, example: Example, data_set: int, answer: Any, reference: Any) -> Scored:
        if isinstance(reference, _NonFinite) or (reference is None and isinstance(answer, _NonFinite)):
            return Scored(example, data_set, None, f"holds NaN or infinity in the first case, for {example.name}")
        if isinstance(answer, _NonFinite):
            return Scored(example, data_set, None, is_non_finite=True)
        try:
            for side in (answer, reference):
                if isinstance(side, Incomparable):
                    raise side
            label = example.label if task.uses_labels else None
            return Scored(example, data_set, SCORERS[task.kind].score(task, answer, reference, label))
        except Incomparable as problem:
            return Scored(example, data_set, None, str(problem))
        except UnsuitableLabel as problem:
            raise InputError(f"{example.name} {problem}.") from None

    def _add_own_score(self, data_set: int, rows: SetExamples, answers: Answers, reference: Answers | None) -> None:
        assert answers.own_score is not None
        own = answers.own_score
        weight = len(rows.examples)
        score = Score({"own_metric": Term(own * weight, weight)}, badness=1 - own, answer=f"{own:.3g}")
        if reference and reference.own_score is not None:
            score.badness = reference.own_score - own
            score.terms[LOSS] = Term(score.badness * weight, weight, CHANGE_OF_SHARE)
            score.reference = f"{reference.own_score:.3g}"
        self.scored.setdefault(OWN_METRIC, []).append(Scored(rows.examples[0], data_set, score))

    def add(
        self,
        data_set: int,
        rows: SetExamples,
        inputs: Mapping[str, Value],
        outputs: Mapping[str, Value],
        reference: Answers | None,
    ) -> Answers:
        """`reference` is what this returned for the first Case. Raises InputError for a wrong label or metric."""
        outputs = _as_named_in(reference.outputs, outputs) if reference else outputs
        by_output = {name: self._read(name, outputs, inputs, rows.batch) for name in self._tasks}
        is_spoilt = False
        for name, task in self._tasks.items():
            own = by_output[name]
            references = reference.by_output[name] if reference else [None] * len(own)
            if len(own) != len(references):
                own = [Incomparable("has another number of rows than the first case's")] * len(references)
            examples = rows.examples if len(own) == rows.batch else [Example(rows.examples[0].name)]
            for example, answer, first_answer in zip(examples, own, references, strict=False):
                scored = self._scored(task, example, data_set, answer, first_answer)
                self.scored.setdefault(name, []).append(scored)
                is_spoilt |= scored.is_non_finite
        if self._metric is None:
            return Answers(outputs, by_output, None)
        compared = reference.outputs if reference else outputs
        answers = Answers(outputs, by_output, 0.0 if is_spoilt else own_score(self._metric, outputs, compared, rows))
        self._add_own_score(data_set, rows, answers, reference)
        return answers
