"""A Document as one HTML file. Charts are drawn here as SVG, so the page has no script and makes no request."""

import re
from collections.abc import Iterable, Sequence
from importlib.resources import files

from ortperf.paths import shortened
from ortperf.report.document import FAILURE_TAGS, Document, Remark, Table
from ortperf.report.formats.image import Spec, require_charts, svg
from ortperf.report.text import printable

_LONGEST_TEXT = 4000  # It keeps the page small, whatever the result holds.
_FLAG = re.compile(r"(?<!\S)(--[a-z][a-z0-9-]{0,24})")
_ROWS_ON_A_SCREEN = 20  # With more, the main chart goes above the tables.
_WIDE_CHARACTERS = 88  # What fits in a line of a table on a wide screen. A wider table is split.
# Each chart is drawn at both widths, in pixels. The page's style shows the one that suits the screen.
_CHART_WIDTHS = {"wide": 720, "narrow": 340}


def _svg_at_width(chart: Spec, width: int) -> str:
    """The width includes the axes. With no background, the chart suits a dark page too."""
    return svg(chart | {"background": None, "autosize": {"type": "fit-x", "contains": "padding"}, "width": width})


def to_html(
    document: Document,
    remarks: Iterable[Remark],
    charts: Sequence[Spec] = (),
    appendix: Sequence[Table] = (),
    command: str = "",
) -> str:
    require_charts("--html")
    import jinja2
    from markupsafe import Markup

    def as_printable(value: object) -> str:
        """Jinja passes every value through this before it escapes it. Only our own markup is left alone."""
        return value if isinstance(value, Markup) else printable(shortened(str(value)[:_LONGEST_TEXT]), lines=True)

    drawings = [
        {screen: Markup(_svg_at_width(chart, width)) for screen, width in _CHART_WIDTHS.items()} for chart in charts
    ]
    environment = jinja2.Environment(autoescape=True, finalize=as_printable, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files("ortperf.report.formats").joinpath("page.html").read_text("utf-8"))
    remarks = list(remarks)
    rows = sum(len(table.rows) for table in document.tables)
    return template.render(
        document=document,
        tables=[part for table in document.tables for part in table.split(_WIDE_CHARACTERS)],
        failures=[(tag, text) for tag, text in remarks if tag in FAILURE_TAGS],
        caveats=[(tag, text) for tag, text in remarks if tag not in FAILURE_TAGS],
        charts=drawings,
        leading_charts=int(document.leads_with_caveats or rows > _ROWS_ON_A_SCREEN),
        appendix=appendix,
        command=command,
        split_at_flags=lambda text: _FLAG.split(text[:_LONGEST_TEXT]),
    )
