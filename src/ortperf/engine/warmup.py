"""Detects the end of warm-up: windows of runs, each twice as long as the last, until one is no faster."""

from collections.abc import Callable
from itertools import takewhile
from statistics import median

from ortperf.schema.measurement import Block, Replicate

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


def _steady_level(replicate: Replicate) -> float:
    """What the warm-up's own work takes once the process is warm. With several data sets, that work is one of them."""
    if replicate.blocks[0].data_sets and replicate.warmup:
        return _level(replicate.warmup[-1])
    return median(map(_level, replicate.blocks))


def slow_start_ns(replicate: Replicate) -> int:
    """How long a finished round began clearly slower than it went on. Later rounds warm up at least that long."""
    threshold = _CLEARLY_SLOWER * _steady_level(replicate)
    slow_windows = len(list(takewhile(lambda window: _level(window) > threshold, replicate.warmup)))
    if slow_windows < 2:  # One slow window is only a cold cache.
        return 0
    return sum(window.wall_ns for window in replicate.warmup[: slow_windows + 1])  # It ended within the next window.
