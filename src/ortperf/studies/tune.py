"""The best session settings: a quick search, a paired play-off of its best, then a confirmation against the default."""

import math
from itertools import islice
from typing import Any

from msgspec.structs import replace

from ortperf.analysis.load import meets
from ortperf.analysis.samples import timed
from ortperf.engine.measure import Watcher
from ortperf.errors import UsageError
from ortperf.files import scratch_folder
from ortperf.model.load import Model, Source
from ortperf.schema.declaration import Keywords, as_flags
from ortperf.schema.options import Goal, Service, Stopping, Tolerance
from ortperf.schema.plan import Case, Role, Study
from ortperf.studies import vary as varying
from ortperf.studies.cases import Entry, case_or_failure
from ortperf.studies.context import Series, merged, venue
from ortperf.studies.options import Options
from ortperf.studies.preparation import Preparer
from ortperf.studies.result import Result, concluded
from ortperf.studies.tune_space import Point, Space

_SECONDS = 60.0
_SEARCH_SHARE, _PLAY_OFF_SHARE = 0.4, 0.5  # Of the time that is left when each begins.
_FINALISTS = 3
_COST_OF_A_CHANGE = 0.02  # So that a setting which does nothing is not recommended by luck.
_TOLERANCE = 1e-3


class _Tuner:
    def __init__(
        self, preparer: Preparer, model: Model, space: Space, series: Series, study: Study, stopping: Stopping
    ) -> None:
        self._preparer, self._model, self._space, self._series, self._study, self._stopping = (
            preparer,
            model,
            space,
            series,
            study,
            stopping,
        )
        self.costs: dict[Point, float] = {}
        self.steps: list[Result] = []

    def _case(self, point: Point, role: Role) -> Case:
        entry = Entry(
            self._space.label_at(point), self._model, self._space.settings_at(point), self._space.options_at(point)
        )
        return case_or_failure(self._preparer, entry).with_role(role)

    def _allowed(self, result: Result, index: int) -> bool:
        case, objective = result.summary.cases[index], self._study.objective
        within = objective is None or meets(timed(result.by_case()[index]), objective) is not False
        return case.status == "ok" and case.outputs != "differ" and within

    def _try(self, points: list[Point]) -> None:
        brief = replace(
            self._stopping, max_time=1, runs=None, duration=min(0.15, self._stopping.max_time / 200), rounds=1
        )
        result = self._series.step([self._case(point, "search") for point in points], brief)
        self.steps.append(result)
        for index, (point, case) in enumerate(zip(points, result.summary.cases, strict=True)):
            self.costs[point] = math.inf
            if case.latency_s.median and case.throughput_per_s and not case.error:
                seconds = (
                    1 / case.throughput_per_s.value if self._study.goal == "throughput" else case.latency_s.median.value
                )
                self.costs[point] = (
                    math.log(seconds)
                    + _COST_OF_A_CHANGE * sum(map(bool, point))
                    + 10 * (not self._allowed(result, index))
                )

    def search(self, width: int, seed: int) -> None:
        before_s = self._series.left_s
        end_s = before_s * (1 - _SEARCH_SHARE)
        self._try([self._space.default])
        if self.steps[0].failed:
            return
        affordable = int(width * (before_s - end_s) / max(before_s - self._series.left_s, 0.01))
        points = self._space.points(affordable, seed)
        while (
            (self._series.left_s > end_s or len(self.costs) < 2)
            and not self._series.interrupted
            and (batch := list(islice(points, width)))
        ):
            if fresh := [point for point in dict.fromkeys(batch) if point not in self.costs]:
                self._try(fresh)
            for point in batch:
                self._space.tell(point, min(self.costs[point], 100))

    def _paired(self, points: list[Point], seconds: float, stage: str) -> Result:
        study = replace(
            self._study, kind="compare", pairs=[(0, index + 1) for index in range(len(points))], check_outputs=True
        )
        stretch_to = self._stopping.stretch_to if stage == "confirmation" else None
        stopping = replace(self._stopping, max_time=max(seconds, 0.01), stretch_to=stretch_to)
        roles: tuple[Role, Role] = ("default", "challenger") if stage == "confirmation" else ("play-off", "play-off")
        cases = [self._case(self._space.default, roles[0]), *(self._case(point, roles[1]) for point in points)]
        return self._series.step(cases, stopping, study)

    def challenger(self) -> Point | None:
        ranked = [
            point
            for point in sorted(self.costs, key=self.costs.__getitem__)
            if any(point) and self.costs[point] < math.inf
        ]
        # The leader may owe its place to one change alone, so its simpler forms run too.
        simpler = [point for point in (self._space.simpler(ranked[0]) if ranked else ()) if any(point)]
        finalists = list(dict.fromkeys([*ranked[:_FINALISTS], *simpler]))[: _FINALISTS + 1]
        if len(finalists) < 2 or self._series.interrupted:
            return next(iter(finalists), None)
        result = self._paired(finalists, self._series.left_s * _PLAY_OFF_SHARE, "play-off")
        self.steps.append(result)
        costs = {
            finalists[each.case - 1]: math.log(each.ratio.value)
            + _COST_OF_A_CHANGE * sum(map(bool, finalists[each.case - 1]))
            for each in result.summary.comparisons
            if each.ratio and self._allowed(result, each.case)
        }
        return min(costs, key=costs.__getitem__, default=None)

    def confirm(self, challenger: Point | None) -> None:
        """Its two Cases come first in the Result. With no challenger, the default stands against itself."""
        self.steps.insert(0, self._paired([challenger or self._space.default], self._series.left_s, "confirmation"))
        self._study.pairs, self._study.check_outputs = [(0, 1)], True


def tune(
    model: Source, *, vary: Any = None, cluster: str | None = None, watcher: Watcher | None = None, **options: Any
) -> Result:
    """Searches the session settings for the best `goal`, "latency" or "throughput", optionally under an `slo`.

    `summary.best` is the Case to use: the default (0), unless the challenger (1) was confirmed to be better.
    """
    keywords = Keywords(options)
    goal, service = keywords.take(Goal), keywords.take(Service)
    chosen = Options.read(keywords.left, max_time=_SECONDS, precision=0.01).closed_loop()
    if varying.machines(vary):
        raise UsageError("Tuning is for one kind of machine. To compare machines, sweep.")
    study = replace(chosen.study("tune", [model]), goal=goal.goal, objective=service.slo)
    study.command += [*varying.as_words(vary), *as_flags(goal), *as_flags(service)]
    chosen.tolerance = Tolerance(
        **{
            name: _TOLERANCE if getattr(chosen.tolerance, name) is None else getattr(chosen.tolerance, name)
            for name in ("atol", "rtol")
        }
    )
    with scratch_folder() as scratch, venue(cluster) as place:
        preparer = Preparer(scratch, watcher)
        read = preparer.model(model, chosen.session)
        space = Space(
            chosen,
            {name for name, value in options.items() if value is not None},
            vary,
            goal.goal,
            place.machine,
            cluster is None,
        )
        series = Series(preparer, chosen.stopping.max_time, chosen.inputs.seed, place.map, watcher)
        tuner = _Tuner(preparer, read, space, series, study, chosen.stopping)
        try:
            tuner.search(place.width, chosen.inputs.seed)
            challenger = tuner.challenger()
            if not series.interrupted and not tuner.steps[0].failed:
                tuner.confirm(challenger)
        except KeyboardInterrupt:
            if not tuner.steps:
                raise
            series.interrupted = True
    study.interrupted = series.interrupted
    return concluded(merged(tuner.steps, chosen.stopping, study))
