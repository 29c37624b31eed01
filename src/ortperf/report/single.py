"""The one-screen report of one Case."""

from ortperf.report import wording
from ortperf.report.document import Document, Table
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import PERCENTILES, Summary
from ortperf.schema.units import byte_size, duration, figure, percentile_name, plural


def single_document(measurement: Measurement, summary: Summary) -> Document:
    case = summary.cases[0]
    latency, document = case.latency_s, Document(case.label, facts=wording.setting_facts(measurement, summary))
    if latency.median is None:
        document.conclusions = ["Failed: nothing was timed."]
        return document
    document.conclusions = [
        f"Median {wording.with_error(latency.median, duration)}, from {plural(case.runs, 'run')} in "
        f"{plural(case.rounds, 'round')}" + (" before the worker failed." if case.error else ".")
    ]
    figures = [
        *((percentile_name(name), latency[name], duration) for name in ("median", "mean", *PERCENTILES)),
        ("throughput", case.throughput_per_s, lambda rate: f"{figure(rate)}/s"),
        ("load time", case.load_s, duration),
        ("first run", case.first_run_s, duration),
        ("busy cores", case.busy_cores, lambda cores: f"{cores:.2f}"),
    ]
    rows = [[name, wording.value(each, unit), wording.interval(each, unit)] for name, each, unit in figures if each]
    document.tables = [Table(["", "value", "95% interval"], rows)]
    if case.histogram:
        edges = case.histogram.edges_s
        document.histogram = duration(edges[0]), case.histogram.shares, duration(edges[-1])
    memory = {"at start": case.start_rss_bytes, "after load": case.load_rss_bytes, "at peak": case.peak_rss_bytes}
    document.facts[:0] = [
        ("Range", f"min {wording.value(latency.min, duration)}, max {wording.value(latency.max, duration)}"),
        ("Memory", ", ".join(f"{wording.value(size, byte_size)} {when}" for when, size in memory.items())),
    ]
    if case.outputs != "unchecked":
        document.facts.insert(
            0, ("Outputs", "match the expected ones" if case.outputs == "match" else "DIFFER from the expected ones")
        )
    return document
