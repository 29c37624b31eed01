"""The settings that tuning searches, and the order in which it tries them."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from ortperf.errors import MissingExtra, UsageError
from ortperf.schema.measurement import Machine
from ortperf.schema.plan import Setting
from ortperf.studies import vary as varying
from ortperf.studies.options import Options
from ortperf.studies.providers import survey_providers

Point = tuple[int, ...]  # An index into each axis's values.


def _counts(most: int) -> list[int]:
    return sorted({most, max(1, most // 2), *(2**power for power in range(most.bit_length()))})


class Space:
    """What the user has set stays as it is, and --vary replaces or adds an axis. The default is the point of zeros."""

    def __init__(self, options: Options, given: set[str], vary: Any, goal: str, machine: Machine, local: bool) -> None:
        threads, switch = min(machine.usable_cpus, machine.physical_cores), [False, True]
        usual: dict[str, list[Any]] = {
            "threads": _counts(machine.usable_cpus),
            "opt-level": ["all", "extended", "basic"],
        }
        usual |= {"callers": _counts(machine.usable_cpus)} if goal == "throughput" else {}
        usual |= dict.fromkeys(("flush-denormals", "no-spin", "parallel", "no-arena", "no-memory-pattern"), switch)
        asked = varying.axes(vary, options)
        taken = given | {axis.option.field for axis in asked}
        if local and not {"provider", "provider_options", "provider_option"} & taken:
            states = survey_providers(runtime=options.session.runtime).providers
            usual["provider"] = [each.name for each in states if each.status == "loads"]
        if any(axis.group == "inputs" or axis.option.field in ("rate", "arrivals") for axis in asked):
            raise UsageError("Tuning varies settings, not the work itself. To vary inputs or rates, sweep.")
        self.axes, self._options = [], options
        self._allowed: list[list[int]] = []
        for axis in [
            *asked,
            *(each for each in varying.axes(usual, options) if each.option.field not in taken and each.values[1:]),
        ]:
            current = getattr(getattr(options, axis.group), axis.option.field)
            default = (
                current.get(axis.entry)
                if axis.entry
                else threads
                if axis.key == "threads" and current is None
                else current
            )
            values = [default, *(each for each in axis.values if each != default)]
            self.axes.append(axis._replace(values=values))
            self._allowed.append(sorted({values.index(each) for each in axis.values}))
        self.default: Point = (0,) * len(self.axes)
        self.size = math.prod(map(len, self._allowed))
        self._search: Any = None
        self._asked: dict[Point, Any] = {}

    def options_at(self, point: Point) -> Options:
        options = self._options
        for axis, index in zip(self.axes, point, strict=True):
            options = axis.apply(options, axis.values[index]) if index else options
        return options

    def settings_at(self, point: Point) -> dict[str, Setting]:
        return {
            axis.key: varying.setting(axis.values[index])
            for axis, index in zip(self.axes, point, strict=True)
            if axis.values[index] is not None
        }

    def label_at(self, point: Point) -> str:
        return (
            " ".join(
                f"{axis.key}={varying.setting(axis.values[index])}"
                for axis, index in zip(self.axes, point, strict=True)
                if index
            )
            or "default"
        )

    def simpler(self, point: Point) -> Iterator[Point]:
        """The point with one of its changes undone."""
        return (
            (*point[:at], 0, *point[at + 1 :]) for at, index in enumerate(point) if index and 0 in self._allowed[at]
        )

    def _single_changes(self) -> Iterator[Point]:
        nearest = tuple(allowed[0] for allowed in self._allowed)
        yield nearest
        keys = [axis.key for axis in self.axes]
        if "callers" in keys and "threads" in keys:  # These two only pay off together.
            callers, threads = keys.index("callers"), keys.index("threads")
            fewest = min(self._allowed[threads], key=lambda index: self.axes[threads].values[index])
            for index in self._allowed[callers][::-1]:
                yield tuple(
                    index if at == callers else fewest if at == threads else each for at, each in enumerate(nearest)
                )
        for at, allowed in enumerate(self._allowed):
            yield from ((*nearest[:at], index, *nearest[at + 1 :]) for index in allowed[1:])

    def points(self, affordable: int, seed: int) -> Iterator[Point]:
        """Each change by itself first. Then all the rest if there is time, and otherwise what Optuna suggests."""
        if self.size <= affordable:
            yield from dict.fromkeys([*self._single_changes(), *product(*self._allowed)])
            return
        try:
            import optuna
        except ImportError:
            raise MissingExtra(f"Searching {self.size:,} combinations in this time", "tune") from None
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._search = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=0))
        for point in dict.fromkeys(self._single_changes()):
            self._search.enqueue_trial({str(at): index for at, index in enumerate(point)})
        for _ in range(min(4 * self.size, 2000)):
            trial = self._search.ask()
            point = tuple(trial.suggest_categorical(str(at), allowed) for at, allowed in enumerate(self._allowed))
            self._asked[point] = trial
            yield point

    def tell(self, point: Point, cost: float) -> None:
        if trial := self._asked.pop(point, None):
            self._search.tell(trial, cost)
