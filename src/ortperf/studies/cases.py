"""Crosses models with settings to make Cases, on shared inputs where they are compared."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ortperf.analysis.identity import numbered_if_equal, path_tails, varied_inputs
from ortperf.errors import InputError, OrtperfError, UsageError
from ortperf.inputs.casts import cast
from ortperf.inputs.formulas import symbols
from ortperf.model.load import Model, Source
from ortperf.model.proto import denotations
from ortperf.runtime.arrays import Value, read_arrays
from ortperf.runtime.ports import Port, fits
from ortperf.schema.plan import Case, Setting, Workload
from ortperf.studies.options import Options
from ortperf.studies.preparation import Preparer
from ortperf.studies.vary import Axis, combinations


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


def _takes(port: Port, value: Value) -> bool:
    if not isinstance(value, np.ndarray):
        return port.kind != "tensor" or port.optional
    return fits(value.shape, port) and cast(value, port.dtype) is not None


def _donor_names(model: Model, donor: Model) -> dict[str, str]:
    """The donor's name for each of the model's inputs that it has too. Inputs that were only renamed go by position."""
    ours = [port.name for port in model.inputs]
    theirs = [port.name for port in donor.inputs]
    if len(ours) == len(theirs) and not set(ours) & set(theirs):
        return dict(zip(ours, theirs, strict=True))
    return {name: name for name in ours if name in theirs}


def _usable_values(model: Model, donor_names: dict[str, str], donated: dict[str, Value]) -> dict[str, Value]:
    offered = {name: donated[donor_name] for name, donor_name in donor_names.items() if donor_name in donated}
    return {
        port.name: offered[port.name]
        for port in model.inputs
        if port.name in offered and _takes(port, offered[port.name])
    }


def _borrow(preparer: Preparer, entry: Entry, own: Case, donor_model: Model, donor: Case) -> Case | None:
    """The entry's Case on as much of the donor's data as it can take, or None if it does not run on that."""
    if own.has_data_of(donor):
        return own
    donor_names = _donor_names(entry.model, donor_model)
    sets = [_usable_values(entry.model, donor_names, donated) for donated in read_arrays(donor.workload.file)]
    takes_some = all(sets)
    takes_all = takes_some and all(len(values) == len(donor_names) for values in sets)
    if not takes_some and not own.workload.generated:
        return own  # Real data is never traded for generated inputs.
    named_dims = {
        key: size for key, size in donor.workload.dims.items() if key in own.workload.dims and not key.endswith("]")
    }
    inputs = replace(
        entry.options.inputs, values={}, inputs=None, generate=True, dims=named_dims if len(sets) == 1 else {}
    )
    try:
        case = preparer.case(
            entry.model, replace(entry.options, inputs=inputs, arrays=sets if takes_some else None), entry.label
        )
    except (InputError, UsageError):
        return None
    if case.workload.error:
        return None
    case.input_options = own.input_options
    case.workload.notes = [note for note in own.workload.notes if "data set" not in note]
    case.workload.read_files += own.workload.read_files
    if takes_some:
        case.workload.set_names = donor.workload.set_names
        case.workload.generated = donor.workload.generated
    if takes_all:
        case.workload.data_id = donor.workload.data_id
    return case


def _share(preparer: Preparer, entries: Sequence[Entry], cases: list[Case], members: list[int]) -> None:
    """Moves these Cases to the data of the first of them on which all run, if there is one."""
    for donor in members:
        borrowed = {
            index: case
            for index in members
            if (case := _borrow(preparer, entries[index], cases[index], entries[donor].model, cases[donor]))
        }
        if len(borrowed) == len(members):
            for index, case in borrowed.items():
                cases[index] = case
            return


def cases_on_shared_inputs(preparer: Preparer, entries: Sequence[Entry]) -> list[Case]:
    """The first model whose inputs all the others can take gives them. Inputs that are varied on purpose stay apart."""
    cases = [preparer.case(entry.model, entry.options, entry.label) for entry in entries]
    by_varied_inputs: dict[str, list[int]] = {}
    for index, entry in enumerate(entries):
        if not cases[index].workload.error:
            by_varied_inputs.setdefault(repr(varied_inputs(entry.settings)), []).append(index)
    for members in by_varied_inputs.values():
        _share(preparer, entries, cases, members)
    for case, entry in zip(cases, entries, strict=True):
        case.settings = entry.settings
    return cases
