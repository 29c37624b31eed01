"""Numbers and names as people read them, for findings and reports alike."""

import math
import re
from collections.abc import Iterable, Sequence

_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
_BYTE_UNITS = ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
_ROUNDS_TO_ONE = 0.9995  # At three digits. So 999.6 us is shown as 1.00 ms, not as 1,000 us.
_NARROWEST_MARGIN = 0.001  # No timing repeats more closely than this.
_LEAST_FAMILY = 3
WIDEST_MARGIN = 1.0  # With two or three rounds an interval can be vast, and its size then says nothing.


def figure(number: float, digits: int = 3) -> str:
    """A number rounded to `digits` significant digits, and no exponent."""
    if number == 0 or not math.isfinite(number):
        return f"{number:g}"
    rounded = float(f"{number:.{digits}g}")  # Rounding can add a digit: 9.996 becomes 10.0.
    exponent = math.floor(math.log10(abs(rounded)))
    decimals = max(0, digits - 1 - exponent)
    return f"{rounded:,.{decimals}f}"


def time_unit(seconds: float) -> tuple[float, str]:
    """The unit in which to show a time: its length in seconds, and its symbol."""
    for unit_s, symbol in _TIME_UNITS:
        if seconds >= unit_s * _ROUNDS_TO_ONE:
            return unit_s, symbol
    return _TIME_UNITS[-1]


def duration(seconds: float) -> str:
    """Such as '1.25 ms'."""
    unit_s, symbol = time_unit(seconds)
    return f"{figure(seconds / unit_s)} {symbol}"


def byte_size(size_bytes: float) -> str:
    """Such as '12.5 MB', in decimal units."""
    for unit_bytes, symbol in _BYTE_UNITS:
        if size_bytes >= unit_bytes:
            return f"{figure(size_bytes / unit_bytes)} {symbol}"
    return f"{size_bytes:.0f} B"


def percent(share: float) -> str:
    """'2.5%' for 0.025."""
    return f"{figure(share * 100, digits=2 if share < 1 else 3)}%"


def given_percent(share: float) -> str:
    """A user's own limit, such as '12.5%', which must not be rounded."""
    return f"{share * 100:g}%"


def margin(half_width: float) -> str:
    """'±2.5%' for an interval whose half width is 0.025 of its estimate."""
    return f"±{percent(max(half_width, _NARROWEST_MARGIN))}"


def precision_text(half_width: float | None, rounds: int) -> str:
    """Says how precise an estimate is. It ends a sentence such as 'The median ...'."""
    after_rounds = f"after {plural(rounds, 'round')}"
    if half_width is None:
        return f"has no interval {after_rounds}"
    if half_width > WIDEST_MARGIN:
        return f"has no useful interval {after_rounds}"
    return f"is known to {margin(half_width)} {after_rounds}"


def plural(count: int, noun: str) -> str:
    """Such as '1 run' or '1,000 runs'."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def some_of(count: int, total: int, noun: str) -> str:
    """Such as '3 of 400 data sets', 'all 400 data sets' or 'the only data set'."""
    if count < total:
        return f"{count:,} of {plural(total, noun)}"
    return f"the only {noun}" if total == 1 else f"all {plural(total, noun)}"


def in_words(items: Sequence[str], conjunction: str = "and") -> str:
    """Such as 'a, b and c'."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def listed(names: Sequence[str], most: int = 8) -> str:
    """As `in_words`, with a count in place of those beyond the first few."""
    more = [f"{len(names) - most:,} more"] if len(names) > most else []
    return in_words([*names[:most], *more])


def shape_text(shape: Sequence[object] | None) -> str:
    """Such as '[batch, 3, ?]'."""
    if shape is None:
        return "any shape"
    sizes = ["?" if size is None else str(size) for size in shape]
    return f"[{', '.join(sizes)}]"


def shape_range_text(smallest: Sequence[int], largest: Sequence[int]) -> str:
    """Such as '[1, 4..256]'."""
    if len(smallest) != len(largest):
        return f"{shape_text(smallest)}..{shape_text(largest)}"
    axes = []
    for sizes in zip(smallest, largest, strict=True):
        low, high = sorted(sizes)
        axes.append(str(low) if low == high else f"{low}..{high}")
    return shape_text(axes)


def percentile_name(key: str) -> str:
    """The name that people read, for a percentile's field name."""
    return "p99.9" if key == "p999" else key


def families(names: Iterable[str]) -> dict[str, list[str]]:
    """Groups names that differ only in their numbers, under a pattern such as 'past.*.key'.

    A name with few such relatives stands for itself. An axis in brackets is not one of those numbers.
    """
    by_pattern: dict[str, list[str]] = {}
    for name in names:
        by_pattern.setdefault(re.sub(r"\d+(?!\d*\]$)", "*", name), []).append(name)
    groups: dict[str, list[str]] = {}
    for pattern, members in by_pattern.items():
        groups |= {pattern: members} if len(members) >= _LEAST_FAMILY else {name: [name] for name in members}
    return groups
