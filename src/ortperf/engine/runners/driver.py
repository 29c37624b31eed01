"""Puts the engine's requests to a Runner, each with its time limit, and explains those that fail."""

import os
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Self, TypeVar

import msgspec

from ortperf.engine import clock
from ortperf.engine.runners.interface import Channel, Hung, Refused, Reply, Runner
from ortperf.engine.runners.process import WorkerProcess
from ortperf.engine.runners.runtime_errors import explained, with_cause
from ortperf.errors import RuntimeFailure
from ortperf.runtime.libraries import find_library
from ortperf.schema.measurement import Block
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case
from ortperf.worker import protocol

Worker = TypeVar("Worker", bound=Channel, covariant=True)

_LOAD_TIMEOUTS = 10  # Loading may take this many times --timeout, since providers compile then.
_LEAST_LOAD_TIMEOUT_S = 10
_REPLY_SLACK_S = 0.5
# Random arrivals may take longer than their rate says: by this factor, and by this many more requests.
_ARRIVAL_SLACK = 1.5
_ARRIVAL_SLACK_REQUESTS = 20


class Timing(NamedTuple):
    """A Block, and the state of its process at the end."""

    block: Block
    session_runs: int  # Every run so far, timed or not.
    process_cpu_ns: int
    peak_rss_bytes: int
    rss_bytes: int
    lead_in_ns: Sequence[int] = ()
    tokens: Sequence[int] = ()
    settling_ns: Sequence[int] = ()


class TimingInterrupted(KeyboardInterrupt):
    """Ctrl-C ended a Block early. `timing` holds the runs that it had finished."""

    def __init__(self, timing: Timing) -> None:
        super().__init__()
        self.timing = timing


def _timing(reply: protocol.Timed) -> Timing:
    block = msgspec.convert(reply.block, Block)
    memory = reply.peak_rss_bytes, reply.rss_bytes
    runs = reply.lead_in_ns, reply.tokens, reply.settling_ns or ()
    return Timing(block, reply.session_runs, reply.process_cpu_ns, *memory, *runs)


def _planned_seconds(request: protocol.Time) -> float:
    """How long the worker goes on starting runs."""
    seconds = (request.duration_ns or 0) / 1e9
    if not request.rate:
        return seconds
    if request.runs:
        seconds = request.runs / request.rate
    return _ARRIVAL_SLACK * (seconds + _ARRIVAL_SLACK_REQUESTS / request.rate)


def _rewording(
    wait: Callable[[], Reply], kind: type[RuntimeFailure], reword: Callable[[str], str]
) -> Callable[[], Reply]:
    """As `wait`, but an error of this kind gets a new message, which is made from its own."""

    def reply() -> Reply:
        try:
            return wait()
        except kind as error:
            raise type(error)(reword(str(error))) from None

    return reply


class Driver(Generic[Worker]):
    """Owns a Runner, which begins to load the runtime at once. Call `wait_until_started` before any request.

    `timeout_s` is the time after which one inference is given up.
    """

    def __init__(self, runner: Worker, session: SessionOptions, timeout_s: float | None) -> None:
        self.runner = runner
        self._timeout_s = timeout_s
        self._load_limit_s = timeout_s and max(_LEAST_LOAD_TIMEOUT_S, _LOAD_TIMEOUTS * timeout_s)
        self._steps = 1  # The inferences in a timed unit.
        self._runtime_version: str | None = None
        self._has_plugin = session.provider in session.plugins
        try:
            library = "" if session.is_remote else find_library(session.runtime)  # A target finds its own.
        except BaseException:
            runner.close()
            raise
        start = protocol.Start(library=library, telemetry=session.telemetry, verbose=session.verbose_log)
        self._wait_for_start = self._submit(start)

    def wait_until_started(self) -> protocol.Started:
        started = self._wait_for_start()
        self._runtime_version = started.runtime_version
        return started

    @staticmethod
    def of_new_process(session: SessionOptions, timeout_s: float | None = 60) -> "Driver[Runner]":
        """For a question that belongs to no Case."""
        return Driver(WorkerProcess(session), session, timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.runner.close()

    def _submit(self, request: protocol.Request[Reply]) -> Callable[[], Reply]:
        def message(log: str) -> str:
            return f"{request.activity} took over {self._load_limit_s:g} s. If it needs longer, raise --timeout.{log}"

        return _rewording(self.runner.submit(request, self._load_limit_s), Hung, message)

    def ask(self, request: protocol.Request[Reply]) -> Reply:
        """Waits as long as loading a model may take."""
        return self._submit(request)()

    def begin_load(self, models: Sequence[str], session: SessionOptions) -> Callable[[], protocol.Loaded]:
        """Returns the function that waits for the sessions."""
        options = msgspec.to_builtins(session)
        wait = self._submit(protocol.Load(model=models[0], more_models=list(models[1:]), options=options))
        return _rewording(wait, RuntimeFailure, lambda error: explained(error, self._runtime_version, self._has_plugin))

    def load(self, models: Sequence[str], session: SessionOptions) -> protocol.Loaded:
        return self.begin_load(models, session)()

    def feed(self, case: Case, rotation: list[int]) -> None:
        workload = case.workload
        self._steps = workload.inferences
        script = msgspec.to_builtins(workload.script)
        self.ask(protocol.Feed(data_file=workload.file, callers=case.traffic.callers, rotation=rotation, script=script))

    def begin_runs(self, request: protocol.Request[Reply], planned_s: float, late_runs: int) -> Callable[[], Reply]:
        """For a request that starts runs for `planned_s`, of which `late_runs` may begin at the very end."""
        limit_s = self._timeout_s and planned_s + late_runs * self._steps * self._timeout_s + _REPLY_SLACK_S
        wait = _rewording(self.runner.submit(request, limit_s), Hung, self._timeout_message)
        return _rewording(wait, Refused, lambda error: with_cause(error, self._runtime_version, self._has_plugin))

    def time(self: "Driver[Runner]", request: protocol.Time) -> Timing:
        try:
            reply = self._time_without_pause(request)
        except KeyboardInterrupt:
            partial = self.runner.stop_timing()
            if partial and partial.block:
                raise TimingInterrupted(_timing(partial)) from None
            raise
        if reply.block is None:
            raise RuntimeFailure("The worker was told to stop by SIGUSR1.")
        timing = _timing(reply)
        longest_run_ns = timing.block.queue.service_max_ns if timing.block.queue else timing.block.max_ns
        if self._timeout_s and max([longest_run_ns, *timing.lead_in_ns]) > self._steps * self._timeout_s * 1e9:
            raise Hung(self._timeout_message(""))
        return timing

    def _time_without_pause(self, request: protocol.Time) -> protocol.Timed:
        """A Block in which the command was suspended may hold that pause, so it is dropped and timed again."""
        spool_bytes = os.path.getsize(request.spool) if request.spool and os.path.exists(request.spool) else 0
        late_runs = (2 if request.settle_ns else 1) + len(request.lead_in or ()) + request.first_tokens
        while True:
            paused_before_ns = clock.paused_ns()
            reply = self.begin_runs(request, _planned_seconds(request), late_runs)()
            if clock.paused_ns() == paused_before_ns:
                return reply
            if request.spool:
                os.truncate(request.spool, spool_bytes)

    def _timeout_message(self, log: str) -> str:
        return (
            f"One inference passed the timeout of {self._timeout_s:g} s. If the model is that slow, raise --timeout; "
            f"if it loops, check the inputs that control the loop (--value).{log}"
        )
