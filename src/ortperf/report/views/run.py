"""The one-screen report of one Case."""

import math
from collections.abc import Iterator

from ortperf.report import phrases
from ortperf.report.data_sets import size_table, slowest_sets_table
from ortperf.report.document import Chart, Document, Fact, Sparkline, Table
from ortperf.schema import figures
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.measurement import Measurement
from ortperf.schema.metrics import METRICS, Metric
from ortperf.schema.summary import Summary
from ortperf.units import byte_size, duration, plural

# The report must fit in 24 lines. So the extremes share a line, as do the figures of memory, and CPU time is left out.
_EXTREMES = ("min", "max")
_MEMORY_MOMENTS = {"start_rss_bytes": "at start", "load_rss_bytes": "after load", "peak_rss_bytes": "at peak"}
_ONLY_IN_FILES = ("cpu_per_run_s", "load_cpu_s", "file_bytes", "held_rss_bytes")
_DEVICE_FACTS = [name for name, metric in METRICS.items() if metric.holder == "device" and metric.unit != "seconds"]
_NOT_IN_TABLE = (*_EXTREMES, *_MEMORY_MOMENTS, *_DEVICE_FACTS, *_ONLY_IN_FILES)
_NOTABLE_MEMORY_SHARE = 0.05


def _items_repeat_throughput(case: CaseSummary) -> bool:
    """They do if each run has one item."""
    if case.items_per_s is None or case.throughput_per_s is None:
        return False
    return math.isclose(case.items_per_s.value, case.throughput_per_s.value)


def _table_metrics(case: CaseSummary) -> list[Metric]:
    """Those that the Case has: its latencies, then its rates, then the rest."""
    metrics = [metric for metric in METRICS.values() if metric.of(case) and metric.name not in _NOT_IN_TABLE]
    if _items_repeat_throughput(case):
        metrics.remove(METRICS["items_per_s"])
    return sorted(metrics, key=lambda metric: (not metric.is_latency, metric.unit != "per-second"))


def _metric_table(case: CaseSummary) -> Table:
    rows = []
    for metric in _table_metrics(case):
        estimate = metric.of(case)
        formatter = figures.FORMATTERS[metric.unit]
        rows.append([metric.label, figures.value(estimate, formatter), figures.interval(estimate, formatter)])
    return Table(["", "value", "95% interval"], rows)


def _stage_table(case: CaseSummary) -> list[Table]:
    rows = [
        {
            "stage": stage.label,
            "alone": figures.with_error(stage.alone_s, duration),
            "together": figures.with_error(stage.together_s, duration),
        }
        for stage in case.stages
    ]
    return [Table.of(rows)] if rows else []


def _memory(case: CaseSummary) -> str:
    sizes = [f"{figures.value(METRICS[name].of(case), byte_size)} {when}" for name, when in _MEMORY_MOMENTS.items()]
    held, peak = case.held_rss_bytes, case.peak_rss_bytes
    if held and peak and held.value < (1 - _NOTABLE_MEMORY_SHARE) * peak.value:
        sizes.append(f"{byte_size(held.value)} after the runs")
    text = ", ".join(sizes)
    if case.peak_rss_bytes and case.other_sets_bytes > _NOTABLE_MEMORY_SHARE * case.peak_rss_bytes.value:
        text += f" ({byte_size(case.other_sets_bytes)} of that holds the data sets other than the largest)"
    return text


def _outputs(case: CaseSummary) -> str:
    coverage = f"{case.sets_checked or 0:,} of {case.all_sets:,} data sets"
    if case.outputs == "unchecked":
        return f"searched for NaN and zeros on {coverage}" if case.sets_checked and case.all_sets > 1 else ""
    text = "match the expected ones" if case.outputs == "match" else "DIFFER from the expected ones"
    return f"{text}; checked on {coverage}" if case.sets_checked and case.all_sets > 1 else text


def _case_facts(case: CaseSummary) -> Iterator[Fact]:
    if outputs := _outputs(case):
        yield "Outputs", outputs
    yield "Range", ", ".join(f"{name} {figures.value(METRICS[name].of(case), duration)}" for name in _EXTREMES)
    if case.new_shape_ratio:
        ratio = figures.with_error(case.new_shape_ratio, "{:.2f}x".format)
        yield "New shape", f"its first run takes {ratio} as long as its later ones, and is left out of the latency"
    yield "Memory", _memory(case)


def _conclusion(case: CaseSummary) -> str:
    median = figures.with_error(case.latency_s.median, duration)
    ending = " before the worker failed." if case.error else "."
    return f"Median {median}, from {plural(case.runs, 'run')} in {plural(case.rounds, 'round')}{ending}"


def _load_conclusion(case: CaseSummary) -> str:
    cpu_time = figures.value(case.load_cpu_s, duration)
    return f"Loaded in {figures.value(case.load_s, duration)}, with {cpu_time} of CPU time. No run was asked for."


def _sparkline(case: CaseSummary) -> Sparkline | None:
    if case.histogram is None:
        return None
    edges_s = case.histogram.edges_s
    return Sparkline(duration(edges_s[0]), case.histogram.shares, duration(edges_s[-1]))


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    case = summary.cases[0]  # A run has only one.
    setting_facts = phrases.setting_facts(measurement, summary)
    if case.latency_s.median is None and case.status == "ok":
        return Document(
            case.label, conclusions=[_load_conclusion(case)], facts=[("Memory", _memory(case)), *setting_facts]
        )
    if case.latency_s.median is None:
        return Document(case.label, conclusions=["Nothing was timed."], facts=setting_facts)
    return Document(
        case.label,
        conclusions=[_conclusion(case)],
        tables=[_metric_table(case), *_stage_table(case), *size_table(case), *slowest_sets_table(case)],
        histogram=_sparkline(case),
        facts=[*_case_facts(case), *setting_facts],
    )


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.cases import size_chart
    from ortperf.report.charts.samples import distribution_chart, timeline_chart

    return [size_chart(summary), distribution_chart(summary.cases[0]), timeline_chart(measurement, summary)]
