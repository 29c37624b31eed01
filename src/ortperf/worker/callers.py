"""Runs the native loop on one thread for each caller, and merges what they timed into a Block."""

from __future__ import annotations

import _thread
import os
import time

from ortperf.errors import RuntimeFailure
from ortperf.runtime._loop import Caller, Pace, Tally


class _Thread:
    """A caller that lives as long as the session, since providers keep state for each thread."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._go, self._done = _thread.allocate_lock(), _thread.allocate_lock()
        self._go.acquire()
        self._done.acquire()
        self._error: Exception | None = None
        try:
            _thread.start_new_thread(self._serve, ())
        except RuntimeError:
            raise RuntimeFailure("The system refused another thread. Use fewer --callers.") from None

    def _serve(self) -> None:
        while self._go.acquire():
            try:
                self._caller.time(*self._work)
            except Exception as error:
                self._error = error
            self._done.release()

    def begin(self, pace: Pace, tally: Tally, spool: int) -> None:
        self._work = pace, tally, spool
        self._go.release()

    def wait(self) -> None:
        self._done.acquire()
        if self._error:
            raise self._error


class Callers:
    """The first caller is the main thread, as in a program with one."""

    def __init__(self, callers: list[Caller], first_run: int) -> None:
        self.first = callers[0]
        self._threads = [_Thread(caller) for caller in callers[1:]]
        self._next_run = first_run

    def time(self, runs: int | None, duration_ns: int | None, capacity: int, spool: str | None) -> dict[str, object]:
        count = 1 + len(self._threads)
        tallies = [Tally(max(16, capacity // count), self._next_run + index + 1) for index in range(count)]
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
        spools = [os.open(spool, flags, 0o600) if spool else -1 for _ in tallies]
        helpers = self._threads[: None if runs is None else runs - 1]
        for unused in spools[1 + len(helpers) :]:
            if unused >= 0:
                os.close(unused)
        cpu_ns = time.process_time_ns()
        pace = Pace(self._next_run, runs, duration_ns)
        for index, thread in enumerate(helpers, 1):
            thread.begin(pace, tallies[index], spools[index])
        self.first.time(pace, tallies[0], spools[0])
        for thread in helpers:
            thread.wait()
        cpu_ns = time.process_time_ns() - cpu_ns
        done, stride = sum(tally.count for tally in tallies), max(tally.stride for tally in tallies)
        self._next_run += done
        return {
            "count": done,
            "total_ns": sum(tally.total_ns for tally in tallies),
            "min_ns": min(tally.min_ns for tally in tallies),
            "max_ns": max(tally.max_ns for tally in tallies),
            "wall_ns": max(tally.end_ns for tally in tallies) - pace.start_ns,
            "cpu_ns": cpu_ns,
            "samples_ns": [sample for tally in tallies for sample in tally.samples(stride)],
        }
