"""The user's own score of a data set."""

import copy
import numbers
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ortperf.errors import InputError, UsageError
from ortperf.schema.quality import SetExamples

OwnMetric = Callable[[dict[str, Any], dict[str, Any], Any], object]


def metric_file(given: str) -> Path:
    return Path(given.rpartition(":")[0])


def load_metric(given: str | OwnMetric) -> OwnMetric:
    """`given` is FILE.py:FUNCTION, or the function."""
    if not isinstance(given, str):
        return given
    path = metric_file(given)
    name = given.rpartition(":")[2]
    if not path.is_file():
        raise UsageError(f"--metric is FILE.py:FUNCTION, and {given} names no file.")
    try:
        function: OwnMetric | None = runpy.run_path(str(path)).get(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path}, which --metric names, raised {error!r}.") from None
    if not callable(function):
        raise UsageError(f"{path} has no function '{name}'. Write def {name}(outputs, reference, label).")
    return function


def _copy_of(outputs: Mapping[str, Any], rows: SetExamples) -> dict[str, Any]:
    """Without the rows that only pad the batch."""

    def unpadded(value: Any) -> Any:
        lengths = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
        return value[: len(rows.examples)] if lengths[:1] == (rows.batch,) else value

    return {name: copy.deepcopy(unpadded(value)) for name, value in outputs.items()}


def own_score(metric: OwnMetric, outputs: Mapping[str, Any], reference: Mapping[str, Any], rows: SetExamples) -> float:
    """It gets copies, which it may change. A batch has a list of labels."""
    labels = [example.label for example in rows.examples]
    label = labels if rows.batch > 1 and labels[0] is not None else labels[0]
    subject = f"--metric {getattr(metric, '__name__', 'function')}"
    place = rows.examples[0].name
    try:
        score = metric(_copy_of(outputs, rows), _copy_of(reference, rows), label)
    except (Exception, SystemExit) as error:
        batch = " That is a batch, so its labels are a list." if isinstance(label, list) and rows.batch > 1 else ""
        raise InputError(f"{subject} raised {error!r} on {place}.{batch}") from None
    number = score.item() if hasattr(score, "item") and getattr(score, "size", 1) == 1 else score
    if not isinstance(number, numbers.Real) or not 0 <= float(number) <= 1:
        raise InputError(f"{subject} gave {score!r:.60} on {place}. It must give a number from 0 to 1.")
    return float(number)
