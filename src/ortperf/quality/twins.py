"""A classifier's label and its scores are one answer. Where labels judge one of the two, the other must follow it."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ortperf.quality.scoring import Scored
from ortperf.quality.tasks.interface import Score, Term
from ortperf.schema.quality import LOSS, Task

_LEAST_MATCHING_SHARE = 0.9  # Of the examples. The two may break a tie differently.

_Pair = tuple[Score, Score]  # Of the labelled output, and of the other.


def _first_answer(score: Score) -> str | None:
    return score.answer if score.reference is None else score.reference


def _are_one_answer(pairs: Sequence[_Pair]) -> bool:
    """Whether the first Case's class in one output tells that in the other. They may go by different names."""
    counts = Counter((_first_answer(labelled), _first_answer(other)) for labelled, other in pairs)
    commonest: dict[str | None, int] = {}
    for (answer, _), count in counts.most_common():
        commonest.setdefault(answer, count)
    return sum(commonest.values()) >= _LEAST_MATCHING_SHARE * len(pairs)


def _has_changed(score: Score) -> bool:
    return score.answer != _first_answer(score)


def without_twin(tasks: Mapping[str, Task], scored: Mapping[str, Sequence[Scored]]) -> Mapping[str, Sequence[Scored]]:
    """The twin loses only where it changes alone. It is left out if it was judged throughout, and never does."""
    classifying = [name for name, task in tasks.items() if task.kind == "classes" and name in scored]
    if len(classifying) != 2 or not any(tasks[name].gives_label for name in classifying):
        return scored
    twin, labelled = sorted(classifying, key=lambda name: tasks[name].uses_labels)
    if not tasks[labelled].uses_labels or len(scored[labelled]) != len(scored[twin]):
        return scored
    examples = zip(scored[labelled], scored[twin], strict=True)
    pairs = [(first.score, second.score) for first, second in examples if first.score and second.score]
    if not _are_one_answer(pairs):
        return scored
    for first, second in pairs:
        if _has_changed(first):
            second.terms[LOSS] = Term(0)
            second.badness = 0
    is_faithful = len(pairs) == len(scored[twin]) and not any(second.badness for _, second in pairs)
    return {name: examples for name, examples in scored.items() if name != twin or not is_faithful}
