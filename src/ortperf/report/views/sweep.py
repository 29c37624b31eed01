"""The report of a sweep: a row for each Case."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ortperf.report import phrases
from ortperf.report.document import Document, Table
from ortperf.schema.measurement import Measurement
from ortperf.schema.options import Objective
from ortperf.schema.summary import CaseSummary, Summary
from ortperf.units import byte_size, duration, figure, percentile_name, plural

if TYPE_CHECKING:
    from ortperf.report.charts.style import Chart

_NOTABLE_BATCHING_GAIN = 1.1


def _row(case: CaseSummary, with_items: bool, objective: Objective | None) -> dict[str, str]:
    tail = objective.percentile if objective and objective.percentile != "median" else "p99"
    return {
        "": case.label,
        "median": "failed" if case.error else phrases.with_error(case.latency_s.median, duration),
        percentile_name(tail): phrases.value(case.latency_s[tail], duration),
        "runs/s": phrases.value(case.throughput_per_s, figure),
        "items/s": phrases.value(case.items_per_s, figure) if with_items else "-",
        "cores": phrases.value(case.busy_cores, "{:.1f}".format),
        "memory": phrases.value(case.peak_rss_bytes, byte_size),
        "meets": phrases.objective_outcome(case, objective) if objective else "-",
    }


def case_table(measurement: Measurement, summary: Summary) -> Table:
    """A row for each Case. Items a second are shown only if the batch size varies."""
    batch_sizes = {case.workload.batch for case in measurement.plan.cases} - {None}
    objective = measurement.plan.study.objective if measurement.plan.study.kind == "sweep" else None
    return Table.of([_row(case, len(batch_sizes) > 1, objective) for case in summary.cases])


def _median_and_label(case: CaseSummary) -> str:
    return f"{phrases.value(case.latency_s.median, duration)} ({case.label})"


def _conclusions(summary: Summary, objective: Objective | None) -> Iterator[str]:
    if objective and summary.best is not None:
        yield f"Of those shown to meet {objective}, {summary.cases[summary.best].label} gets the most done."
    elif objective:
        yield f"No case was shown to meet {objective}."
    if summary.batching_gain is not None and summary.batching_gain < _NOTABLE_BATCHING_GAIN:
        yield "Batching gains next to nothing: no larger batch gives over 10% more items a second than the smallest."
    if summary.fastest is not None and summary.slowest is not None:
        fastest = _median_and_label(summary.cases[summary.fastest])
        slowest = _median_and_label(summary.cases[summary.slowest])
        yield f"Median latency runs from {fastest} to {slowest}."
    failed_cases = [case for case in summary.cases if case.status == "failed"]
    if failed_cases:
        yield f"{plural(len(failed_cases), 'case')} gave no result."


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    return Document(
        f"Sweep of {plural(len(summary.cases), 'case')}",
        conclusions=list(_conclusions(summary, measurement.plan.study.objective)),
        tables=[case_table(measurement, summary)],
        facts=phrases.setting_facts(measurement, summary),
    )


def charts(measurement: Measurement, summary: Summary) -> "list[Chart | None]":
    from ortperf.report.charts.cases import sweep_chart

    return [sweep_chart(summary)]
