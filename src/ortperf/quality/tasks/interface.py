"""What a scorer is given, and what it gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ortperf.runtime.arrays import Array
from ortperf.schema.quality import Form, Label, Task


class Incomparable(Exception):
    """Two answers cannot be compared. The message follows the output's name."""


class UnsuitableLabel(Exception):
    """A label is none that the output could give. The message follows the example's name."""


class Figure(NamedTuple):
    """How the terms of one figure add up."""

    form: Form = "ratio"
    least: float | None = None
    most: float | None = None


SHARE = Figure(least=0, most=1)
CHANGE_OF_SHARE = Figure(least=-1, most=1)


class Term(NamedTuple):
    total: float
    weight: float = 1.0
    figure: Figure = SHARE


@dataclass(slots=True)
class Score:
    """Of one example."""

    terms: dict[str, Term] = field(default_factory=dict)  # By metric, and the loss.
    badness: float = 0.0  # The worst examples are those with the most. One with none is never shown.
    answer: str | None = None
    reference: str | None = None
    expected: str | None = None
    is_flat: bool = False  # It has next to no distinct values, where the reference has many.
    kept: Any = None  # What `finish` needs of it.


class Scorer(NamedTuple):
    # From one example's part of an output, and of the inputs, to the answer that it stands for.
    read: Callable[[Task, Any, Mapping[str, Array]], Any]
    # From an answer, the first Case's unless this is the first, and any label.
    score: Callable[[Task, Any, Any, Label | None], Score]
    # Completes the Scores, where that takes all the examples. It also gets those of the texts that labels name.
    finish: Callable[[Sequence[Score], Mapping[str, Score]], None] = lambda scores, documents: None
    nothing_to_compare: str = "holds nothing to compare"


_FEW_VALUES = 2
_MANY_VALUES = 16
_VALUES_LOOKED_AT = 512


def is_flat(values: Array, reference: Array) -> bool:
    step = values.size // _VALUES_LOOKED_AT | 1  # An odd step does not keep to one column.
    now, before = (side.ravel()[::step] for side in (values, reference))
    if len(set(now[:_MANY_VALUES].tolist())) > _FEW_VALUES:  # Most answers are cleared at once.
        return False
    return len(set(now.tolist())) <= _FEW_VALUES and len(set(before.tolist())) >= _MANY_VALUES


def require_same_shape(values: Array, reference: Array) -> None:
    if values.shape != reference.shape:
        raise Incomparable(f"has the shape {list(values.shape)}, and the first case's has {list(reference.shape)}")


def unpadded(values: Array, task: Task, inputs: Mapping[str, Array]) -> Array:
    """Along the first axis, without the positions that the mask hides."""
    mask = inputs.get(task.mask or "")
    return values if mask is None or mask.shape != values.shape[:1] else values[mask != 0]
