"""Runs one round: a fresh process for each Case of a group, which is loaded, warmed up, and timed."""

import contextlib
import random
from collections.abc import Callable, Iterator

import ortperf.system as system
from ortperf.engine.host import OtherLoad, describe_machine
from ortperf.engine.jobs import Job, Member, Round
from ortperf.engine.processor import ProcessorWatch
from ortperf.engine.runners.interface import StartRunner
from ortperf.engine.timing.case_run import CaseRun
from ortperf.engine.timing.device_run import DeviceRun, crowded_each_other_out, fit_on_gpu_together, uses_device
from ortperf.engine.timing.rotation import Rotation
from ortperf.engine.timing.timer import OnBlock, Quota, RoundTimer

_MEMORY_PER_MODEL_BYTE = 3  # Until a round has shown better: the file, the weights and their packed copies.
_USABLE_MEMORY_SHARE = 0.8


def _fit_in_memory_together(members: list[Member]) -> bool:
    if len(members) == 1:
        return True
    needs = [
        member.peak_rss_bytes or _MEMORY_PER_MODEL_BYTE * member.case.size_bytes * member.case.traffic.processes
        for member in members
    ]
    return sum(needs) < _USABLE_MEMORY_SHARE * system.available_memory_bytes()


def _rotation(job: Job, member: Member) -> Rotation:
    """Cases that are fed the same data all follow the first of them."""
    leader = next(other.case for other in job.members if other.case.has_data_of(member.case))
    may_shuffle = leader.workload.is_one_run or leader.workload.is_chain or leader.workload.has_prompts
    return Rotation(leader.workload, leader.input_options.seed, job.stopping.in_order or not may_shuffle)


def _alive(runs: list[CaseRun]) -> Iterator[CaseRun]:
    return (run for run in runs if run.driver)


def _load_together(runs: list[CaseRun]) -> None:
    """They are left suspended."""
    for run in _alive(runs):
        with run.recording_failure():
            run.begin_load()
    for run in _alive(runs):
        with run.recording_failure():
            run.end_load()
            run.suspend()


@contextlib.contextmanager
def _watching_processor(run: CaseRun) -> Iterator[None]:
    """In an open loop the processor idles between requests, so its clock says nothing."""
    if run.driver is None or uses_device(run.case):
        yield
        return
    watch = ProcessorWatch(run.driver.runner.process_ids[0])
    yield
    run.replicate.cpu_clocks_hz = [] if run.case.traffic.rate else watch.clocks_hz()
    run.replicate.cpu_throttling = watch.throttling()


class _RoundInProgress:
    def __init__(self, job: Job, start_runner: StartRunner, on_block: OnBlock, clock: Callable[[], int]) -> None:
        self._job = job
        self._start_runner = start_runner
        self._on_block = on_block
        self._clock = clock
        self._start_ns = clock()
        self._rng = random.Random(job.seed)
        self._begin()

    def _begin(self) -> None:
        job = self._job
        machine = describe_machine()
        self.runs = [CaseRun(job, member, machine, _rotation(job, member), self.elapsed_ns) for member in job.members]
        self._devices = {
            run: DeviceRun(run, job, member)
            for run, member in zip(self.runs, job.members, strict=True)
            if uses_device(run.case)
        }

    def close(self) -> None:
        with contextlib.ExitStack() as cleanup:
            for run in self.runs:
                cleanup.callback(run.close)

    def elapsed_ns(self) -> int:
        return self._clock() - self._start_ns

    def run(self) -> None:
        start_order = self._rng.sample(self.runs, len(self.runs))
        if _fit_in_memory_together(self._job.members) and fit_on_gpu_together(self._job.members):
            self._measure(start_order, waiting=0)
            if not crowded_each_other_out(self.runs):
                return
            self.close()
            self._begin()
            start_order = self.runs
        self._measure_one_by_one(start_order)

    def _measure_one_by_one(self, runs: list[CaseRun]) -> None:
        has_several_sets = any(run.rotation.set_count > 1 for run in runs)
        quota = None
        for position, run in enumerate(runs, 1):
            run.replicate.alone = True
            self._measure([run], waiting=len(runs) - position, quota=quota)
            if has_several_sets and run.timed_runs and not run.replicate.error:
                quota = Quota(runs=run.timed_runs)  # So that the others get the same sets.

    def _measure(self, runs: list[CaseRun], waiting: int, quota: Quota | None = None) -> None:
        """Takes Cases from their start to their end. `waiting` others will follow them in this round."""
        began_ns = self.elapsed_ns()
        other_load = OtherLoad()
        self._prepare(runs)
        if prepared := list(_alive(runs)):
            timer = RoundTimer(self._job, prepared, self._rng, self.elapsed_ns, self._on_block)
            if len(prepared) == 1 < len(runs):
                prepared[0].resume()  # It has nobody left to take turns with.
            timer.fit_turns()
            preparation_ns = self.elapsed_ns() - began_ns
            quota = quota or timer.quota(preparation_ns, self._time_left_ns(waiting, preparation_ns))
            with contextlib.ExitStack() as watches:
                for run in self._devices.keys() & set(prepared):
                    watches.enter_context(self._devices[run].watching())
                for run in prepared:
                    watches.enter_context(_watching_processor(run))
                timer.time(quota)
        other_cores = other_load.cores(sum(run.process_cpu_ns for run in runs))
        for run in runs:
            run.replicate.other_cores = other_cores
        self._finish(runs)

    def _time_left_ns(self, waiting: int, preparation_ns: int) -> int:
        """These Cases' share of the time limit, after what the rest of the round will need."""
        left_ns = self._job.time_left_ns - self.elapsed_ns() - waiting * preparation_ns
        return left_ns // (1 + waiting)

    def _prepare(self, runs: list[CaseRun]) -> None:
        """The processes start together. Each then loads and warms up by itself, while the others are idle.

        Forks load together, since their load time does not count. That could leave weights on another NUMA node.
        """
        for run in runs:
            with run.recording_failure():
                run.start(self._start_runner)
        for run in _alive(runs):
            with run.recording_failure():
                run.wait_until_started()
        take_turns = len(runs) > 1
        load_together = self._job.is_forked and not system.has_numa_nodes()
        if load_together:
            _load_together(runs)
        # Two CPUs of one machine differ in speed from moment to moment, so single-threaded Cases take turns on one.
        cpu = self._rng.choice(system.allowed_cpus())
        for run in _alive(runs):
            with run.recording_failure():
                if take_turns and run.is_single_threaded:
                    run.live_driver.runner.keep_on(cpu)
                run.resume()
                if not load_together:
                    run.begin_load()
                    run.end_load()
                if run in self._devices:
                    self._devices[run].identify()
                run.warm_up()
                if take_turns:
                    run.suspend()

    def _finish(self, runs: list[CaseRun]) -> None:
        for run in _alive(runs):
            with run.recording_failure():
                run.end_profile()
                if run in self._devices:
                    self._devices[run].dissect()
                if self._job.inspects:
                    run.read_placement()
        for run in runs:
            run.close()


def run_round(job: Job, start_runner: StartRunner, on_block: OnBlock, clock: Callable[[], int]) -> Round:
    """A process's failure goes into its Replicate, and Ctrl-C returns what was timed. No process outlives the call."""
    progress = _RoundInProgress(job, start_runner, on_block, clock)
    interrupted = False
    with contextlib.closing(progress):
        try:
            progress.run()
        except KeyboardInterrupt:
            interrupted = True
    replicates = [run.replicate for run in progress.runs if run.replicate.blocks or run.replicate.error]
    for replicate in replicates:
        replicate.round_ns = progress.elapsed_ns()
    return Round(group=job.group, replicates=replicates, interrupted=interrupted)
