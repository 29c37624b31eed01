"""Chooses the charts that suit a result. The first is the one that --plot draws."""

from typing import Any

from ortperf.report import curves, samples_charts
from ortperf.report.charting import finished
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary

_BY_KIND = {
    "run": [curves.size_chart, samples_charts.distribution, samples_charts.timeline],
    "compare": [curves.ratio_chart, curves.size_chart, samples_charts.distribution, samples_charts.timeline],
    "sweep": [curves.sweep_chart],
    "tune": [curves.ratio_chart, curves.sweep_chart],
    "load": [curves.load_chart, samples_charts.timeline],
    "profile": [samples_charts.operator_bars],
}


def charts_for(measurement: Measurement, summary: Summary) -> list[dict[str, Any]]:
    if not any(case.runs for case in summary.cases):
        return []
    drawn = (make(measurement, summary) for make in _BY_KIND.get(measurement.plan.study.kind, ()))
    return [finished(each) for each in drawn if each is not None]
