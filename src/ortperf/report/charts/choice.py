"""Chooses the charts that suit a result. The first is the one that --plot draws."""

from typing import Any

from ortperf.report.charts import cases, samples
from ortperf.report.charts.style import finished
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary

_BY_KIND = {
    "run": [cases.size_chart, samples.distribution, samples.timeline],
    "compare": [cases.ratio_chart, cases.size_chart, samples.distribution, samples.timeline],
    "sweep": [cases.sweep_chart],
    "tune": [cases.ratio_chart, cases.sweep_chart],
    "load": [cases.load_chart, samples.timeline],
    "profile": [samples.operator_bars],
}


def charts_for(measurement: Measurement, summary: Summary) -> list[dict[str, Any]]:
    if not any(case.runs for case in summary.cases):
        return []
    drawn = (make(measurement, summary) for make in _BY_KIND.get(measurement.plan.study.kind, ()))
    return [finished(each) for each in drawn if each is not None]
