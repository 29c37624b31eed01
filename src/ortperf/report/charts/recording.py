"""Where a recorded program's time goes."""

from collections.abc import Mapping

import altair as alt

from ortperf.report.charts.style import LABEL_PIXELS, colour_by_name, new_chart
from ortperf.report.document import Chart
from ortperf.report.text import printable

_BAR_PIXELS = 18


def time_chart(seconds_by_run: Mapping[str, Mapping[str, float]]) -> Chart:
    """A bar for each part of each run."""
    rows = [
        {"name": run, "part": printable(part), "seconds": seconds}
        for run, parts in seconds_by_run.items()
        for part, seconds in parts.items()
    ]
    return (
        new_chart(rows, "Where the time goes", height=alt.Step(_BAR_PIXELS))
        .mark_bar()
        .encode(
            alt.X("seconds:Q"),
            alt.Y("part:N", sort=None, title=None, axis=alt.Axis(labelLimit=LABEL_PIXELS)),
            alt.YOffset("name:N", sort=None),
            colour_by_name(with_legend=len(seconds_by_run) > 1),
        )
    )
