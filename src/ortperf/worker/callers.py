"""Runs the native loop on one thread for each caller, and merges what they timed into a Block."""

from __future__ import annotations

import _thread
import os
import time

from ortperf.errors import RuntimeFailure, writing_scratch
from ortperf.runtime._loop import Arrivals, Caller, Order, Pace, Tally, was_stopped
from ortperf.runtime.api import encoded
from ortperf.runtime.native_session import create_binding, create_fence, output_memories
from ortperf.runtime.providers import captures_graph
from ortperf.runtime.values import create_value
from ortperf.system import APPENDS_ATOMICALLY
from ortperf.worker.capture import CapturedFeed
from ortperf.worker.protocol import MOST_FIRST_TOKENS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ortperf.runtime.native_session import NativeSession
    from ortperf.runtime.values import Raw
    from ortperf.schema.options import SessionOptions
    from ortperf.worker.protocol import Feed, Time
    from ortperf.worker.scripts import ScriptRun

    Work = Callable[[int], None]  # Gets the index of the caller that does it.
    BlockFields = dict[str, object]

_QUEUE_SAMPLES = 2048  # Of service and waiting times, from which only medians and one p99 are read.
_FEWEST_SAMPLES_PER_CALLER = 16
_SETTLING_SAMPLES = 4096
_NO_SPOOL = -1
_COPY_BYTES = 1 << 20
_ALL_STEPS = 2**31


class _CallerThread:
    """A thread that lives as long as the session, since providers keep state for each thread."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._error: Exception | None = None
        self._begun = _thread.allocate_lock()
        self._done = _thread.allocate_lock()
        self._begun.acquire()
        self._done.acquire()
        try:
            _thread.start_new_thread(self._serve, ())
        except RuntimeError:
            raise RuntimeFailure("The system refused another thread. Use fewer --callers.") from None

    def _serve(self) -> None:
        while self._begun.acquire():
            try:
                self._work(self._index)
            except Exception as error:
                self._error = error
            self._done.release()

    def begin(self, work: Work) -> None:
        self._work = work
        self._begun.release()

    def wait(self) -> None:
        self._done.acquire()
        if self._error:
            raise self._error


def _tallies(callers: int, capacity: int, seed: int) -> list[Tally]:
    share = max(_FEWEST_SAMPLES_PER_CALLER, capacity // callers)
    return [Tally(share, seed + index + 1) for index in range(callers)]


def _merged_latencies_ns(tallies: list[Tally]) -> list[int]:
    """Thins all the tallies alike first, so that each sample stands for the same number of runs."""
    stride = max(tally.stride for tally in tallies)
    for tally in tallies:
        tally.thin_to(stride)
    return [latency_ns for tally in tallies for latency_ns in tally.latencies_ns()]


def _block(tallies: list[Tally], wall_ns: int, cpu_ns: int, names_sets: bool) -> BlockFields:
    samples_ns = _merged_latencies_ns(tallies)
    data_sets = [index for tally in tallies for index in tally.data_sets()] if names_sets else []
    return {
        "count": sum(tally.count for tally in tallies),
        "total_ns": sum(tally.total_ns for tally in tallies),
        "min_ns": min(tally.min_ns for tally in tallies),
        "max_ns": max(tally.max_ns for tally in tallies),
        "wall_ns": wall_ns,
        "cpu_ns": cpu_ns,
        "samples_ns": samples_ns,
        "data_sets": data_sets,
    }


def _open_spool(path: str | None) -> int:
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
    return os.open(path, flags, 0o600) if path else _NO_SPOOL


def _spool_paths(spool: str | None, callers: int) -> list[str | None]:
    """Where each caller writes. If they cannot share the file, all but the first get a part of their own."""
    if not spool or APPENDS_ATOMICALLY:
        return [spool] * callers
    return [spool, *(f"{spool}.{index}" for index in range(1, callers))]


def _join_spool_parts(spool: str | None, paths: list[str | None]) -> None:
    for path in paths:
        if spool and path and path != spool:
            with open(spool, "ab") as whole, open(path, "rb") as part:
                while rows := part.read(_COPY_BYTES):
                    whole.write(rows)
            os.remove(path)


class Callers:
    """The callers of one session. The first is the main thread, as in a program with only one."""

    def __init__(
        self,
        session: NativeSession,
        options: SessionOptions,
        data_sets: list[dict[str, Raw]],
        request: Feed,
        scripts: list[ScriptRun],
    ) -> None:
        """`scripts` has one for each caller, or is empty if a timed unit is one run."""
        api = session.api
        self._session = session  # The server may load another, and these callers still use this one.
        self.scripts = scripts
        self._is_chain = bool(request.script and request.script["is_chain"])
        if scripts:  # They feed themselves.
            data_sets = [{} for _ in data_sets]
        inputs = [
            {encoded(name): create_value(api, raw, borrow=True) for name, raw in data_set.items() if raw is not None}
            for data_set in data_sets
        ]
        bound = options.io_binding and not scripts
        memories = output_memories(session, options) if bound else [0] * len(session.outputs)
        outputs = [
            (encoded(port.name), port.reusable, memory) for port, memory in zip(session.outputs, memories, strict=True)
        ]
        self._callers: list[Caller] = []
        self._bindings: list[list[int]] = []  # For each caller and data set; 0 without IO binding.
        self.captured = CapturedFeed(session, options, inputs, memories) if bound and captures_graph(options) else None
        for _ in range(request.callers):
            if self.captured:
                bindings = [self.captured.binding] * len(inputs)
            else:
                bindings = [create_binding(session, values, memories) if bound else 0 for values in inputs]
            fence = create_fence(session, options, memories) if bound else None
            feeds = list(zip(inputs, bindings, strict=True))
            self._callers.append(Caller(api, session.handle, session.run_options, feeds, outputs, fence))
            self._bindings.append(bindings)
        if self.captured:
            self.first.refill = self.captured.refill
        for caller, script in zip(self._callers, scripts, strict=False):
            caller.script_loop = script.script_loop
        self._threads = [_CallerThread(index) for index in range(1, request.callers)]
        self._rotation = Order(request.rotation)
        self._has_several_sets = len(data_sets) > 1
        self.lead_in_ns: list[int] = []  # The latencies of the last request's lead-in.

    @property
    def first(self) -> Caller:
        return self._callers[0]

    @property
    def runs(self) -> int:
        return sum(caller.runs for caller in self._callers)

    @property
    def last_binding(self) -> int:
        return self._bindings[0][self._callers[0].last_set]

    def outputs_of(self, data_set: int, run_again: bool) -> list[int]:
        """The runtime's values, valid until the next run. The last run's are used if they are of this data set."""
        caller = self._callers[0]
        if run_again or caller.last_set != data_set or not caller.runs:
            self._run_in_turn([data_set])
        return caller.outputs()

    def time(self, request: Time) -> BlockFields | None:
        self.settling_ns = self._settle(request) if request.settle_ns else []
        order = Order(request.data_sets) if request.data_sets else self._rotation
        self._prepare_scripts(request)
        block = self._open_loop(request, order, request.rate) if request.rate else self._closed_loop(request, order)
        if request.first_tokens:
            self._time_first_tokens(request)
        block["parts"] = self._parts()
        return block if block["samples_ns"] else None

    def _prepare_scripts(self, request: Time) -> None:
        for index, script in enumerate(self.scripts):
            script.script_loop.times_steps = self._is_chain
            script.script_loop.most_steps = request.most_steps or _ALL_STEPS
            script.script_loop.first_tokens = Tally(request.capacity, request.first_run + index)
            script.script_loop.later_tokens = Tally(request.capacity, request.first_run + index)

    def _time_first_tokens(self, request: Time) -> None:
        """They draw on a stretch of the rotation of their own."""
        loop = self.scripts[0].script_loop
        loop.most_tokens = 1
        first_run = (request.first_run + 1) * MOST_FIRST_TOKENS
        self.first.time(Pace(self._rotation, first_run, request.first_tokens, None), Tally(0, 0))
        loop.most_tokens = _ALL_STEPS

    def _parts(self) -> dict[str, BlockFields]:
        tallies_by_part = {
            "first_token": [script.script_loop.first_tokens for script in self.scripts],
            "stage" if self._is_chain else "token": [script.script_loop.later_tokens for script in self.scripts],
        }
        parts = {}
        for name, tallies in tallies_by_part.items():
            if any(tally.count for tally in tallies):
                busy_ns = sum(tally.total_ns for tally in tallies)
                parts[name] = _block(
                    tallies, busy_ns, cpu_ns=0, names_sets=name != "first_token" or self._has_several_sets
                )
        return parts

    def _run_together(self, work: Work, callers: int) -> int:
        """Does the work on so many callers at once, and returns the CPU time that the process used."""
        threads = self._threads[: callers - 1]
        cpu_before_ns = time.process_time_ns()
        for thread in threads:
            thread.begin(work)
        work(0)
        for thread in threads:
            thread.wait()
        return time.process_time_ns() - cpu_before_ns

    def _settle(self, request: Time) -> list[int]:
        """Returns the first caller's latencies, unless they were too many to keep."""
        same_work = Order([self._callers[0].last_set])
        pace = Pace(same_work, 0, None, request.settle_ns)
        tallies = [Tally(_SETTLING_SAMPLES, 0) for _ in self._callers]
        self._run_together(lambda index: self._callers[index].time(pace, tallies[index]), len(self._callers))
        if (missing_runs := request.least_settle_runs - tallies[0].count) > 0:
            self._callers[0].time(Pace(same_work, 0, missing_runs, None), tallies[0])
        return tallies[0].latencies_ns() if tallies[0].stride == 1 else []

    def _run_in_turn(self, data_sets: list[int]) -> list[int]:
        """Returns their latencies."""
        tally = Tally(len(data_sets), 0)
        self._callers[0].time(Pace(Order(data_sets), 0, len(data_sets), None), tally)
        return tally.latencies_ns()

    def _closed_loop(self, request: Time, order: Order) -> BlockFields:
        callers = 1 if request.one_caller else len(self._callers)
        callers = min(callers, request.runs or callers)
        tallies = _tallies(callers, request.capacity, request.first_run)
        spool_paths = _spool_paths(request.spool, callers)
        spools = [_open_spool(path) for path in spool_paths]
        self.lead_in_ns = self._run_in_turn(request.lead_in) if request.lead_in else []
        pace = Pace(order, request.first_run, request.runs, request.duration_ns)

        def work(index: int) -> None:
            self._callers[index].time(pace, tallies[index], spools[index])

        with writing_scratch(request.spool or ""):
            cpu_ns = self._run_together(work, callers)
            _join_spool_parts(request.spool, spool_paths)
        return _block(tallies, max(tally.end_ns for tally in tallies) - pace.start_ns, cpu_ns, self._has_several_sets)

    def _open_loop(self, request: Time, order: Order, rate: float) -> BlockFields:
        callers = len(self._callers)
        latency = _tallies(callers, request.capacity, request.first_run)
        service = _tallies(callers, _QUEUE_SAMPLES, request.first_run)
        waiting = _tallies(callers, _QUEUE_SAMPLES, request.first_run)
        lateness = _tallies(callers, _QUEUE_SAMPLES, request.first_run)
        duration_ns = request.duration_ns or 0
        arrivals = Arrivals(
            order,
            request.first_run,
            request.runs,
            duration_ns,
            rate,
            request.poisson,
            request.arrival_seed,
            request.arrival_lead,
        )
        began_ns = time.perf_counter_ns()

        def work(index: int) -> None:
            self._callers[index].serve(arrivals, latency[index], service[index], waiting[index], lateness[index])

        cpu_ns = self._run_together(work, callers)
        wall_ns = max(tally.end_ns for tally in latency) - arrivals.start_ns
        if was_stopped():
            wall_ns = time.perf_counter_ns() - began_ns
        elif not request.runs:
            wall_ns = max(wall_ns, arrivals.span_ns)  # The idle time after the last request counts too.
        block = _block(latency, wall_ns, cpu_ns, self._has_several_sets)
        block["queue"] = {
            "unfinished": arrivals.unfinished(),
            "service_total_ns": sum(tally.total_ns for tally in service),
            "service_max_ns": max(tally.max_ns for tally in service),
            "service_ns": _merged_latencies_ns(service),
            "waiting_ns": _merged_latencies_ns(waiting),
            "lateness_ns": _merged_latencies_ns(lateness),
        }
        return block
