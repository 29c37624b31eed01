"""The one measuring path: a Plan in, a Measurement out."""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ortperf.engine.jobs import Job, Round
from ortperf.engine.rounds import run_round
from ortperf.engine.seats import Spawn
from ortperf.engine.stopping import GroupProgress
from ortperf.engine.worker import Worker
from ortperf.schema.measurement import Block, Measurement
from ortperf.schema.plan import Plan

Map = Callable[[Callable[[Job], Round], Sequence[Job]], Iterable[Round]]


class Watcher:
    """Told of progress between Blocks, when nothing is being timed."""

    started_s: float | None = None  # On time.monotonic(), where the time limit began before the study did.

    def begin(self, measurement: Measurement) -> None:
        """The Measurement grows in place from here on."""

    def block(self, case: int, block: Block) -> None:
        """A Block was timed."""

    def round(self, half_width: float | None, groups_left: int) -> None:
        """A round has joined the Measurement."""


def measure(
    plan: Plan,
    map_rounds: Map = map,
    *,
    watcher: Watcher | None = None,
    spent_s: float = 0.0,
    spool: str | None = None,
    spawn: Spawn = Worker,
    clock: Callable[[], int] = time.monotonic_ns,
) -> Measurement:
    """Gives every unfinished group one round, in random order, until all have stopped.

    `spent_s` is the part of the time limit that preparing the Plan took. After Ctrl-C the Measurement so far is
    returned, with `plan.study.interrupted` set.
    """
    measurement, watcher = Measurement(plan=plan, replicates=[]), watcher or Watcher()
    groups = [GroupProgress(plan, group, int(spent_s * 1e9) // len(plan.groups)) for group in range(len(plan.groups))]
    run = partial(run_round, spawn=spawn, on_block=watcher.block, clock=clock)
    chance, start_ns = random.Random(plan.seed), clock()
    try:
        watcher.begin(measurement)
        mark_ns = start_ns
        while jobs := [job for group in groups if (job := group.next_job())]:
            chance.shuffle(jobs)
            for job in jobs:
                job.spool = spool
            for done in map_rounds(run, jobs):
                for replicate in done.replicates:
                    replicate.at_ns = max(0, clock() - start_ns - replicate.round_ns)
                measurement.replicates += done.replicates
                if done.interrupted:
                    raise KeyboardInterrupt
                now_ns = clock()
                groups[done.group].add(done.replicates, now_ns - mark_ns)
                groups[done.group].assess()
                watcher.round(groups[done.group].half_width, len(jobs))
                mark_ns = now_ns
    except KeyboardInterrupt:
        plan.study.interrupted = True
    return measurement
