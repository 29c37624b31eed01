"""--vary KEY=a,b,c: each combination of values as Options of its own."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ortperf.errors import UsageError, unknown_name
from ortperf.schema import limits, parsing
from ortperf.schema.declaration import Declared, declared
from ortperf.schema.options import InputOptions, SessionOptions, Traffic
from ortperf.schema.plan import Setting
from ortperf.studies.options import Options

_GROUPS: dict[str, type[Struct]] = {"inputs": InputOptions, "session": SessionOptions, "traffic": Traffic}


class Axis(NamedTuple):
    """A varied option. `entry` names one entry of a repeatable option, as in dim.NAME."""

    key: str
    group: str
    option: Declared
    entry: str
    values: list[Any]

    def apply(self, options: Options, value: Any) -> Options:
        group, field = getattr(options, self.group), self.option.field
        changed = replace(group, **{field: getattr(group, field) | {self.entry: value} if self.entry else value})
        return replace(options, **{self.group: changed})


def _axis(key: str, values: list[Any], options: Options) -> Axis:
    name, _, entry = key.partition(".")
    known = [(group, each) for group, kind in _GROUPS.items() for each in declared(kind)]
    group, option = next(
        ((group, each) for group, each in known if name.replace("-", "_") in each.spellings), ("", None)
    )
    if option is None:
        raise unknown_name("option to vary", name, [each.name for _, each in known])
    if isinstance(getattr(getattr(options, group), option.field), dict) != bool(entry):
        raise UsageError(f"--vary {key}: write {option.name}{'' if entry else '.NAME'}=a,b.")
    if not values or "" in [each for each in values if isinstance(each, str)]:
        raise UsageError(f"--vary {key}: a value is empty.")
    return Axis(
        key,
        group,
        option,
        entry,
        [option.read({entry: each})[entry] if entry else option.read(each) for each in values],
    )


def listed(vary: Any) -> dict[str, list[Any]]:
    """From a dict of lists, or texts of the form KEY=a,b,c."""
    pairs = (
        vary.items()
        if isinstance(vary, Mapping)
        else [each.partition("=")[::2] for each in parsing.several(str)(vary or ())]
    )
    found: dict[str, list[Any]] = {}
    for key, values in pairs:
        if key in found:
            raise UsageError(f"--vary {key} is given twice. List all its values in one.")
        if isinstance(values, range) and len(values) > limits.COMBINATIONS:
            raise UsageError(f"--vary {key} has more than {limits.COMBINATIONS:,} values.")
        found[key] = (
            [each.strip() for each in values.split(",")]
            if isinstance(values, str)
            else parsing.several(lambda each: each)(values)
        )
    return found


def axes(vary: Any, options: Options) -> list[Axis]:
    return [_axis(key, values, options) for key, values in listed(vary).items() if key != "machine"]


def machines(vary: Any) -> list[str]:
    return [str(each) for each in listed(vary).get("machine", ())]


def setting(value: Any) -> Setting:
    return (
        value
        if isinstance(value, Setting)
        else "x".join(map(str, value))
        if isinstance(value, list | tuple)
        else str(value)
    )


def combinations(varied: list[Axis], options: Options, models: int = 1) -> Iterator[tuple[dict[str, Setting], Options]]:
    """The last option changes fastest."""
    if (count := models * math.prod(len(axis.values) for axis in varied)) > limits.COMBINATIONS:
        raise UsageError(
            f"That is {count:,} combinations, and the limit is {limits.COMBINATIONS:,}. Vary fewer values."
        )
    for values in product(*(axis.values for axis in varied)):
        changed = options
        for axis, value in zip(varied, values, strict=True):
            changed = axis.apply(changed, value)
        yield {axis.key: setting(value) for axis, value in zip(varied, values, strict=True)}, changed


def as_words(vary: Any) -> list[str]:
    return [
        word
        for key, values in listed(vary).items()
        for word in ("--vary", f"{key}={','.join(str(setting(each)) for each in values)}")
    ]
