"""The report of an optimisation: what to use, and one table of the candidates."""

import math
from collections import defaultdict
from collections.abc import Iterator

from ortperf.report import phrases
from ortperf.report.document import Chart, Document, Fact, Table
from ortperf.report.views.compare import disagreement_sentences, same_top_choices
from ortperf.schema import figures
from ortperf.schema.figures import change, span
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Study
from ortperf.schema.summary import CaseSummary, Comparison, Summary
from ortperf.units import byte_size, duration, figure, in_words

_WIDEST_INTERVAL = 10  # Bounds that are this many times apart say nothing.
_COSINE_STEPS = 1000  # A suggested --min-cosine is rounded down to three decimals.
_COSINE_CAVEAT = "The cosine is the lowest of any output against the original's. It is not accuracy on your task."
_TOP1_MEANING = "Top-1 counts the predictions whose highest score is in the same place as the original's."


def _speed(comparison: Comparison | None) -> str:
    """Above 1 is faster."""
    ratio = comparison.ratio if comparison else None
    if ratio is None:
        return ""
    if not ratio.low or not ratio.high or ratio.high > _WIDEST_INTERVAL * ratio.low:
        return f"{1 / ratio.value:.2f}x (too few runs)"
    return f"{1 / ratio.value:.2f}x ({1 / ratio.high:.2f} to {1 / ratio.low:.2f})"


def _row(measurement: Measurement, summary: Summary, index: int) -> dict[str, str]:
    case = summary.cases[index]
    comparison = summary.comparison_of(index)
    cosine = comparison.cosine if comparison else None
    time = figures.value(case.latency_s.median, duration)
    return {
        "": case.label.replace("+", " + "),  # So that a narrow table can wrap it.
        "speed": "failed" if case.error else _speed(comparison) if comparison else time,
        "load": figures.value(case.load_s, duration),
        "memory": figures.value(case.peak_rss_bytes, byte_size),
        "size": "-" if case.error else byte_size(measurement.plan.cases[index].size_bytes),
        "cosine": "unchecked" if comparison and comparison.unchecked else "" if cosine is None else f"{cosine:.4f}",
        "top-1": same_top_choices(comparison) if comparison else "",
    }


def _in_order_of_speed(summary: Summary) -> list[int]:
    """The original, and then the candidates from the fastest down."""
    ratios = {comparison.case: comparison.ratio.value for comparison in summary.comparisons if comparison.ratio}
    return [0, *sorted(range(1, len(summary.cases)), key=lambda index: ratios.get(index, math.inf))]


def _generation_row(case: CaseSummary) -> dict[str, str]:
    made = case.generation
    return {
        "": case.label,
        "first token": figures.with_error(made.first_token_s if made else None, duration),
        "decode/s": figures.with_error(made.tokens_per_s if made else None, figure),
    }


def _gain(confirmation: Comparison) -> str:
    assert confirmation.ratio
    if confirmation.verdict == "faster" or not confirmation.load_ratio:
        return f"it is {change(confirmation.ratio)} than the original"
    return f"it loads {change(confirmation.load_ratio)}, and runs about as fast ({span(confirmation.ratio)})"


def _cosine_needed(comparison: Comparison | None, min_cosine: float | None) -> str:
    """Empty unless the --min-cosine that was given stands in the way."""
    cosine = comparison.cosine if comparison else None
    if cosine is None or min_cosine is None or not 0 < cosine < min_cosine:
        return ""
    return f" It needs --min-cosine {math.floor(cosine * _COSINE_STEPS) / _COSINE_STEPS:g} or lower."


def _fastest_ruled_out(summary: Summary, min_cosine: float | None) -> Iterator[str]:
    """The user may want to lift the rule."""
    best = summary.comparison_of(summary.best) if summary.best else None
    bar = best.ratio.value if best and best.ratio else 1
    ahead = {
        comparison.case: comparison.ratio.value
        for comparison in summary.comparisons
        if summary.cases[comparison.case].obstacle and comparison.ratio and (comparison.ratio.high or bar) < bar
    }
    if ahead:
        index = min(ahead, key=ahead.__getitem__)
        case = summary.cases[index]
        yield (
            f"{case.label} is {1 / ahead[index]:.2f}x as fast as the original, but is ruled out ({case.obstacle})."
            + _cosine_needed(summary.comparison_of(index), min_cosine)
        )


def _saved_sentence(study: Study) -> str:
    if not study.written:
        return "It is not saved." if study.errors or study.interrupted else "To keep it, give --output FILE."
    beside = f", with {in_words(study.written_beside)}" if study.written_beside else ""
    return f"It is saved as {study.written}{beside}."


def _conclusions(measurement: Measurement, summary: Summary) -> Iterator[str]:
    """The opening tells of a search that is undecided, or has failed."""
    study = measurement.plan.study
    search = summary.search
    assert search
    if summary.best and summary.confirmation:
        yield f"Use {summary.cases[summary.best].label}: {_gain(summary.confirmation)}, confirmed in fresh processes."
        if screening := summary.comparison_of(summary.best):
            yield from disagreement_sentences(measurement, screening)
        yield _saved_sentence(study)
    elif search.outcome == "pass":
        yield "Keep the original: no allowed remedy is clearly better. No file was written."
    elif summary.outcome == "incomplete":
        yield f"Not confirmed: {search.message} No file was written."
    else:
        yield "No file was written."
    yield from _fastest_ruled_out(summary, study.min_cosine)


def _error_sentences(summary: Summary) -> Iterator[str]:
    """What the table's columns of error mean, and how much data they rest on."""
    if all(comparison.cosine is None for comparison in summary.comparisons):
        return
    yield _COSINE_CAVEAT
    if any(comparison.top1_agreement is not None for comparison in summary.comparisons):
        yield _TOP1_MEANING
    checked = [comparison.sets_checked for comparison in summary.comparisons if comparison.sets_checked]
    sets = summary.cases[0].all_sets
    if not checked or sets == 1:
        return
    coverage = f"Checked on {min(checked):,} of the table's {sets:,} data sets"
    if summary.best and summary.confirmation and summary.confirmation.sets_checked:
        extent = "all" if summary.confirmation.checked_all else "a sample of"
        coverage += f", and the winner on {extent} {summary.confirmation.sets_checked:,} when it was confirmed"
    yield f"{coverage}."


def _facts(measurement: Measurement, summary: Summary) -> Iterator[Fact]:
    if operators := summary.cases[0].operators:
        yield "Time", ", ".join(f"{operator.op_type} {operator.share:.0%}" for operator in operators[:3])
    if summary.best and summary.confirmation:
        yield "Speed", "The table is the first measurement. The opening sentence is the second, which confirmed it."
    labels_by_obstacle = defaultdict(list)
    for comparison in summary.comparisons:
        case = summary.cases[comparison.case]
        if case.obstacle and comparison.ratio and comparison.ratio.value < 1:
            labels_by_obstacle[case.obstacle].append(case.label)
    for obstacle, labels in labels_by_obstacle.items():
        yield "Ruled out", f"{', '.join(labels)} ({obstacle})"
    if error := " ".join(_error_sentences(summary)):
        yield "Error", error
    yield from phrases.setting_facts(measurement, summary)


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    report = Document(
        f"Optimising {measurement.plan.cases[0].model.source}",
        conclusions=list(_conclusions(measurement, summary)),
        tables=[Table.of([_row(measurement, summary, index) for index in _in_order_of_speed(summary)])],
        facts=list(_facts(measurement, summary)),
    )
    if summary.cases[0].generation:
        report.tables.append(Table.of([_generation_row(case) for case in summary.cases if not case.error]))
    if summary.best and (recipe := measurement.plan.cases[summary.best].recipe):
        report.code = [("Python", recipe.program)]
    return report


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.cases import speed_and_error_chart
    from ortperf.report.charts.dots import ratio_chart

    return [speed_and_error_chart(summary), ratio_chart(summary, None) if summary.comparisons else None]
