"""Draws charts as image files. Altair and its converter are an extra, and slow to import."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ortperf.errors import MissingExtra, UsageError

Spec = dict[str, Any]


def require_charts(feature: str) -> None:
    if not all(find_spec(package) for package in ("altair", "vl_convert", "jinja2")):
        raise MissingExtra(feature, "report")


def check_plot_path(path: str) -> None:
    if Path(path).suffix.lower() not in (".png", ".svg"):
        raise UsageError(f"--plot writes a .png or an .svg file, not '{path}'.")
    require_charts("--plot")


def image(spec: Spec, path: str) -> bytes:
    import vl_convert

    if Path(path).suffix.lower() == ".svg":
        return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()
    return vl_convert.vegalite_to_png(spec, scale=2, allowed_base_urls=[])
