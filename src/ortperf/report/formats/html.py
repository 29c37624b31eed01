"""A Document as one HTML file. Charts are drawn here as SVG, so the page has no script and makes no request."""

from collections.abc import Iterable, Sequence
from importlib.resources import files

from ortperf.report.document import Document, Table, printable
from ortperf.report.formats.image import Spec, require_charts, svg

_MOST_ROWS = 400
_WIDTHS = {"wide": 720, "narrow": 340}


def to_html(
    document: Document,
    remarks: Iterable[tuple[str, str]],
    charts: Sequence[Spec] = (),
    appendix: Sequence[Table] = (),
    command: str = "",
) -> str:
    require_charts("--html")
    import jinja2
    from markupsafe import Markup

    def clean(value: object) -> object:
        return value if isinstance(value, Markup) else printable(str(value)[:4000], lines=True)

    environment = jinja2.Environment(autoescape=True, finalize=clean, trim_blocks=True, lstrip_blocks=True)
    fitted = {"background": None, "autosize": {"type": "fit-x", "contains": "padding"}}
    drawn = [
        {name: Markup(svg(spec | fitted | {"width": width})) for name, width in _WIDTHS.items()} for spec in charts
    ]
    template = environment.from_string(files("ortperf.report.formats").joinpath("page.html").read_text("utf-8"))
    return template.render(
        document=document, remarks=list(remarks), charts=drawn, appendix=appendix, command=command, most_rows=_MOST_ROWS
    )
