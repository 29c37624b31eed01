"""The machine that this process runs on."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ortperf.engine.clock import now_ns
from ortperf.engine.engine_cache import EngineCache
from ortperf.engine.host import describe_machine
from ortperf.engine.jobs import AnyJob, Job, OutputJob, Round
from ortperf.engine.machines.interface import Progress
from ortperf.engine.output_check import check_outputs
from ortperf.engine.runners.interface import StartRunner
from ortperf.engine.runners.kept_runner import KeptRunner
from ortperf.engine.runners.process import start_process
from ortperf.engine.timing.round import run_round
from ortperf.errors import UsageError
from ortperf.schema.measurement import Machine
from ortperf.schema.plan import Case

if TYPE_CHECKING:
    from ortperf.engine.runners.forks import Forker


class LocalMachine:
    """Tests give it simulated processes, and their clock."""

    def __init__(
        self,
        start_runner: StartRunner = start_process,
        clock: Callable[[], int] = now_ns,
        engines: EngineCache | None = None,
    ) -> None:
        self._engines = engines or EngineCache()
        self._start_runner = start_runner
        self._clock = clock
        self._forker: Forker | None = None
        self._kept: tuple[Case, KeptRunner] | None = None  # The process of the last round, if that had only one.

    @property
    def usual(self) -> list[Machine]:
        return [describe_machine()]

    def names(self, wanted: Sequence[str]) -> list[str]:
        raise UsageError("--vary machine needs --cluster, which 'compare' and 'sweep' take.")

    def run(self, jobs: Sequence[AnyJob], progress: Progress) -> Iterator[Round]:
        for job in jobs:
            members = []
            builds_ns = {}
            for member in job.members:
                case, build_ns = self._engines.built(member.case, self._start_runner, self._clock)
                members.append(replace(member, case=case))
                builds_ns[member.index] = build_ns or 0
            finished = self._run(replace(job, members=members), progress)
            finished.untimed_ns = sum(builds_ns.values())
            for replicate in finished.replicates:
                if builds_ns[replicate.case]:
                    replicate.readings["build_ns"] = builds_ns[replicate.case]
            yield finished

    def _run(self, job: AnyJob, progress: Progress) -> Round:
        if isinstance(job, OutputJob):
            return check_outputs(job, self._starter_for(job), progress.on_set_checked)
        if start_fork := self._fork_starter(job):
            return run_round(replace(job, is_forked=True), start_fork, progress.on_block, self._clock)
        return run_round(job, self._starter_for(job), progress.on_block, self._clock)

    def _fork_starter(self, job: Job) -> StartRunner | None:
        if not job.may_fork or self._start_runner is not start_process:
            return None
        from ortperf.engine.runners.forks import Forker, can_fork  # A short measurement never gets this far.

        if not all(can_fork(member.case) for member in job.members):
            return None
        self._end_kept()
        self._forker = self._forker or Forker()
        self._forker.begin_round()
        return self._forker.start

    def _starter_for(self, job: AnyJob) -> StartRunner:
        """The output pass of a lone Case goes on in its last process, if that was a fresh one."""
        cases = [member.case for member in job.members]
        if isinstance(job, OutputJob) and self._kept and cases == [self._kept[0]]:
            runner = self._kept[1]
            return lambda _: runner
        self._end_kept()
        is_one_process = len(cases) == 1 and cases[0].traffic.processes == 1
        return self._start_and_keep if is_one_process and not isinstance(job, OutputJob) else self._start_runner

    def _start_and_keep(self, case: Case) -> KeptRunner:
        self._kept = case, KeptRunner(self._start_runner(case))
        return self._kept[1]

    def rest(self) -> None:
        self._end_kept()
        if self._forker:
            self._forker.close()

    def close(self) -> None:
        self.rest()
        self._engines.close()

    def _end_kept(self) -> None:
        if self._kept:
            self._kept[1].end()
        self._kept = None
