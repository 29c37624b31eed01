"""The chart of an optimisation: speed against loss."""

import altair as alt

from ortperf.report.charts.style import GUIDE_COLOUR, dashed_lines, new_chart, new_layer
from ortperf.report.document import Chart
from ortperf.report.front import Front, Point
from ortperf.report.text import printable

_LEGEND_LABEL_PIXELS = 280
_LINEAR_BELOW = 0.002  # The axis is logarithmic above this, so that a broken copy does not hide the others.
_TICKS = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
_SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-right"]


def _row(front: Front, point: Point) -> dict[str, object]:
    name = f"use: {point.label}" if point.case == front.best else point.label
    low, high = point.interval
    return {"name": printable(name), "speed": point.speed, "low": low, "high": high, "value": min(point.loss, 1)}


def front_chart(front: Front) -> Chart | None:
    """A point for each candidate. The best lie at the top left, and a ring marks the one to use."""
    if len(front.points) == 1:
        return None
    rows = [_row(front, point) for point in sorted(front.points, key=lambda one: (one.case != front.best, -one.speed))]
    largest = min(1, 1.3 * max(_TICKS[1], front.limit or 0, *(point.loss for point in front.points)))
    title = "1 - cosine" if front.is_of_cosine else "loss"
    loss = alt.X(
        "value:Q",
        title=title if front.limit is None else f"{title} (the dashed line is the limit)",
        scale=alt.Scale(type="symlog", constant=_LINEAR_BELOW, domain=[0, largest], padding=14),
        axis=alt.Axis(
            format="~g" if front.is_of_cosine else ".1~%", values=[tick for tick in _TICKS if tick <= largest]
        ),
    )
    speed = alt.Y("speed:Q", title="times as fast as the original", scale=alt.Scale(zero=False, padding=14))
    legend = alt.Legend(orient="bottom", direction="vertical", title=None, labelLimit=_LEGEND_LABEL_PIXELS)
    points = new_chart(rows, "Speed against loss").encode(loss, speed)
    unbeaten = new_layer([_row(front, point) for point in front.unbeaten]).encode(loss, speed)
    layers = [
        points.mark_rule(color=GUIDE_COLOUR).encode(alt.Y("low:Q", title="times as fast as the original"), y2="high:Q"),
        unbeaten.mark_line(interpolate="step-after", color=GUIDE_COLOUR, strokeWidth=1),
        points.mark_point(filled=True, size=90, opacity=1).encode(
            alt.Color("name:N", sort=None, legend=legend),
            alt.Shape("name:N", sort=None, scale=alt.Scale(range=_SHAPES), legend=legend),
        ),
        new_layer(rows[:1]).mark_point(size=400, color=GUIDE_COLOUR).encode(loss, speed),
    ]
    return alt.layer(*layers, *([] if front.limit is None else [dashed_lines([front.limit]).encode(loss)]))
