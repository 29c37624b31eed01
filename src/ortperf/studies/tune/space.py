"""The settings that tuning searches, and the order in which it tries them."""

import math
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import product
from typing import TYPE_CHECKING

from ortperf.engine.survey import survey
from ortperf.errors import UsageError
from ortperf.inputs.generated.dimensions import BATCH_ALIAS
from ortperf.planning.options import Options
from ortperf.planning.vary import Axis, as_setting, varied_axes
from ortperf.runtime.providers import CAPTURE_OPTIONS, device_memory_name, short_name
from ortperf.schema.inputs import Setting
from ortperf.schema.measurement import Machine
from ortperf.schema.options import SessionOptions
from ortperf.schema.survey import Survey

if TYPE_CHECKING:
    import optuna

Point = tuple[int, ...]  # An index into each axis's values. Index 0 is the axis's default.

_SWITCHES = ("flush-denormals", "no-spin", "parallel", "no-arena", "no-memory-pattern")
# What matters on a device, besides IO binding and graph capture. The first value is the provider's default.
_DEVICE_OPTIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "cuda": {
        "prefer_nhwc": ("0", "1"),
        "cudnn_conv_algo_search": ("EXHAUSTIVE", "HEURISTIC"),
        "use_tf32": ("1", "0"),
    },
    "webgpu": {"preferredLayout": ("NHWC", "NCHW")},
}
_BATCHES = (1, 4, 16, 64)
_LEAST_TRIALS = 2
_LEAST_DEVICE_TRIALS = 3
_PROVIDER_OPTION = "provider-option"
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


def _device_options(provider: str) -> dict[str, tuple[str, ...]]:
    capture: dict[str, tuple[str, ...]] = {CAPTURE_OPTIONS[provider]: ("0", "1")} if provider in CAPTURE_OPTIONS else {}
    return capture | _DEVICE_OPTIONS.get(provider, {})


Surveyor = Callable[[SessionOptions], Survey]


def _providers_to_search(options: Options, asked: list[Axis], fixed_fields: set[str], look: Surveyor) -> list[str]:
    """What loads here says nothing of a cluster's machines."""
    if varied := [axis for axis in asked if axis.option.field == "provider"]:
        return [short_name(str(name)) for name in varied[0].values]
    if options.study.cluster or fixed_fields & {"provider", "provider_options"}:
        return [short_name(options.session.provider)]
    states = look(SessionOptions(target=options.session.target, runtime=options.session.runtime)).providers
    return [state.name for state in states if state.status == "loads"]


def _usual_values(options: Options, machine: Machine, providers: list[str]) -> dict[str, Sequence[object]]:
    values: dict[str, Sequence[object]] = {}
    has_cpu = not all(map(device_memory_name, providers))
    if has_cpu:
        values |= {"threads": _thread_counts(machine.usable_cpus), "opt-level": ["all", "extended", "basic"]}
    if options.study.goal == "throughput":
        values["callers"] = _thread_counts(machine.usable_cpus)
        values["processes"] = _thread_counts(machine.usable_cpus)
    if has_cpu:
        values |= dict.fromkeys(_SWITCHES, (False, True))
    values["provider"] = providers
    for provider in filter(device_memory_name, providers):
        values["io-binding"] = (False, True)
        values |= {f"{_PROVIDER_OPTION}.{key}": choices for key, choices in _device_options(provider).items()}
    return values


def _axes_to_search(options: Options, machine: Machine, batch_key: str | None, look: Surveyor) -> list[Axis]:
    """What the user has set stays as it is, and --vary replaces or adds an axis."""
    asked = varied_axes(options.study.vary)
    batch_names = (batch_key, BATCH_ALIAS) if batch_key else ()
    varies_batch = [axis.option.field == "dims" and axis.entry in batch_names for axis in asked]
    for axis, is_batch in zip(asked, varies_batch, strict=True):
        if (axis.group == "inputs" and not is_batch) or axis.option.field in ("rate", "arrivals", "target"):
            raise UsageError("Tuning varies settings, and for throughput also the batch. To vary anything else, sweep.")
    is_batch_free = batch_key and not any(varies_batch) and not set(batch_names) & set(options.inputs.dims)
    batches = varied_axes({f"dim.{batch_key}": _BATCHES}) if is_batch_free else []
    fixed_fields = {*options.given, *(axis.option.field for axis in asked)}
    fixed_entries = {*options.session.provider_options, *(axis.entry for axis in asked)}
    providers = _providers_to_search(options, asked, fixed_fields, look)
    usual = varied_axes(_usual_values(options, machine, providers))

    def is_free(axis: Axis) -> bool:
        return axis.entry not in fixed_entries if axis.entry else axis.option.field not in fixed_fields

    return asked + batches + [axis for axis in usual if is_free(axis) and len(axis.values) > 1]


def _matters_on(provider: str, axis: Axis) -> bool:
    """For an axis that the user did not ask for. The CPU's settings do next to nothing on a device."""
    if axis.group == "inputs":
        return True
    if axis.entry:
        return axis.entry in _device_options(provider)
    if axis.key in ("provider", "callers", "processes"):
        return True
    return bool(device_memory_name(provider)) == (axis.key == "io-binding")


class Space:
    def __init__(
        self, options: Options, machine: Machine, batch_key: str | None = None, look: Surveyor = survey
    ) -> None:
        """`batch_key` names the dimension of the batch, if that may be varied. `look` finds the providers."""
        self._options = options
        self._axes: list[Axis] = []  # Each has its default as its first value.
        self._allowed: list[list[int]] = []  # The indexes to search. The user may have left the default out.
        for axis in _axes_to_search(options, machine, batch_key, look):
            default = axis.value_in(options)
            if axis.key == "threads" and default is None:
                default = min(machine.usable_cpus, machine.default_threads)
            if axis.group == "inputs":
                default = default or 1
            elif axis.entry and axis.key not in options.study.vary:
                default = axis.values[0]
            values = [default, *(value for value in axis.values if value != default)]
            self._axes.append(axis._replace(values=values))
            self._allowed.append(sorted({values.index(value) for value in axis.values}))
        self.default: Point = (0,) * len(self._axes)
        self._size = sum(math.prod(map(len, allowed)) for allowed in self._allowed_by_provider())
        self._costs: dict[Point, float] = {}
        self.notes: list[str] = []
        self._open_trials: dict[Point, tuple[optuna.Study, optuna.Trial]] = {}

    @property
    def least_trials(self) -> int:
        """What is tried however short the time: the default and one other, and on a device its capture and binding."""
        provider = short_name(self._options.session.provider)
        return _LEAST_DEVICE_TRIALS if device_memory_name(provider) else _LEAST_TRIALS

    def _relevant(self, point: Point) -> Point:
        """Without the changes that mean nothing on the point's provider."""
        provider = short_name(self.options_at(point).session.provider)
        asked = self._options.study.vary
        return tuple(
            index if axis.key in asked or _matters_on(provider, axis) else 0
            for axis, index in zip(self._axes, point, strict=True)
        )

    def _provider_starts(self) -> list[Point]:
        """For each provider, the allowed point that is nearest to the default."""
        start = tuple(allowed[0] for allowed in self._allowed)
        for place, axis in enumerate(self._axes):
            if axis.key == "provider":
                return [_with(start, place, index) for index in self._allowed[place]]
        return [start]

    def _allowed_by_provider(self) -> Iterator[list[list[int]]]:
        for start in self._provider_starts():
            yield [
                [start[place]]
                if self._axes[place].key == "provider"
                else sorted({self._relevant(_with(start, place, index))[place] for index in allowed})
                for place, allowed in enumerate(self._allowed)
            ]

    def _changes(self, point: Point) -> list[tuple[Axis, object]]:
        return [(axis, axis.values[index]) for axis, index in zip(self._axes, point, strict=True) if index]

    def options_at(self, point: Point) -> Options:
        options = self._options
        for axis, value in self._changes(point):
            options = axis.apply(options, value)
        return options

    def settings_at(self, point: Point) -> dict[str, Setting]:
        values = {axis.key: axis.values[index] for axis, index in zip(self._axes, point, strict=True)}
        provider = short_name(self.options_at(point).session.provider)
        for axis in self._axes:
            if axis.entry and axis.key not in self._options.study.vary and not _matters_on(provider, axis):
                values[axis.key] = None
        return {key: as_setting(value) for key, value in values.items() if value is not None}

    def label_at(self, point: Point) -> str:
        return " ".join(f"{axis.key}={as_setting(value)}" for axis, value in self._changes(point)) or "default"

    def simpler(self, point: Point) -> list[Point]:
        """The point with each of its changes undone in turn."""
        undone = [_with(point, axis, 0) for axis, index in enumerate(point) if index and 0 in self._allowed[axis]]
        return list(map(self._relevant, undone))

    def _callers_on_fewest_threads(self, start: Point) -> list[Point]:
        """More callers or processes, and fewer threads, only pay off together."""
        keys = [axis.key for axis in self._axes]
        if "threads" not in keys:
            return []
        threads_axis = keys.index("threads")
        counts = self._axes[threads_axis].values
        fewest = min(self._allowed[threads_axis], key=lambda index: int(as_setting(counts[index])))
        start = _with(start, threads_axis, fewest)
        axes = [keys.index(key) for key in ("callers", "processes") if key in keys]
        return [_with(start, axis, index) for axis in axes for index in reversed(self._allowed[axis])]

    def first_points(self) -> list[Point]:
        """Each provider as it comes, and then each change to it by itself. A device's few changes come first."""
        starts = self._provider_starts()
        on_devices = [start for start in starts if device_memory_name(self.options_at(start).session.provider)]
        points = [*starts, *self._callers_on_fewest_threads(starts[0])]
        for start in (*on_devices, starts[0]):
            points += [_with(start, axis, index) for axis, allowed in enumerate(self._allowed) for index in allowed]
        return list(dict.fromkeys(map(self._relevant, points)))

    def points(self, affordable: int, seed: int) -> Iterator[Point]:
        """Each change by itself first. Then all the rest if there is time, and otherwise what Optuna suggests."""
        if self._size <= affordable:
            every_point = (point for allowed in self._allowed_by_provider() for point in product(*allowed))
            return iter(dict.fromkeys([*self.first_points(), *every_point]))
        if find_spec("optuna"):
            return self._suggestions(seed)
        self.notes.append(
            f"There was no time for all {self._size:,} combinations, so the search changed one setting at a time. "
            'For a wider search, install the [tune] extra: pip install "ortperf[tune]"'
        )
        return self._neighbours_of_best()

    def _neighbours_of_best(self) -> Iterator[Point]:
        """Each change by itself, and then changes to the best point so far, until it has no untried ones."""
        offered = set(self.first_points())
        yield from self.first_points()
        while self._costs:
            best = min(self._costs, key=self._costs.__getitem__)
            changed = (_with(best, axis, index) for axis, allowed in enumerate(self._allowed) for index in allowed)
            point = next((point for point in map(self._relevant, changed) if point not in offered), None)
            if point is None:
                return
            offered.add(point)
            yield point

    def _suggestions(self, seed: int) -> Iterator[Point]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        search = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % _OPTUNA_SEEDS, n_startup_trials=0))
        for point in self.first_points():
            search.enqueue_trial({str(axis): index for axis, index in enumerate(point)})
        for _ in range(min(_SUGGESTIONS_PER_POINT * self._size, _MOST_SUGGESTIONS)):
            trial = search.ask()
            point = tuple(trial.suggest_categorical(str(axis), allowed) for axis, allowed in enumerate(self._allowed))
            point = self._relevant(point)
            self._open_trials[point] = search, trial
            yield point

    def tell(self, point: Point, cost: float) -> None:
        """Records the cost of a point, and gives it to Optuna if that suggested it."""
        self._costs[point] = cost
        if point in self._open_trials:
            search, trial = self._open_trials.pop(point)
            search.tell(trial, cost)
