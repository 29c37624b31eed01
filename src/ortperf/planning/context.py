"""A study's Context owns the scratch folder, the time budget and the machines, and is the one way into the engine.

The drop-in command must start quickly, so what it does not need is imported where it is used.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from ortperf.engine.clock import now_ns
from ortperf.engine.evaluate import Evaluator
from ortperf.engine.machines.interface import Machines
from ortperf.engine.machines.local import LocalMachine
from ortperf.engine.machines.targets import Targets
from ortperf.engine.measure import measure
from ortperf.engine.output_pass import Coverage, OutputPass
from ortperf.engine.runners.interface import StartRunner
from ortperf.engine.runners.process import start_process
from ortperf.engine.time_budget import TimeBudget
from ortperf.engine.watcher import Watcher
from ortperf.errors import OrtperfError, UsageError, cause_of
from ortperf.files import scratch_folder
from ortperf.model.load import Model
from ortperf.planning.exclusive import machine_to_ourselves
from ortperf.planning.guard import OutputGuard
from ortperf.planning.options import Options
from ortperf.planning.preparation import Preparer
from ortperf.planning.vary import varied_machines
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case, Plan, Study
from ortperf.version import VERSION

if TYPE_CHECKING:
    from ortperf.engine.dry_run import DryRunner
    from ortperf.planning.step import Step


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


def _split_by_target(plan: Plan) -> None:
    """Only Cases on one machine can take turns."""
    parts: dict[tuple[int, str], list[int]] = {}
    for number, group in enumerate(plan.groups):
        for index in group:
            parts.setdefault((number, plan.cases[index].session.target), []).append(index)
    plan.study.spans_targets |= len(parts) > len(plan.groups)
    plan.time_shares = [plan.time_shares[number] for number, _ in parts] if plan.time_shares else []
    plan.groups = list(parts.values())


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
    """What a study needs while it runs. It tells the guard of every file that it names or reads."""

    # Tests replace these two, to run a whole study on simulated processes.
    clock = staticmethod(now_ns)
    start_runner: StartRunner = staticmethod(start_process)

    def __init__(
        self,
        options: Options,
        sources: Sequence[object] = (),
        watcher: Watcher | None = None,
        guard: OutputGuard | None = None,
        started_ns: int | None = None,
    ) -> None:
        self.options = options
        self.sources = sources
        self.watcher = watcher or Watcher()
        self.guard = guard or OutputGuard()
        self.study = Study(
            ortperf_version=VERSION,
            started_at=datetime.now(UTC).isoformat(timespec="seconds"),
            notes=list(options.notes),
        )
        self.budget = TimeBudget(options.stopping, self.clock, started_ns)
        self.metric: Callable[..., object] | None = None  # The user's own, once it is loaded.
        self._steps = 0
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.protect_named(self.sources, self.options)
        self.scratch = self._cleanup.enter_context(scratch_folder())
        self.preparer = Preparer(self.scratch, self.budget)
        self.watcher.start(self.budget)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wait_for_machine(self) -> None:
        """It is then ours until the study ends. No time limit counts the wait."""
        with self.budget.off_the_clock():
            self._cleanup.enter_context(machine_to_ourselves())

    @cached_property
    def models(self) -> list[Model]:
        return [self.preparer.model(source, self.options.session) for source in self.sources]

    @cached_property
    def targets(self) -> Targets:
        local = LocalMachine(self.start_runner, self.clock)
        targets = Targets(local, self.options.session.target, self.watcher, self.budget)
        return self._cleanup.enter_context(contextlib.closing(targets))

    @cached_property
    def machines(self) -> Machines:
        if self.options.study.cluster is None:
            return self.targets
        from ortperf.engine.machines.dask import Cluster

        return self._cleanup.enter_context(Cluster(self.options.study.cluster))

    def evaluator(self, case: Case, sharers: int) -> Evaluator:
        """For untimed runs whose outputs the study itself needs."""
        case = self.targets.with_own_threads(case)
        return Evaluator(case, self.targets.start_worker, self.options.stopping.timeout, sharers)

    def dry_runner(self, case: Case) -> "DryRunner":
        """It loads the Case's models when it is entered."""
        from ortperf.engine.dry_run import DryRunner

        return DryRunner(case, self.targets.start_worker, self.options.stopping.timeout, self.scratch)

    @property
    def has_stopped(self) -> bool:
        """After Ctrl-C, or an error that is not a Case's own, nothing more is begun."""
        return self.study.interrupted or bool(self.study.errors)

    @contextlib.contextmanager
    def keeping_work(self) -> Iterator[None]:
        """For what follows a first measurement. Ctrl-C or an error there stops the study, and loses nothing."""
        try:
            yield
        except KeyboardInterrupt:
            self.study.interrupted = True
        except UsageError:
            raise
        except (OrtperfError, OSError) as error:
            self.study.errors.append(cause_of(error))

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
        return _on_each_machine(plan, self.machines.names(wanted)) if wanted else plan

    def protect_named(self, sources: Sequence[object], options: Options) -> None:
        further_models, data = options.named_paths()
        models = [os.fsdecode(source) for source in sources if isinstance(source, str | os.PathLike)]
        self.guard.protect([*models, *further_models], data)
        self.study.named_models = list(filter(os.path.exists, self.guard.models))
        self.study.named_data = list(self.guard.data)
        self.guard.refuse_reserved()

    def protect_sources(self, plan: Plan) -> None:
        self.guard.protect_plan(plan)
        self.guard.refuse_reserved()

    def _place(self, plan: Plan) -> None:
        """Makes a Plan ready for its machines."""
        self.protect_sources(plan)
        _split_by_target(plan)
        self.study.spans_targets |= plan.study.spans_targets
        self.targets.send_ahead(plan.cases)

    def measure(
        self,
        plan: Plan,
        *,
        spent_s: float = 0.0,
        earlier: Sequence[Replicate] = (),
        watcher: Watcher | None = None,
        spool: Path | None = None,
        outputs: Coverage = "asked",
    ) -> Measurement:
        """Times the Plan, and then checks its outputs, which no time limit counts.

        `spent_s` is what the Plan's time limit has already lost, and `earlier` rounds are not run again.
        """
        self._place(plan)
        watcher = watcher or self.watcher
        spool_file = str(spool) if spool else None
        try:
            measurement = measure(
                plan,
                self.machines,
                watcher=watcher,
                spent_s=spent_s,
                earlier=earlier,
                spool=spool_file,
                clock=self.clock,
            )
            with self.budget.off_the_clock():
                OutputPass(self.machines, watcher, self.preparer, self.metric).check(measurement, outputs)
        finally:
            self.machines.rest()
        self._note_stop(plan)
        return measurement

    def _note_stop(self, plan: Plan) -> None:
        if plan.study is not self.study:
            self.study.interrupted |= plan.study.interrupted
            self.study.errors += plan.study.errors

    def evaluate(self, plan: Plan) -> Measurement:
        """Runs the output pass alone. A Case fails if it could not run, since it has no timings that would stand."""
        self._place(plan)
        replicates = [
            Replicate(
                case=index,
                round=0,
                machine=self.targets.machine(case.session.target),
                model_sha256=case.model.sha256,
                load_only=True,
                error=case.workload.error,
            )
            for index, case in enumerate(plan.cases)
        ]
        measurement = Measurement(plan=plan, replicates=replicates)
        self.watcher.begin(measurement)
        OutputPass(self.machines, self.watcher, self.preparer, self.metric).check(measurement)
        for replicate in replicates:
            replicate.error = replicate.error or replicate.check_error
        self._note_stop(plan)
        return measurement

    def prepare_and_measure(self, make_plan: Callable[[Self], Plan]) -> Measurement:
        """The first run stands in for a trial of the inputs, so valid ones cost no extra load.

        If the runtime refuses them after all, the Plan is made again, with trials.
        """
        self.preparer.try_when = "conflict"
        measurement = self.measure(make_plan(self), spent_s=self.budget.spent_s)
        if any(replicate.inputs_refused for replicate in measurement.replicates) and not self.has_stopped:
            self.preparer.try_when = "always"
            measurement = self.measure(make_plan(self), spent_s=self.budget.spent_s)
        return measurement

    def step(
        self,
        cases: list[Case],
        stopping: Stopping,
        study: Study | None = None,
        interleaved: bool = False,
        outputs: Coverage = "asked",
    ) -> "Step":
        """Measures one of several Plans that share the time limit. `study` says what to conclude from this one."""
        from ortperf.planning.step import Step

        self.budget.is_divided = True
        self._steps += 1
        plan = replace(self.plan(cases, interleaved), stopping=stopping, study=study or Study())
        plan.seed += self._steps
        return Step.of(self.measure(plan, outputs=outputs))

    def merge(self, steps: Sequence[Measurement]) -> Measurement:
        """The study's Measurement, from those of its steps."""
        return merged(steps, self.options.stopping, self.study)
