"""Judges arrays as the output pass would, without running a model."""

import numpy as np

from ortperf.analysis.quality import quality_of
from ortperf.engine.host import describe_machine
from ortperf.quality.scoring import Scoring
from ortperf.quality.totals import add_up
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Case, ModelFile
from ortperf.schema.quality import Example, SetExamples, Task


def judge(kind, references, answers=None, labels=None, inputs=None, **task):
    """Each of `references` and `answers` is one example. Without answers, the references are judged."""
    tasks = {"y": Task(kind=kind, uses_labels=labels is not None, **task)}
    sides = [Scoring(tasks, None, {}), Scoring(tasks, None, {})]
    for index, reference in enumerate(references):
        rows = SetExamples(1, [Example(f"row {index}", label=labels[index] if labels else None)])
        fed = {name: np.asarray(values[index])[None] for name, values in (inputs or {}).items()}
        first = sides[0].add(index, rows, fed, {"y": np.asarray(reference)[None]}, None)
        if answers is not None:
            sides[1].add(index, rows, fed, {"y": np.asarray(answers[index])[None]}, first)
    base, other = (
        Replicate(
            case=0,
            round=0,
            machine=describe_machine(),
            model_sha256="",
            scores=add_up(tasks, side.scored, {}),
            sets_scored=len(references),
        )
        for side in sides
    )
    case = Case(label="m", model=ModelFile(source="m", path="m", sha256="", size_bytes=0))
    return quality_of(case, base, None) if answers is None else quality_of(case, other, base)
