"""One Case's place in a round: its worker, its warm-up, and how much it has still to time."""

import contextlib
import random
import zlib
from collections.abc import Callable, Iterator

from ortperf.engine import thinning
from ortperf.engine.jobs import Job, Member
from ortperf.engine.runner import Worker
from ortperf.engine.warmup import warm_up
from ortperf.errors import InputError, OrtperfError
from ortperf.schema.measurement import Block, Replicate
from ortperf.schema.plan import Case

Spawn = Callable[[Case, Replicate, float | None], Worker]

LONGEST_BLOCK_NS = 250_000_000  # Bounds what a crash loses, and how stale the progress display gets.
_FIRST_WARMUP_NS = 100_000_000


class Seat:
    def __init__(self, job: Job, member: Member, replicate: Replicate, elapsed_ns: Callable[[], int]) -> None:
        self._job, self.member, self.replicate, self._elapsed_ns = job, member, replicate, elapsed_ns
        self.worker: Worker | None = None
        self.latency_ns = member.latency_ns or 0
        self.runs_left, self.left_ns = member.runs, member.duration_ns

    @contextlib.contextmanager
    def failing_alone(self) -> Iterator[None]:
        try:
            yield
        except OrtperfError as error:
            self.replicate.error = str(error)
            self.close()

    @property
    def wants_more(self) -> bool:
        served = self.member.case.traffic.rate and self.replicate.blocks  # An open loop is one Block, with one queue.
        if self.worker is None or self.runs_left == 0 or served:
            return False
        return self.left_ns is None or self.left_ns > self.latency_ns // 2 or not self.replicate.blocks

    def start(self, spawn: Spawn) -> None:
        if self.member.case.workload.error:
            raise InputError(self.member.case.workload.error)
        self.worker = spawn(self.member.case, self.replicate, self._job.stopping.timeout)

    def _stamped(self, block: Block) -> Block:
        block.at_ns = max(0, self._elapsed_ns() - block.wall_ns)
        return block

    def _keep(self, block: Block) -> None:
        self.replicate.blocks.append(block)
        self.latency_ns = max(1, block.total_ns // block.count)
        if self.runs_left is not None:
            self.runs_left -= block.count + (block.queue.unfinished if block.queue else 0)
        if self.left_ns is not None:
            self.left_ns -= block.wall_ns

    def prepare(self, worker: Worker) -> None:
        """Loads the model, times its first run and warms it up."""
        member, replicate, stopping = self.member, self.replicate, self._job.stopping
        worker.open()
        worker.feed(member.runs_done)
        replicate.first_run_ns = worker.time(1, LONGEST_BLOCK_NS, 2).max_ns

        def window(duration_ns: int, runs: int | None = None) -> Block:
            return self._stamped(worker.time(runs, duration_ns, thinning.SAMPLES_PER_WARMUP_WINDOW))

        if stopping.warmup_runs is not None:
            replicate.warmup = [window(LONGEST_BLOCK_NS, 1) for _ in range(stopping.warmup_runs)]
            return
        most_ns = int(
            max(stopping.max_time, stopping.duration or 0) * 1e9 / (10 if len(self._job.members) == 1 else 80)
        )
        if self.latency_ns > most_ns / 2:
            return  # A run this long is its own warm-up.
        least_ns = min(_FIRST_WARMUP_NS, most_ns // 2) if member.slow_start_ns is None else member.slow_start_ns
        warm_up(window, replicate.warmup, least_ns, most_ns)
        last = replicate.warmup[-1]
        self.latency_ns = max(1, last.total_ns // last.count)
        too_slow_to_discard = len(replicate.warmup) == 1 and last.min_ns > max(most_ns, LONGEST_BLOCK_NS)
        if (
            too_slow_to_discard
            and len(self._job.members) == 1
            and not member.case.traffic.rate
            and last.count <= (self.runs_left or last.count)
        ):
            self._keep(replicate.warmup.pop())

    def time_block(self, worker: Worker, runs: int | None, duration_ns: int, skip: int, cycle: int) -> Block:
        worker.cut_short = None
        try:
            block = worker.time(
                runs,
                duration_ns,
                thinning.SAMPLES_PER_BLOCK,
                skip,
                self._job.spool,
                zlib.crc32(self._job.seed.encode()),
            )
        except KeyboardInterrupt:
            if worker.cut_short:
                worker.cut_short.cycle = cycle
                self._keep(self._stamped(worker.cut_short))
            raise
        block.cycle = cycle
        self._keep(self._stamped(block))
        if not cycle % 16 or len(block.samples_ns) > 1000:
            thinning.thin(self.replicate.blocks, thinning.SAMPLES_PER_CASE // 2, random.Random(cycle))
        return block

    def close(self) -> None:
        if self.worker:
            self.worker.close()
        self.worker = None
