"""--vary KEY=a,b,c: each combination of values as Options of its own."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from ortperf.errors import UsageError, unknown_name
from ortperf.planning.options import Options
from ortperf.schema import limits
from ortperf.schema.declaration import Declared, declared
from ortperf.schema.inputs import Setting
from ortperf.schema.options import GROUPS

MACHINE = "machine"  # The one key that is no option. It names the machines of a cluster.

_VARIABLE_GROUPS = ("sequence", "inputs", "session", "traffic")


class Axis(NamedTuple):
    """A varied option, and its values."""

    key: str  # As the user wrote it.
    group: str  # A field of Options.
    option: Declared
    entry: str  # For an option that holds a dict: the NAME of dim.NAME.
    values: list[object]

    def value_in(self, options: Options) -> object:
        """None for an entry that is not set."""
        value = getattr(getattr(options, self.group), self.option.field)
        return value.get(self.entry) if self.entry else value

    def apply(self, options: Options, value: object) -> Options:
        """A copy of the options with this axis at the value."""
        group = getattr(options, self.group)
        if self.entry:
            value = getattr(group, self.option.field) | {self.entry: value}
        return replace(options, **{self.group: replace(group, **{self.option.field: value})})


class Combination(NamedTuple):
    settings: dict[str, Setting]
    options: Options


def _option_named(name: str) -> tuple[str, Declared]:
    """With its group."""
    known = [(group, option) for group in _VARIABLE_GROUPS for option in declared(GROUPS[group][0])]
    for group, option in known:
        if name.replace("-", "_") in option.spellings:
            return group, option
    raise unknown_name("option to vary", name, [option.name for _, option in known])


def _read_value(option: Declared, entry: str, given: object) -> object:
    value = option.read({entry: given} if entry else given)
    return value[entry] if isinstance(value, dict) else value


def _axis(key: str, values: Sequence[object]) -> Axis:
    name, _, entry = key.partition(".")
    group, option = _option_named(name)
    has_entries = isinstance(getattr(GROUPS[group][0](), option.field), dict)
    if has_entries != bool(entry):
        raise UsageError(f"--vary {key}: write {option.name}{'.NAME' if has_entries else ''}=a,b.")
    if not values or any(isinstance(value, str) and not value for value in values):
        raise UsageError(f"--vary {key}: a value is empty.")
    return Axis(key, group, option, entry, [_read_value(option, entry, value) for value in values])


def varied_axes(vary: Mapping[str, Sequence[object]]) -> list[Axis]:
    return [_axis(key, values) for key, values in vary.items() if key != MACHINE]


def varied_machines(vary: Mapping[str, Sequence[object]]) -> list[str]:
    return [str(name) for name in vary.get(MACHINE, ())]


def as_setting(value: object) -> Setting:
    """A value as a result's `settings` hold it."""
    if isinstance(value, Setting):
        return value
    if isinstance(value, list | tuple):
        return "x".join(map(str, value))
    return str(value)


def case_count(options: Options, models: int) -> int:
    """The Cases that so many models and the varied values make, on one machine."""
    return models * math.prod(len(axis.values) for axis in varied_axes(options.study.vary))


def combinations(options: Options) -> Iterator[Combination]:
    """The last option changes fastest."""
    axes = varied_axes(options.study.vary)
    for values in product(*(axis.values for axis in axes)):
        changed = options
        for axis, value in zip(axes, values, strict=True):
            changed = axis.apply(changed, value)
        yield Combination({axis.key: as_setting(value) for axis, value in zip(axes, values, strict=True)}, changed)


def check_combinations(options: Options, models: int) -> None:
    count = case_count(options, models)
    if count > limits.COMBINATIONS:
        raise UsageError(
            f"That is {count:,} combinations, and the limit is {limits.COMBINATIONS:,}. Vary fewer values."
        )
