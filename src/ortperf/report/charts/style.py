"""What all the charts share. Users' text goes into a chart only as data or as a title, never as an expression."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from statistics import median
from typing import NamedTuple

import altair as alt

from ortperf.report.document import Chart
from ortperf.report.formats.image import Spec
from ortperf.schema.estimate import Estimate
from ortperf.units import time_unit

Row = Mapping[str, object]

GUIDE_COLOUR = "#888"  # Visible on a light page and on a dark one.
LABEL_PIXELS = 180  # A longer label is cut short.
MOST_CASES = 4  # More cannot be told apart in one chart.

_WIDTH_PIXELS = 560
_ACCENT = "#3b7dd8"
_COLOURS = [_ACCENT, "#e8863a", "#3aa675", "#d1495b", "#9467bd", "#8c8c8c", "#d4b106", "#17a2b8"]
_THEME = {
    "aria": False,  # Vega-Lite would put the titles into an expression, where their backslashes are escapes again.
    "view": {"stroke": None},
    "mark": {"color": _ACCENT},
    "rule": {"color": _ACCENT},
    "range": {"category": _COLOURS},
    "title": {"anchor": "start", "fontSize": 14, "offset": 10},
    "axis": {
        "labelFontSize": 11,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "tickCount": 6,
        "labelOverlap": True,
        "labelSeparation": 8,
        "gridColor": "#8883",
        "domainColor": "#8888",
        "tickColor": "#8888",
    },
    "axisBand": {"labelOverlap": False},
    "legend": {"labelFontSize": 12},
}


class TimeUnit(NamedTuple):
    seconds: float  # The length of one unit.
    name: str

    @property
    def latency_title(self) -> str:
        return f"latency ({self.name})"


def unit_for(times_s: Sequence[float]) -> TimeUnit:
    """The unit that suits the middle one of the times, or milliseconds if there are none."""
    return TimeUnit(*time_unit(median(times_s) if times_s else 1e-3))


def new_chart(rows: Sequence[Row], title: str, height: int | alt.Step = 240) -> Chart:
    return alt.Chart(alt.InlineData(values=list(rows)), title=title, width=_WIDTH_PIXELS, height=height)


def new_layer(rows: Sequence[Row]) -> Chart:
    """A chart with no title or size, to add to another."""
    return alt.Chart(alt.InlineData(values=list(rows)))


def estimate_fields(estimate: Estimate, unit: float = 1.0) -> dict[str, float]:
    """An estimate with no interval has both bounds at its value."""
    return {
        "value": estimate.value / unit,
        "low": (estimate.low or estimate.value) / unit,
        "high": (estimate.high or estimate.value) / unit,
    }


def dashed_lines(values: Sequence[float]) -> Chart:
    """The caller encodes "value" on the axis that the lines cross."""
    return new_layer([{"value": value} for value in values]).mark_rule(strokeDash=[5, 4], color=GUIDE_COLOUR)


def colour_by_name(with_legend: bool, label_pixels: int = LABEL_PIXELS) -> alt.Color:
    """A colour for each value of the rows' "name", in the order in which they come."""
    legend = alt.Legend(orient="bottom", direction="vertical", title=None, labelLimit=label_pixels)
    return alt.Color("name:N", sort=None, legend=legend if with_legend else None)


def finished(chart: Chart) -> Spec:
    """The chart's Vega-Lite specification, in ortperf's theme."""
    spec: Spec = chart.to_dict(validate=False)
    spec["config"] = deepcopy(_THEME)  # Callers may change what they are given.
    return spec
