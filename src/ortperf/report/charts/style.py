"""What all the charts share."""

from collections.abc import Sequence
from statistics import median
from typing import Any

import altair as alt

from ortperf.units import time_unit

_ACCENT = "#3b7dd8"
_COLOURS = [_ACCENT, "#e8863a", "#3aa675", "#d1495b", "#9467bd", "#8c8c8c", "#d4b106", "#17a2b8"]


def chart(rows: list[dict[str, Any]], title: str, height: Any = 240) -> Any:
    return alt.Chart(alt.InlineData(values=rows), title=title, width=560, height=height)


def time_scale(seconds: Sequence[float]) -> tuple[float, str]:
    return time_unit(median(seconds) if seconds else 1e-3)


def finished(drawn: Any) -> dict[str, Any]:
    spec: dict[str, Any] = drawn.to_dict(validate=False)
    spec["config"] = {
        "view": {"stroke": None},
        "mark": {"color": _ACCENT},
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
    return spec
