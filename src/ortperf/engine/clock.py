"""The engine's clock, which stands still while the command is suspended, as by Ctrl-Z."""

import math
import time

import ortperf.system as system

_WAIT_STEP_S = 0.5  # Longer than a Block, so that waiting seldom wakes this process during one.
_LEAST_PAUSE_S = 0.5  # A wait that ends this late was suspended. A busy machine delays it by far less.

_paused_ns = 0


def paused_ns() -> int:
    """For how long this process has been seen to be suspended."""
    return _paused_ns


def now_ns() -> int:
    return time.monotonic_ns() - _paused_ns


def wait_readable(descriptor: int, limit_s: float | None) -> bool:
    """Whether a pipe has data, or has closed, within the limit. Time in suspension does not count."""
    global _paused_ns
    left_s = math.inf if limit_s is None else limit_s
    while left_s > 0:
        step_s = min(left_s, _WAIT_STEP_S)
        began_s = time.monotonic()
        is_readable = system.wait_readable(descriptor, step_s)
        late_s = time.monotonic() - began_s - step_s
        if late_s > _LEAST_PAUSE_S:
            _paused_ns += int(late_s * 1e9)
        else:
            left_s -= step_s
        if is_readable:
            return True
    return False
