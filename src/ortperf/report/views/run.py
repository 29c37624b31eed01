"""The one-screen report of one Case."""

import math
from collections.abc import Iterator

from ortperf.report import phrases
from ortperf.report.data_sets import size_table, slowest_sets_table
from ortperf.report.document import Document, Table
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import PERCENTILES, CaseSummary, Summary
from ortperf.units import byte_size, duration, figure, percentile_name, plural

_NOTABLE_MEMORY_SHARE = 0.05


def _has_batches(case: CaseSummary) -> bool:
    """Whether a run does more than one item, so that items a second say something that throughput does not."""
    items, runs = case.items_per_s, case.throughput_per_s
    return bool(items and runs and not math.isclose(items.value, runs.value))


def _memory(case: CaseSummary) -> str:
    sizes = {"at start": case.start_rss_bytes, "after load": case.load_rss_bytes, "at peak": case.peak_rss_bytes}
    text = ", ".join(f"{phrases.value(size, byte_size)} {when}" for when, size in sizes.items())
    if case.peak_rss_bytes and case.other_sets_bytes > _NOTABLE_MEMORY_SHARE * case.peak_rss_bytes.value:
        text += f" ({byte_size(case.other_sets_bytes)} of that holds the data sets other than the largest)"
    return text


def _own_facts(case: CaseSummary) -> Iterator[tuple[str, str]]:
    if case.outputs != "unchecked":
        state = "match the expected ones" if case.outputs == "match" else "DIFFER from the expected ones"
        if case.sets_checked and case.data_sets.count > 1:
            state += f"; checked on {case.sets_checked:,} of {case.data_sets.count:,} data sets"
        yield "Outputs", state
    yield (
        "Range",
        f"min {phrases.value(case.latency_s.min, duration)}, max {phrases.value(case.latency_s.max, duration)}",
    )
    if case.new_shape_ratio:
        ratio = phrases.with_error(case.new_shape_ratio, "{:.2f}x".format)
        yield "New shape", f"its first run takes {ratio} as long as its later ones, and is left out of the latency"
    yield "Memory", _memory(case)


def single_document(measurement: Measurement, summary: Summary) -> Document:
    case = summary.cases[0]
    latency, document = case.latency_s, Document(case.label, facts=phrases.setting_facts(measurement, summary))
    if latency.median is None:
        document.conclusions = ["Failed: nothing was timed."]
        return document
    document.conclusions = [
        f"Median {phrases.with_error(latency.median, duration)}, from {plural(case.runs, 'run')} in "
        f"{plural(case.rounds, 'round')}" + (" before the worker failed." if case.error else ".")
    ]
    figures = [
        *((percentile_name(name), latency[name], duration) for name in ("median", "mean", *PERCENTILES)),
        ("throughput", case.throughput_per_s, lambda rate: f"{figure(rate)}/s"),
        ("items", case.items_per_s if _has_batches(case) else None, lambda rate: f"{figure(rate)}/s"),
        ("load time", case.load_s, duration),
        ("first run", case.first_run_s, duration),
        ("busy cores", case.busy_cores, lambda cores: f"{cores:.2f}"),
    ]
    rows = [[name, phrases.value(each, unit), phrases.interval(each, unit)] for name, each, unit in figures if each]
    document.tables = [Table(["", "value", "95% interval"], rows), *size_table(case), *slowest_sets_table(case)]
    if case.histogram:
        edges = case.histogram.edges_s
        document.histogram = duration(edges[0]), case.histogram.shares, duration(edges[-1])
    document.facts[:0] = _own_facts(case)
    return document
