"""The report on answers: what each Case loses, its figures, its worst examples and the nodes to blame."""

from collections.abc import Iterator

from ortperf.report import phrases
from ortperf.report.document import Chart, Document, Fact, Table
from ortperf.report.quality import detail_tables, has_broken_base, loss_sentence, quality_cells
from ortperf.schema import figures
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.measurement import Measurement
from ortperf.schema.metrics import METRICS
from ortperf.schema.summary import Summary
from ortperf.units import in_words, some_of

_CASES_SIDE_BY_SIDE = 2


def _own_sentence(case: CaseSummary) -> str:
    """Of a Case that is compared with none."""
    if case.error or case.quality is None:
        return f"{case.label} was not judged."
    if case.quality.unjudged:
        return f"{case.label} cannot be judged: {case.quality.unjudged}"
    parts = [
        f"{METRICS[name].label} {figures.with_interval(estimate, figures.FORMATTERS[METRICS[name].unit])}"
        for name, estimate in case.quality.metrics.items()
    ]
    if not parts:
        return f"There is nothing to judge {case.label} by. Give --labels or --metric, or a second model."
    return f"{case.label} has {in_words(parts)}, on {some_of(case.quality.examples, case.quality.of, 'example')}."


def _conclusions(measurement: Measurement, summary: Summary) -> Iterator[str]:
    told = {check.case for check in summary.checks if check.kind == "quality"}
    for comparison in summary.comparisons:
        has_loss_to_tell = not summary.cases[comparison.case].error and not has_broken_base(summary, comparison)
        if has_loss_to_tell and comparison.case not in told:
            yield loss_sentence(measurement.plan, summary, comparison)
    paired = {index for comparison in summary.comparisons for index in (comparison.base, comparison.case)}
    yield from (_own_sentence(case) for index, case in enumerate(summary.cases) if index not in paired)


def _figure_table(summary: Summary) -> list[Table]:
    rows = [{"": case.label, **quality_cells(case)} for case in summary.cases]
    table = Table.of(rows)
    if len(table.columns) == 1:
        return []
    if len(rows) > _CASES_SIDE_BY_SIDE:
        return [table]
    headings, *lines = zip(table.columns, *table.rows, strict=True)
    return [Table(list(headings), list(map(list, lines)))]


def _facts(measurement: Measurement, summary: Summary) -> Iterator[Fact]:
    if quality := next((case.quality for case in reversed(summary.cases) if case.quality), None):
        yield "Task", f"{quality.task}, on {some_of(quality.examples, quality.of, 'example')}"
        yield "Intervals", "95%, for other data like yours. A limit is held to the figure on your data"
    yield from (fact for fact in phrases.setting_facts(measurement, summary) if fact[0] != "Data")


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    detailed = [comparison.case for comparison in summary.comparisons] or list(range(len(summary.cases)))
    return Document(
        "Accuracy",
        conclusions=list(_conclusions(measurement, summary)),
        tables=[*_figure_table(summary), *detail_tables(summary, detailed, roomy)],
        facts=list(_facts(measurement, summary)),
    )


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.quality import loss_chart, task_charts

    return [*task_charts(measurement, summary), loss_chart(measurement.plan, summary)]
