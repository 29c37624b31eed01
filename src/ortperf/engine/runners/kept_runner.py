"""A process that outlives its round, so that the output pass need not load the model again."""

from collections.abc import Callable
from functools import cache
from typing import Any

from ortperf.engine.runners.interface import Reply, Runner
from ortperf.worker import protocol

_SET_UP = (protocol.Start, protocol.Load, protocol.Feed)


class KeptRunner:
    """A Runner. Whoever sets it up again gets the replies of the first time, and the same session."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._first_replies: dict[type, Callable[[], Any]] = {}
        self._repeated: set[type] = {protocol.Start}
        self.stop_timing = runner.stop_timing
        self.keep_on = runner.keep_on
        self.set_suspended = runner.set_suspended

    @property
    def process_ids(self) -> list[int]:
        return self._runner.process_ids

    def submit(self, request: protocol.Request[Reply], limit_s: float | None) -> Callable[[], Reply]:
        kind = type(request)
        if kind in self._repeated and kind in self._first_replies:
            return self._first_replies[kind]
        if kind not in _SET_UP:
            return self._runner.submit(request, limit_s)
        reply = cache(self._runner.submit(request, limit_s))
        self._first_replies.setdefault(kind, reply)
        return reply

    def close(self) -> None:
        self._repeated = set(_SET_UP)

    def end(self) -> None:
        self._runner.close()
