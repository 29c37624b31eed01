"""Runs the native loop on one thread for each caller, and merges what they timed into a Block."""

from __future__ import annotations

import _thread
import os
import time

from ortperf.errors import RuntimeFailure
from ortperf.runtime._loop import Arrivals, Caller, Pace, Tally, was_stopped

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_QUEUE_SAMPLES = 2048


class _Thread:
    """A caller that lives as long as the session, since providers keep state for each thread."""

    def __init__(self, caller: Caller, index: int) -> None:
        self._caller, self._index = caller, index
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
                self._work(self._caller, self._index)
            except Exception as error:
                self._error = error
            self._done.release()

    def begin(self, work: Callable[[Caller, int], None]) -> None:
        self._work = work
        self._go.release()

    def wait(self) -> None:
        self._done.acquire()
        if self._error:
            raise self._error


def _samples(tallies: list[Tally]) -> list[int]:
    stride = max(tally.stride for tally in tallies)
    return [sample for tally in tallies for sample in tally.samples(stride)]


class Callers:
    """The first caller is the main thread, as in a program with one."""

    def __init__(self, callers: list[Caller], first_run: int) -> None:
        self.first = callers[0]
        self._threads = [_Thread(caller, index) for index, caller in enumerate(callers[1:], 1)]
        self._next_run = first_run

    def _tallies(self, capacity: int) -> list[Tally]:
        count = 1 + len(self._threads)
        return [Tally(max(16, capacity // count), self._next_run + index + 1) for index in range(count)]

    def _block(
        self,
        work: Callable[[Caller, int], None],
        helpers: list[_Thread],
        tallies: list[Tally],
        start_ns: int,
        least_ns: int = 0,
    ) -> dict[str, object]:
        cpu_ns = time.process_time_ns()
        for thread in helpers:
            thread.begin(work)
        work(self.first, 0)
        for thread in helpers:
            thread.wait()
        cpu_ns, done = time.process_time_ns() - cpu_ns, sum(tally.count for tally in tallies)
        self._next_run += done
        return {
            "count": done,
            "total_ns": sum(tally.total_ns for tally in tallies),
            "min_ns": min(tally.min_ns for tally in tallies),
            "max_ns": max(tally.max_ns for tally in tallies),
            "wall_ns": max(least_ns, max(tally.end_ns for tally in tallies) - start_ns),
            "cpu_ns": cpu_ns,
            "samples_ns": _samples(tallies),
        }

    def time(self, runs: int | None, duration_ns: int | None, capacity: int, spool: str | None) -> dict[str, object]:
        tallies, helpers = self._tallies(capacity), self._threads[: None if runs is None else runs - 1]
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
        spools = [os.open(spool, flags, 0o600) if spool else -1 for _ in range(1 + len(helpers))]
        pace = Pace(self._next_run, runs, duration_ns)
        return self._block(
            lambda caller, at: caller.time(pace, tallies[at], spools[at]), helpers, tallies, pace.start_ns
        )

    def serve(
        self, runs: int | None, duration_ns: int, capacity: int, rate: float, poisson: bool, seed: int
    ) -> dict[str, object]:
        latency, (service, waiting, lateness) = (
            self._tallies(capacity),
            (self._tallies(_QUEUE_SAMPLES) for _ in range(3)),
        )
        arrivals, began_ns = Arrivals(self._next_run, runs, duration_ns, rate, poisson, seed), time.perf_counter_ns()

        def work(caller: Caller, at: int) -> None:
            caller.serve(arrivals, latency[at], service[at], waiting[at], lateness[at])

        block = self._block(work, self._threads, latency, arrivals.start_ns, 0 if runs else arrivals.span_ns)
        if was_stopped():
            block["wall_ns"] = time.perf_counter_ns() - began_ns
        block["queue"] = {
            "unfinished": arrivals.unfinished(),
            "service_total_ns": sum(tally.total_ns for tally in service),
            "service_max_ns": max(tally.max_ns for tally in service),
            "service_ns": _samples(service),
            "waiting_ns": _samples(waiting),
            "lateness_ns": _samples(lateness),
        }
        return block
