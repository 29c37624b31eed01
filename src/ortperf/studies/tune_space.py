"""The settings that tuning searches, and the order in which it tries them."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING

from ortperf.errors import MissingExtra, UsageError
from ortperf.schema.measurement import Machine
from ortperf.schema.plan import Setting
from ortperf.studies.options import Options
from ortperf.studies.providers import survey_providers
from ortperf.studies.vary import Axis, as_setting, varied_axes

if TYPE_CHECKING:
    import optuna

Point = tuple[int, ...]  # An index into each axis's values. Index 0 is the axis's default.

_SWITCHES = ("flush-denormals", "no-spin", "parallel", "no-arena", "no-memory-pattern")
# Optuna repeats itself, so it is asked for this many times the size of the space, up to a limit.
_SUGGESTIONS_PER_POINT = 4
_MOST_SUGGESTIONS = 2000
_OPTUNA_SEEDS = 2**32


def changes_in(point: Point) -> int:
    """How many options are not at their default."""
    return sum(index != 0 for index in point)


def _with(point: Point, axis: int, index: int) -> Point:
    return (*point[:axis], index, *point[axis + 1 :])


def _thread_counts(most: int) -> list[int]:
    """The powers of two, half of the CPUs, and all of them."""
    return sorted({most, max(1, most // 2), *(2**power for power in range(most.bit_length()))})


def _usual_values(options: Options, machine: Machine, fixed_fields: set[str]) -> dict[str, Sequence[object]]:
    values: dict[str, Sequence[object]] = {
        "threads": _thread_counts(machine.usable_cpus),
        "opt-level": ["all", "extended", "basic"],
    }
    if options.study.goal == "throughput":
        values["callers"] = _thread_counts(machine.usable_cpus)
    values |= dict.fromkeys(_SWITCHES, (False, True))
    # What loads here says nothing of a cluster's machines.
    if not options.study.cluster and not fixed_fields & {"provider", "provider_options"}:
        states = survey_providers(runtime=options.session.runtime).providers
        values["provider"] = [state.name for state in states if state.status == "loads"]
    return values


def _axes_to_search(options: Options, machine: Machine) -> list[Axis]:
    """What the user has set stays as it is, and --vary replaces or adds an axis."""
    asked = varied_axes(options.study.vary)
    if any(axis.group == "inputs" or axis.option.field in ("rate", "arrivals") for axis in asked):
        raise UsageError("Tuning varies settings, not the work itself. To vary inputs or rates, sweep.")
    fixed_fields = {*options.given, *(axis.option.field for axis in asked)}
    usual = varied_axes(_usual_values(options, machine, fixed_fields))
    return asked + [axis for axis in usual if axis.option.field not in fixed_fields and len(axis.values) > 1]


class Space:
    def __init__(self, options: Options, machine: Machine) -> None:
        self._options = options
        self._axes: list[Axis] = []  # Each has its default as its first value.
        self._allowed: list[list[int]] = []  # The indexes to search. The user may have left the default out.
        for axis in _axes_to_search(options, machine):
            default = axis.value_in(options)
            if axis.key == "threads" and default is None:
                default = min(machine.usable_cpus, machine.physical_cores)
            values = [default, *(value for value in axis.values if value != default)]
            self._axes.append(axis._replace(values=values))
            self._allowed.append(sorted({values.index(value) for value in axis.values}))
        self.default: Point = (0,) * len(self._axes)
        self._size = math.prod(map(len, self._allowed))
        self._open_trials: dict[Point, tuple[optuna.Study, optuna.Trial]] = {}

    def _changes(self, point: Point) -> list[tuple[Axis, object]]:
        return [(axis, axis.values[index]) for axis, index in zip(self._axes, point, strict=True) if index]

    def options_at(self, point: Point) -> Options:
        options = self._options
        for axis, value in self._changes(point):
            options = axis.apply(options, value)
        return options

    def settings_at(self, point: Point) -> dict[str, Setting]:
        values = {axis.key: axis.values[index] for axis, index in zip(self._axes, point, strict=True)}
        return {key: as_setting(value) for key, value in values.items() if value is not None}

    def label_at(self, point: Point) -> str:
        return " ".join(f"{axis.key}={as_setting(value)}" for axis, value in self._changes(point)) or "default"

    def simpler(self, point: Point) -> list[Point]:
        """The point with each of its changes undone in turn."""
        return [_with(point, axis, 0) for axis, index in enumerate(point) if index and 0 in self._allowed[axis]]

    def _callers_on_fewest_threads(self, start: Point) -> list[Point]:
        """More callers and fewer threads only pay off together."""
        keys = [axis.key for axis in self._axes]
        if "callers" not in keys or "threads" not in keys:
            return []
        callers_axis = keys.index("callers")
        threads_axis = keys.index("threads")
        counts = self._axes[threads_axis].values
        fewest = min(self._allowed[threads_axis], key=lambda index: int(as_setting(counts[index])))
        start = _with(start, threads_axis, fewest)
        return [_with(start, callers_axis, index) for index in reversed(self._allowed[callers_axis])]

    def _first_points(self) -> list[Point]:
        """The allowed point nearest to the default, and each change to it by itself."""
        start = tuple(allowed[0] for allowed in self._allowed)
        single_changes = [_with(start, axis, index) for axis, allowed in enumerate(self._allowed) for index in allowed]
        return list(dict.fromkeys([start, *self._callers_on_fewest_threads(start), *single_changes]))

    def points(self, affordable: int, seed: int) -> Iterator[Point]:
        """Each change by itself first. Then all the rest if there is time, and otherwise what Optuna suggests."""
        if self._size <= affordable:
            return iter(dict.fromkeys([*self._first_points(), *product(*self._allowed)]))
        return self._suggestions(seed)

    def _suggestions(self, seed: int) -> Iterator[Point]:
        try:
            import optuna
        except ImportError:
            raise MissingExtra(f"Searching {self._size:,} combinations in this time", "tune") from None
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        search = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % _OPTUNA_SEEDS, n_startup_trials=0))
        for point in self._first_points():
            search.enqueue_trial({str(axis): index for axis, index in enumerate(point)})
        for _ in range(min(_SUGGESTIONS_PER_POINT * self._size, _MOST_SUGGESTIONS)):
            trial = search.ask()
            point = tuple(trial.suggest_categorical(str(axis), allowed) for axis, allowed in enumerate(self._allowed))
            self._open_trials[point] = search, trial
            yield point

    def tell(self, point: Point, cost: float) -> None:
        """Gives Optuna the cost of a point, if it suggested it."""
        if point in self._open_trials:
            search, trial = self._open_trials.pop(point)
            search.tell(trial, cost)
