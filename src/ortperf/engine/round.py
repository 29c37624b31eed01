"""Runs one round: a fresh worker for each Case of a group, timed in turn while the others are suspended."""

import random
import time
from collections.abc import Callable, Iterator

from ortperf import system
from ortperf.analysis.outputs import check_outputs, compare_outputs
from ortperf.engine.case_run import LONGEST_BLOCK_NS, Seat, Spawn
from ortperf.engine.host import OtherLoad, describe_machine
from ortperf.engine.jobs import OPEN_LOOP_NS, OPEN_LOOP_REQUESTS, Job, Round
from ortperf.engine.runner import Worker
from ortperf.runtime.arrays import Value
from ortperf.schema.measurement import Block, Replicate

OnBlock = Callable[[int, Block], None]

_TURN_NS = 4_000_000  # Short enough that neighbouring Blocks see the same machine.
_RESETTLE_NS = 1_000_000
_COLD_CACHE_NS = 200_000_000  # A run longer than this does not notice that another process has had the caches.
_RUNS_PER_CALLER_IN_BLOCK = 20  # Callers finish unevenly at a Block's end, which must stay a small part of it.
_ROUNDS_IN_MAX_TIME = 50
_LEAST_PAIRED_ROUNDS = 8
_POOL_FACTOR = 4  # A pool that wakes needs longer to spread over the CPUs, so its pauses and turns are longer.
_MEMORY_PER_MODEL_BYTE = 3  # Until a round has shown better: the file, the weights and their packed copies.


def _present(seats: list[Seat]) -> Iterator[tuple[Seat, Worker]]:
    return ((seat, seat.worker) for seat in seats if seat.worker)


def _open_loop_length_ns(seat: Seat, limit_ns: int) -> int:
    """Long enough for queues to form, and for a few requests to come."""
    return int(
        max(OPEN_LOOP_NS, min(OPEN_LOOP_REQUESTS * 1e9 / (seat.member.case.traffic.rate or 1), limit_ns), limit_ns / 20)
    )


class _RoundRunner:
    def __init__(self, job: Job, spawn: Spawn, on_block: OnBlock | None, clock: Callable[[], int]) -> None:
        self._job, self._spawn, self._on_block, self._clock = job, spawn, on_block, clock
        self._start_ns, self._chance, machine = clock(), random.Random(job.seed), describe_machine()
        self._outputs: dict[int, list[dict[str, Value]]] = {}
        self.seats = [
            Seat(
                job,
                each,
                Replicate(case=each.index, round=job.round, machine=machine, model_sha256=each.case.model.sha256),
                self.elapsed_ns,
            )
            for each in job.members
        ]

    def elapsed_ns(self) -> int:
        return self._clock() - self._start_ns

    @property
    def _patience(self) -> int:
        pooled = any((seat.replicate.threads or 1) * seat.member.case.traffic.callers > 1 for seat in self.seats)
        return _POOL_FACTOR if pooled and len(self.seats) > 1 else 1

    def _fit_together(self) -> bool:
        needs = [
            each.peak_rss_bytes or _MEMORY_PER_MODEL_BYTE * each.case.model.size_bytes for each in self._job.members
        ]
        return len(needs) == 1 or sum(needs) < 0.8 * system.available_memory_bytes()

    def run(self) -> None:
        seats, together = self._chance.sample(self.seats, len(self.seats)), self._fit_together()
        for company in [seats] if together else [[seat] for seat in seats]:
            self._measure(company)
            for seat in company:
                seat.replicate.alone = not together
                seat.close()
        base = self.seats[0]
        for seat in self.seats[1:]:
            same_inputs = seat.member.case.workload.data_id == base.member.case.workload.data_id
            if same_inputs and {seat.member.index, base.member.index} <= set(self._outputs):
                theirs, ours = self._outputs[base.member.index], self._outputs[seat.member.index]
                compare_outputs(seat.replicate.outputs, ours, theirs, seat.member.case.tolerance)

    def _measure(self, seats: list[Seat]) -> None:
        began_ns, shared = self.elapsed_ns(), len(seats) > 1
        for seat in seats:
            with seat.failing_alone():
                seat.start(self._spawn)
        for seat, worker in _present(seats):
            with seat.failing_alone():
                worker.wait_until_started()
        # Two CPUs of one machine differ in speed from moment to moment, so single-threaded Cases take turns on one.
        cpu = self._chance.choice(system.allowed_cpus())
        for seat, worker in _present(seats):
            with seat.failing_alone():
                if shared:
                    worker.keep_on(cpu)
                seat.prepare(worker)
                if shared:
                    worker.set_suspended(True)
        self._choose_length(seats, self.elapsed_ns() - began_ns)
        workers = [worker for _, worker in _present(seats)]
        others, cpu_ns = OtherLoad(), sum(worker.cpu_ns for worker in workers)
        self._time(seats)
        other_cores = others.cores(sum(worker.cpu_ns for worker in workers) - cpu_ns)
        for seat, worker in _present(seats):
            seat.replicate.other_cores = other_cores
            with seat.failing_alone():
                self._look_back(seat, worker, shared)

    def _choose_length(self, seats: list[Seat], preparing_ns: int) -> None:
        """Precision comes from rounds, so they are short, and shorter still where pairing cancels the noise."""
        limit_ns = int(self._job.stopping.max_time * 1e9)
        if len(self.seats) == 1:
            length_ns = max(preparing_ns // 2, limit_ns // _ROUNDS_IN_MAX_TIME)
        else:
            length_ns = min(preparing_ns // 4, limit_ns // _LEAST_PAIRED_ROUNDS - self.elapsed_ns())
        length_ns = min(length_ns, self._job.time_left_ns - self.elapsed_ns()) // len(seats)
        slowest_ns = max(seat.latency_ns for seat in seats)
        if len(seats) > 1 and slowest_ns < _COLD_CACHE_NS:
            length_ns = max(
                length_ns, 2 * slowest_ns, 2 * self._patience * _TURN_NS
            )  # Two cycles, so that each order occurs.
        for seat in seats:
            if seat.runs_left is None and seat.left_ns is None:
                seat.left_ns = _open_loop_length_ns(seat, limit_ns) if seat.member.case.traffic.rate else length_ns

    def _time(self, seats: list[Seat]) -> None:
        """In cycles that give each Case one Block. Every second one reverses the last, which cancels a trend."""
        order, cycle, shared = list(seats), 0, len(seats) > 1
        while any(seat.wants_more for seat in seats):
            order = order[::-1] if cycle % 2 else self._chance.sample(order, len(order))
            slowest_ns = max(1, *(seat.latency_ns or seat.replicate.first_run_ns or 0 for seat in seats))
            callers = max(seat.member.case.traffic.callers for seat in seats)
            turn_ns = max(self._patience * _TURN_NS, slowest_ns) if shared else LONGEST_BLOCK_NS
            turn_ns = max(turn_ns, _RUNS_PER_CALLER_IN_BLOCK // (4 if shared else 1) * slowest_ns if callers > 1 else 0)
            for seat, worker in _present(order):
                with seat.failing_alone():
                    self._turn(
                        seat, worker, turn_ns, max(1, turn_ns // slowest_ns) * callers if shared else None, cycle
                    )
            cycle += 1

    def _turn(self, seat: Seat, worker: Worker, turn_ns: int, runs_in_turn: int | None, cycle: int) -> None:
        runs, shared = seat.runs_left, runs_in_turn is not None
        if runs == 0:
            return
        if seat.member.case.traffic.rate:
            turn_ns = seat.left_ns or 0
        elif runs and runs_in_turn:  # The same count for all, so that they finish together.
            runs, turn_ns = min(runs, runs_in_turn), max(2 * turn_ns, LONGEST_BLOCK_NS)
        elif seat.left_ns is not None and not shared:
            turn_ns = max(1, min(turn_ns, seat.left_ns))
        # A pause cools the caches and lets threads sleep, so the first runs after one are not timed.
        skip = (
            self._patience * _RESETTLE_NS // seat.latency_ns
            if seat.latency_ns and self._job.stopping.warmup_runs is None
            else 0
        )
        if shared:
            skip = max(skip, int(seat.latency_ns < _COLD_CACHE_NS))
            worker.set_suspended(False)
        block = seat.time_block(worker, runs, turn_ns, skip, cycle)
        if shared:
            worker.set_suspended(True)
        if self._on_block:
            self._on_block(seat.member.index, block)

    def _look_back(self, seat: Seat, worker: Worker, shared: bool) -> None:
        if shared:
            worker.set_suspended(False)
        worker.finish()
        if self._job.round == 0:
            is_base = seat is self.seats[0] and len(self.seats) > 1
            outputs, again = worker.inspect(is_base)
            seat.replicate.outputs = check_outputs(seat.member.case, outputs, again)
            self._outputs[seat.member.index] = outputs
        seat.close()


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
