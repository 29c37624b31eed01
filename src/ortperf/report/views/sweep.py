"""The report of a sweep: a row for each Case."""

from ortperf.report import phrases
from ortperf.report.document import Document, Table
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary
from ortperf.units import byte_size, duration, figure, plural


def case_table(measurement: Measurement, summary: Summary) -> Table:
    batches = len({case.workload.batch for case in measurement.plan.cases} - {None}) > 1
    rows = [
        {
            "": case.label,
            "median": "failed" if case.error else phrases.with_error(case.latency_s.median, duration),
            "p99": phrases.value(case.latency_s.p99, duration),
            "runs/s": phrases.value(case.throughput_per_s, figure),
            "items/s": phrases.value(case.items_per_s, figure) if batches else "-",
            "cores": phrases.value(case.busy_cores, "{:.1f}".format),
            "memory": phrases.value(case.peak_rss_bytes, byte_size),
        }
        for case in summary.cases
    ]
    return Table.of(rows)


def sweep_document(measurement: Measurement, summary: Summary) -> Document:
    measured = [
        (case.latency_s.median.value, case.label) for case in summary.cases if case.latency_s.median and not case.error
    ]
    document = Document(
        f"Sweep of {plural(len(summary.cases), 'case')}", facts=phrases.setting_facts(measurement, summary)
    )
    if len(measured) > 1:
        ends = (f"{duration(seconds)} ({label})" for seconds, label in (min(measured), max(measured)))
        document.conclusions.append(f"Median latency runs from {' to '.join(ends)}.")
    if failed := len(summary.cases) - len(measured):
        document.conclusions.append(f"{plural(failed, 'case')} gave no result.")
    document.tables = [case_table(measurement, summary)]
    return document
