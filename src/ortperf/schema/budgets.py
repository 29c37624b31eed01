"""Absolute limits on a figure, such as p99<20ms, and how people write them. An objective is one too."""

import contextlib
import re

from msgspec import Struct

from ortperf.errors import unknown_name
from ortperf.schema import parsing
from ortperf.schema.metrics import BUDGET_METRICS, METRICS, Metric, Unit
from ortperf.units import duration

_OTHER_SPELLINGS = {"p50": "median", "p999": "p99.9", "load_time": "load", "first_token_p50": "first_token"}
_BYTES_PER_UNIT = {
    "b": 1,
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", start=1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", start=1)},
}
_RATE_UNITS = ("", "/s", "/sec", "hz", "rps", "qps", "runs/s", "req/s", "tok/s", "tokens/s")
_TIME_SPELLINGS = {
    "\u03bcs": "us",
    "sec": "s",
    "second": "s",
    "seconds": "s",
    "msec": "ms",
}  # The first has a Greek mu.
_EXAMPLES: dict[Unit, str] = {
    "seconds": "20ms",
    "bytes": "300MB",
    "per-second": "100/s",
    "factor": "0.1",
    "share": "90%",
}
_BUDGET = re.compile(
    r"(?P<name>[^<>]*?)\s*(?P<operator>[<>])=?\s*(?P<number>(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)\s*(?P<unit>[^<>]*)", re.ASCII
)


class Budget(Struct, kw_only=True):
    text: str  # As it was given.
    name: str
    is_upper_limit: bool
    limit: float  # In seconds, bytes or times a second.

    @property
    def metric(self) -> Metric:
        return BUDGET_METRICS[self.name]


class Objective(Struct, kw_only=True):
    """A latency objective, such as p99<20ms."""

    percentile: str  # The name of its metric.
    level: float
    limit_s: float

    @property
    def metric(self) -> Metric:
        return METRICS[self.percentile]

    def __str__(self) -> str:
        limit = duration(self.limit_s).replace(" ", "").replace(",", "")
        return f"{self.metric.budget}<{limit}"

    def as_budget(self) -> Budget:
        return Budget(text=str(self), name=str(self.metric.budget), is_upper_limit=True, limit=self.limit_s)


def _limit(number: str, unit: str, quantity: Unit) -> float | None:
    """None if the unit does not suit. A time or a size needs one."""
    if quantity == "seconds":
        try:
            return parsing.seconds(number + _TIME_SPELLINGS.get(unit, unit)) if unit else None
        except ValueError:
            return None
    if quantity == "share":
        return float(number) / 100 if unit == "%" else float(number) if not unit and float(number) <= 1 else None
    if quantity == "bytes":
        return float(number) * _BYTES_PER_UNIT[unit] if unit in _BYTES_PER_UNIT else None
    return float(number) if unit in (_RATE_UNITS if quantity == "per-second" else ("", "x")) else None


def read_budget(given: object) -> Budget:
    if isinstance(given, Budget):
        return given
    match = _BUDGET.fullmatch(given.strip().lower()) if isinstance(given, str) else None
    if match is None:
        raise ValueError(f"{given!r} is not of the form p99<20ms or throughput>100/s")
    name = re.sub(r"[-\s]+", "_", match["name"])
    name = _OTHER_SPELLINGS.get(name, name)
    if name not in BUDGET_METRICS:
        raise ValueError(str(unknown_name("budget", name, BUDGET_METRICS)).removesuffix("."))
    quantity = BUDGET_METRICS[name].unit
    limit = _limit(match["number"], match["unit"].replace(" ", ""), quantity)
    if limit is None or not 0 < limit < float("inf"):
        raise ValueError(f"{given!r} needs a limit above 0 with a unit that suits it, such as {_EXAMPLES[quantity]}")
    return Budget(text=str(given), name=name, is_upper_limit=match["operator"] == "<", limit=limit)


def read_objective(given: object) -> Objective:
    """An upper limit on a percentile of the latency, or of a generation's tokens."""
    if isinstance(given, Objective):
        return given
    with contextlib.suppress(ValueError):
        budget = read_budget(given)
        if budget.metric.level and budget.is_upper_limit:
            return Objective(percentile=budget.metric.name, level=budget.metric.level, limit_s=budget.limit)
    names = ", ".join(name for name, metric in BUDGET_METRICS.items() if metric.level)
    raise ValueError(f"{given!r} is not of the form p99<20ms, with a unit and one of {names}")


def write_objective(objective: Objective) -> str:
    """In its short form, unless that would round the limit."""
    if read_objective(str(objective)) == objective:
        return str(objective)
    return f"{objective.metric.budget}<{parsing.word(objective.limit_s)}s"
