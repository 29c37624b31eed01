"""Puts saved results side by side, so that their Cases can be compared."""

import os
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ortperf.analysis.identity import case_keys
from ortperf.errors import UsageError
from ortperf.planning.cases import short_names
from ortperf.planning.context import merged
from ortperf.schema.aliases import PathLike
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import MEASURED, Case, Study
from ortperf.studies.result import Result

Pair = tuple[int, int]  # An index among the base's Cases, and one among the other result's.

_KEYS_LISTED = 4


def _main_cases_of(result: Result) -> Measurement:
    """Without a profile's helper Cases and a tuning's trials."""
    return result.only_cases(result.plan.main_cases() or range(len(result.plan.cases)))


def _varied_settings(cases: Sequence[Case]) -> list[str]:
    return [repr(sorted((key.replace("_", "-"), value) for key, value in case.settings.items())) for case in cases]


def _pairs_by(names_of: Callable[[Sequence[Case]], list[str]], base: list[Case], other: list[Case]) -> list[Pair]:
    """Cases with equal names are partners. Where a name occurs twice, they go in order."""
    waiting: dict[str, list[int]] = {}
    for index, name in enumerate(names_of(base)):
        waiting.setdefault(name, []).append(index)
    return [(waiting[name].pop(0), index) for index, name in enumerate(names_of(other)) if waiting.get(name)]


def _partners(base: list[Case], other: list[Case]) -> list[Pair]:
    """By key. If no key matches, as when the model was renamed, by the settings that were varied."""
    pairs = _pairs_by(case_keys, base, other) or _pairs_by(_varied_settings, base, other)
    if not pairs and len(base) == 1:
        return [(0, index) for index in range(len(other))]
    return pairs


def _no_partners(names: list[str], parts: list[Measurement], other: int) -> UsageError:
    first, second = ("; ".join(case_keys(parts[index].plan.cases)[:_KEYS_LISTED]) for index in (0, other))
    return UsageError(f"{names[0]} and {names[other]} have no case in common. One has {first}. The other has {second}.")


def _all_pairs(names: list[str], parts: list[Measurement]) -> list[Pair]:
    """As indexes among the Cases of all the parts. Within a lone result, all are compared with its first."""
    base = parts[0].plan.cases
    if len(parts) == 1:
        return [(0, index) for index in range(1, len(base))]
    pairs = []
    offset = len(base)
    for other, part in enumerate(parts[1:], 1):
        partners = _partners(base, part.plan.cases)
        if not partners:
            raise _no_partners(names, parts, other)
        pairs += [(first, offset + second) for first, second in sorted(partners)]
        offset += len(part.plan.cases)
    return pairs


def _require_same_partners(names: list[str], parts: list[Measurement]) -> None:
    """A Case with a partner in one result would otherwise pass for those that lack it."""
    base = parts[0].plan.cases
    partnered = [{first for first, _ in _partners(base, part.plan.cases)} for part in parts[1:]]
    for name, found in zip(names[1:], partnered, strict=True):
        if lacking := set().union(*partnered) - found:
            key = case_keys(base)[min(lacking)]
            raise UsageError(f"{name} has no partner for {key}. With --fail-above, compare the results two at a time.")


def saved_results(sources: Sequence[object]) -> list[PathLike | Result]:
    """Those of a comparison's arguments that are results, and not models."""
    paths_and_results = [source for source in sources if isinstance(source, str | os.PathLike | Result)]
    return [
        item for item in paths_and_results if isinstance(item, Result) or os.fsdecode(item).lower().endswith(".json")
    ]


def side_by_side(saved: Sequence[PathLike | Result], study: Study) -> Measurement:
    """One Measurement with the Cases of all the results. It fills in the study's pairs."""
    parts = [_main_cases_of(item if isinstance(item, Result) else Result.load(item)) for item in saved]
    names = [
        f"result {number}" if isinstance(item, Result) else os.fspath(item) for number, item in enumerate(saved, 1)
    ]
    study.pairs = _all_pairs(names, parts)
    if not study.pairs:
        raise UsageError("Give two saved results or more.")
    if study.fail_above is not None:
        _require_same_partners(names, parts)
    for name, part in zip(short_names(names), parts, strict=True):
        part.plan.cases = [
            replace(
                case,
                role=MEASURED,
                helps=None,
                fail_above=None,  # The limits of a suite were against other Cases.
                check_outputs=False,
                min_cosine=None,
                quality=None,
                budgets=[budget for budget in case.budgets if budget.metric.holder != "quality"],
                label=name if len(part.plan.cases) == 1 else f"{name}: {case.label}",
                workload=replace(case.workload, read_files=[*case.workload.read_files, *names]),
            )
            for case in part.plan.cases
        ]
        study.notes += [f"{name}: {note}" for note in part.plan.study.notes]
    return merged(parts, parts[0].plan.stopping, study)
