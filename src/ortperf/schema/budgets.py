"""Absolute limits on a figure, such as p99<20ms, and how people write them."""

import re
from typing import Literal

from msgspec import Struct

from ortperf.errors import unknown_name
from ortperf.schema import parsing

Quantity = Literal["seconds", "bytes", "per-second", "factor"]

# What each name measures.
QUANTITIES: dict[str, Quantity] = {
    **dict.fromkeys(("median", "mean", "p75", "p90", "p95", "p99", "p99.9", "load", "first_run"), "seconds"),
    **dict.fromkeys(("peak_memory", "device_memory", "file_size"), "bytes"),
    "throughput": "per-second",
    "first_token": "seconds",
    "tokens_per_s": "per-second",
    "real_time_factor": "factor",
}
_METRIC_NAMES = {
    "p99.9": "p999",
    "load": "load_s",
    "first_run": "first_run_s",
    "peak_memory": "peak_rss_bytes",
    "device_memory": "memory_bytes",
    "throughput": "throughput_per_s",
    "first_token": "first_token_s",
}
_OTHER_SPELLINGS = {"p50": "median", "p999": "p99.9", "load_time": "load"}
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
_EXAMPLES: dict[Quantity, str] = {"seconds": "20ms", "bytes": "300MB", "per-second": "100/s", "factor": "0.1"}
_BUDGET = re.compile(
    r"(?P<name>[^<>]*?)\s*(?P<operator>[<>])=?\s*(?P<number>(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)\s*(?P<unit>[^<>]*)", re.ASCII
)


class Budget(Struct, kw_only=True):
    text: str  # As it was given.
    name: str
    is_upper_limit: bool
    limit: float  # In seconds, bytes or times a second.

    @property
    def metric(self) -> str:
        """Its row in the table of metrics. The file's size and the real-time factor have none."""
        return _METRIC_NAMES.get(self.name, self.name)


def _limit(number: str, unit: str, quantity: Quantity) -> float | None:
    """None if the unit does not suit. A time or a size needs one."""
    if quantity == "seconds":
        try:
            return parsing.seconds(number + _TIME_SPELLINGS.get(unit, unit)) if unit else None
        except ValueError:
            return None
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
    if name not in QUANTITIES:
        raise ValueError(str(unknown_name("budget", name, QUANTITIES)).removesuffix("."))
    quantity = QUANTITIES[name]
    limit = _limit(match["number"], match["unit"].replace(" ", ""), quantity)
    if limit is None or not 0 < limit < float("inf"):
        raise ValueError(f"{given!r} needs a limit above 0 with a unit that suits it, such as {_EXAMPLES[quantity]}")
    return Budget(text=str(given), name=name, is_upper_limit=match["operator"] == "<", limit=limit)
