"""Crosses several models with several settings to make Cases."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ortperf.analysis.identity import numbered_if_equal, path_tails
from ortperf.errors import OrtperfError, UsageError
from ortperf.inputs.demands.expressions import symbols
from ortperf.inputs.graph import denotations
from ortperf.inputs.models import Model, Source
from ortperf.schema.plan import Case, Setting, Workload
from ortperf.studies.options import Options
from ortperf.studies.preparing import Preparer
from ortperf.studies.varying import Axis, combinations


class Entry(NamedTuple):
    label: str
    model: Model
    settings: dict[str, Setting]
    options: Options


def sources_of(models: Sequence[Source | Sequence[Source]]) -> list[Source]:
    """Models may be given one by one or as a list."""
    sources = [each for given in models for each in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not sources:
        raise UsageError("Give at least one model.")
    return sources


def short_names(sources: Sequence[Source]) -> list[str]:
    return numbered_if_equal(path_tails([os.fspath(source) for source in sources]))


def _names(model: Model) -> set[str]:
    sizes = {size or f"{port.name}[{axis}]" for port in model.inputs for axis, size in enumerate(port.shape or ())}
    named = {size for size in sizes if isinstance(size, str)}
    return (
        named
        | {name for size in named for name in symbols(size)}
        | {port.name for port in model.inputs}
        | set(denotations(model.graph))
    )


def _for_model(options: Options, foreign: set[str]) -> Options:
    """Without the input options that name what only the other models have."""
    kept = {
        field: {name: value for name, value in getattr(options.inputs, field).items() if name not in foreign}
        for field in ("dims", "shapes", "values")
    }
    return replace(options, inputs=replace(options.inputs, **kept))


def entries(preparer: Preparer, sources: Sequence[Source], varied: list[Axis], options: Options) -> list[Entry]:
    """Models as given, then the varied values as given."""
    settings = list(combinations(varied, options, len(sources)))
    models = [preparer.model(source, options.session) for source in sources]
    known, found = set().union(*map(_names, models)), []
    for name, model in zip(short_names(sources), models, strict=True):
        foreign = known - _names(model)
        for values, changed in settings:
            words = [name] * (len(models) > 1 or not values) + [f"{key}={value}" for key, value in values.items()]
            found.append(Entry(" ".join(words), model, values, _for_model(changed, foreign)))
    return [
        entry._replace(label=label)
        for entry, label in zip(found, numbered_if_equal([entry.label for entry in found]), strict=True)
    ]


def case_or_failure(preparer: Preparer, entry: Entry) -> Case:
    """A size, runtime or library that fails makes a failed Case. Wrong usage is still an error."""
    try:
        case = preparer.case(entry.model, entry.options, entry.label)
    except UsageError:
        raise
    except OrtperfError as error:
        options, workload = entry.options, Workload(error=str(error))
        case = Case(
            label=entry.label,
            model=entry.model.file,
            input_options=options.inputs,
            session=options.session,
            traffic=options.traffic,
            workload=workload,
        )
    case.settings = entry.settings
    return case
