"""A decoder's chances for the next token, at each position. Every Case is fed the same tokens."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ortperf.quality.tasks.interface import Figure, Incomparable, Score, Scorer, Term, require_same_shape, unpadded
from ortperf.runtime.arrays import Array
from ortperf.schema.quality import LOSS, Label, Task

_DIVERGENCE = Figure(least=0)
_LOSS = Figure("exp-rise", least=0)
_PERPLEXITY = Figure("exp", least=0)


class Prediction(NamedTuple):
    log_chances: Array  # By position, and then by token.
    tokens: Array | None  # The text, where there is a position for each of its tokens.


def _read(task: Task, row: Any, inputs: Mapping[str, Array]) -> Prediction:
    logits = unpadded(np.atleast_2d(np.asarray(row, np.float32)), task, inputs)
    shifted = logits - logits.max(-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    tokens = unpadded(inputs[task.tokens], task, inputs) if task.tokens and task.tokens in inputs else None
    return Prediction(shifted, tokens if tokens is not None and len(tokens) == len(logits) else None)


def _surprise(prediction: Prediction) -> Term | None:
    """The first token has nothing before it, and is not predicted."""
    if prediction.tokens is None or len(prediction.tokens) < 2:
        return None
    following = prediction.tokens[1:]
    log_chances = prediction.log_chances[np.arange(len(following)), following]
    return Term(-float(log_chances.sum(dtype=float)), len(following), _PERPLEXITY)


def _shown(prediction: Prediction) -> str:
    surprise = _surprise(prediction)
    if surprise is None:
        return f"token {prediction.log_chances[-1].argmax()}"
    return f"perplexity {np.exp(surprise.total / surprise.weight):.4g}"


def _score(task: Task, prediction: Prediction, reference: Prediction | None, label: Label | None) -> Score:
    score = Score(answer=_shown(prediction))
    if surprise := _surprise(prediction):
        score.terms["perplexity"] = surprise
    if reference is None:
        return score
    now, before = prediction.log_chances, reference.log_chances
    if min(len(now), len(before)) == 1:  # One of the models predicts only after the last token.
        now, before = now[-1:], before[-1:]
    require_same_shape(now, before)
    if len(now) > 1 and not np.array_equal(prediction.tokens, reference.tokens):  # type: ignore[arg-type]
        raise Incomparable("is for other tokens than the first case's. Give both models one tokenizer")
    chances = np.exp(before)
    with np.errstate(invalid="ignore"):  # A token that both rule out has a logit of minus infinity.
        divergence = max(0.0, float(np.sum(chances * (before - now), where=chances > 0, dtype=float)))
    positions = len(now)
    score.terms["kl"] = Term(divergence, positions, _DIVERGENCE)
    score.terms["agreement"] = Term(int((now.argmax(-1) == before.argmax(-1)).sum()), positions)
    score.terms[LOSS] = Term(divergence, positions, _LOSS)
    score.badness = divergence / positions
    score.reference = _shown(reference)
    return score


SCORER = Scorer(_read, _score)
