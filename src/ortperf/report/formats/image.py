"""Draws charts as image files. Altair and its converter are an extra, and slow to import."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ortperf.errors import MissingExtra, ResultFileError, UsageError

Spec = dict[str, Any]  # A chart in Vega-Lite's JSON.

_PNG_SCALE = 2  # Sharp on a screen of high density.


def require_charts(feature: str) -> None:
    """Raises MissingExtra, which names the feature, unless the [report] extra is installed."""
    if not all(find_spec(package) for package in ("altair", "vl_convert", "jinja2")):
        raise MissingExtra(feature, "report")


def check_plot_path(path: str) -> None:
    if Path(path).suffix.lower() not in (".png", ".svg"):
        raise UsageError(f"--plot writes a .png or an .svg file, not '{path}'.")
    require_charts("--plot")


def svg(spec: Spec) -> str:
    import vl_convert

    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])  # A chart may fetch nothing.


def image(charts: list[Spec], path: str) -> bytes:
    """The first chart, in the format that the path names."""
    import vl_convert

    if not charts:
        raise ResultFileError(f"{path} is not written, since nothing was measured to draw.")
    drawing = svg(charts[0])
    if Path(path).suffix.lower() == ".svg":
        return drawing.encode()
    return vl_convert.svg_to_png(drawing, scale=_PNG_SCALE)
