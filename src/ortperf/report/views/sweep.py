"""The report of a sweep: a row for each Case."""

from collections.abc import Iterator

from ortperf.report import phrases
from ortperf.report.document import Chart, Document, Table
from ortperf.schema import figures
from ortperf.schema.budgets import Objective
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary
from ortperf.units import byte_size, duration, figure, percentile_name, plural

_NOTABLE_BATCHING_GAIN = 1.1


def _row(case: CaseSummary, with_items: bool, objective: Objective | None) -> dict[str, str]:
    tail = objective.percentile if objective and objective.percentile != "median" else "p99"
    return {
        "meets": phrases.objective_outcome(case, objective) if objective else "-",
        "median": "failed" if case.error else figures.with_error(case.latency_s.median, duration),
        percentile_name(tail): figures.value(case.latency_s[tail], duration),
        "runs/s": figures.value(case.throughput_per_s, figure),
        "items/s": figures.value(case.items_per_s, figure) if with_items else "-",
        "cores": figures.value(case.busy_cores, "{:.1f}".format),
        "memory": figures.value(case.peak_rss_bytes, byte_size),
    }


def _name_cells(summary: Summary) -> list[list[str]]:
    """The headings, and then each Case's model and settings. Cases with unlike settings have only their labels."""
    keys = list(summary.cases[0].settings)
    if not keys or any(list(case.settings) != keys for case in summary.cases):
        return [[""], *([case.label] for case in summary.cases)]
    models = [phrases.label_without(case, keys) for case in summary.cases]
    values = [[str(case.settings[key]) for key in keys] for case in summary.cases]
    if not any(models):
        return [keys, *values]
    return [["model", *keys], *([model, *cells] for model, cells in zip(models, values, strict=True))]


def _batch_varies(measurement: Measurement) -> bool:
    return len({case.workload.batch for case in measurement.plan.cases} - {None}) > 1


def case_table(measurement: Measurement, summary: Summary, objective: Objective | None = None) -> Table:
    """A row for each Case, and a column for each setting. Items a second are shown only if the batch size varies."""
    numbers = Table.of([_row(case, _batch_varies(measurement), objective) for case in summary.cases])
    headings, *names = _name_cells(summary)
    rows = [[*name, *cells] for name, cells in zip(names, numbers.rows, strict=True)]
    return Table(
        [*headings, *numbers.columns], rows, text_columns=tuple(range(len(headings))), key_columns=len(headings)
    )


def _fastest_sentence(fastest: CaseSummary, as_fast: list[int]) -> str:
    sentence = f"{fastest.label} has the lowest median, {figures.value(fastest.latency_s.median, duration)}."
    return f"{sentence} {plural(len(as_fast), 'other case')} may be as fast." if as_fast else sentence


def _throughput_sentence(case: CaseSummary, as_productive: list[int], with_items: bool) -> str:
    rate = case.items_per_s if with_items and case.items_per_s else case.throughput_per_s
    unit = "items" if rate is case.items_per_s else "runs"
    sentence = f"{case.label} gives the most {unit} a second, {figures.with_error(rate, figure)}."
    return f"{sentence} {plural(len(as_productive), 'other case')} may give as many." if as_productive else sentence


def _conclusions(measurement: Measurement, summary: Summary) -> Iterator[str]:
    if summary.fastest is not None and not measurement.plan.study.objective:
        yield _fastest_sentence(summary.cases[summary.fastest], summary.as_fast)
        productive = summary.most_productive
        if productive is not None and productive != summary.fastest and productive not in summary.as_fast:
            yield _throughput_sentence(summary.cases[productive], summary.as_productive, _batch_varies(measurement))
    if effect := summary.largest_effect:
        yield f"{effect.key} matters most: it changes the median by a factor of {figure(effect.factor)}."
    if summary.batching_gain_high is not None and summary.batching_gain_high < _NOTABLE_BATCHING_GAIN:
        yield "Batching gains next to nothing: no larger batch gives over 10% more items a second than the smallest."
    elif summary.batching_gain is not None and summary.batching_gain < _NOTABLE_BATCHING_GAIN:
        yield "Batching showed no gain of over 10%, but the intervals are too wide to rule one out."
    failed_cases = [case for case in summary.cases if case.status == "failed"]
    if failed_cases:
        yield f"{plural(len(failed_cases), 'case')} gave no result."


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    return Document(
        f"Sweep of {plural(len(summary.cases), 'case')}",
        conclusions=list(_conclusions(measurement, summary)),
        tables=[case_table(measurement, summary, measurement.plan.study.objective)],
        facts=phrases.setting_facts(measurement, summary),
    )


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.cases import sweep_chart, throughput_chart

    return [sweep_chart(summary), throughput_chart(summary, _batch_varies(measurement))]
