"""One vector for each example, which is used to find others like it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ortperf.quality.tasks.interface import (
    CHANGE_OF_SHARE,
    Figure,
    Score,
    Scorer,
    Term,
    is_flat,
    require_same_shape,
    unpadded,
)
from ortperf.runtime.arrays import Array
from ortperf.schema.quality import LOSS, Label, Task

NEAREST = 10

_WORST = Figure("worst")
_QUERIES_AT_ONCE = 256
_SAME_SIMILARITY = 1e-6  # Equal texts have equal vectors, which rounding must not rank apart.


class _Kept(NamedTuple):
    vector: Array  # Of length 1, as is the next.
    reference: Array | None
    label: str | None


def _read(task: Task, row: Any, inputs: Mapping[str, Array]) -> Array:
    values = np.asarray(row, np.float32)
    if values.ndim != 2:
        return values.ravel()
    states = unpadded(values, task, inputs)
    if not len(states):
        return np.zeros(values.shape[1], np.float32)
    pooled: Array = states.mean(0) if task.pooling == "mean" else states[0 if task.pooling == "first" else -1]
    return pooled


def _length(vector: Array) -> float:
    return math.sqrt(vector @ vector)


def _score(task: Task, vector: Array, reference: Array | None, label: Label | None) -> Score:
    text = None if label is None else str(label)
    length = _length(vector)
    direction = vector / (length or 1)
    if reference is None:
        return Score(expected=text, kept=_Kept(direction, None, text))
    require_same_shape(vector, reference)
    first_length = _length(reference)
    first_direction = reference / (first_length or 1)
    kept = _Kept(direction, first_direction, text)
    shorter, longer = sorted((length, first_length))
    turn = _length(direction - first_direction) ** 2 / 2  # It equals 1 - cosine, and does not round to 0.
    stretch = (longer / shorter - 1) ** 2 / 2 if shorter else float(longer > 0)  # As a vector that far off would lose.
    loss = max(turn, min(stretch, 1))
    answer = f"cosine {1 - turn:.4f}" if turn >= stretch else f"length {length:.3g}, not {first_length:.3g}"
    terms = {LOSS: Term(loss, figure=_WORST)}
    return Score(terms, loss, answer, expected=text, is_flat=is_flat(vector, reference), kept=kept)


def _nearest(similarities: Array, count: int) -> Array:
    """For each row, which columns are among its nearest so many. Ties are all included."""
    least = np.partition(similarities, -count, axis=1)[:, [-count]]
    return np.asarray(similarities >= least - _SAME_SIMILARITY)


def _add_neighbours(scores: Sequence[Score], vectors: Array, references: Array) -> None:
    """Among the other examples. Where there are only ten of those, all would be kept whatever the model does."""
    counts = {"agreement": 1, "neighbours_kept": NEAREST}
    for start in range(0, len(scores), _QUERIES_AT_ONCE):
        part = slice(start, start + _QUERIES_AT_ONCE)
        now, before = (side[part] @ side.T for side in (vectors, references))
        for similarities in (now, before):
            np.fill_diagonal(similarities[:, part], -np.inf)
        for name, count in counts.items():
            if len(scores) - 1 > count:
                nearest = _nearest(now, count)
                kept = (nearest & _nearest(before, count)).sum(1) / nearest.sum(1)
                for score, share in zip(scores[part], kept.tolist(), strict=True):
                    score.terms[name] = Term(share)


def _rank(query: Array, index: Array, wanted: int) -> int:
    """1 if nothing is as near as the wanted text. A tie counts against it, so that a constant vector finds nothing."""
    similarities = index @ query
    return int((similarities >= similarities[wanted]).sum())


def _add_recall(scores: Sequence[Score], documents: Mapping[str, Score]) -> None:
    places = {text: place for place, text in enumerate(documents)}
    kept: list[_Kept] = [document.kept for document in documents.values()]
    index = np.array([one.vector for one in kept])
    first_index = np.array([one.reference for one in kept]) if kept[0].reference is not None else None
    for score in scores:
        query: _Kept = score.kept
        score.terms.pop(LOSS, None)
        if query.label not in places:
            continue
        rank = _rank(query.vector, index, places[query.label])
        score.terms["recall"] = Term(rank <= NEAREST)
        score.answer = f"rank {rank:,}"
        score.badness = rank if rank > NEAREST else 0
        if first_index is not None and query.reference is not None:
            first_rank = _rank(query.reference, first_index, places[query.label])
            score.reference = f"rank {first_rank:,}"
            score.badness = rank - first_rank
            score.terms[LOSS] = Term((first_rank <= NEAREST) - (rank <= NEAREST), figure=CHANGE_OF_SHARE)
            score.terms["recall_in_first_index"] = Term(
                _rank(query.vector, first_index, places[query.label]) <= NEAREST
            )


def _finish(scores: Sequence[Score], documents: Mapping[str, Score]) -> None:
    kept: list[_Kept] = [score.kept for score in scores]
    if len({one.vector.shape for one in kept}) != 1:
        return
    if kept[0].reference is not None:
        _add_neighbours(scores, np.array([one.vector for one in kept]), np.array([one.reference for one in kept]))
    if documents:
        _add_recall(scores, documents)


SCORER = Scorer(_read, _score, _finish)
