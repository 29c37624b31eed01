"""This machine and any that ssh reaches, as the Machines of a study. Each Case runs on the one that it names."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ortperf.engine.host import choose_threads, describe_machine
from ortperf.engine.jobs import AnyJob, OutputJob, Round
from ortperf.engine.machines.interface import Progress
from ortperf.engine.machines.local import LocalMachine
from ortperf.engine.output_check import check_outputs
from ortperf.engine.runners.interface import Channel
from ortperf.engine.runners.process import start_process
from ortperf.engine.time_budget import TimeBudget
from ortperf.engine.watcher import Watcher
from ortperf.schema.measurement import Machine
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case
from ortperf.schema.survey import Survey
from ortperf.schema.target import LOCAL

if TYPE_CHECKING:  # Most studies have no target, and the drop-in command must start quickly.
    from ortperf.engine.machines.ssh import SshMachine


class Targets:
    """It connects to a target when that is first needed. No time limit counts that, nor the sending of files."""

    def __init__(self, local: LocalMachine, usual_target: str, watcher: Watcher, budget: TimeBudget) -> None:
        self._local = local
        self._usual_target = usual_target
        self._watcher = watcher
        self._budget = budget
        self._remotes: dict[str, SshMachine] = {}

    def close(self) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._local.close)
            for remote in self._remotes.values():
                cleanup.callback(remote.close)

    def _remote(self, target: str) -> "SshMachine":
        from ortperf.engine.machines.ssh import SshMachine

        if target not in self._remotes:
            with self._budget.off_the_clock():
                self._remotes[target] = SshMachine(target, self._watcher)
        return self._remotes[target]

    def machine(self, target: str) -> Machine:
        return describe_machine() if target == LOCAL else self._remote(target).machine

    @property
    def usual(self) -> list[Machine]:
        return [self.machine(self._usual_target)]

    def names(self, wanted: Sequence[str]) -> list[str]:
        return self._local.names(wanted)

    def survey(self, session: SessionOptions) -> Survey:
        from ortperf.engine.survey import survey

        return self._remote(session.target).survey(session) if session.is_remote else survey(session)

    def send_ahead(self, cases: Sequence[Case]) -> None:
        for target in dict.fromkeys(case.session.target for case in cases if case.session.is_remote):
            from ortperf.engine.machines.transfer import parcel_of

            remote = self._remote(target)
            with self._budget.off_the_clock():
                remote.send(parcel_of(case for case in cases if case.session.target == target))

    def with_own_threads(self, case: Case) -> Case:
        """For a Case that is driven from here. Its default is the target's."""
        if not case.session.is_remote:
            return case
        _, threads = choose_threads(case.session.threads, self.machine(case.session.target))
        return replace(case, session=replace(case.session, threads=threads))

    def start_worker(self, case: Case) -> Channel:
        """For untimed runs."""
        if not case.session.is_remote:
            return start_process(case)
        from ortperf.engine.machines.ssh import RemoteWorker

        remote = self._remote(case.session.target)
        with self._budget.off_the_clock():
            return RemoteWorker(remote, case)

    def _check_from_here(self, job: OutputJob, progress: Progress) -> Round:
        members = [replace(member, case=self.with_own_threads(member.case)) for member in job.members]
        return check_outputs(replace(job, members=members), self.start_worker, progress.on_set_checked)

    def run(self, jobs: Sequence[AnyJob], progress: Progress) -> Iterator[Round]:
        """Outputs come here only to meet those of another target, or the user's own metric."""
        for job in jobs:
            targets = {member.case.session.target for member in job.members}
            if targets == {LOCAL}:
                yield from self._local.run([job], progress)
            elif isinstance(job, OutputJob) and (len(targets) > 1 or (job.scoring and job.scoring.metric)):
                yield self._check_from_here(job, progress)
            else:
                (target,) = targets
                yield self._remote(target).run(job, progress)

    def rest(self) -> None:
        self._local.rest()
        for remote in self._remotes.values():
            remote.rest()
