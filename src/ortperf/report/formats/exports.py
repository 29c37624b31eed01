"""A Summary in the formats of the services that track benchmarks over time."""

import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Measurement
from ortperf.schema.metrics import METRICS, Metric
from ortperf.schema.plan import OLD_VERSION
from ortperf.schema.summary import Summary

_BENCHER_SCALES = {"seconds": 1e9}  # Its times are in nanoseconds.
_GITHUB_UNITS = {"seconds": ("ms", 1e3), "bytes": ("MB", 1e-6)}


class _Figure(NamedTuple):
    benchmark: str  # It is the same from one day to the next.
    metric: Metric
    estimate: Estimate


def _figures(measurement: Measurement, summary: Summary) -> Iterator[_Figure]:
    """An earlier version of a model, which a suite compares with, is not today's figure."""
    for planned, case in zip(measurement.plan.cases, summary.cases, strict=False):
        if planned.is_main and not case.error and planned.role != OLD_VERSION:
            for metric in METRICS.values():
                if metric.export and (estimate := metric.of(case)):
                    yield _Figure(case.benchmark or case.key, metric, estimate)


def _measures(measurement: Measurement, summary: Summary) -> dict[str, dict[str | None, dict[str, float]]]:
    """By benchmark, as Bencher names the numbers of each."""
    benchmarks: dict[str, dict[str | None, dict[str, float]]] = {}
    for benchmark, metric, estimate in _figures(measurement, summary):
        numbers = {"value": estimate.value, "lower_value": estimate.low, "upper_value": estimate.high}
        scale = _BENCHER_SCALES.get(metric.unit, 1)
        entry = {key: scale * number for key, number in numbers.items() if number is not None}
        benchmarks.setdefault(benchmark, {})[metric.export] = entry
    return benchmarks


def to_bencher(measurement: Measurement, summary: Summary) -> str:
    """Bencher Metric Format, version 0."""
    return json.dumps(_measures(measurement, summary), indent=1) + "\n"


def to_bencher_v1(measurement: Measurement, summary: Summary) -> str:
    """Version 1. A benchmark's name holds its settings already, so it has one entry and no parameters."""
    benchmarks = {name: [{"measures": measures}] for name, measures in _measures(measurement, summary).items()}
    return json.dumps(benchmarks, indent=1) + "\n"


def to_github(measurement: Measurement, summary: Summary) -> str:
    """github-action-benchmark's customSmallerIsBetter, so the rates are left out."""
    entries = []
    for benchmark, metric, estimate in _figures(measurement, summary):
        if metric.better == "lower":
            unit, scale = _GITHUB_UNITS[metric.unit]
            entry = {"name": f"{benchmark} {metric.export}", "unit": unit, "value": scale * estimate.value}
            if estimate.low is not None and estimate.high is not None:
                entry["range"] = f"± {scale * (estimate.high - estimate.low) / 2:.3g}"
            entries.append(entry)
    return json.dumps(entries, indent=1) + "\n"


EXPORTS: dict[str, Callable[[Measurement, Summary], str]] = {
    "bencher": to_bencher,
    "bencher-v1": to_bencher_v1,
    "github": to_github,
}
