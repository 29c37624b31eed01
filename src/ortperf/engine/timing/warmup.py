"""Detects the end of warm-up: windows of runs, each twice as long as the last, until one is no faster."""

from collections.abc import Callable
from itertools import takewhile
from statistics import median

from ortperf.schema.measurement import Block, Replicate

_FIRST_WINDOW_NS = 1_000_000  # Short, so that a model that is warm at once loses little time.
_STILL_FALLING_RATIO = 0.97  # From one window to the next, a smaller gain than this is taken for noise.
_CLEARLY_SLOWER_RATIO = 1.25  # A window this much slower than the steady latency is part of a slow start.
_LEAST_SLOW_WINDOWS = 2  # One slow window is only a cold cache.


def _median_ns(block: Block) -> float:
    return median(block.samples_ns)


def _is_still_falling(windows: list[Block]) -> bool:
    if len(windows) < 2:
        return True
    return _median_ns(windows[-1]) < _STILL_FALLING_RATIO * _median_ns(windows[-2])


def warm_up(time_window: Callable[[int], Block], windows: list[Block], least_ns: int, most_ns: int) -> None:
    """Times windows until the latency is steady, and appends them to `windows`.

    `least_ns` guards against a slow start that is flat, and so looks steady.
    """
    window_ns = _FIRST_WINDOW_NS
    while True:
        windows.append(time_window(window_ns))
        spent_ns = sum(window.wall_ns for window in windows)
        is_steady = not _is_still_falling(windows)
        if spent_ns >= most_ns or (is_steady and spent_ns >= least_ns):
            return
        window_ns = min(2 * windows[-1].wall_ns, most_ns - spent_ns)
        if is_steady:
            rest_of_least_ns = max(_FIRST_WINDOW_NS, least_ns - spent_ns)
            window_ns = min(window_ns, rest_of_least_ns)


def _steady_latency_ns(replicate: Replicate) -> float:
    """What the warm-up's own work takes once the process is warm.

    With several data sets the warm-up runs only one of them, so the timed Blocks cannot say.
    """
    has_several_sets = bool(replicate.blocks[0].data_sets)
    if has_several_sets and replicate.warmup:
        return _median_ns(replicate.warmup[-1])
    return median(_median_ns(block) for block in replicate.blocks)


def slow_start_ns(replicate: Replicate) -> int:
    """For how long a finished round was clearly slower at its start. Later rounds warm up at least that long."""
    threshold_ns = _CLEARLY_SLOWER_RATIO * _steady_latency_ns(replicate)
    slow_windows = list(takewhile(lambda window: _median_ns(window) > threshold_ns, replicate.warmup))
    if len(slow_windows) < _LEAST_SLOW_WINDOWS:
        return 0
    # The slow start ended at some time within the next window, so that one counts too.
    return sum(window.wall_ns for window in replicate.warmup[: len(slow_windows) + 1])
