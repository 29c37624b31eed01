"""A latency objective, such as p99<20ms."""

import re
from typing import Any

from msgspec import Struct

from ortperf.schema import readers
from ortperf.schema.units import duration, percentile_name

_LEVELS = {"median": 0.5, "p75": 0.75, "p90": 0.9, "p95": 0.95, "p99": 0.99, "p999": 0.999}


class Objective(Struct, kw_only=True):
    percentile: str  # A field of a summary's `latency_s`.
    level: float
    limit_s: float

    def __str__(self) -> str:
        return f"{percentile_name(self.percentile)}<{duration(self.limit_s).replace(' ', '').replace(',', '')}"


def read_objective(given: Any) -> Objective:
    found = re.fullmatch(r"\s*(median|p[0-9.]+)\s*<=?\s*(.*[a-zµ])\s*", str(given).lower())
    name = found and {"p50": "median", "p99.9": "p999"}.get(found[1], found[1])
    if not found or name not in _LEVELS:
        raise ValueError(
            f"{given!r} is not of the form p99<20ms, with a unit and one of p50, p75, p90, p95, p99, p99.9"
        )
    return Objective(percentile=name, level=_LEVELS[name], limit_s=readers.seconds(found[2]))
