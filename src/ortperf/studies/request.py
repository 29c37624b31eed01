"""Reads the keywords of a call into Options, and checks them against what the study takes."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from ortperf.errors import UsageError
from ortperf.planning.options import Options
from ortperf.schema import limits
from ortperf.schema.declaration import Declared, Keywords, declared
from ortperf.schema.options import (
    GROUPS,
    QualityOptions,
    RecordOptions,
    Stopping,
    StudyOptions,
)
from ortperf.studies.catalog import STUDIES, Declaration
from ortperf.units import in_words

_REQUESTS_TO_ADVISE = 10  # A rate too low for its time is told the duration that brings this many requests.


def _arrays_in(data: object) -> Sequence[object] | Mapping[str, object] | None:
    """None unless the value of `inputs` is the data itself."""
    if isinstance(data, np.ndarray):
        return [data]
    if isinstance(data, list | tuple | Mapping):
        return data
    if data is None or isinstance(data, str | bytes | os.PathLike):
        return None
    raise UsageError(f"inputs is a path, an array, or a list or dict of arrays, not {type(data).__name__}.")


def refusal(option: Declared, declaration: Declaration) -> UsageError:
    takers = " and ".join(f"'{study.name}'" for study in STUDIES.values() if option.field in study.options)
    return UsageError(f"'{declaration.name}' takes no --{option.name}. It is for {takers}.")


def _take_group(
    keywords: Keywords, group: type[Struct], declaration: Declaration, notes: list[str]
) -> dict[str, object]:
    """The given values that the study takes, by field.

    Every study accepts all the options that describe a Case, and ignores with a note those that it does not take.
    """
    options = declared(group)
    if group in (StudyOptions, QualityOptions, RecordOptions):
        options = [option for option in options if option.field in declaration.options]
    values = keywords.take_values(options)
    for option in options:
        if option.field not in values or option.field in declaration.options:
            continue
        if values.pop(option.field) == getattr(group(), option.field):
            continue
        if option.field in declaration.refused:
            raise refusal(option, declaration)
        notes.append(f"{option.field} has no effect in '{declaration.name}'.")
    return values


def _check_stopping(stopping: Stopping, rate: float | None) -> None:
    if stopping.runs and stopping.duration:
        raise UsageError("--runs and --duration each say exactly when to stop. Give one of them.")
    if not rate:
        return
    if (stopping.runs or rate * (stopping.duration or stopping.max_time)) > limits.REQUESTS:
        raise UsageError(
            f"That is more than {limits.REQUESTS:,} requests. Lower --rate, --runs, --duration or --max-time."
        )
    if not stopping.runs and rate * (stopping.duration or stopping.max_time) < 1:
        advice = f"Give --duration {_REQUESTS_TO_ADVISE / rate:g}, or --runs."
        raise UsageError(f"--rate {rate:g} brings no request in that time. {advice}")


def _check_budgets(declaration: Declaration, options: Options) -> None:
    """A budget on a figure that the study cannot give would stay undecided for ever."""
    objective = options.study.slo
    for budget in [*options.study.budgets, *([objective.as_budget()] if objective else [])]:
        holder = budget.metric.holder
        givers = [study.name for study in STUDIES.values() if holder in study.figures]
        if givers and declaration.name not in givers:
            commands = in_words([f"'ortperf {name}'" for name in givers], "or")
            raise UsageError(f"The budget {budget.text} needs {commands}.")
        if not declaration.times_runs and holder != "quality" and budget.metric.aggregation != "file-size":
            raise UsageError(
                f"'{declaration.name}' times nothing, so the budget {budget.text} needs 'ortperf compare'."
            )
        if holder == "device" and not {"provider", "devices"} & {*options.given, *options.study.vary}:
            raise UsageError(f"The budget {budget.text} needs a --provider that has a device.")


def read_options(declaration: Declaration, given: Mapping[str, object]) -> Options:
    """Checks a study's keywords, and fills in its defaults."""
    options = Options(arrays=_arrays_in(given.get("inputs")))
    keywords = Keywords(given if options.arrays is None else {**given, "inputs": None})
    for name, (group, _) in GROUPS.items():
        values = _take_group(keywords, group, declaration, options.notes)
        defaults = {key: value for key, value in declaration.defaults.items() if key in group.__struct_fields__}
        setattr(options, name, group(**defaults | values))
        options.given |= set(values)
    keywords.refuse_the_rest()
    if "max_time" not in options.given:
        options.stopping.stretch_to = declaration.stretched_limit_s
    if options.inputs.columns and not options.inputs.inputs and "inputs" not in options.study.vary:
        raise UsageError("--column names a column of a file. Give that file with --inputs.")
    _check_stopping(options.stopping, options.traffic.rate)
    _check_budgets(declaration, options)
    return options
