"""The one measuring path: a Plan in, a Measurement out."""

import random
from collections.abc import Callable, Sequence

from ortperf.analysis.identity import changed_conditions
from ortperf.engine.clock import now_ns
from ortperf.engine.jobs import Job, Round
from ortperf.engine.machines.interface import Machines, Progress
from ortperf.engine.timing.stopping import GroupProgress
from ortperf.engine.watcher import Watcher
from ortperf.errors import OrtperfError, cause_of
from ortperf.model.load import changed_file
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.plan import Case, Plan


def _why_unlike(case: Case, replicate: Replicate, first: Replicate | None) -> str | None:
    """Why a Replicate cannot be pooled with the Case's first, if it cannot."""
    if path := next(filter(None, map(changed_file, case.models)), None):
        return f"{path} changed while it was being measured. Measure it again, once nothing is writing to it."
    if first and replicate.blocks and (changes := changed_conditions(first.conditions, replicate.conditions)):
        return f"This round cannot be pooled with the earlier ones, since it differs in {', '.join(changes)}."
    return None


def _refusing_unlike(case: Case, replicate: Replicate, first: Replicate | None) -> Replicate:
    """The Replicate, or a failure in its place that holds none of its figures."""
    error = _why_unlike(case, replicate, first)
    if error is None:
        return replicate
    return Replicate(
        case=replicate.case,
        round=replicate.round,
        machine=replicate.machine,
        model_sha256=replicate.model_sha256,
        round_ns=replicate.round_ns,
        error=error,
    )


class _Schedule:
    """The groups of a Plan, and the Measurement that their rounds add up to."""

    def __init__(self, plan: Plan, preparation_s: float, watcher: Watcher, clock: Callable[[], int]) -> None:
        self.measurement = Measurement(plan=plan, replicates=[])
        self._plan = plan
        self._watcher = watcher
        self._clock = clock
        self._rng = random.Random(plan.seed)
        shares = plan.time_shares or [1.0] * len(plan.groups)
        self._groups = [
            GroupProgress(plan, group, int(preparation_s * 1e9 * share / sum(shares)), clock)
            for group, share in enumerate(shares)
        ]
        self._start_ns = clock()
        self._last_end_ns = self._start_ns

    def add_earlier(self, replicates: Sequence[Replicate]) -> None:
        group_of = {case: group for group, cases in enumerate(self._plan.groups) for case in cases}
        rounds: dict[tuple[int, int], list[Replicate]] = {}
        for replicate in replicates:
            rounds.setdefault((group_of[replicate.case], replicate.round), []).append(replicate)
        for (group, _), of_round in rounds.items():
            self._groups[group].add(of_round, of_round[0].round_ns)
        self.measurement.replicates += replicates

    def next_jobs(self) -> list[Job]:
        """One round of every unfinished group, in random order."""
        jobs = [job for group in self._groups if (job := group.next_job())]
        self._rng.shuffle(jobs)
        return jobs

    def add(self, finished: Round) -> None:
        group = self._groups[finished.group]
        end_ns = self._clock()
        replicates = [
            _refusing_unlike(self._plan.cases[replicate.case], replicate, group.first_replicate(replicate.case))
            for replicate in finished.replicates
        ]
        for replicate in replicates:
            replicate.at_ns = max(0, end_ns - self._start_ns - replicate.round_ns)
        self.measurement.replicates += replicates
        if finished.interrupted:
            raise KeyboardInterrupt
        # A lone group pays for everything between its rounds. Several may be running at once.
        since_last_ns = end_ns - self._last_end_ns - finished.untimed_ns
        took_ns = since_last_ns if len(self._groups) == 1 else replicates[0].round_ns
        self._last_end_ns = end_ns
        group.add(replicates, took_ns)
        if group.stretched_limit_s:
            self._watcher.stretch(group.stretched_limit_s)
        self._watcher.round(group.precision.half_width)


def measure(
    plan: Plan,
    machines: Machines,
    *,
    watcher: Watcher | None = None,
    spent_s: float = 0.0,
    earlier: Sequence[Replicate] = (),
    spool: str | None = None,
    clock: Callable[[], int] = now_ns,
) -> Measurement:
    """Gives every unfinished group one round, in random order, until all have stopped.

    `spent_s` is the time that preparing the Plan took. `earlier` rounds are not run again.
    After Ctrl-C or an error the Measurement so far is returned, and `plan.study` tells of that.
    """
    watcher = watcher or Watcher()
    schedule = _Schedule(plan, spent_s, watcher, clock)
    schedule.add_earlier(earlier)
    try:
        watcher.begin(schedule.measurement)
        while jobs := schedule.next_jobs():
            for job in jobs:
                job.spool = spool
            for finished in machines.run(jobs, Progress(on_block=watcher.block)):
                schedule.add(finished)
    except KeyboardInterrupt:
        plan.study.interrupted = True
    except (OrtperfError, OSError) as error:
        if not schedule.measurement.replicates:
            raise
        plan.study.errors.append(cause_of(error))
    return schedule.measurement
