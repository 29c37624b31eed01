"""Numbers as people read them, for findings and reports alike."""

import math
from collections.abc import Sequence

_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))


def figure(number: float, digits: int = 3) -> str:
    """At least `digits` significant digits, without an exponent."""
    if number == 0 or not math.isfinite(number):
        return f"{number:g}"
    magnitude = math.floor(math.log10(abs(float(f"{number:.{digits}g}"))))
    return f"{number:,.{max(0, digits - 1 - magnitude)}f}"


def time_unit(seconds: float) -> tuple[float, str]:
    return next((unit for unit in _TIME_UNITS if seconds >= unit[0] * 0.9995), _TIME_UNITS[-1])


def duration(seconds: float) -> str:
    scale, unit = time_unit(seconds)
    return f"{figure(seconds / scale)} {unit}"


def byte_size(size_bytes: float) -> str:
    for scale, unit in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if size_bytes >= scale:
            return f"{figure(size_bytes / scale)} {unit}"
    return f"{size_bytes:.0f} B"


def percent(share: float) -> str:
    return f"{figure(share * 100, 2)}%"


def margin(half_width: float) -> str:
    """With two or three rounds an interval can be vast, and its size then says nothing."""
    return "±>100%" if half_width > 1 else f"±{percent(max(half_width, 0.001))}"


def known_to(half_width: float | None, rounds: int) -> str:
    """Ends a sentence such as 'The median ...'."""
    if half_width is None:
        return f"has no interval after {plural(rounds, 'round')}"
    if half_width > 1:
        return f"has no useful interval after {plural(rounds, 'round')}"
    return f"is known to {margin(half_width)} after {plural(rounds, 'round')}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def shape_text(shape: Sequence[object] | None) -> str:
    if shape is None:
        return "any shape"
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def shape_range_text(smallest: Sequence[int], largest: Sequence[int]) -> str:
    """Such as '[1, 4..256]'."""
    if len(smallest) != len(largest):
        return f"{shape_text(smallest)}..{shape_text(largest)}"
    axes = [sorted(ends) for ends in zip(smallest, largest, strict=True)]
    return shape_text([low if low == high else f"{low}..{high}" for low, high in axes])


def percentile_name(key: str) -> str:
    return "p99.9" if key == "p999" else key
