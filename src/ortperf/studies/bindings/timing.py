"""`ortperf.measure_time`: times a Python statement."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from statistics import fmean
from timeit import Timer
from typing import Any, TypedDict

from ortperf.errors import UsageError

_BATCH_GROWTH = 4  # A batch has at most this many times the calls of the last, whose time may have been a fluke.
_SHORTEST_CALL_S = 1e-9  # A coarse clock can report no time at all.


class Timing(TypedDict):
    """What `measure_time` returns. Times are in seconds."""

    average: float
    deviation: float  # The standard deviation.
    min_exec: float
    max_exec: float
    repeat: int
    number: int
    ttime: float  # The total time.
    context_size: int  # The bytes of the dict itself, without its values.
    warmup_time: float


def timing_of(
    seconds: Sequence[float], number: int, warmup_time: float, context: dict[str, Any], weights: list[int] | None = None
) -> Timing:
    """`seconds` has one time for each repeat of `number` calls."""
    average_s = fmean(seconds, weights)
    return Timing(
        average=average_s,
        deviation=math.sqrt(fmean([(repeat_s - average_s) ** 2 for repeat_s in seconds], weights)),
        min_exec=min(seconds),
        max_exec=max(seconds),
        repeat=len(seconds),
        number=number,
        ttime=math.fsum(seconds),
        context_size=sys.getsizeof(context),
        warmup_time=warmup_time,
    )


def _time_for_duration(timer: Timer, duration_s: float, warmup_time: float, context: dict[str, Any]) -> Timing:
    """Times growing batches, which count as a single repeat of all their calls."""
    batch_calls = []
    per_call_s = []
    calls = 1
    spent_s = 0.0
    while spent_s < duration_s:
        batch_s = timer.timeit(calls)
        batch_calls.append(calls)
        per_call_s.append(batch_s / calls)
        spent_s += batch_s
        calls_left = math.ceil((duration_s - spent_s) / max(per_call_s[-1], _SHORTEST_CALL_S))
        calls = max(1, min(calls * _BATCH_GROWTH, calls_left))
    timing = timing_of(per_call_s, sum(batch_calls), warmup_time, context, weights=batch_calls)
    return {**timing, "repeat": 1, "ttime": spent_s}


def measure_time(
    stmt: str | Callable[[], object],
    context: dict[str, Any] | None = None,
    repeat: int = 10,
    number: int = 50,
    warmup: int = 1,
    div_by_number: bool = True,
    max_time: float | None = None,
) -> Timing:
    """Times `repeat` batches of `number` calls, after `warmup` calls. A string runs with `context` as its globals.

    Times are seconds per call, or per batch without `div_by_number`, and `ttime` is their sum over the repeats. With
    `max_time`, calls go on for about that long instead: `number` is how many were made, and `ttime` their total.
    """
    if not callable(stmt) and not isinstance(stmt, str):
        raise TypeError(f"stmt is a string or a callable, not {type(stmt).__name__}")
    if repeat < 1 or number < 1 or warmup < 0:
        raise UsageError("repeat and number must be at least 1, and warmup at least 0.")
    if max_time is not None and not (div_by_number and 0 < max_time < math.inf):
        raise UsageError("max_time must be above 0, and needs div_by_number.")
    if context is None:
        context = {}
    timer = Timer(stmt, globals=dict(context))
    start_s = time.perf_counter()
    timer.timeit(warmup)
    warmup_time = time.perf_counter() - start_s if warmup else 0.0
    if max_time is not None:
        return _time_for_duration(timer, max_time, warmup_time, context)
    seconds = timer.repeat(repeat, number)
    if div_by_number:
        seconds = [batch_s / number for batch_s in seconds]
    return timing_of(seconds, number, warmup_time, context)
