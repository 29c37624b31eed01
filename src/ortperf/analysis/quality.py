"""A Case's quality figures and its loss, from the scores of its examples."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ortperf.schema.case_summary import Quality
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Replicate
from ortperf.schema.metrics import METRICS
from ortperf.schema.plan import Case
from ortperf.schema.quality import LOSS, Form, OutputScores, Series
from ortperf.stats.examples import ratio_over_examples

_NOTABLE_LOSS = 0.01
_NOTABLE_AGREEMENT = 0.99
_TOTAL_LOSS = Estimate(value=1, low=1, high=1)
_LARGEST_EXPONENT = 50  # Keeps the figure of a model that gives nonsense finite.
_LABELLED_METRICS = ("own_metric", "accuracy", "error_rate", "recall", "rms_error")
_WORST_SHOWN = 10
_FORMS: dict[Form, Callable[[float], float]] = {
    "ratio": float,
    "root": math.sqrt,
    "root-rise": lambda ratio: math.sqrt(ratio) - 1,
    "exp": lambda ratio: math.exp(min(ratio, _LARGEST_EXPONENT)),
    "exp-rise": lambda ratio: math.expm1(min(ratio, _LARGEST_EXPONENT)),
}


def estimate_of(series: Series) -> Estimate | None:
    """The worst example has no interval, since other data may always hold a worse one."""
    totals = np.array(series.totals)
    if series.form == "worst":
        return Estimate(value=float(totals.max()))
    weights = np.array(series.weights or [1.0] * len(totals))
    if not weights.any():  # Where the first Case has no error at all, any error is too much.
        return None if series.form != "root-rise" else Estimate(value=float(totals.any()))
    value, low, high = (
        None if number is None else _FORMS[series.form](number)
        for number in ratio_over_examples(totals, weights, series.least, series.most)
    )
    return Estimate(value=value or 0, low=low, high=high)


def _loss_of(scores: OutputScores) -> Estimate | None:
    if scores.non_finite:
        return _TOTAL_LOSS
    return estimate_of(scores.series[LOSS]) if LOSS in scores.series else None


def _metrics(outputs: Sequence[OutputScores]) -> dict[str, Estimate]:
    """Where several outputs have a metric, it is the worst of them."""
    metrics = {}
    for metric in METRICS.values():
        estimates = [estimate_of(scores.series[metric.name]) for scores in outputs if metric.name in scores.series]
        if found := list(filter(None, estimates)):
            metrics[metric.name] = (min if metric.better == "higher" else max)(found, key=lambda one: one.value)
    return metrics


def _why_unjudged(scores: OutputScores, random_outputs: Sequence[str]) -> str | None:
    cure = f"To leave it out, give --task {scores.output}=ignore."
    if scores.output in random_outputs:
        return (
            f"'{scores.output}' differs between the first case's own runs. Export it without its random nodes. {cure}"
        )
    return f"'{scores.output}' {scores.unjudged}." if scores.unjudged and not scores.non_finite else None


def quality_of(case: Case, checked: Replicate, base: Replicate | None) -> Quality | None:
    """`checked` and `base` hold what the output pass found. A Case that is compared with none has no loss."""
    if not checked.sets_scored:
        return None
    random_outputs = [check.name for check in base.outputs if check.random] if base else []
    own_metric = [scores for scores in checked.scores if scores.task == "metric"]
    deciding = (
        [*own_metric, *(scores for scores in checked.scores if scores.non_finite)] if own_metric else checked.scores
    )
    losses = [
        (loss, scores)
        for scores in deciding
        if base and (scores.output not in random_outputs or scores.non_finite) and (loss := _loss_of(scores))
    ]
    loss, worst = max(losses, key=lambda entry: entry[0].value, default=(None, deciding[0]))
    steady = [scores for scores in checked.scores if scores.output not in random_outputs]
    # The examples that have an answer would flatter the rest. A metric of the user's hides why some have none.
    with_figures = [scores for scores in steady if not scores.non_finite and not (own_metric and scores.unjudged)]
    reasons = (_why_unjudged(scores, random_outputs) for scores in deciding)
    all_sets = checked.sets_checked if checked.checked_all else case.workload.all_sets
    left_out = len(case.quality.left_out) if case.quality else 0
    share_scored = checked.sets_scored / max(checked.sets_scored, (all_sets or 0) - left_out)
    return Quality(
        task=next((scores.task for scores in (worst, *checked.scores) if scores.task != "metric"), "values"),
        output=worst.output,
        examples=worst.examples,
        of=round(worst.examples / share_scored),
        metrics=_metrics(with_figures),
        loss_metric=next((name for name in worst.series if name in _LABELLED_METRICS), None),
        loss=loss,
        worst=worst.worst[:_WORST_SHOWN] if worst in steady else [],
        non_finite=max(scores.non_finite for scores in checked.scores),
        unjudged=next(filter(None, reasons), None),
    )


def answers_differ(quality: Quality | None) -> bool:
    """By more than a deployment would usually accept without a look."""
    if quality is None or quality.loss is None:
        return False
    agreement = quality.metrics.get("agreement") if quality.task == "classes" else None
    return quality.loss.value > _NOTABLE_LOSS or (agreement is not None and agreement.value < _NOTABLE_AGREEMENT)
