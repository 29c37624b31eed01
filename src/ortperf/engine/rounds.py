"""Runs one round: a fresh worker for each Case of a group, warmed up and then timed in Blocks."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator

from ortperf.analysis.outputs import check_outputs
from ortperf.engine import thinning
from ortperf.engine.host import OtherLoad, describe_machine
from ortperf.engine.jobs import Job, Member, Round
from ortperf.engine.warmup import warm_up
from ortperf.engine.worker import Worker
from ortperf.errors import InputError, OrtperfError
from ortperf.schema.measurement import Block, Replicate
from ortperf.schema.plan import Case

Spawn = Callable[[Case, Replicate, float | None], Worker]
OnBlock = Callable[[int, Block], None]

_BLOCK_NS = 250_000_000  # Bounds what a crash loses, and how stale the progress display gets.
_RUNS_PER_CALLER_IN_BLOCK = 20  # Callers finish unevenly at a Block's end, which must stay a small part of it.
_ROUNDS_IN_MAX_TIME = 50
_FIRST_WARMUP_NS = 100_000_000
_RESETTLE_NS = 1_000_000


class _Seat:
    """A Member's place in the round."""

    def __init__(self, member: Member, replicate: Replicate) -> None:
        self.member, self.replicate = member, replicate
        self.worker: Worker | None = None
        self.latency_ns = member.latency_ns or 0
        self.runs_left, self.left_ns = member.runs, member.duration_ns

    @property
    def wants_more(self) -> bool:
        if self.worker is None or self.runs_left == 0:
            return False
        return self.left_ns is None or self.left_ns > self.latency_ns // 2 or not self.replicate.blocks

    def keep(self, block: Block) -> None:
        self.replicate.blocks.append(block)
        self.latency_ns = block.total_ns // block.count
        if self.runs_left is not None:
            self.runs_left -= block.count
        if self.left_ns is not None:
            self.left_ns -= block.wall_ns

    def close(self) -> None:
        if self.worker:
            self.worker.close()
        self.worker = None


class _RoundRunner:
    def __init__(self, job: Job, spawn: Spawn, on_block: OnBlock | None, clock: Callable[[], int]) -> None:
        self._job, self._spawn, self._on_block, self._clock = job, spawn, on_block, clock
        self._start_ns, self._chance, machine = clock(), random.Random(job.seed), describe_machine()
        self.seats = [
            _Seat(
                each, Replicate(case=each.index, round=job.round, machine=machine, model_sha256=each.case.model.sha256)
            )
            for each in job.members
        ]

    def elapsed_ns(self) -> int:
        return self._clock() - self._start_ns

    @contextlib.contextmanager
    def _failing_alone(self, seat: _Seat) -> Iterator[None]:
        try:
            yield
        except OrtperfError as error:
            seat.replicate.error = str(error)
            seat.close()

    def run(self) -> None:
        for seat in self.seats:
            with self._failing_alone(seat):
                if seat.member.case.workload.error:
                    raise InputError(seat.member.case.workload.error)
                seat.worker = self._spawn(seat.member.case, seat.replicate, self._job.stopping.timeout)
                seat.worker.wait_until_started()
                self._prepare(seat, seat.worker)
        self._choose_length()
        others = OtherLoad()
        while waiting := [seat for seat in self.seats if seat.wants_more]:
            for seat in waiting:
                with self._failing_alone(seat):
                    self._time_block(seat)
        other_cores = others.cores(sum(block.cpu_ns for seat in self.seats for block in seat.replicate.blocks))
        for seat in self.seats:
            seat.replicate.other_cores = other_cores
            with self._failing_alone(seat):
                self._look_back(seat)

    def _look_back(self, seat: _Seat) -> None:
        if seat.worker:
            seat.worker.finish()
            if self._job.round == 0:
                seat.replicate.outputs = check_outputs(seat.member.case, seat.worker.inspect())

    def _stamped(self, block: Block) -> Block:
        block.at_ns = max(0, self.elapsed_ns() - block.wall_ns)
        return block

    def _prepare(self, seat: _Seat, worker: Worker) -> None:
        member, replicate, stopping = seat.member, seat.replicate, self._job.stopping
        worker.open()
        worker.feed(member.runs_done)
        replicate.first_run_ns = worker.time(1, _BLOCK_NS, 2).max_ns

        def window(duration_ns: int, runs: int | None = None) -> Block:
            return self._stamped(worker.time(runs, duration_ns, thinning.SAMPLES_PER_WARMUP_WINDOW))

        if stopping.warmup_runs is not None:
            replicate.warmup = [window(_BLOCK_NS, 1) for _ in range(stopping.warmup_runs)]
            return
        most_ns = int(max(stopping.max_time, stopping.duration or 0) * 1e9 / 10)
        if seat.latency_ns > most_ns / 2:
            return  # A run this long is its own warm-up.
        least_ns = min(_FIRST_WARMUP_NS, most_ns // 5) if member.slow_start_ns is None else member.slow_start_ns
        warm_up(window, replicate.warmup, least_ns, most_ns)
        last = replicate.warmup[-1]
        seat.latency_ns = last.total_ns // last.count
        if len(replicate.warmup) == 1 and last.min_ns > most_ns and last.count <= (seat.runs_left or last.count):
            seat.keep(replicate.warmup.pop())  # Too slow to throw away.

    def _choose_length(self) -> None:
        """Precision comes from rounds, so they are short; but at least a third of each goes to timing."""
        spent_ns = self.elapsed_ns()
        length_ns = max(spent_ns // 2, int(self._job.stopping.max_time * 1e9 / _ROUNDS_IN_MAX_TIME))
        length_ns = min(length_ns, self._job.time_left_ns - spent_ns) // len(self.seats)
        for seat in self.seats:
            if seat.runs_left is None and seat.left_ns is None:
                seat.left_ns = length_ns

    def _time_block(self, seat: _Seat) -> None:
        assert seat.worker
        callers, duration_ns = seat.member.case.traffic.callers, _BLOCK_NS
        if callers > 1:
            duration_ns = max(
                duration_ns, _RUNS_PER_CALLER_IN_BLOCK * (seat.latency_ns or seat.replicate.first_run_ns or 0)
            )
        if seat.left_ns is not None:
            duration_ns = max(1, min(duration_ns, seat.left_ns))
        # The pause between Blocks cools caches and lets threads sleep, which only short runs would notice.
        skip = _RESETTLE_NS // seat.latency_ns if seat.latency_ns and self._job.stopping.warmup_runs is None else 0
        seat.worker.cut_short = None
        try:
            block = seat.worker.time(seat.runs_left, duration_ns, thinning.SAMPLES_PER_BLOCK, skip, self._job.spool)
        except KeyboardInterrupt:
            if seat.worker.cut_short:
                seat.keep(self._stamped(seat.worker.cut_short))
            raise
        seat.keep(self._stamped(block))
        thinning.thin(seat.replicate.blocks, thinning.SAMPLES_PER_CASE // 2, self._chance)
        if self._on_block:
            self._on_block(seat.member.index, block)


def run_round(
    job: Job, spawn: Spawn = Worker, on_block: OnBlock | None = None, clock: Callable[[], int] = time.monotonic_ns
) -> Round:
    """A worker's failure goes into its Replicate, and Ctrl-C returns what was timed. No process outlives the call."""
    runner, interrupted = _RoundRunner(job, spawn, on_block, clock), False
    try:
        runner.run()
    except KeyboardInterrupt:
        interrupted = True
    finally:
        for seat in runner.seats:
            seat.close()
    replicates = [seat.replicate for seat in runner.seats if seat.replicate.blocks or seat.replicate.error]
    for replicate in replicates:
        replicate.round_ns = runner.elapsed_ns()
    return Round(group=job.group, replicates=replicates, interrupted=interrupted)
