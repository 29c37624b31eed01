"""A study's one time limit, and what has been spent of it."""

import contextlib
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from ortperf.engine.clock import now_ns
from ortperf.schema.options import Stopping


class TimeBudget:
    """It counts from `started_ns`, or else from now. A study of several Plans gives each a share of what is left."""

    def __init__(self, stopping: Stopping, clock: Callable[[], int] = now_ns, started_ns: int | None = None) -> None:
        self.is_divided = False  # Between several Plans. Otherwise the limit is for each group of the one Plan.
        self._stopping = stopping
        self._clock = clock
        self._started_ns = clock() if started_ns is None else started_ns

    @property
    def limit_s(self) -> float:
        return self._stopping.max_time

    @property
    def is_default(self) -> bool:
        """Whether the user gave no limit. Only then may it stretch."""
        return self._stopping.stretch_to is not None

    @property
    def spent_s(self) -> float:
        return (self._clock() - self._started_ns) / 1e9

    @property
    def left_s(self) -> float:
        return max(0.0, self.limit_s - self.spent_s)

    def change_default(self, limit_s: float) -> None:
        """Does nothing if the user gave a limit."""
        if self._stopping.stretch_to is not None:
            self._stopping.max_time = limit_s
            self._stopping.stretch_to = max(limit_s, self._stopping.stretch_to)

    def share(self, share_of_left: float, least_s: float = 0.0) -> Stopping:
        """The study's stopping rule, with a firm limit of its own."""
        return replace(self._stopping, max_time=max(least_s, share_of_left * self.left_s), stretch_to=None)

    def refund(self, seconds: float) -> None:
        self._started_ns += int(seconds * 1e9)

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For downloads, waits and the output pass."""
        before_s = self.spent_s
        yield
        self.refund(self.spent_s - before_s)
