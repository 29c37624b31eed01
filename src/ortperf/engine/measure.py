"""The one measuring path: a Plan in, a Measurement out."""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ortperf.engine.case_run import Spawn
from ortperf.engine.jobs import Job, Round
from ortperf.engine.round import run_round
from ortperf.engine.runner import Worker
from ortperf.engine.stopping import GroupProgress
from ortperf.schema.measurement import Block, Measurement, Replicate
from ortperf.schema.plan import Plan

Map = Callable[[Callable[[Job], Round], Sequence[Job]], Iterable[Round]]


class Watcher:
    """Told of progress between Blocks, when nothing is being timed."""

    started_s: float | None = None  # On time.monotonic(), where the time limit began before the study did.

    limit_s: float | None = None  # Set by a study that runs several Plans under one time limit.

    def begin(self, measurement: Measurement) -> None:
        """The Measurement grows in place from here on."""

    def block(self, case: int, block: Block) -> None:
        """A Block was timed."""

    def round(self, half_width: float | None) -> None:
        """A round has joined the Measurement."""


def measure(
    plan: Plan,
    map_rounds: Map = map,
    *,
    watcher: Watcher | None = None,
    spent_s: float = 0.0,
    earlier: Sequence[Replicate] = (),
    spool: str | None = None,
    spawn: Spawn = Worker,
    clock: Callable[[], int] = time.monotonic_ns,
) -> Measurement:
    """Gives every unfinished group one round, in random order, until all have stopped.

    `spent_s` is the part of the time limit that preparing the Plan took. `earlier` rounds are not run again.
    After Ctrl-C the Measurement so far is returned, with `plan.study.interrupted` set.
    """
    measurement, watcher = Measurement(plan=plan, replicates=list(earlier)), watcher or Watcher()
    groups = [GroupProgress(plan, group, int(spent_s * 1e9) // len(plan.groups)) for group in range(len(plan.groups))]
    group_of, rounds = (
        {index: at for at, group in enumerate(plan.groups) for index in group},
        dict[tuple[int, int], list[Replicate]](),
    )
    for replicate in earlier:
        rounds.setdefault((group_of[replicate.case], replicate.round), []).append(replicate)
    for (at, _), replicates in rounds.items():
        groups[at].add(replicates, replicates[0].round_ns)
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
                for replicate in done.replicates if map_rounds is not map else ():
                    for block in replicate.blocks:
                        watcher.block(replicate.case, block)
                # A lone group pays for everything between its rounds. Several may be running at once.
                now_ns = clock()
                groups[done.group].add(
                    done.replicates, now_ns - mark_ns if len(groups) == 1 else done.replicates[0].round_ns
                )
                watcher.round(groups[done.group].half_width)
                mark_ns = now_ns
    except KeyboardInterrupt:
        plan.study.interrupted = True
    return measurement
