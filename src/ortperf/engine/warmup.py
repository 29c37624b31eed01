"""Detects the end of warm-up: windows of runs, each twice as long as the last, until one is no faster."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from statistics import median

from ortperf.schema.measurement import Block

_FIRST_WINDOW_NS = 1_000_000
_STILL_FALLING = 0.97
_CLEARLY_SLOWER = 1.25


def _level(block: Block) -> float:
    return median(block.samples_ns)


def warm_up(time_window: Callable[[int], Block], windows: list[Block], least_ns: int, most_ns: int) -> None:
    """Appends to `windows`. `least_ns` guards against a slow start that is flat, and so looks settled."""
    window_ns = _FIRST_WINDOW_NS
    while True:
        windows.append(time_window(window_ns))
        spent_ns = sum(block.wall_ns for block in windows)
        falling = len(windows) < 2 or _level(windows[-1]) < _STILL_FALLING * _level(windows[-2])
        if spent_ns >= most_ns or (not falling and spent_ns >= least_ns):
            return
        window_ns = min(2 * windows[-1].wall_ns, most_ns - spent_ns)
        if not falling:
            window_ns = min(window_ns, max(_FIRST_WINDOW_NS, least_ns - spent_ns))


def slow_start_ns(warmup: Sequence[Block], timed: Sequence[Block]) -> int:
    """How long a finished round began clearly slower than it went on. Later rounds warm up at least that long."""
    steady = median(_level(block) for block in timed)
    slow = list(takewhile(lambda block: _level(block) > _CLEARLY_SLOWER * steady, warmup))
    # The change came somewhere in the next window. One slow window is only a cold cache.
    return sum(block.wall_ns for block in warmup[: len(slow) + 1]) if len(slow) > 1 else 0
