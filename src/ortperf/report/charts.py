"""Chooses the charts that suit a result. The first is the one that --plot draws."""

from typing import Any

from ortperf.report import curves
from ortperf.report.charting import finished
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary


def charts_for(measurement: Measurement, summary: Summary) -> list[dict[str, Any]]:
    kind = measurement.plan.study.kind
    makers = [
        curves.load_chart if kind == "load" else curves.ratio_chart if summary.comparisons else curves.sweep_chart
    ]
    return [finished(make(measurement, summary)) for make in makers]
