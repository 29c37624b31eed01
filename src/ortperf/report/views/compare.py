"""The report of a comparison: a plain sentence for each Case, and one table."""

import math
from collections.abc import Iterator

from ortperf.report import phrases
from ortperf.report.data_sets import compared_size_table
from ortperf.report.document import Chart, Document, Fact, Table, any_filled
from ortperf.report.quality import has_other_answers, quality_cells, shows_quality, with_answers
from ortperf.schema import figures
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.comparison import Comparison
from ortperf.schema.estimate import Estimate
from ortperf.schema.figures import change, span
from ortperf.schema.measurement import Measurement
from ortperf.schema.metrics import METRICS, Metric
from ortperf.schema.summary import Summary
from ortperf.units import byte_size, duration, percent, some_of

_CASES_SIDE_BY_SIDE = 3
_NOTABLE_RATIO = 1.2  # Load time, first run and memory join the sentence if they are shown to differ by this much.
_NOTABLE_AGREEMENT = 0.99  # A Case that picks the same top class less often than this is said to, beside its speed.

_NOTABLE_ERROR = 0.01  # Of an output's largest value.
_ERROR_NAMES = {"max_abs_error": "largest error", "cosine": "lowest cosine"}


def latency_sentence(comparison: Comparison, summary: Summary) -> str:
    case = summary.cases[comparison.case].label
    base = summary.cases[comparison.base].label
    if comparison.ratio is None:
        return f"{case} cannot be compared with {base}: one of them failed."
    if comparison.verdict in ("faster", "slower"):
        text = f"{case} is {change(comparison.ratio)} than {base}"
    elif comparison.verdict == "same":
        text = f"{case} is as fast as {base} ({span(comparison.ratio)})"
    else:
        text = f"It is unclear whether {case} differs from {base} in latency ({span(comparison.ratio)})"
    if comparison.sets_compared:
        text += f", timed on {some_of(comparison.sets_compared, summary.cases[comparison.base].all_sets, 'data set')}"
    if not comparison.paired:
        text += ", on unpaired evidence"
    if comparison.different_work:
        text += ", but on different inputs"
    return f"{text}."


def _other_top_choice(measurement: Measurement, comparison: Comparison, least_agreement: float) -> str | None:
    """A high cosine can hide different answers. On generated inputs, the answers mean nothing."""
    workload = measurement.plan.cases[comparison.base].workload
    agreement = comparison.top1_agreement
    if agreement is None or agreement >= least_agreement or (workload.generated and not workload.generation):
        return None
    choice, occasion = ("token", "step") if workload.generation else ("class", "prediction")
    rows = comparison.top1_rows or 0
    share = f" ({percent(1 - agreement)})" if agreement else ""
    return f"picks another top {choice} in {some_of(round(rows * (1 - agreement)), rows, occasion)}{share}"


def disagreement_sentences(measurement: Measurement, comparison: Comparison) -> Iterator[str]:
    if comparison.gives_non_finite:
        yield f"It gives {comparison.output_mismatch}."
    elif other_choice := _other_top_choice(measurement, comparison, _NOTABLE_AGREEMENT):
        yield f"It {other_choice}."


def answer_change(measurement: Measurement, comparison: Comparison) -> str | None:
    """How the answers differ, if they do by more than rounding. It follows a colon."""
    if comparison.output_mismatch:
        return comparison.output_mismatch
    if other_choice := _other_top_choice(measurement, comparison, least_agreement=1):
        return f"it {other_choice}"
    if (comparison.max_scaled_error or 0) > _NOTABLE_ERROR:
        return f"an output differs by up to {percent(comparison.max_scaled_error or 0)} of its largest value"
    return None


def _other_compared_metrics() -> list[Metric]:
    """The metrics besides latency that have a ratio, such as load time."""
    return [metric for metric in METRICS.values() if metric.ratio_field and not metric.is_latency]


def _is_notable(ratio: Estimate) -> bool:
    if not ratio.low or not ratio.high:
        return False
    return ratio.low > _NOTABLE_RATIO or ratio.high < 1 / _NOTABLE_RATIO


def _further_sentences(comparison: Comparison) -> Iterator[str]:
    if blamed := comparison.set_to_blame:
        yield (
            f"{blamed.name} accounts for {blamed.share:.0%} of the added time: "
            f"it takes {duration(blamed.case_s)}, against {duration(blamed.base_s)}."
        )
    for metric in _other_compared_metrics():
        ratio = metric.ratio_in(comparison)
        if ratio and _is_notable(ratio):
            yield f"Its {metric.label} is {change(ratio, 'lower', 'higher')}."


def _verdict(summary: Summary, index: int) -> str:
    if summary.cases[index].error:
        return "failed"
    if comparison := summary.comparison_of(index):
        return comparison.verdict if comparison.ratio else "-"
    return "base" if any(other.base == index for other in summary.comparisons) else "no partner"


def _metric_cells(case: CaseSummary, comparison: Comparison) -> dict[str, str]:
    """The ratios of the latencies other than the median, and the values of the other compared metrics."""
    cells = {}
    for metric in METRICS.values():
        if metric.is_latency and metric.ratio_field == "metrics":
            is_compared = metric.name in comparison.metrics
            ratio = figures.with_error(metric.ratio_in(comparison), "{:.3f}".format)
            cells[f"ratio of {metric.label}s"] = ratio if is_compared else ""
    for metric in _other_compared_metrics():
        # Memory hardly varies between rounds, so its error would only be clutter.
        phrase = figures.value if metric.unit == "bytes" else figures.with_error
        cells[metric.label] = phrase(metric.of(case), figures.FORMATTERS[metric.unit])
    return cells


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def same_top_choices(comparison: Comparison) -> str:
    """As a count, since 100% of a handful says little."""
    rows = comparison.top1_rows
    if comparison.top1_agreement is None or not rows:
        return ""
    same = round(comparison.top1_agreement * rows)
    return "the only one" if same == rows == 1 else f"{same:,} of {rows:,}"


def _gives_memory_back(summary: Summary) -> bool:
    """Whether some Case holds much less after its runs than at its peak."""
    memories = [(case.held_rss_bytes, case.peak_rss_bytes) for case in summary.cases]
    return any(held and peak and peak.value > _NOTABLE_RATIO * held.value for held, peak in memories)


def _case_cells(measurement: Measurement, summary: Summary, index: int) -> dict[str, str]:
    """What the table says of one Case, by heading."""
    case = summary.cases[index]
    comparison = summary.comparison_of(index) or Comparison(base=index, case=index, ratio=None, verdict="unclear")
    shows_answers = any(
        shows_quality(measurement.plan, summary, one) for one in summary.comparisons if index in (one.base, one.case)
    )
    answers = quality_cells(case, with_intervals=False)
    if comparison.top1_rows:  # A row of its own counts them.
        answers["agreement"] = ""
    outputs = "" if case.outputs == "unchecked" else case.outputs
    return {
        "median": figures.with_error(case.latency_s.median, duration),
        "ratio": f"{comparison.ratio.value:.3f}" if comparison.ratio else "",
        f"{phrases.confidence(summary)} interval": figures.interval(comparison.ratio, "{:.3f}".format),
        "verdict": _verdict(summary, index),
        **{name: cell if shows_answers else "" for name, cell in answers.items()},
        **_metric_cells(case, comparison),
        "memory held": figures.value(case.held_rss_bytes, byte_size) if _gives_memory_back(summary) else "",
        "file size": byte_size(measurement.plan.cases[index].size_bytes),
        "max abs error": "infinite" if comparison.gives_non_finite else _number(comparison.max_abs_error, ".3g"),
        "error / largest value": percent(comparison.max_scaled_error) if comparison.max_scaled_error else "",
        "cosine": _number(comparison.cosine, ".6f"),
        "top-1 agreement": same_top_choices(comparison),
        "outputs": comparison.output_mismatch or outputs,
    }


def comparison_table(measurement: Measurement, summary: Summary, indexes: list[int]) -> Table:
    """A few Cases get a column each, and more get a row each. A figure that none of them has is left out."""
    by_case = [_case_cells(measurement, summary, index) for index in indexes]
    labels = [summary.cases[index].label for index in indexes]
    names = [name for name in by_case[0] if any_filled(cells[name] for cells in by_case)]
    if len(indexes) <= _CASES_SIDE_BY_SIDE:
        return Table(["", *labels], [[name, *(cells[name] for cells in by_case)] for name in names])
    rows = [[label, *(cells[name] for name in names)] for label, cells in zip(labels, by_case, strict=True)]
    return Table(["", *names], rows)


def _output_phrases(comparison: Comparison, case: CaseSummary) -> Iterator[str]:
    """How many data sets the errors rest on, and where the worst ones are."""
    if comparison.sets_checked is not None and case.all_sets > 1:
        yield f"checked on {comparison.sets_checked:,} of {case.all_sets:,} data sets"
    if not comparison.max_abs_error:
        return
    for field, name in _ERROR_NAMES.items():
        if place := comparison.error_places.get(field):
            data_set = f" of {place.data_set}" if place.data_set else ""
            yield f"{name} in '{place.output}'{data_set}"


def _contradicts_medians(comparison: Comparison, summary: Summary) -> bool:
    """Whether a reader who divides the table's two medians lands outside the ratio's interval."""
    base = summary.cases[comparison.base].latency_s.median
    case = summary.cases[comparison.case].latency_s.median
    ratio = comparison.ratio
    if not (base and base.value and case and ratio and ratio.low and ratio.high):
        return False
    return not ratio.low <= case.value / base.value <= ratio.high


def _ratio_facts(summary: Summary) -> Iterator[Fact]:
    """Why the ratio is not one median divided by the other."""
    if any(comparison.sets_compared for comparison in summary.comparisons):
        yield "Ratio", "Of the time for one pass over the data sets, so long inputs count for more than in a median."
    elif any(comparison.paired and _contradicts_medians(comparison, summary) for comparison in summary.comparisons):
        yield "Ratio", "Of runs made side by side. Trust it over the two medians, which noise on the machine moves."


def _facts(measurement: Measurement, summary: Summary) -> Iterator[Fact]:
    yield from _ratio_facts(summary)
    for comparison in summary.comparisons[:_CASES_SIDE_BY_SIDE]:
        case = summary.cases[comparison.case]
        if text := "; ".join(_output_phrases(comparison, case)):
            yield "Outputs", f"{case.label}: {text}" if len(summary.comparisons) > 1 else text
    rounds = [case.rounds for case in summary.cases]
    yield "Rounds", f"{min(rounds)} to {max(rounds)}" if min(rounds) < max(rounds) else str(rounds[0])
    yield from phrases.setting_facts(measurement, summary)


def _best_first(comparisons: list[Comparison]) -> list[Comparison]:
    return sorted(comparisons, key=lambda comparison: comparison.ratio.value if comparison.ratio else math.inf)


def _base_wins(summary: Summary) -> list[str]:
    """Among several Cases, the sentences about the slower ones would not lead with the winner."""
    bases = {comparison.base for comparison in summary.comparisons}
    all_slower = all(comparison.verdict == "slower" for comparison in summary.comparisons)
    if len(summary.comparisons) > 1 and len(bases) == 1 and all_slower:
        return [f"{summary.cases[bases.pop()].label} is the fastest."]
    return []


def _disagreement_without_loss(measurement: Measurement, summary: Summary, comparison: Comparison) -> Iterator[str]:
    """A loss tells the same, but NaN is worth its place."""
    if comparison.gives_non_finite or not has_other_answers(summary, comparison.case):
        yield from disagreement_sentences(measurement, comparison)


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    conclusions = _base_wins(summary)
    for comparison in _best_first(summary.comparisons):
        conclusions.append(latency_sentence(comparison, summary))
        if further := [*_disagreement_without_loss(measurement, summary, comparison), *_further_sentences(comparison)]:
            conclusions.append(" ".join(further))
    tables = [comparison_table(measurement, summary, list(range(len(summary.cases))))]
    if len(summary.cases) <= _CASES_SIDE_BY_SIDE:
        tables += compared_size_table(summary.cases)
    report = Document("Comparison", conclusions, tables, facts=list(_facts(measurement, summary)))
    return with_answers(report, measurement.plan, summary, roomy)


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.cases import size_chart
    from ortperf.report.charts.dots import ratio_chart
    from ortperf.report.charts.quality import quality_charts
    from ortperf.report.charts.samples import cumulative_chart, timeline_chart

    return [
        ratio_chart(summary, measurement.plan.study.fail_above),
        *quality_charts(measurement, summary),
        size_chart(summary),
        cumulative_chart(summary),
        timeline_chart(measurement, summary),
    ]
