"""A study made of several Plans, each chosen from what the last ones showed, under one time limit."""

from collections.abc import Sequence

from msgspec.structs import replace

from ortperf.engine.measure import Map, Watcher, measure
from ortperf.schema.measurement import Measurement
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case, Plan, Study
from ortperf.studies.preparing import Preparer
from ortperf.studies.result import Result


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
