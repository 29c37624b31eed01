"""Crosses models with settings to make Cases, on shared inputs where they are compared."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ortperf.analysis.identity import numbered_if_equal, path_tails, varied_inputs
from ortperf.errors import InputError, OrtperfError, UsageError
from ortperf.inputs.casts import cast
from ortperf.inputs.files.target import Target
from ortperf.inputs.files.test_folders import note_on_sets
from ortperf.inputs.generated.dimensions import BATCH_ALIAS
from ortperf.inputs.generated.formulas import symbols
from ortperf.model.load import Model
from ortperf.model.proto import denotations
from ortperf.planning.options import Options
from ortperf.planning.preparation import Preparer
from ortperf.planning.vary import combinations
from ortperf.runtime.arrays import Value, read_arrays
from ortperf.runtime.ports import Port, fits
from ortperf.schema.inputs import Setting
from ortperf.schema.plan import Case, Workload


class CaseSpec(NamedTuple):
    """What a Case is made from."""

    label: str
    model: Model
    settings: dict[str, Setting]
    options: Options


def short_names(paths: Sequence[str]) -> list[str]:
    return numbered_if_equal(path_tails(paths))


def _names_in(model: Model) -> set[str]:
    """Everything that --dim, --shape or --value could name in the model."""
    names = {port.name for port in model.inputs} | set(denotations(model.proto))
    for port in model.inputs:
        for axis, size in enumerate(port.shape or ()):
            if not isinstance(size, int):
                name = size or f"{port.name}[{axis}]"
                names |= {name, *symbols(name)}
                if not size and axis == 0:
                    names.add(BATCH_ALIAS)
    return names


def _without_names(options: Options, names: set[str]) -> Options:
    inputs = replace(
        options.inputs,
        dims={name: size for name, size in options.inputs.dims.items() if name not in names},
        shapes={name: shape for name, shape in options.inputs.shapes.items() if name not in names},
        values={name: spec for name, spec in options.inputs.values.items() if name not in names},
    )
    return replace(options, inputs=inputs)


def with_empty_cache(model: Model, options: Options) -> Options:
    """For a decoder that is to read the user's tokens from their start."""
    past = Target(model, options.inputs, options.sequence).generator.dimensions.past
    return replace(options, inputs=replace(options.inputs, dims=({past: 0} if past else {}) | options.inputs.dims))


def labelled_specs(models: Sequence[Model], options: Options) -> list[CaseSpec]:
    """Models as given, then the varied values as given."""
    specs = []
    for model_name, model in zip(short_names([model.file.source for model in models]), models, strict=True):
        for settings, changed in combinations(options):
            words = [f"{key}={value}" for key, value in settings.items()]
            if len(models) > 1 or not settings:
                words.insert(0, model_name)
            specs.append(CaseSpec(" ".join(words), model, settings, changed))
    labels = numbered_if_equal([spec.label for spec in specs])
    return [spec._replace(label=label) for spec, label in zip(specs, labels, strict=True)]


def case_specs(models: Sequence[Model], options: Options) -> list[CaseSpec]:
    """As `labelled_specs`, but a model ignores input options that only the others know.

    One that has no tokenizer or preprocessor for the user's files, as a quantised copy often has not, uses the first's.
    """
    if options.inputs.inputs:
        models = [
            models[0],
            *(model._replace(config=model.config.prepared_like(models[0].config)) for model in models[1:]),
        ]
    names_by_path = {model.file.path: _names_in(model) for model in models}
    all_names = {name for names in names_by_path.values() for name in names}
    return [
        spec._replace(options=_without_names(spec.options, all_names - names_by_path[spec.model.file.path]))
        for spec in labelled_specs(models, options)
    ]


def alike_groups(cases: Sequence[Case]) -> list[list[int]]:
    """The indexes of the Cases whose inputs were not varied between them."""
    groups: dict[str, list[int]] = {}
    for index, case in enumerate(cases):
        groups.setdefault(repr(varied_inputs(case.settings)), []).append(index)
    return list(groups.values())


def case_or_failure(preparer: Preparer, spec: CaseSpec) -> Case:
    """A size, runtime or library that fails makes a failed Case. Wrong usage is still an error."""
    try:
        case = preparer.case(spec.model, spec.options, spec.label)
    except UsageError:
        raise
    except OrtperfError as error:
        case = Case(
            label=spec.label,
            model=spec.model.file,
            input_options=spec.options.inputs,
            session=spec.options.session,
            traffic=spec.options.traffic,
            budgets=spec.options.study.budgets,
            workload=Workload(error=str(error)),
        )
    case.settings = spec.settings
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
    ports = [port for port in model.inputs if port.name in offered]
    return {port.name: offered[port.name] for port in ports if _takes(port, offered[port.name])}


def _borrowing_options(options: Options, own: Workload, donor: Workload, sets: list[dict[str, Value]]) -> Options:
    """Options that feed these sets, and generate what they lack at the donor's sizes."""
    dims = {key: size for key, size in donor.dims.items() if key in own.dims and not key.endswith("]")}
    inputs = replace(options.inputs, values={}, inputs=None, generate=True, dims=dims if donor.sets == 1 else {})
    quality = replace(options.quality, labels=None)  # They stay with the donor's data.
    return replace(options, inputs=inputs, arrays=sets if all(sets) else None, quality=quality)


def _keep_guesses(borrowed: Workload, own: Workload) -> None:
    """Borrowed data looks like the user's, though its sizes may have been guessed for the donor."""
    borrowed.guessed = {key: borrowed.dims[key] for key in own.guessed if key in borrowed.dims}
    borrowed.dim_sources = own.dim_sources


def _borrowed_pages(
    preparer: Preparer, spec: CaseSpec, own: Case, donor_names: dict[str, str], donor: Case
) -> Iterator[Workload]:
    for (page,) in preparer.pages([donor.workload]):
        sets = [_usable_values(spec.model, donor_names, donated) for donated in read_arrays(page.file)]
        if not all(sets):
            raise InputError(f"{spec.label} cannot take all the data sets of {donor.label}.")
        options = _borrowing_options(spec.options, own.workload, page, sets)
        yield replace(
            preparer.case(spec.model, options, spec.label).workload, set_names=page.set_names, data_id=page.data_id
        )


def _borrow(preparer: Preparer, spec: CaseSpec, own: Case, donor_model: Model, donor: Case) -> Case | None:
    """The Case on as much of the donor's data as it can take, or None if it does not run on that."""
    if own.has_data_of(donor):
        return own
    if own.workload.prepared and donor.workload.prepared:  # Each reads the same files in its own way.
        is_same_data = own.workload.set_names == donor.workload.set_names
        return replace(own, workload=replace(own.workload, data_id=donor.workload.data_id)) if is_same_data else own
    donor_names = _donor_names(spec.model, donor_model)
    sets = [_usable_values(spec.model, donor_names, donated) for donated in read_arrays(donor.workload.file)]
    takes_some = all(sets)
    if not takes_some and not own.workload.generated:
        return own  # Real data is never traded for generated inputs.
    options = _borrowing_options(spec.options, own.workload, donor.workload, sets)
    try:
        case = preparer.case(spec.model, options, spec.label)
    except (InputError, UsageError):
        return None
    if case.workload.error:
        return None
    case.input_options = own.input_options
    case.workload.notes = [note for note in own.workload.notes if note != note_on_sets(own.workload.set_names)]
    case.workload.read_files += own.workload.read_files
    _keep_guesses(case.workload, own.workload)
    if takes_some:
        case.workload.set_names = donor.workload.set_names
        case.workload.generated = donor.workload.generated
    if takes_some and all(len(values) == len(donor_names) for values in sets):
        case.workload.data_id = donor.workload.data_id
    if takes_some and donor.workload.sampled_from:
        case.workload.sampled_from = donor.workload.sampled_from
        preparer.offer_pages(case.workload, lambda: _borrowed_pages(preparer, spec, own, donor_names, donor))
    return case


def _share(preparer: Preparer, specs: Sequence[CaseSpec], cases: list[Case], members: list[int]) -> None:
    """Moves these Cases to the data of the first of them on which all run, if there is one.

    Data with expected outputs comes first, and generated data last, so that no check is lost.
    """
    workloads = {index: cases[index].workload for index in members}
    for donor in sorted(members, key=lambda index: (not workloads[index].expected_file, workloads[index].generated)):
        borrowed = [
            _borrow(preparer, specs[index], cases[index], specs[donor].model, cases[donor]) for index in members
        ]
        if all(borrowed):
            for index, case in zip(members, filter(None, borrowed), strict=True):
                cases[index] = case
            return


def cases_on_shared_inputs(preparer: Preparer, specs: Sequence[CaseSpec]) -> list[Case]:
    """The first model whose inputs all the others can take gives them. Inputs that are varied on purpose stay apart."""
    cases = [preparer.case(spec.model, spec.options, spec.label) for spec in specs]
    by_varied_inputs: dict[str, list[int]] = {}
    for index, spec in enumerate(specs):
        if not cases[index].workload.error:
            by_varied_inputs.setdefault(repr(varied_inputs(spec.settings)), []).append(index)
    for members in by_varied_inputs.values():
        _share(preparer, specs, cases, members)
    for case, spec in zip(cases, specs, strict=True):
        case.settings = spec.settings
    return cases
