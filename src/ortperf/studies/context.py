"""Where and for how long a study measures."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ortperf.engine.cluster import Cluster
from ortperf.engine.host import describe_machine
from ortperf.engine.measure import Map, Watcher, measure
from ortperf.errors import UsageError
from ortperf.files import scratch_folder
from ortperf.schema.measurement import Machine, Measurement
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case, Plan, Study
from ortperf.studies.preparation import Preparer
from ortperf.studies.result import Result


class Venue(NamedTuple):
    map: Map
    machine: Machine
    width: int  # The rounds that can run at once.
    names: list[str]  # The machines that --vary asked for.

    def spread(self, plan: Plan) -> Plan:
        """The whole Plan once for each named machine."""
        if not self.names:
            return plan
        size = len(plan.cases)
        starts = range(0, size * len(self.names), size)
        cases = [
            replace(
                case, machine=name, label=f"{case.label} machine={name}", settings=case.settings | {"machine": name}
            )
            for name in self.names
            for case in plan.cases
        ]
        plan.study.pairs = [(start + base, start + case) for start in starts for base, case in plan.study.pairs]
        return replace(
            plan, cases=cases, groups=[[start + index for index in group] for start in starts for group in plan.groups]
        )


@contextlib.contextmanager
def venue(address: str | None, machines: Sequence[str] = ()) -> Iterator[Venue]:
    if address is None:
        if machines:
            raise UsageError("--vary machine needs --cluster.")
        yield Venue(map, describe_machine(), 1, [])
        return
    with Cluster(address) as cluster:
        yield Venue(cluster.map, cluster.usual[0].machine, len(cluster.usual), cluster.machines(machines))


def merged(parts: Sequence[Measurement], stopping: Stopping, study: Study) -> Measurement:
    """One Measurement with the Cases of all the parts, in order."""
    whole = Measurement(
        plan=Plan(cases=[], groups=[], stopping=stopping, study=study, seed=parts[0].plan.seed), replicates=[]
    )
    for part in parts:
        start = len(whole.plan.cases)
        whole.plan.cases += part.plan.cases
        whole.plan.groups += [[start + index for index in group] for group in part.plan.groups]
        whole.replicates += [replace(each, case=start + each.case) for each in part.replicates]
    return whole


class Series:
    def __init__(
        self, preparer: Preparer, max_time: float, seed: int, map_rounds: Map, watcher: Watcher | None
    ) -> None:
        self._preparer, self._max_time, self._seed, self._map, self._watcher = (
            preparer,
            max_time,
            seed,
            map_rounds,
            watcher,
        )
        self.interrupted = False
        if watcher:
            watcher.limit_s = max_time

    @property
    def left_s(self) -> float:
        return 0 if self.interrupted else max(0.0, self._max_time - self._preparer.spent_s)

    def step(self, cases: list[Case], stopping: Stopping, study: Study | None = None) -> Result:
        """The Cases are interleaved if the study compares them, and otherwise measured each by itself."""
        self._seed += 1
        indexes = list(range(len(cases)))
        plan = Plan(
            cases=cases,
            groups=[indexes] if study else [[index] for index in indexes],
            stopping=stopping,
            seed=self._seed,
            study=study or Study(),
        )
        result = Result.of(measure(plan, self._map, watcher=self._watcher))
        self.interrupted |= plan.study.interrupted
        return result


def _inputs_refused(measurement: Measurement) -> bool:
    failed_at_once = [each.error or "" for each in measurement.replicates if each.load_ns and each.first_run_ns is None]
    return any(sign in error for error in failed_at_once for sign in ("Non-zero status code", "SIGFPE"))


def prepare_and_measure(
    make_plan: Callable[[Preparer], Plan], watcher: Watcher | None, map_rounds: Map = map
) -> Measurement:
    with scratch_folder() as scratch:
        preparer = Preparer(scratch, watcher)
        preparer.try_when = "conflict"  # The first run is the trial, so valid inputs cost no extra load.
        measurement = measure(make_plan(preparer), map_rounds, watcher=watcher, spent_s=preparer.spent_s)
        if _inputs_refused(measurement) and not measurement.plan.study.interrupted:
            preparer.try_when = "always"
            measurement = measure(make_plan(preparer), map_rounds, watcher=watcher, spent_s=preparer.spent_s)
        return measurement
