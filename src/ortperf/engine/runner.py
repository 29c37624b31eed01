"""What the engine needs of the process that runs one Case, and the real thing: a worker."""

import os
import tempfile
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from ortperf.engine import clock
from ortperf.engine.process import Hung, WorkerProcess
from ortperf.errors import RuntimeFailure
from ortperf.runtime.native_session import RECORD_PLACEMENT
from ortperf.schema.measurement import Block, NodeTime
from ortperf.schema.plan import Case
from ortperf.worker import protocol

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
    lead_in_ns: Sequence[int] = ()
    tokens: Sequence[int] = ()


class TimingInterrupted(KeyboardInterrupt):
    """Ctrl-C ended a Block early. `timing` holds the runs that it had finished."""

    def __init__(self, timing: Timing) -> None:
        super().__init__()
        self.timing = timing


class Profile(NamedTuple):
    file: str
    nodes: list[NodeTime]


class Runner(Protocol):
    """One Case in one fresh process. Any method raises an OrtperfError if the process fails."""

    def wait_until_started(self) -> protocol.Started: ...

    def load(self, threads: int, record_placement: bool) -> protocol.Loaded: ...

    def feed(self, rotation: list[int]) -> None: ...

    def time(self, request: protocol.Time) -> Timing: ...

    def end_profile(self, timed_runs: Collection[int]) -> Profile:
        """Runs are numbered from the session's first."""

    def save_outputs(self, request: protocol.SaveOutputs) -> None: ...

    def rehearse(self, steps: int, path: str, tokens: list[list[int]] | None = None) -> None:
        """Saves the results of a script's first steps. A generation makes these tokens, or else its own top ones."""

    def placement(self) -> protocol.Placement:
        """It may replace the session, so it comes last."""

    @property
    def process_id(self) -> int: ...

    def device_identity(self) -> protocol.DeviceIdentity: ...

    def arena_statistics(self) -> dict[str, str]: ...

    def split_run(self, data_set: int, repeats: int) -> protocol.RunParts: ...

    def keep_on(self, cpu: int) -> None: ...

    def set_suspended(self, suspended: bool) -> None: ...

    def close(self) -> None: ...


# Takes a Case, and the seconds after which one inference is given up.
StartRunner = Callable[[Case, float | None], Runner]


def _timing(reply: protocol.Timed) -> Timing:
    block = msgspec.convert(reply.block, Block)
    return Timing(block, reply.session_runs, reply.process_cpu_ns, reply.peak_rss_bytes, reply.lead_in_ns, reply.tokens)


def _planned_seconds(request: protocol.Time) -> float:
    """How long the worker goes on starting runs."""
    seconds = (request.duration_ns or 0) / 1e9
    if not request.rate:
        return seconds
    if request.runs:
        seconds = request.runs / request.rate
    return _ARRIVAL_SLACK * (seconds + _ARRIVAL_SLACK_REQUESTS / request.rate)


class WorkerRunner:
    """The Runner that measures for real. It starts a worker, unless it is given an unused one."""

    def __init__(self, case: Case, timeout_s: float | None, worker: WorkerProcess | None = None) -> None:
        self._case = case
        self._session = case.session
        self._timeout_s = timeout_s
        self._steps = case.workload.script.steps if case.workload.script else 1  # The inferences in a timed unit.
        self._process = worker or WorkerProcess(case.session, timeout_s)

    def wait_until_started(self) -> protocol.Started:
        return self._process.wait_until_started()

    def load(self, threads: int, record_placement: bool) -> protocol.Loaded:
        self._session = replace(self._session, threads=threads)
        config = {RECORD_PLACEMENT: "1"} if record_placement else {}
        session = replace(self._session, config=config | self._session.config)
        return self._process.load(self._case.model.path, session, [model.path for model in self._case.more_models])

    def feed(self, rotation: list[int]) -> None:
        case = self._case
        script = msgspec.to_builtins(case.workload.script)
        self._process.ask(
            protocol.Feed(data_file=case.workload.file, callers=case.traffic.callers, rotation=rotation, script=script)
        )

    def time(self, request: protocol.Time) -> Timing:
        try:
            reply = self._time_without_pause(request)
        except Hung as log:
            raise self._timeout_error(str(log)) from None
        except KeyboardInterrupt:
            partial = self._process.stop_timing()
            if partial and partial.block:
                raise TimingInterrupted(_timing(partial)) from None
            raise
        if reply.block is None:
            raise RuntimeFailure("The worker was told to stop by SIGUSR1.")
        timing = _timing(reply)
        longest_run_ns = timing.block.queue.service_max_ns if timing.block.queue else timing.block.max_ns
        if self._timeout_s and max([longest_run_ns, *timing.lead_in_ns]) > self._steps * self._timeout_s * 1e9:
            raise self._timeout_error("")
        return timing

    def _time_without_pause(self, request: protocol.Time) -> protocol.Timed:
        """A Block in which the command was suspended may hold that pause, so it is dropped and timed again."""
        spool_bytes = os.path.getsize(request.spool) if request.spool and os.path.exists(request.spool) else 0
        while True:
            paused_before_ns = clock.paused_ns()
            reply = self._process.ask_within(request, self._reply_limit_s(request))
            if clock.paused_ns() == paused_before_ns:
                return reply
            if request.spool:
                os.truncate(request.spool, spool_bytes)

    def _reply_limit_s(self, request: protocol.Time) -> float | None:
        """The last run may begin at the very end, and so may the last untimed one."""
        if not self._timeout_s:
            return None
        overrunning_runs = (2 if request.settle_ns else 1) + len(request.lead_in or ())
        return _planned_seconds(request) + overrunning_runs * self._steps * self._timeout_s + _REPLY_SLACK_S

    def _timeout_error(self, log: str) -> RuntimeFailure:
        return RuntimeFailure(
            f"One inference passed the timeout of {self._timeout_s:g} s. If the model is that slow, raise --timeout; "
            f"if it loops, check the inputs that control the loop (--value).{log}"
        )

    def end_profile(self, timed_runs: Collection[int]) -> Profile:
        files = self._process.ask(protocol.EndProfile())
        if not all(files) or not self._session.read_profile:
            return Profile(files[0], [])
        from ortperf.analysis.traces import node_times  # Few measurements need it.

        runs_by_file = {file: self._session_runs(model, timed_runs) for model, file in enumerate(files)}
        timed_files = [file for file, runs in runs_by_file.items() if runs]
        same_data = self._case.workload.sets == 1
        nodes = [node for file in timed_files for node in node_times(file, runs_by_file[file], same_data)]
        return Profile(timed_files[0] if timed_files else files[0], nodes)

    def _session_runs(self, model: int, units: Collection[int]) -> Collection[int]:
        """The numbers of one session's runs within these timed units."""
        script = self._case.workload.script
        if script is None:
            return units
        before = sum(phase.steps for phase in script.setup if phase.model == model)
        in_unit = sum(phase.steps for phase in script.phases if phase.model == model)
        return {before + unit * in_unit + run for unit in units for run in range(in_unit)}

    def save_outputs(self, request: protocol.SaveOutputs) -> None:
        self._process.ask(request)

    def rehearse(self, steps: int, path: str, tokens: list[list[int]] | None = None) -> None:
        workload = self._case.workload
        script = msgspec.to_builtins(workload.script)
        self._process.ask(
            protocol.Rehearse(
                data_file=workload.file, script=script, steps=steps, path=path, greedy=not tokens, tokens=tokens
            )
        )

    def placement(self) -> protocol.Placement:
        placement = self._process.ask(protocol.ReadPlacement())
        if not placement.nodes_by_provider and self._session.provider != "cpu" and not self._case.workload.script:
            placement.nodes_by_provider = self._placement_from_profile()
        return placement

    def _placement_from_profile(self) -> dict[str, int]:
        """Before runtime 1.24 only a profile tells where nodes run, so a second session makes one."""
        from ortperf.analysis.traces import nodes_by_provider

        with tempfile.TemporaryDirectory(prefix="ortperf-") as folder:
            profiled = replace(self._session, profile_prefix=f"{folder}/", optimised_path=None)
            self._process.load(self._case.model.path, profiled)
            self._process.ask(protocol.RunOnce(data_file=self._case.workload.file))
            return nodes_by_provider(self._process.ask(protocol.EndProfile())[0])

    @property
    def process_id(self) -> int:
        return self._process.process_id

    def device_identity(self) -> protocol.DeviceIdentity:
        return self._process.ask(protocol.IdentifyDevice())

    def arena_statistics(self) -> dict[str, str]:
        return self._process.ask(protocol.ReadArena())

    def split_run(self, data_set: int, repeats: int) -> protocol.RunParts:
        return self._process.ask(protocol.SplitRun(data_set=data_set, repeats=repeats))

    def keep_on(self, cpu: int) -> None:
        self._process.keep_on(cpu)

    def set_suspended(self, suspended: bool) -> None:
        self._process.set_suspended(suspended)

    def close(self) -> None:
        self._process.kill()
