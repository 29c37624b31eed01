"""Turns the Scores of all the examples into the record that is saved."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ortperf.quality.scoring import OWN_METRIC, Scored
from ortperf.quality.tasks.catalog import SCORERS
from ortperf.quality.tasks.interface import Score, Term
from ortperf.quality.twins import without_twin
from ortperf.schema.quality import LOSS, AnswerCount, OutputScores, Series, Task, WorstExample

_WORST_KEPT = 10
_PAIRS_KEPT = 100
_TEXT_CHARACTERS = 200
_DIGITS = 9  # Of a saved term.
_LEAST_FOR_COLLAPSE = 10  # Examples, and examples that the first Case puts in other classes.
_FLAT_SHARE = 0.9
_ROUNDING = 1e-9  # An example that is no worse than this is not worth showing.


def _short(text: str | None) -> str | None:
    return text if text is None or len(text) <= _TEXT_CHARACTERS else f"{text[:_TEXT_CHARACTERS]}..."


def _series(terms: Sequence[Term]) -> Series:
    totals = [float(f"{term.total:.{_DIGITS}g}") for term in terms]
    weights = [float(f"{term.weight:.{_DIGITS}g}") for term in terms]
    form, least, most = terms[0].figure
    return Series(totals=totals, weights=[] if set(weights) == {1} else weights, form=form, least=least, most=most)


def _worst(output: str, scored: Sequence[Scored]) -> list[WorstExample]:
    broken = [(one, Score(answer="NaN or infinity", badness=float("inf"))) for one in scored if one.is_non_finite]
    bad = broken + [(one, one.score) for one in scored if one.score and one.score.badness > _ROUNDING]
    return [
        WorstExample(
            data_set=one.example.name,
            output=output,
            text=_short(one.example.text) or "",
            expected=_short(score.expected),
            reference=_short(score.reference),
            answer=_short(score.answer),
            set_index=one.data_set,
        )
        for one, score in sorted(bad, key=lambda entry: -entry[1].badness)[:_WORST_KEPT]
    ]


def _answer_counts(scores: Sequence[Score]) -> list[AnswerCount]:
    pairs = Counter((score.reference or score.expected, score.answer) for score in scores)
    return [
        AnswerCount(reference=reference, answer=answer, count=count)
        for (reference, answer), count in pairs.most_common(_PAIRS_KEPT)
        if reference and answer
    ]


def _collapse(task: Task, scores: Sequence[Score]) -> str | None:
    answers = {score.answer for score in scores}
    changed = sum(score.reference not in (None, score.answer) for score in scores)
    if task.kind == "classes" and len(answers) == 1 and changed >= _LEAST_FOR_COLLAPSE:
        return f"gives the class {answers.pop()!r} for every example"
    if scores and sum(score.is_flat for score in scores) >= _FLAT_SHARE * len(scores):
        return "has at most two different values in an example, where the first case has many"
    return None


def _output_scores(
    output: str, task: Task | None, scored: Sequence[Scored], documents: Sequence[Scored]
) -> OutputScores:
    """`task` is None for the user's own metric."""
    scores = [one.score for one in scored if one.score]
    if task and scores:
        SCORERS[task.kind].finish(scores, {one.example.text: one.score for one in documents if one.score})
    names = dict.fromkeys(name for score in scores for name in score.terms)
    found = OutputScores(
        output=output,
        task=task.kind if task else "metric",
        examples=len(scored) if task else round(sum(score.terms["own_metric"].weight for score in scores)),
        series={name: _series([score.terms[name] for score in scores if name in score.terms]) for name in names},
        worst=_worst(output, scored),
        non_finite=sum(one.is_non_finite for one in scored),
        unjudged=next((one.unjudged for one in scored if one.unjudged), None),
    )
    if task:
        found.collapse = _collapse(task, scores)
        found.answer_counts = _answer_counts(scores) if task.kind == "classes" else []
        references = {score.reference for score in scores}
        if (
            task.kind == "classes"
            and not task.uses_labels
            and len(references) == 1
            and len(scores) >= _LEAST_FOR_COLLAPSE
        ):
            found.only_class = references.pop()
        if task.left_out:
            found.unjudged = (
                found.unjudged
                or f"also holds {task.left_out}, which are not judged. To judge only the boxes, give --task detection"
            )
        loss = found.series.get(LOSS)
        if loss and loss.weights and not any(loss.weights) and loss.form != "root-rise":
            found.unjudged = found.unjudged or SCORERS[task.kind].nothing_to_compare
    return found


def add_up(
    tasks: Mapping[str, Task], scored: Mapping[str, Sequence[Scored]], documents: Mapping[str, Sequence[Scored]]
) -> list[OutputScores]:
    """`documents` are the texts that labels name, which a model for retrieval has to find."""
    return [
        _output_scores(name, None, examples, ())
        if name == OWN_METRIC
        else _output_scores(name, tasks[name], examples, documents.get(name, ()) if tasks[name].uses_labels else ())
        for name, examples in without_twin(tasks, scored).items()
    ]
