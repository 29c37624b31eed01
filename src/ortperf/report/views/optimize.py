"""The report of an optimisation: what to use, the candidates, and what a looser limit would buy."""

import math
from collections import defaultdict
from collections.abc import Iterator

from ortperf.report import phrases
from ortperf.report.document import Chart, Document, Fact, Table
from ortperf.report.front import Front, speed_interval
from ortperf.report.quality import detail_tables
from ortperf.report.views.compare import disagreement_sentences, same_top_choices
from ortperf.schema import figures
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.comparison import Comparison
from ortperf.schema.figures import change, span
from ortperf.schema.measurement import Measurement
from ortperf.schema.optimisation import SearchRecord
from ortperf.schema.plan import Study
from ortperf.schema.summary import Summary
from ortperf.units import byte_size, duration, figure, in_words, plural

_FILES_LISTED = 3


def _speed(comparison: Comparison | None) -> str:
    """Above 1 is faster."""
    ratio = comparison.ratio if comparison else None
    if ratio is None:
        return ""
    interval = speed_interval(ratio)
    bounds = f"{interval[0]:.2f} to {interval[1]:.2f}" if interval else "too few runs"
    return f"{1 / ratio.value:.2f}x ({bounds})"


def _wrappable(label: str) -> str:
    return label.replace("+", " + ")


def _row(measurement: Measurement, summary: Summary, index: int) -> dict[str, str]:
    case = summary.cases[index]
    comparison = summary.comparison_of(index)
    cosine = comparison.cosine if comparison else None
    time = figures.value(case.latency_s.median, duration)
    loss = case.quality.loss if case.quality else None
    shows_cosine = measurement.plan.study.min_cosine is not None or not any(one.quality for one in summary.cases)
    cells = {
        "cosine": "unchecked" if comparison and comparison.unchecked else "" if cosine is None else f"{cosine:.4f}",
        "top-1": same_top_choices(comparison) if comparison and not loss else "",
    }
    return {
        "": _wrappable(case.label),
        "speed": "failed" if case.error else _speed(comparison) if comparison else time,
        "loss": "" if not loss else figures.value(loss, figures.share) if case.lossy else "none",
        **(cells if shows_cosine else {}),
        "load": figures.value(case.load_s, duration),
        "memory": figures.value(case.peak_rss_bytes, byte_size),
        "size": "-" if case.error else byte_size(measurement.plan.cases[index].size_bytes),
    }


def _in_order_of_speed(summary: Summary) -> list[int]:
    """The original, and then the candidates from the fastest down."""
    ratios = {comparison.case: comparison.ratio.value for comparison in summary.comparisons if comparison.ratio}
    return [0, *sorted(range(1, len(summary.cases)), key=lambda index: ratios.get(index, math.inf))]


def _generation_row(case: CaseSummary) -> dict[str, str]:
    made = case.generation
    return {
        "": _wrappable(case.label),
        "first token": figures.with_error(made.first_token_s if made else None, duration),
        "one user/s": figures.with_error(made.tokens_per_s if made else None, figure),
    }


def _front_table(front: Front) -> Iterator[Table]:
    rows = [
        {"": _wrappable(point.label), front.option: front.limit_for(point), "speed": f"{point.speed:.2f}x"}
        for point in front.beyond_limit
    ]
    if rows:
        yield Table.of(rows, "What a looser limit may buy" if front.limit is not None else "What a limit may buy")


def _trial_table(search: SearchRecord) -> Iterator[Table]:
    rows = [
        {
            "": _wrappable(trial.label),
            "loss": "" if trial.loss is None else figures.share(trial.loss),
            "cosine": "" if trial.cosine is None else f"{trial.cosine:.4f}",
            "within the margin": "failed" if trial.error else "yes" if trial.holds else "no",
        }
        for trial in search.trials
    ]
    if rows:
        yield Table.of(rows, "The steps of the search, on the data for choosing")


def _gain(confirmation: Comparison) -> str:
    assert confirmation.ratio
    first_token = confirmation.metrics.get("first_token_s")
    has_quicker_start = first_token is not None and first_token.verdict == "faster"
    start = f"its first token is {change(first_token.ratio)}" if has_quicker_start and first_token.ratio else ""  # type: ignore[union-attr]
    if confirmation.verdict == "faster":
        return ", and ".join(filter(None, [f"it is {change(confirmation.ratio)} than the original", start]))
    if not start and confirmation.load_ratio:
        start = f"it loads {change(confirmation.load_ratio)}"
    return f"{start}, and it runs about as fast ({span(confirmation.ratio)})"


def _answer_sentences(measurement: Measurement, summary: Summary, confirmation: Comparison) -> Iterator[str]:
    case = summary.cases[confirmation.case]
    if not case.lossy:
        is_compared = confirmation.cosine is not None and not confirmation.output_mismatch
        yield from ["Its outputs are the original's, up to rounding."] if is_compared else []
    elif case.quality and case.quality.loss:
        unseen = " The search never saw those." if measurement.plan.study.search.split else ""
        generated = " These inputs are generated." if measurement.plan.cases[0].workload.generated else ""
        yield f"It {figures.loss_clause(case.quality)}.{unseen}{generated}"
    else:
        yield from disagreement_sentences(measurement, confirmation)
    if case.lossy and measurement.plan.study.min_cosine is not None and confirmation.cosine is not None:
        checked = plural(confirmation.sets_checked or 0, "data set")
        yield f"Its lowest cosine is {confirmation.cosine:.4f}, over {checked}."


def _fastest_ruled_out(study: Study, summary: Summary, front: Front) -> Iterator[str]:
    """The user may want to lift the rule, unless the opening has told of it."""
    best = summary.comparison_of(summary.best) if summary.best else None
    bar = best.ratio.value if best and best.ratio else 1
    ahead = {
        comparison.case: comparison.ratio.value
        for comparison in summary.comparisons
        if summary.cases[comparison.case].obstacle and comparison.ratio and (comparison.ratio.high or bar) < bar
    }
    index = min(ahead, key=ahead.__getitem__, default=None)
    if index is None or (summary.search and summary.search.case == index):
        return
    case = summary.cases[index]
    sentence = f"{case.label} is {1 / ahead[index]:.2f}x as fast as the original, but is ruled out ({case.obstacle})."
    yield f"{sentence} {study.search.data_shortage}" if front.lacks_data(index) else sentence


def _saved_sentence(study: Study) -> str:
    if not study.written:
        return "It is not saved." if study.errors or study.interrupted else "To keep it, give --output FILE."
    names = study.written_beside
    if len(names) > _FILES_LISTED + 1:
        names = [*names[:_FILES_LISTED], f"{len(names) - _FILES_LISTED} more files"]
    return f"It is saved as {study.written}{f', with {in_words(names)}' if names else ''}."


def _conclusions(measurement: Measurement, summary: Summary, front: Front) -> Iterator[str]:
    """The opening tells of a search that is undecided, or has failed."""
    study = measurement.plan.study
    search = summary.search
    assert search
    if summary.best and summary.confirmation:
        yield f"Use {summary.cases[summary.best].label}: {_gain(summary.confirmation)}, confirmed in fresh processes."
        yield from filter(None, [" ".join(_answer_sentences(measurement, summary, summary.confirmation))])
        yield _saved_sentence(study)
    elif search.outcome == "pass":
        yield "Keep the original: no allowed remedy is clearly better. No file was written."
    elif summary.outcome == "incomplete":
        yield f"Not confirmed: {search.message} No file was written."
    else:
        yield "No file was written."
    yield from _fastest_ruled_out(study, summary, front)


def _search_facts(search: SearchRecord) -> Iterator[Fact]:
    if split := search.split:
        parts = f"{split.calibrating:,} data sets calibrate, {split.choosing:,} choose and {split.confirming:,} confirm"
        yield (
            "Split",
            f"{parts}. A row that was confirmed has the figures of that. The others have those of the choice.",
        )
    for quantiser, reason in search.stop_reasons.items():
        steps = sum(quantiser in trial.label for trial in search.trials)
        yield "Search", f"{quantiser} stopped after {plural(steps, 'step')}: {reason}."
    if search.not_applicable:
        yield "No effect", f"{', '.join(dict.fromkeys(search.not_applicable))} does not apply to this model."


def _facts(measurement: Measurement, summary: Summary) -> Iterator[Fact]:
    if operators := summary.cases[0].operators:
        yield "Time", ", ".join(f"{operator.op_type} {operator.share:.0%}" for operator in operators[:3])
    labels_by_obstacle = defaultdict(list)
    for comparison in summary.comparisons:
        case = summary.cases[comparison.case]
        if case.obstacle and comparison.ratio and comparison.ratio.value < 1:
            labels_by_obstacle[case.obstacle].append(case.label)
    for obstacle, labels in labels_by_obstacle.items():
        yield "Ruled out", f"{', '.join(labels)} ({obstacle})"
    yield from _search_facts(measurement.plan.study.search)
    if quality := next((case.quality for case in summary.cases[1:] if case.quality and case.lossy), None):
        yield "Loss", f"Of the task '{quality.task}', in '{quality.output}'. --task names another."
    yield from phrases.setting_facts(measurement, summary)


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    front = Front(measurement.plan, summary)
    report = Document(
        f"Optimising {measurement.plan.cases[0].model.source}",
        conclusions=list(_conclusions(measurement, summary, front)),
        tables=[Table.of([_row(measurement, summary, index) for index in _in_order_of_speed(summary)])],
        facts=list(_facts(measurement, summary)),
        leads_with_caveats=True,
    )
    if summary.cases[0].generation:
        report.tables.append(Table.of([_generation_row(case) for case in summary.cases if not case.error]))
    report.tables += _front_table(front)
    if roomy:
        is_lossy = summary.best and summary.cases[summary.best].lossy
        report.tables += detail_tables(summary, [summary.best] if summary.best and is_lossy else [], roomy)
        report.tables += _trial_table(measurement.plan.study.search)
    if summary.best and (recipe := measurement.plan.cases[summary.best].recipe):
        report.code = [("Python", recipe.program)]
    return report


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.front import front_chart

    return [front_chart(Front(measurement.plan, summary))]
