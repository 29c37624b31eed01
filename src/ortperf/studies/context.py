"""Runs a study. Its Context owns the scratch folder, the clock and the machines, and is the one way into the engine."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Self, cast

from msgspec.structs import replace

import ortperf
from ortperf.engine.cluster import Cluster
from ortperf.engine.host import describe_machine
from ortperf.engine.measure import Watcher, measure
from ortperf.engine.runner import StartRunner, WorkerRunner
from ortperf.errors import UsageError
from ortperf.files import refuse_overwriting, scratch_folder
from ortperf.model.load import Model
from ortperf.schema.measurement import Machine, Measurement, Replicate
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case, Plan, Study, StudyKind
from ortperf.studies.catalog import Declaration
from ortperf.studies.options import Options, read_options, refusal
from ortperf.studies.preparation import Preparer
from ortperf.studies.repeat import CannotRepeat, repeat_command
from ortperf.studies.result import Interrupted, MeasurementError, Result
from ortperf.studies.vary import check_combinations, varied_axes, varied_machines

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
    clock = staticmethod(time.monotonic_ns)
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

    @cached_property
    def models(self) -> list[Model]:
        return [self.preparer.model(source, self.options.session) for source in self.sources]

    @cached_property
    def _cluster(self) -> Cluster | None:
        address = self.options.study.cluster
        return None if address is None else self._cleanup.enter_context(Cluster(address))

    @property
    def machine(self) -> Machine:
        """The kind of machine that measures a Case which names none."""
        return self._cluster.usual[0].machine if self._cluster else describe_machine()

    @property
    def rounds_at_once(self) -> int:
        return len(self._cluster.usual) if self._cluster else 1

    @property
    def spent_s(self) -> float:
        return self.clock() / 1e9 - self._start_s - self.preparer.download_s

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
    ) -> Result:
        """Measures one of several Plans that share the time limit. `study` says what to conclude from this one."""
        self.watcher.limit_s = self.options.stopping.max_time
        self._steps += 1
        plan = replace(self.plan(cases, interleaved), stopping=stopping, study=study or Study())
        plan.seed += self._steps
        return Result.of(self.measure(plan))

    def merge(self, steps: Sequence[Measurement]) -> Measurement:
        """The study's Measurement, from those of its steps."""
        return merged(steps, self.options.stopping, self.study)


def _listed(models: Sequence[object]) -> list[object]:
    """Models may be given one by one, or as a list."""
    return [model for item in models for model in (item if isinstance(item, list | tuple) else [item])]


def _check_usage(declaration: Declaration, sources: list[object], options: Options) -> None:
    if not sources:
        raise UsageError("Give at least one model.")
    if len(sources) > 1 and declaration.models != "several":
        raise UsageError(f"'{declaration.name}' takes one model, not {len(sources)}.")
    check_combinations(options, len(sources))
    for axis in varied_axes(options.study.vary):
        if axis.option.field in declaration.refused and any(value != axis.value_in(options) for value in axis.values):
            raise refusal(axis.option, declaration)
    if varied_machines(options.study.vary) and not options.study.cluster:
        raise UsageError("--vary machine needs --cluster, which 'compare' and 'sweep' take.")


def _idle_option_notes(options: Options, plan: Plan) -> Iterator[str]:
    """On options that the study takes, but that had nothing to act on."""
    if "inter_threads" in options.given and not any(case.session.parallel for case in plan.cases):
        yield "--inter-threads has no effect without --parallel."
    if options.given & {"atol", "rtol"} and not any(map(plan.requires_check, range(len(plan.cases)))):
        yield "--atol and --rtol have no effect here, since there are no expected outputs to compare with."
    if options.compilation.compile_embed and not options.compilation.compile_to:
        yield "--compile-embed has no effect without --compile."
    if "arrivals" in options.given and not any(case.traffic.rate for case in plan.cases):
        yield "--arrivals has no effect without --rate."


def run_study(
    declaration: Declaration,
    models: Sequence[object],
    keywords: Mapping[str, object],
    watcher: Watcher | None = None,
    output_files: Iterable[Path] = (),
) -> Result:
    """Raises MeasurementError if the study fails, and Interrupted on Ctrl-C. Both carry the Result so far."""
    options = read_options(declaration, keywords)
    sources = _listed(models)
    _check_usage(declaration, sources, options)
    with Context(options, sources, watcher, output_files) as context:
        study = context.study
        study.kind = cast(StudyKind, declaration.name)
        study.goal = options.study.goal
        study.objective = options.study.slo
        study.fail_above = options.study.fail_above
        try:
            study.command = repeat_command(declaration, sources, options)
        except CannotRepeat as reason:
            study.cannot_repeat = f"No command repeats this study, since {reason}."
        measure_study: Callable[[Context], Measurement] = import_module(
            f"ortperf.studies.{declaration.name}"
        ).measure_study
        measurement = measure_study(context)
    study.notes += _idle_option_notes(options, measurement.plan)
    result = Result.of(measurement)
    if study.interrupted:
        raise Interrupted(result)
    if result.failed:
        raise MeasurementError(result)
    return result
