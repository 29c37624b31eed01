"""Reads option values, typed as text or given as Python objects. Each reader raises ValueError with what it wanted."""

import json
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from ortperf.schema import limits

T = TypeVar("T")
Reader = Callable[[Any], T]


def whole(least: int, most: int) -> Reader[int]:
    def read(given: Any) -> int:
        try:
            number = int(given) if isinstance(given, str) else operator.index(given)
        except (TypeError, ValueError):
            raise ValueError(f"{given!r} is not a whole number") from None
        if not least <= number <= most:
            raise ValueError(f"{number} is not between {least} and {most:,}")
        return number

    return read


def real(given: Any) -> float:
    try:
        number = float(given)
    except (TypeError, ValueError):
        raise ValueError(f"{given!r} is not a number") from None
    if not math.isfinite(number) or number < 0:
        raise ValueError(f"{given!r} is not a finite number of 0 or more")
    return number


def seconds(given: Any) -> float:
    """Seconds, or a number with a unit: 500ms, 10s, 2m."""
    units = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
    with_unit = re.fullmatch(r"\s*([\d.]+(?:e[-+]?\d+)?)\s*([a-zµ]+)\s*", given) if isinstance(given, str) else None
    number = real(with_unit[1]) * units[with_unit[2]] if with_unit and with_unit[2] in units else real(given)
    if not 0 < number <= limits.SECONDS:
        raise ValueError(f"{given!r} is not above 0 and at most {limits.SECONDS:,} seconds")
    return number


def rate(given: Any) -> float:
    if not limits.SLOWEST_RATE <= (number := real(given)) <= limits.RATE:
        raise ValueError(f"{given!r} is not between {limits.SLOWEST_RATE} and {limits.RATE:,} a second")
    return number


def share(given: Any) -> float:
    """2% or 0.02. A bare 2 is refused, since it could mean either."""
    if isinstance(given, str) and given.strip().endswith("%"):
        number = real(given.strip()[:-1]) / 100
    elif (number := real(given)) >= 1:
        raise ValueError(f"write {number:g}% with its sign, or as a fraction such as {number / 100:g}")
    if number == 0:
        raise ValueError("it must be above 0")
    return number


def switch(given: Any) -> bool:
    word = str(given).strip().lower()
    if word not in ("true", "on", "yes", "1", "false", "off", "no", "0"):
        raise ValueError(f"{given!r} is neither true nor false")
    return word in ("true", "on", "yes", "1")


def choice(*words: str) -> Reader[str]:
    def read(given: Any) -> str:
        if str(given).lower() not in words:
            raise ValueError(f"{given!r} is not one of {', '.join(words)}")
        return str(given).lower()

    return read


def text(given: Any) -> str:
    if isinstance(given, bool):
        return str(int(given))
    word = os.fsdecode(given) if isinstance(given, os.PathLike | bytes) else str(given)
    if "\0" in word:
        raise ValueError("it holds a NUL character")
    return word


size = whole(0, limits.DIMENSION)


def shape(given: Any) -> list[int]:
    """1x3x224x224, 1,3 or [1, 3]. A scalar is [] or 'scalar'."""
    if isinstance(given, str):
        inner = given.strip().removeprefix("[").removesuffix("]").removeprefix("(").removesuffix(")").strip()
        given = [] if inner in ("", "scalar") else re.split(r"\s*[x,×X]\s*|\s+", inner.removesuffix(","))
    sizes = [size(each) for each in (given if isinstance(given, Iterable) else [given])]
    if len(sizes) > limits.RANK:
        raise ValueError(f"a shape has at most {limits.RANK} dimensions")
    return sizes


def pairs(read_value: Reader[T], names_hold_equals: bool = False) -> Reader[dict[str, T]]:
    """A dict, or texts of the form NAME=VALUE."""

    def split(entry: Any) -> tuple[str, str]:
        name, sign, value = (text(entry).rpartition if names_hold_equals else text(entry).partition)("=")
        if not sign or not name:
            raise ValueError(f"{entry!r} is not of the form NAME=VALUE")
        return name, value

    def read(given: Any) -> dict[str, T]:
        entries = given.items() if isinstance(given, Mapping) else map(split, several(text)(given))
        return {text(name): read_value(value) for name, value in entries}

    return read


def several(read_one: Reader[T]) -> Reader[list[T]]:
    def read(given: Any) -> list[T]:
        given = given.tolist() if hasattr(given, "tolist") else given
        return [read_one(each) for each in (given if isinstance(given, list | tuple | range) else [given])]

    return read


def value_spec(given: Any) -> str:
    """What --value takes, also from a Python list, array or range."""
    if isinstance(given, range):
        return f"{given.start}..{given.stop - 1}"
    given = given.tolist() if hasattr(given, "tolist") else given
    return json.dumps(given) if isinstance(given, list | tuple) else text(given)
