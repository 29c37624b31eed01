"""The log-log chart of `ortperf bindings`."""

from typing import Any

import altair as alt

from ortperf.report.bindings import Rows


def binding_chart(rows: Rows) -> Any:
    values = [{"binding": row["name"], "side": row["dim"], "us": row["median"] * 1e6} for row in rows]
    chart = alt.Chart(alt.InlineData(values=values), title="Time per call", width=560, height=320)
    title = "microseconds per call"
    if not rows or rows[0]["dim"] is None:
        return chart.mark_bar().encode(
            alt.X("us:Q", title=title), alt.Y("binding:N", sort=None, title=None, axis=alt.Axis(labelLimit=260))
        )
    return chart.mark_line(point=True).encode(
        alt.X("side:Q", scale=alt.Scale(type="log"), title="side of the square input"),
        alt.Y("us:Q", scale=alt.Scale(type="log"), title=title),
        alt.Color("binding:N", sort=None, title=None, legend=alt.Legend(labelLimit=260)),
    )
