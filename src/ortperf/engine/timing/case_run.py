"""One Case's part in a round: it drives a Runner, and records what comes back in a Replicate."""

import contextlib
import math
import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from statistics import median_low

from msgspec.structs import replace

from ortperf.engine.host import choose_threads
from ortperf.engine.jobs import Job, Member
from ortperf.engine.runners.driver import Driver, Timing, TimingInterrupted
from ortperf.engine.runners.interface import DividedByZero, Refused, Runner, StartRunner
from ortperf.engine.runners.process_group import ProcessGroup
from ortperf.engine.timing import lengths, node_reports, sample_cap, switches
from ortperf.engine.timing.rotation import Rotation
from ortperf.engine.timing.warmup import warm_up
from ortperf.errors import InputError, OrtperfError
from ortperf.runtime.native_session import RECORD_PLACEMENT
from ortperf.runtime.providers import device_memory_name
from ortperf.schema.measurement import Block, FirstRun, Machine, Replicate
from ortperf.worker.protocol import Time

_FIRST_WARMUP_NS = 100_000_000  # The least in the first round, which cannot know how long a slow start lasts.
_RUNS_TO_REACH_PEAK = 2  # The runtime plans a shape's memory in its first run, and allocates that in the second.
_WARMUP_RUNS_OF_FORK = 3  # Where earlier rounds have shown no slow start.
_LONG_GENERATION_NS = 400_000_000
_STEPS_TO_WARM_UP = 4
_BLOCKS_BETWEEN_THINNINGS = 16
_LONG_BLOCK_SAMPLES = 1000  # A Block with more is thinned at once.


class CaseRun:
    """`driver` is None before the process starts, and once it has ended or failed."""

    def __init__(
        self, job: Job, member: Member, machine: Machine, rotation: Rotation, elapsed_ns: Callable[[], int]
    ) -> None:
        self.case = member.case
        self.rotation = rotation
        self.replicate = Replicate(
            case=member.index, round=job.round, machine=machine, model_sha256=member.case.model.sha256
        )
        self.driver: Driver[Runner] | None = None
        self.failure: OrtperfError | None = None
        self.latency_ns = member.latency_ns or 1  # The best guess so far at the mean.
        self.cold_ns = member.cold_ns
        self.first_tokens = 0  # That are timed alone after each Block.
        self._first_token_ns: int | None = None
        self.timed_runs = 0
        self.timed_ns = 0  # Wall-clock time.
        self.process_cpu_ns = 0
        self._job = job
        self._member = member
        self._elapsed_ns = elapsed_ns
        self._is_suspended = False
        self._latency_total_ns = 0
        meets_no_sizes = job.stopping.in_order or self.case.workload.has_prompts  # A server's prompts are always new.
        self._unmet_sizes = set() if meets_no_sizes else set(self.case.workload.size_of_set)
        self._lead_in: list[int] = []
        self._settling_ns: Sequence[int] = ()  # The untimed runs of the last request.
        self._last_run_ns: int | None = None  # Of the last timed run, if the next untimed ones will repeat it.
        self._usual_run_ns: int | None = None
        self._switches: list[list[float]] = []
        self._profiled_runs: set[int] = set()
        runtime_threads, self.threads = choose_threads(self.case.session.threads, machine)
        self._session = replace(self.case.session, threads=runtime_threads)

    @contextlib.contextmanager
    def recording_failure(self) -> Iterator[None]:
        """A failure ends this Case and leaves the others of its round running."""
        try:
            yield
        except OrtperfError as error:
            self.failure = error
            self.replicate.error = str(error)
            is_first_run = bool(self.replicate.load_ns) and not self.replicate.first_run_ns
            self.replicate.inputs_refused = is_first_run and isinstance(error, Refused | DividedByZero)
            self.close()

    @property
    def live_driver(self) -> Driver[Runner]:
        assert self.driver
        return self.driver

    def suspend(self) -> None:
        """Idle thread pools spin, so a process is stopped while another of its round runs."""
        self.live_driver.runner.set_suspended(True)
        self._is_suspended = True

    def resume(self) -> None:
        if self._is_suspended:
            self.live_driver.runner.set_suspended(False)
        self._is_suspended = False

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        was_suspended = self._is_suspended
        self.resume()
        yield
        if was_suspended:
            self.suspend()

    @property
    def has_pool(self) -> bool:
        return self.threads * self.case.traffic.all_callers > 1

    @property
    def is_single_threaded(self) -> bool:
        return not self.has_pool and self.case.session.provider == "cpu" and not self.case.session.parallel

    @property
    def has_counted_warmup(self) -> bool:
        return self._job.stopping.warmup_runs is not None

    @property
    def has_unmet_sizes(self) -> bool:
        return bool(self._unmet_sizes)

    @property
    def _next_run(self) -> int:
        return self._member.runs_done + self.timed_runs

    def start(self, start_runner: StartRunner) -> None:
        if self.case.workload.error:
            raise InputError(self.case.workload.error)
        runner = ProcessGroup(self.case, start_runner) if self.case.traffic.processes > 1 else start_runner(self.case)
        self.driver = Driver(runner, self._session, self._job.stopping.timeout)

    def wait_until_started(self) -> None:
        started = self.live_driver.wait_until_started()
        self.replicate.runtime_version = started.runtime_version
        self.replicate.start_rss_bytes = started.rss_bytes

    def begin_load(self) -> None:
        self.replicate.threads = self.threads
        config = {RECORD_PLACEMENT: "1"} if self._job.inspects else {}
        session = replace(self._session, config=config | self._session.config)
        self._wait_for_load = self.live_driver.begin_load([model.path for model in self.case.models], session)

    def end_load(self) -> None:
        loaded = self._wait_for_load()
        self.replicate.load_ns = loaded.load_ns
        self.replicate.load_cpu_ns = loaded.cpu_ns
        self.replicate.load_rss_bytes = loaded.rss_bytes
        if self._job.inspects:
            self.replicate.load_warnings = loaded.warnings or []
        self.live_driver.feed(self.case, self.rotation.order)

    def warm_up(self) -> None:
        """Makes the untimed runs that begin a process: its first, the largest data set, and then the warm-up."""
        stopping = self._job.stopping
        if stopping.in_order and self.case.traffic.all_callers == 1:
            # As in the original tool, no pause may cool the process before its first timed run.
            self._lead_in = [run % self.rotation.set_count for run in range(1 + (stopping.warmup_runs or 0))]
            return
        first_set = self.rotation.typical_set
        first_run = self._run_untimed([first_set])
        self.replicate.first_run_ns = first_run.max_ns
        if self.case.workload.generation:
            self._first_token_ns = first_run.parts["first_token"].max_ns
        if self.case.workload.has_prompts and self._job.inspects and self.rotation.largest_set != first_set:
            self._run_untimed([self.rotation.largest_set])  # It sets the peak memory.
        self._record_first_run(first_set, self.replicate.first_run_ns, starts_process=True)
        if self._needs_largest_set():
            block = self._run_untimed([self.rotation.largest_set] * _RUNS_TO_REACH_PEAK)
            self._record_first_run(self.rotation.largest_set, block.samples_ns[0])
        if self._is_long_generation():
            self._ask(Time(runs=1, duration_ns=None, capacity=1, data_sets=[first_set], most_steps=_STEPS_TO_WARM_UP))
        elif self._job.stopping.warmup_runs is None:
            self._warm_up_until_steady()
        else:
            self._warm_up_by_count(self._job.stopping.warmup_runs)
        if self._member.latency_ns is None:
            self.latency_ns = self._warm_latency_ns()

    def wanted_first_tokens(self) -> int:
        traffic = self.case.traffic
        is_fixed = self._job.runs is not None or self._job.duration_ns is not None
        if self._first_token_ns is None or is_fixed or traffic.rate or traffic.all_callers > 1:
            return 0
        return lengths.first_tokens_alone(self.latency_ns, self._first_token_ns)

    def _is_long_generation(self) -> bool:
        """Its first one has warmed up the later steps. Only the prompt has run just once."""
        is_long = (self.replicate.first_run_ns or 0) > _LONG_GENERATION_NS
        return self.case.workload.is_generation and is_long and not self.has_counted_warmup

    def _needs_largest_set(self) -> bool:
        """It sets the peak memory. Later rounds leave it out if it would take much of their time."""
        if self._job.is_forked or self.case.workload.size_of(self.rotation.largest_set) not in self._unmet_sizes:
            return False
        cost_ns = _RUNS_TO_REACH_PEAK * (self._member.largest_set_ns or 0)
        return cost_ns <= max(lengths.longest_warmup_ns(self._job), (self.replicate.load_ns or 0) // 2)

    def _warm_up_by_count(self, runs: int) -> None:
        in_order = self._job.stopping.in_order
        for run in range(1, runs + 1):
            data_set = run % self.rotation.set_count if in_order else self.rotation.typical_set
            self.replicate.warmup.append(self._run_untimed([data_set]))

    def _warm_up_until_steady(self) -> None:
        """There is always one window, since a process's second run is still cold."""

        def time_window(duration_ns: int) -> Block:
            capacity = sample_cap.SAMPLES_PER_WARMUP_WINDOW
            same_work = [self.rotation.typical_set]
            block = self._ask(Time(runs=None, duration_ns=duration_ns, capacity=capacity, data_sets=same_work)).block
            block.parts = {}
            return block

        most_ns = lengths.longest_warmup_ns(self._job)
        least_ns = self._member.slow_start_ns
        if least_ns is None:
            least_ns = min(_FIRST_WARMUP_NS, most_ns // 2)
        elif self._job.is_forked and len(self._job.members) > 1:
            # On a noisy machine, a latency seems to fall for long.
            most_ns = min(most_ns, max(least_ns, _WARMUP_RUNS_OF_FORK * self.latency_ns, lengths.SETTLE_NS))
        warm_up(time_window, self.replicate.warmup, least_ns, most_ns)
        self._usual_run_ns = median_low(sample for block in self.replicate.warmup for sample in block.samples_ns)

    def _warm_latency_ns(self) -> int:
        if not self.replicate.warmup:
            return max(1, self.replicate.first_run_ns or 0)
        last_window = self.replicate.warmup[-1]
        return max(1, last_window.total_ns // last_window.count)

    def meet_new_sizes(self, runs: int, after_switch: bool = False) -> bool:
        """Runs once, untimed, each size in the next so many timed runs that this process has not met.

        Returns whether there was one. `after_switch` says that another process has just had the caches.
        """
        if not self._unmet_sizes:
            return False
        set_by_size = {
            self.case.workload.size_of(index): index for index in self.rotation.upcoming(self._next_run, runs)
        }
        new_sets = [data_set for size, data_set in set_by_size.items() if size in self._unmet_sizes]
        if not new_sets:
            return False
        self._unmet_sizes -= set(set_by_size)
        settle_ns = self._settle_ns(lengths.SETTLE_NS)
        if after_switch and not settle_ns and self.latency_ns < lengths.COLD_CACHE_NS:
            self._run_untimed([new_sets.pop(0)])  # It refills the caches, so its time says nothing of its shape.
        while new_sets:
            block = self._run_untimed(new_sets, settle_ns, lengths.LONGEST_BLOCK_NS)
            for data_set, latency_ns in zip(new_sets, block.samples_ns, strict=False):
                self._record_first_run(data_set, latency_ns)
            del new_sets[: block.count]
        return True

    def _record_first_run(self, data_set: int, latency_ns: int, starts_process: bool = False) -> None:
        self._unmet_sizes.discard(self.case.workload.size_of(data_set))
        if len(self.case.workload.sizes) > 1:
            first_run = FirstRun(data_set=data_set, latency_ns=latency_ns, starts_process=starts_process)
            self.replicate.first_runs.append(first_run)

    def _settle_ns(self, wanted_ns: int) -> int:
        """A run longer than the settling time hardly notices a short pause, and an exact warm-up allows no more."""
        is_short = self.latency_ns <= wanted_ns
        return wanted_ns if is_short and self._job.stopping.warmup_runs is None else 0

    def _run_untimed(self, data_sets: list[int], settle_ns: int = 0, duration_ns: int | None = None) -> Block:
        """Runs each in turn on one caller, until the duration has passed if one is given."""
        request = Time(
            runs=len(data_sets),
            duration_ns=duration_ns,
            capacity=len(data_sets),
            data_sets=data_sets,
            one_caller=True,
            settle_ns=settle_ns,
        )
        return self._ask(request).block

    def time_block(self, runs: int | None, duration_ns: int, cycle: int) -> Block:
        """Times a Case that has the machine to itself."""
        return self._time(self._timed_request(runs, duration_ns, self._settle_ns(lengths.SETTLE_NS)), cycle)

    def time_arrivals(self, runs: int | None, duration_ns: int) -> Block:
        """Times an open loop. It is one Block, with one queue."""
        request = self._timed_request(runs, duration_ns, self._settle_ns(lengths.SETTLE_NS))
        request.rate = self.case.traffic.rate
        request.poisson = self.case.traffic.arrivals == "poisson"
        request.arrival_seed = zlib.crc32(self._job.seed.encode())
        return self._time(request, cycle=0)

    def take_turn(self, runs: int, settle_ns: int, cycle: int, is_switch: bool) -> list[Block]:
        """Wakes the process, times exactly so many runs, and suspends it again."""
        self.resume()
        has_just_run = self.meet_new_sizes(runs, after_switch=is_switch)
        if has_just_run and self.latency_ns > settle_ns:
            settle_ns = 0
        elif self._job.stopping.warmup_runs is not None:
            settle_ns = min(settle_ns, 1)  # One run at most, since a profile has room for few.
        blocks = []
        longest_ns = lengths.block_ns(self.latency_ns, self.case.traffic.all_callers)
        while runs:
            blocks.append(self._time(self._timed_request(runs, longest_ns, settle_ns), cycle))
            if is_switch and self._settling_ns and self._last_run_ns and not has_just_run and self.cold_ns is None:
                self._switches.append([latency_ns / self._last_run_ns for latency_ns in self._settling_ns])
            runs -= blocks[-1].count
            settle_ns = 0
        last = blocks[-1]
        is_in_order = len(last.samples_ns) == last.count and self.case.traffic.all_callers == 1
        self._last_run_ns = last.samples_ns[-1] if is_in_order else None
        self.suspend()
        return blocks

    def try_turn(self, runs: int, settle_ns: int) -> Block:
        """A turn on the data set of the warm-up, of which nothing is kept."""
        same_work = [self.rotation.typical_set]
        with self.awake():
            request = Time(runs=runs, duration_ns=None, capacity=runs, data_sets=same_work, settle_ns=settle_ns)
            return self._ask(request).block

    def keep_busy(self, duration_ns: int) -> Block:
        """Runs through the data sets for so long. Nothing is kept."""
        return self._ask(Time(runs=None, duration_ns=duration_ns, capacity=1)).block

    def _least_settle_runs(self, settle_ns: int) -> int:
        """The usual runs that fit the time. With several sets or callers there is no usual run."""
        if self.rotation.set_count > 1 or self.case.traffic.all_callers > 1 or not self._usual_run_ns:
            return 0
        whole = math.floor if self.cold_ns else math.ceil  # A measured time already allows for runs that are cold.
        return whole(settle_ns / self._usual_run_ns)

    def _timed_request(self, runs: int | None, duration_ns: int, settle_ns: int) -> Time:
        return Time(
            runs=runs,
            duration_ns=duration_ns,
            capacity=sample_cap.SAMPLES_PER_BLOCK,
            first_run=self._next_run,
            settle_ns=settle_ns,
            least_settle_runs=self._least_settle_runs(settle_ns),
            first_tokens=self.first_tokens,
            lead_in=self._lead_in,
            spool=self._job.spool,
        )

    def _ask(self, request: Time) -> Timing:
        return self._note(self.live_driver.time(request))

    def _note(self, timing: Timing) -> Timing:
        self.process_cpu_ns = timing.process_cpu_ns
        self._settling_ns = timing.settling_ns
        self.replicate.peak_rss_bytes = timing.peak_rss_bytes
        self.replicate.held_rss_bytes = timing.rss_bytes or None
        timing.block.at_ns = max(0, self._elapsed_ns() - timing.block.wall_ns)
        return timing

    def _time(self, request: Time, cycle: int) -> Block:
        try:
            timing = self._ask(request)
        except TimingInterrupted as interrupt:
            self._keep(self._note(interrupt.timing), cycle)
            raise
        self._keep(timing, cycle)
        return timing.block

    def _keep(self, timing: Timing, cycle: int) -> None:
        if timing.lead_in_ns:
            self.replicate.first_run_ns = timing.lead_in_ns[0]
            self._lead_in = []
        block = timing.block
        blocks = self.replicate.blocks
        self.replicate.tokens = list(timing.tokens)
        block.cycle = cycle
        blocks.append(block)
        self.timed_runs += block.count
        self.timed_ns += block.wall_ns
        self._latency_total_ns += block.total_ns
        self.latency_ns = max(1, self._latency_total_ns // self.timed_runs)
        if self.case.session.read_profile:
            self._profiled_runs.update(range(timing.session_runs - block.count, timing.session_runs))
        if cycle % _BLOCKS_BETWEEN_THINNINGS == 0 or len(block.samples_ns) > _LONG_BLOCK_SAMPLES or block.parts:
            sample_cap.thin(blocks, sample_cap.SAMPLES_PER_CASE // 2, random.Random(cycle))

    def end_profile(self) -> None:
        """The runtime writes its profile now, if it makes one."""
        if self.case.session.profile_prefix:
            with self.awake():
                profile = node_reports.end_profile(self.live_driver, self.case, self._profiled_runs)
            self.replicate.profile_file, self.replicate.nodes = profile

    def read_placement(self) -> None:
        with self.awake():
            placement = node_reports.read_placement(self.live_driver, self.case, self._session)
        self.replicate.nodes_by_provider = placement.nodes_by_provider
        self.replicate.bound_memories = placement.bound_memories
        # TensorRT is listed first, but needs more to be installed than CUDA does.
        self.replicate.gpu_providers = sorted(filter(device_memory_name, placement.built_in_providers))

    def _complete_record(self) -> None:
        replicate = self.replicate
        replicate.cold_ratios = switches.cold_ratios(self._switches)
        if self._job.is_forked:
            replicate.is_forked = True
            replicate.load_ns = replicate.load_cpu_ns = replicate.first_run_ns = None
            replicate.start_rss_bytes = replicate.load_rss_bytes = None
            replicate.peak_rss_bytes = replicate.held_rss_bytes = None
            replicate.first_runs = [run for run in replicate.first_runs if not run.starts_process]

    def close(self) -> None:
        self._complete_record()
        if self.driver:
            self.driver.runner.close()
        self.driver = None
