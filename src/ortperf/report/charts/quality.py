"""Charts of the answers: which classes were mixed up, or how the loss is spread over the examples."""

from collections import Counter
from collections.abc import Iterator

import altair as alt
import numpy as np

from ortperf.report.charts.dots import dot_chart
from ortperf.report.charts.style import LABEL_PIXELS, MOST_CASES, dashed_lines, new_chart
from ortperf.report.document import Chart
from ortperf.report.quality import shows_quality
from ortperf.report.text import printable
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan
from ortperf.schema.quality import LOSS, OutputScores, Series
from ortperf.schema.summary import Summary

_MOST_CLASSES = 12
_FEW_CLASSES = 4  # The names of more are slanted.
_CELL_PIXELS = 28
_BINS = 30
_LOSS_TITLES = {
    "sequence": "edits for each word or symbol",
    "detection": "share of the picture's boxes that differ",
    "scores": "share of the scores over 0.5 that differ",
    "embedding": "1 - cosine, or the loss of recall",
    "language": "KL divergence for each token",
    "audio": "relative error of the spectrogram",
    "values": "relative error",
    "metric": "loss of your metric",
}


def _confusion_chart(scores: OutputScores, label: str, reference: str) -> Chart:
    """Of many classes, those that are mixed up most."""
    changes: Counter[str] = Counter()
    for pair in scores.answer_counts:
        for name in (pair.reference, pair.answer):
            changes[name] += pair.count * (pair.reference != pair.answer)
    shown = {name for name, _ in changes.most_common(_MOST_CLASSES)}
    rows = [
        {"reference": printable(pair.reference), "answer": printable(pair.answer), "count": pair.count}
        for pair in scores.answer_counts
        if {pair.reference, pair.answer} <= shown
    ]
    axis = alt.Axis(labelLimit=LABEL_PIXELS, labelOverlap=False, labelAngle=0 if len(shown) <= _FEW_CLASSES else -30)
    base = new_chart(rows, f"The classes of {label}", height=alt.Step(_CELL_PIXELS)).encode(
        alt.X("answer:N", title=label, axis=axis), alt.Y("reference:N", title=reference)
    )
    shade = alt.Color("count:Q", legend=None, scale=alt.Scale(range=["#dbe8f9", "#7fb0ee"]))
    return base.mark_rect().encode(shade) + base.mark_text(color="black").encode(text="count:Q")


def _spread_chart(series: Series, title: str, axis_title: str) -> Chart | None:
    totals = np.array(series.totals)
    weights = np.array(series.weights or np.ones(len(totals)))
    values = totals[weights > 0] / weights[weights > 0]
    if not len(values):
        return None
    counts, edges = np.histogram(np.sqrt(values) if series.form.startswith("root") else values, _BINS)
    rows = [
        {"from": low, "to": high, "count": count}
        for low, high, count in zip(edges.tolist(), edges[1:].tolist(), counts.tolist(), strict=False)
    ]
    lower_edge = alt.X("from:Q", bin="binned", title=axis_title)
    return new_chart(rows, title).mark_bar().encode(lower_edge, alt.X2("to:Q"), alt.Y("count:Q", title="examples"))


def task_charts(measurement: Measurement, summary: Summary) -> Iterator[Chart | None]:
    """One for each Case that is compared or, without any, for each Case."""
    by_case = measurement.by_case()
    indexes = [comparison.case for comparison in summary.comparisons] or range(len(summary.cases))
    for index in indexes[:MOST_CASES]:
        case = summary.cases[index]
        label = printable(case.label)
        comparison = summary.comparison_of(index)
        for scores in (scores for replicate in by_case[index] for scores in replicate.scores):
            if case.quality is None or scores.output != case.quality.output:
                continue
            if scores.answer_counts:
                yield _confusion_chart(
                    scores, label, printable(summary.cases[comparison.base].label) if comparison else "label"
                )
            elif "rms_error" in scores.series:  # Its rise in one example has no bound, so the loss would show little.
                yield _spread_chart(scores.series["rms_error"], f"The error of {label}, by example", "RMS error")
            elif LOSS in scores.series:
                yield _spread_chart(
                    scores.series[LOSS], f"The loss of {label}, by example", _LOSS_TITLES.get(scores.task, "loss")
                )
            elif scores.series:
                name, series = next(iter(scores.series.items()))
                yield _spread_chart(series, f"{label}, by example", "log perplexity" if series.form == "exp" else name)


def loss_chart(plan: Plan, summary: Summary) -> Chart | None:
    """A dot for each Case, with dashed lines at no loss and at the limit."""
    losses = {printable(case.label): case.quality.loss for case in summary.cases if case.quality and case.quality.loss}
    rows = [
        {
            "name": name,
            **{key: 100 * (loss.value if loss[key] is None else loss[key]) for key in ("value", "low", "high")},
        }
        for name, loss in losses.items()
    ]
    limits = {100 * case.quality.max_loss for case in plan.cases if case.quality and case.quality.max_loss}
    if not rows:
        return None
    return dot_chart(rows, "Loss against the first case", "loss (%)") + dashed_lines([0, *limits]).encode(x="value:Q")


def quality_charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    """For a report on speed."""
    if not any(shows_quality(measurement.plan, summary, comparison) for comparison in summary.comparisons):
        return []
    return [loss_chart(measurement.plan, summary), *task_charts(measurement, summary)]
