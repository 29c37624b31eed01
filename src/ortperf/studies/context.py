"""A study's Context owns the scratch folder, the clock and the machines, and is the one way into the engine.

The drop-in command must start quickly, so what it does not need is imported where it is used.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

import ortperf
from ortperf.engine.clock import now_ns
from ortperf.engine.host import describe_machine
from ortperf.engine.measure import Watcher, measure
from ortperf.engine.runner import StartRunner, WorkerRunner
from ortperf.files import refuse_overwriting, scratch_folder
from ortperf.model.load import Model
from ortperf.schema.measurement import Machine, Measurement, Replicate
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case, Plan, Study
from ortperf.studies.exclusive import machine_to_ourselves
from ortperf.studies.options import Options
from ortperf.studies.preparation import Preparer
from ortperf.studies.vary import varied_machines

if TYPE_CHECKING:
    from ortperf.engine.cluster import Cluster
    from ortperf.studies.result import Result

# What the runtime says when it refuses a run's inputs.
_REFUSAL_SIGNS = ("Non-zero status code", "SIGFPE")


def _were_inputs_refused(measurement: Measurement) -> bool:
    failed_at_once = [
        replicate for replicate in measurement.replicates if replicate.load_ns and not replicate.first_run_ns
    ]
    return any(sign in (replicate.error or "") for replicate in failed_at_once for sign in _REFUSAL_SIGNS)


def _on_each_machine(plan: Plan, machines: list[str]) -> Plan:
    """The whole Plan once for each machine."""
    copies = []
    for name in machines:
        cases = [
            replace(
                case, machine=name, label=f"{case.label} machine={name}", settings=case.settings | {"machine": name}
            )
            for case in plan.cases
        ]
        copies.append(Measurement(plan=replace(plan, cases=cases), replicates=[]))
    offsets = range(0, len(plan.cases) * len(machines), len(plan.cases))
    plan.study.pairs = [(offset + base, offset + case) for offset in offsets for base, case in plan.study.pairs]
    return merged(copies, plan.stopping, plan.study).plan


def merged(parts: Sequence[Measurement], stopping: Stopping, study: Study) -> Measurement:
    """One Measurement with the Cases of all the parts, in order."""
    plan = Plan(cases=[], groups=[], stopping=stopping, study=study, seed=parts[0].plan.seed)
    replicates = []
    for part in parts:
        offset = len(plan.cases)
        plan.cases += part.plan.cases
        plan.groups += [[offset + index for index in group] for group in part.plan.groups]
        replicates += [replace(replicate, case=offset + replicate.case) for replicate in part.replicates]
    return Measurement(plan=plan, replicates=replicates)


class Context:
    """What a study needs while it runs.

    `output_files` will be written afterwards, so none of them may be a file that the study reads.
    """

    # Tests replace these two, to run a whole study on simulated processes.
    clock = staticmethod(now_ns)
    start_runner: StartRunner = WorkerRunner

    def __init__(
        self,
        options: Options,
        sources: Sequence[object] = (),
        watcher: Watcher | None = None,
        output_files: Iterable[Path] = (),
    ) -> None:
        self.options = options
        self.sources = sources
        self.watcher = watcher or Watcher()
        self.output_files = list(output_files)
        self.study = Study(
            ortperf_version=ortperf.__version__,
            started_at=datetime.now(UTC).isoformat(timespec="seconds"),
            notes=list(options.notes),
        )
        self._start_s = self.watcher.started_s or self.clock() / 1e9
        self._steps = 0
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.scratch = self._cleanup.enter_context(scratch_folder())
        self.preparer = Preparer(self.scratch)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wait_for_machine(self) -> None:
        """It is then ours until the study ends. No time limit counts the wait."""
        with self.preparer.off_the_clock():
            self._cleanup.enter_context(machine_to_ourselves())

    @cached_property
    def models(self) -> list[Model]:
        return [self.preparer.model(source, self.options.session) for source in self.sources]

    @cached_property
    def _cluster(self) -> "Cluster | None":
        if self.options.study.cluster is None:
            return None
        from ortperf.engine.cluster import Cluster

        return self._cleanup.enter_context(Cluster(self.options.study.cluster))

    @property
    def machine(self) -> Machine:
        """The kind of machine that measures a Case which names none."""
        return self._cluster.usual[0].machine if self._cluster else describe_machine()

    @property
    def rounds_at_once(self) -> int:
        return len(self._cluster.usual) if self._cluster else 1

    @property
    def spent_s(self) -> float:
        return self.clock() / 1e9 - self._start_s - self.preparer.uncounted_s

    @property
    def left_s(self) -> float:
        """Of the study's whole time limit."""
        return 0 if self.study.interrupted else max(0.0, self.options.stopping.max_time - self.spent_s)

    def plan(self, cases: list[Case], interleaved: bool = False) -> Plan:
        """The study's Plan for these Cases, on each machine that --vary names."""
        indexes = list(range(len(cases)))
        plan = Plan(
            cases=cases,
            groups=[indexes] if interleaved else [[index] for index in indexes],
            stopping=self.options.stopping,
            seed=self.options.inputs.seed,
            study=self.study,
        )
        wanted = varied_machines(self.options.study.vary)
        return _on_each_machine(plan, self._cluster.machines(wanted)) if wanted and self._cluster else plan

    def protect_sources(self, plan: Plan) -> None:
        refuse_overwriting(self.output_files, plan.source_files())

    def measure(
        self,
        plan: Plan,
        *,
        spent_s: float = 0.0,
        earlier: Sequence[Replicate] = (),
        watcher: Watcher | None = None,
        spool: Path | None = None,
    ) -> Measurement:
        """`spent_s` is what the Plan's time limit has already lost, and `earlier` rounds are not run again."""
        self.protect_sources(plan)
        measurement = measure(
            plan,
            self._cluster.map if self._cluster else map,
            watcher=watcher or self.watcher,
            spent_s=spent_s,
            earlier=earlier,
            spool=str(spool) if spool else None,
            start_runner=self.start_runner,
            clock=self.clock,
        )
        self.study.interrupted |= plan.study.interrupted
        return measurement

    def prepare_and_measure(self, make_plan: Callable[[Self], Plan]) -> Measurement:
        """The first run stands in for a trial of the inputs, so valid ones cost no extra load.

        If the runtime refuses them after all, the Plan is made again, with trials.
        """
        self.preparer.try_when = "conflict"
        measurement = self.measure(make_plan(self), spent_s=self.spent_s)
        if _were_inputs_refused(measurement) and not self.study.interrupted:
            self.preparer.try_when = "always"
            measurement = self.measure(make_plan(self), spent_s=self.spent_s)
        return measurement

    def step(
        self, cases: list[Case], stopping: Stopping, study: Study | None = None, interleaved: bool = False
    ) -> "Result":
        """Measures one of several Plans that share the time limit. `study` says what to conclude from this one."""
        from ortperf.studies.result import Result

        self.watcher.limit_s = self.options.stopping.max_time
        self._steps += 1
        plan = replace(self.plan(cases, interleaved), stopping=stopping, study=study or Study())
        plan.seed += self._steps
        return Result.of(self.measure(plan))

    def merge(self, steps: Sequence[Measurement]) -> Measurement:
        """The study's Measurement, from those of its steps."""
        return merged(steps, self.options.stopping, self.study)
