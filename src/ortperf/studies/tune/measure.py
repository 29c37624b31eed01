"""The best session settings: a quick search, a paired play-off of its best, then a confirmation against the default."""

import math
from itertools import islice
from typing import Unpack

from msgspec.structs import replace

from ortperf.analysis.rounds import timed_rounds
from ortperf.analysis.timing.open_loop import meets_objective
from ortperf.engine.output_pass import Coverage
from ortperf.engine.watcher import Watcher
from ortperf.errors import UsageError
from ortperf.inputs.generated.dimensions import BATCH_ALIAS
from ortperf.planning.cases import CaseSpec, case_or_failure
from ortperf.planning.context import Context
from ortperf.planning.step import Step
from ortperf.planning.vary import varied_machines
from ortperf.schema.aliases import ModelSource, Vary
from ortperf.schema.keywords import TuneKeywords
from ortperf.schema.measurement import Measurement
from ortperf.schema.options import Stopping
from ortperf.schema.plan import PLAY_OFF, SEARCH, Case, Role, Study
from ortperf.studies.call import run_study
from ortperf.studies.catalog import TUNE
from ortperf.studies.result import Result
from ortperf.studies.tune.conclude import CHALLENGER, DEFAULT
from ortperf.studies.tune.space import Point, Space, changes_in

# Each is a share of the time that is left when its stage begins.
_SEARCH_SHARE = 0.4
_PLAY_OFF_SHARE = 0.4
_PRUNING_SHARE = 0.3
_CONFIRMATION_RESERVE = 0.25  # Of the whole limit. With less, the confirmation has too few rounds to show any gain.

_LONGEST_TRIAL_S = 0.15
_TRIALS_IN_LIMIT = 200  # A trial times for the limit divided by this, if that is shorter.
_TRIAL_LIMIT_S = 1.0  # It only sets how long a trial may warm up.
_SHORTEST_STAGE_S = 0.01
_FINALISTS = 3  # The best of the search. One simpler form of the leader joins them.

# A setting's cost is the logarithm of its time, plus these.
_COST_OF_A_CHANGE = 0.02  # So that a setting which does nothing is not recommended by luck.
_COST_OF_BEING_RULED_OUT = 10  # It misses the objective or changes the outputs, so it ranks after all that do not.
_HIGHEST_COST = 100  # Stands for a failure where Optuna needs a finite number.


def tune(
    model: ModelSource,
    *,
    vary: Vary | None = None,
    cluster: str | None = None,
    watcher: Watcher | None = None,
    **options: Unpack[TuneKeywords],
) -> Result:
    """Searches the session settings for the best `goal`, "latency" or "throughput", optionally under an `slo`.

    `summary.best` is the Case to use: the default (0), unless the challenger (1) was confirmed to be better.
    `vary` replaces the values that are tried for an option. `cluster` is the address of a Dask scheduler.
    """
    return run_study(TUNE, [model], {"vary": vary, "cluster": cluster, **options}, watcher)


def _cost(time: float, point: Point) -> float:
    return math.log(time) + _COST_OF_A_CHANGE * changes_in(point)


def _batch_key(context: Context) -> str | None:
    """The dimension that a tuning for throughput may vary. Test data and whole shapes fix it."""
    options = context.options
    if options.study.goal != "throughput" or options.inputs.shapes:
        return None
    workload = context.preparer.case(context.models[0], options, "").workload
    has_items = workload.generated or options.inputs.inputs or options.arrays is not None
    if workload.batch_key is None or workload.batch != 1 or not has_items:
        return None
    return BATCH_ALIAS if workload.batch_key.endswith("]") else workload.batch_key


class _Tuner:
    def __init__(self, context: Context) -> None:
        self.steps: list[Step] = []
        self._context = context
        self._stopping = context.options.stopping
        self._budget = context.budget
        self._model = context.models[0]
        self._space = Space(context.options, context.machines.usual[0], _batch_key(context), context.targets.survey)
        self._costs: dict[Point, float] = {}

    def try_default(self) -> None:
        self._left_before_search_s = self._budget.left_s
        self._try([self._space.default])

    def improve(self) -> None:
        self._search()
        untried = [point for point in self._space.first_points() if point not in self._costs]
        self._context.study.untried = list(map(self._space.label_at, untried))
        challenger = self._play_off(self._finalists())
        if challenger:
            challenger = self._without_idle_changes(challenger)
        if not self._context.has_stopped:
            self._confirm(challenger or self._space.default)

    def _case(self, point: Point, role: Role) -> Case:
        space = self._space
        spec = CaseSpec(space.label_at(point), self._model, space.settings_at(point), space.options_at(point))
        return replace(case_or_failure(self._context.preparer, spec), role=role)

    def _is_allowed(self, result: Step, index: int) -> bool:
        case = result.summary.cases[index]
        objective = self._context.study.objective
        misses_objective = (
            objective is not None and meets_objective(timed_rounds(result.by_case()[index]), objective) is False
        )
        return case.status == "ok" and case.outputs != "differ" and not misses_objective

    def _trial_cost(self, result: Step, index: int, point: Point) -> float:
        case = result.summary.cases[index]
        if case.error or not case.latency_s.median or not case.throughput_per_s:
            return math.inf
        is_for_throughput = self._context.study.goal == "throughput"
        items_per_s = case.items_per_s or case.throughput_per_s
        cost = _cost(1 / items_per_s.value if is_for_throughput else case.latency_s.median.value, point)
        return cost if self._is_allowed(result, index) else cost + _COST_OF_BEING_RULED_OUT

    def _try(self, points: list[Point]) -> None:
        """Gives each point one short round."""
        seconds = min(_LONGEST_TRIAL_S, self._stopping.max_time / _TRIALS_IN_LIMIT)
        brief = replace(self._stopping, max_time=_TRIAL_LIMIT_S, runs=None, duration=seconds, rounds=1)
        result = self._context.step([self._case(point, SEARCH) for point in points], brief)
        self.steps.append(result)
        for index, point in enumerate(points):
            self._costs[point] = self._trial_cost(result, index, point)

    def _search(self) -> None:
        context = self._context
        left_before_s = self._left_before_search_s
        search_s = _SEARCH_SHARE * left_before_s
        trial_s = max(left_before_s - context.budget.left_s, _SHORTEST_STAGE_S)
        affordable = int(len(context.machines.usual) * search_s / trial_s)
        points = self._space.points(affordable, context.options.inputs.seed)
        context.study.notes += self._space.notes
        while not context.has_stopped and (
            context.budget.left_s > left_before_s - search_s or len(self._costs) < self._space.least_trials
        ):
            batch = list(islice(points, len(context.machines.usual)))
            if not batch:
                return
            untried = [point for point in dict.fromkeys(batch) if point not in self._costs]
            if untried:
                self._try(untried)
            for point in batch:
                self._space.tell(point, min(self._costs[point], _HIGHEST_COST))

    def _finalists(self) -> list[Point]:
        """The best of the search. The leader may owe its place to one change alone, so a simpler form runs too."""
        working = [point for point, cost in self._costs.items() if changes_in(point) and cost < math.inf]
        ranked = sorted(working, key=self._costs.__getitem__)
        if not ranked:
            return []
        simpler = [point for point in self._space.simpler(ranked[0]) if changes_in(point)]
        return list(dict.fromkeys([*ranked[:_FINALISTS], *simpler]))[: _FINALISTS + 1]

    def _compare_with_first(self, cases: list[Case], stopping: Stopping, outputs: Coverage = "sample") -> Step:
        pairs = [(0, index) for index in range(1, len(cases))]
        study = Study(pairs=pairs, goal=self._context.study.goal, check_outputs=True)
        stopping = replace(stopping, max_time=max(stopping.max_time, _SHORTEST_STAGE_S))
        return self._context.step(cases, stopping, study, interleaved=True, outputs=outputs)

    def _play_off(self, finalists: list[Point]) -> Point | None:
        """The finalist that does best against the default, in pairs."""
        if len(finalists) < 2 or self._context.has_stopped:
            return next(iter(finalists), None)
        points = [self._space.default, *finalists]
        stopping = self._budget.share(_PLAY_OFF_SHARE)
        result = self._compare_with_first([self._case(point, PLAY_OFF) for point in points], stopping)
        self.steps.append(result)
        costs = {
            points[comparison.case]: _cost(comparison.ratio.value, points[comparison.case])
            for comparison in result.summary.comparisons
            if comparison.ratio and self._is_allowed(result, comparison.case)
        }
        return min(costs, key=costs.__getitem__, default=None)

    def _without_idle_changes(self, point: Point) -> Point:
        """Undoes, one at a time, each change without which the point is not shown to be slower."""
        while not self._context.has_stopped and self._budget.left_s > _CONFIRMATION_RESERVE * self._budget.limit_s:
            simpler = [other for other in dict.fromkeys(self._space.simpler(point)) if changes_in(other)]
            if not simpler:
                break
            stopping = self._budget.share(_PRUNING_SHARE)
            result = self._compare_with_first([self._case(one, PLAY_OFF) for one in (point, *simpler)], stopping)
            self.steps.append(result)
            ratios = {
                simpler[comparison.case - 1]: comparison.ratio.value
                for comparison in result.summary.comparisons
                if comparison.ratio and comparison.verdict != "slower" and self._is_allowed(result, comparison.case)
            }
            if not ratios:
                break
            point = min(ratios, key=ratios.__getitem__)
        return point

    def _confirm(self, challenger: Point) -> None:
        """Its two Cases come first in the Result, which programs rely on."""
        cases = [self._case(self._space.default, DEFAULT), self._case(challenger, CHALLENGER)]
        has_limit = self._context.study.check_outputs or cases[0].workload.expected_file
        stopping = replace(self._stopping, max_time=self._budget.left_s)
        confirmation = self._compare_with_first(cases, stopping, "asked" if has_limit else "sample")
        self.steps.insert(0, confirmation)
        self._context.study.pairs = confirmation.plan.study.pairs
        confirmation.plan.cases[1].check_outputs = True  # By the default tolerance, if the user gave none.


def measure_study(context: Context) -> Measurement:
    if varied_machines(context.options.study.vary):
        raise UsageError("Tuning is for one kind of machine. To compare machines, sweep.")
    tuner = _Tuner(context)
    tuner.try_default()
    if not tuner.steps[0].failed:
        with context.keeping_work():
            tuner.improve()
    return context.merge(tuner.steps)
