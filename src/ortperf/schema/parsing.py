"""Reads option values, typed as text or given as Python objects, and writes them back as text.

Each reader raises a ValueError that says what it wanted.
"""

import json
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import SupportsFloat, SupportsIndex, TypeVar

from ortperf.schema import limits

T = TypeVar("T")
Reader = Callable[[object], T]

_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_NUMBER_WITH_UNIT = re.compile(r"\s*([\d.]+(?:e[-+]?\d+)?)\s*([a-zµ]+)\s*")
_TRUE_WORDS = ("true", "on", "yes", "1")
_FALSE_WORDS = ("false", "off", "no", "0")
_SHAPE_SEPARATOR = re.compile(r"\s*[x,×X]\s*|\s+")


def _as_integer(given: object) -> int:
    try:
        if isinstance(given, str):
            return int(given)
        if isinstance(given, SupportsIndex):
            return operator.index(given)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{given!r} is not a whole number")


def whole(least: int, most: int) -> Reader[int]:
    """A reader of whole numbers within these bounds."""

    def read(given: object) -> int:
        number = _as_integer(given)
        if not least <= number <= most:
            raise ValueError(f"{number} is not between {least} and {most:,}")
        return number

    return read


size = whole(0, limits.DIMENSION)


def _as_float(given: object) -> float:
    try:
        if isinstance(given, str | bytes | SupportsFloat):
            return float(given)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{given!r} is not a number")


def real(given: object) -> float:
    """A finite number of 0 or more."""
    number = _as_float(given)
    if not math.isfinite(number) or number < 0:
        raise ValueError(f"{given!r} is not a finite number of 0 or more")
    return number


def cosine(given: object) -> float:
    number = _as_float(given)
    if not 0 < number <= 1:
        raise ValueError(f"'{given}' is no cosine above 0 and up to 1, such as 0.99")
    return number


def seconds(given: object) -> float:
    """Seconds, or a number with a unit: 500ms, 10s, 2m."""
    with_unit = _NUMBER_WITH_UNIT.fullmatch(given) if isinstance(given, str) else None
    if with_unit and with_unit[2] in _SECONDS_PER_UNIT:
        number = real(with_unit[1]) * _SECONDS_PER_UNIT[with_unit[2]]
    else:
        number = real(given)
    if not 0 < number <= limits.SECONDS:
        raise ValueError(f"{given!r} is not above 0 and at most {limits.SECONDS:,} seconds")
    return number


def rate(given: object) -> float:
    """Requests a second."""
    number = real(given)
    if not limits.SLOWEST_RATE <= number <= limits.RATE:
        raise ValueError(f"{given!r} is not between {limits.SLOWEST_RATE} and {limits.RATE:,} a second")
    return number


def share_or_zero(given: object) -> float:
    """2% or 0.02. A bare 2 is refused, since it could mean either."""
    if isinstance(given, str) and given.strip().endswith("%"):
        return real(given.strip().removesuffix("%")) / 100
    number = real(given)
    if number >= 1:
        raise ValueError(f"write {number:g}% with its sign, or as a fraction such as {number / 100:g}")
    return number


def share(given: object) -> float:
    if (number := share_or_zero(given)) == 0:
        raise ValueError("it must be above 0")
    return number


def switch(given: object) -> bool:
    word = str(given).strip().lower()
    if word not in _TRUE_WORDS + _FALSE_WORDS:
        raise ValueError(f"{given!r} is neither true nor false")
    return word in _TRUE_WORDS


def choice(*words: str) -> Reader[str]:
    """A reader of one of these words, in any letter case."""

    def read(given: object) -> str:
        word = str(given).lower()
        if word not in words:
            raise ValueError(f"{given!r} is not one of {', '.join(words)}")
        return word

    return read


def text(given: object) -> str:
    """Text that can be handed to C. A path becomes its name, and True and False become 1 and 0."""
    if isinstance(given, bool):
        return str(int(given))
    word = os.fsdecode(given) if isinstance(given, os.PathLike | bytes) else str(given)
    if "\0" in word:
        raise ValueError("it holds a NUL character")
    return word


def _shape_words(given: str) -> list[str]:
    inner = given.strip().removeprefix("[").removesuffix("]").removeprefix("(").removesuffix(")").strip()
    return [] if inner in ("", "scalar") else _SHAPE_SEPARATOR.split(inner.removesuffix(","))


def shape(given: object) -> list[int]:
    """1x3x224x224, 1,3 or [1, 3]. A scalar is [] or 'scalar'."""
    axes = _shape_words(given) if isinstance(given, str) else given
    sizes = [size(axis) for axis in axes] if isinstance(axes, Iterable) else [size(axes)]
    if len(sizes) > limits.RANK:
        raise ValueError(f"a shape has at most {limits.RANK} dimensions")
    return sizes


def _without_numpy(given: object) -> object:
    """An array as nested lists, and a NumPy scalar as a Python one."""
    return given.tolist() if hasattr(given, "tolist") else given


def _items(given: object) -> list[object]:
    """The items of a list, or else a lone value as the only one."""
    given = _without_numpy(given)
    return list(given) if isinstance(given, list | tuple | range) else [given]


def several(read_one: Reader[T]) -> Reader[list[T]]:
    """A reader of one value or a list of them."""
    return lambda given: [read_one(item) for item in _items(given)]


def pairs(read_value: Reader[T], names_hold_equals: bool = False) -> Reader[dict[str, T]]:
    """A reader of a dict, or of texts of the form NAME=VALUE. By default it is the value that may hold a '='."""

    def split(entry: str) -> tuple[str, str]:
        name, sign, value = entry.rpartition("=") if names_hold_equals else entry.partition("=")
        if not sign or not name:
            raise ValueError(f"{entry!r} is not of the form NAME=VALUE")
        return name, value

    def read(given: object) -> dict[str, T]:
        entries = given.items() if isinstance(given, Mapping) else map(split, several(text)(given))
        return {text(name): read_value(value) for name, value in entries}

    return read


def _range_spec(given: range) -> str:
    if not given:
        raise ValueError(f"{given!r} is empty")
    low, high = sorted([given[0], given[-1]])
    step = abs(given.step)
    return f"{low}..{high}" if step == 1 else f"{low}..{high}:{step}"


def value_spec(given: object) -> str:
    """What --value takes, also from a Python list, array or range."""
    if isinstance(given, range):
        return _range_spec(given)
    given = _without_numpy(given)
    return json.dumps(given) if isinstance(given, list | tuple) else text(given)


def _varied_values(key: str, values: object) -> list[object]:
    if isinstance(values, range) and values[limits.COMBINATIONS :]:
        raise ValueError(f"{key} has more than {limits.COMBINATIONS:,} values")
    if isinstance(values, str):
        return [value.strip() for value in values.split(",")]
    return _items(values)


def varied(given: object) -> dict[str, list[object]]:
    """What --vary takes: a dict of lists, or texts of the form KEY=a,b,c. The values are read once the key is known."""
    if isinstance(given, Mapping):
        return {str(key): _varied_values(key, values) for key, values in given.items()}
    by_key: dict[str, list[object]] = {}
    for entry in several(str)(given or ()):
        key, _, values = entry.partition("=")
        if key in by_key:
            raise ValueError(f"{key} is given twice. List all its values in one")
        by_key[key] = _varied_values(key, values)
    return by_key


def word(value: object) -> str:
    """A value as its reader takes it from a command line. A float loses no digit."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return "x".join(map(str, value)) or "scalar"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value)


def share_word(value: float) -> str:
    """As a percentage, unless that would change its last digit."""
    percentages = [f"{value * 100:.12g}%", f"{value * 100!r}%"]
    return next((text for text in percentages if share_or_zero(text) == value), word(value))


def varied_word(values: list[object]) -> str:
    return ",".join(map(word, values))
