"""`ortperf.measure_time`: times a Python statement."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from timeit import Timer
from typing import Any, TypedDict

from ortperf.errors import UsageError


class Timing(TypedDict):
    average: float
    deviation: float
    min_exec: float
    max_exec: float
    repeat: int
    number: int
    ttime: float
    context_size: int
    warmup_time: float


def timing_of(seconds: Sequence[float], number: int, warmup_time: float, context: dict[str, Any]) -> Timing:
    """From one figure for each repeat."""
    average = math.fsum(seconds) / len(seconds)
    return Timing(
        average=average,
        deviation=math.sqrt(math.fsum((each - average) ** 2 for each in seconds) / len(seconds)),
        min_exec=min(seconds),
        max_exec=max(seconds),
        repeat=len(seconds),
        number=number,
        ttime=math.fsum(seconds),
        context_size=sys.getsizeof(context),
        warmup_time=warmup_time,
    )


def _time_for(timer: Timer, max_time: float, warmup_time: float, context: dict[str, Any]) -> Timing:
    """Growing batches, which count as a single repeat of all their calls."""
    batches, number, spent = list[tuple[int, float]](), 1, 0.0
    while spent < max_time:
        took = timer.timeit(number)
        batches.append((number, took / number))
        spent += took
        number = max(1, min(number * 4, math.ceil((max_time - spent) / max(took / number, 1e-9))))
    calls = sum(count for count, _ in batches)
    timing = timing_of([each for _, each in batches], calls, warmup_time, context)
    spread = math.fsum(count * (each - spent / calls) ** 2 for count, each in batches) / calls
    timing.update({"average": spent / calls, "deviation": math.sqrt(spread), "repeat": 1, "ttime": spent})
    return timing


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
    context = {} if context is None else context
    timer = Timer(stmt, globals=dict(context))
    start = time.perf_counter()
    timer.timeit(warmup)
    warmup_time = time.perf_counter() - start if warmup else 0.0
    if max_time is not None:
        return _time_for(timer, max_time, warmup_time, context)
    seconds = [each / (number if div_by_number else 1) for each in timer.repeat(repeat, number)]
    return timing_of(seconds, number, warmup_time, context)
