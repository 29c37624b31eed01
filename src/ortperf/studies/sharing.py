"""Gives the Cases of a comparison the same inputs, as far as their models allow."""

import contextlib
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ortperf.errors import InputError, UsageError
from ortperf.inputs.fitting import cast
from ortperf.runtime.arrays import Value, read_arrays
from ortperf.runtime.ports import Port, fits
from ortperf.schema.plan import Case
from ortperf.studies.crossing import Entry
from ortperf.studies.preparing import Preparer


def _takes(port: Port, value: Value) -> bool:
    if not isinstance(value, np.ndarray):
        return port.kind != "tensor" or port.optional
    return fits(value.shape, port) and cast(value, port.dtype) is not None


def _borrow(preparer: Preparer, entry: Entry, own: Case, donor: Entry, donated: Case) -> Case | None:
    """The entry's Case on the donor's data, or None if it does not run on that."""
    if own.workload.data_id == donated.workload.data_id:
        return own
    ours, theirs = ([port.name for port in each.model.inputs] for each in (entry, donor))
    # Inputs that were only renamed go by position.
    names = dict(zip(ours, theirs if len(ours) == len(theirs) and not set(ours) & set(theirs) else ours, strict=True))
    sets = [
        {
            port.name: each[names[port.name]]
            for port in entry.model.inputs
            if names[port.name] in each and _takes(port, each[names[port.name]])
        }
        for each in read_arrays(donated.workload.file)
    ]
    dims = {
        key: size for key, size in donated.workload.dims.items() if key in own.workload.dims and not key.endswith("]")
    }
    inputs = replace(entry.options.inputs, values={}, inputs=None, generate=True, dims={} if len(sets) > 1 else dims)
    with contextlib.suppress(InputError, UsageError):
        case = preparer.case(
            entry.model, replace(entry.options, inputs=inputs, arrays=sets if all(sets) else None), entry.label
        )
        if not case.workload.error:
            case.input_options, case.workload.notes = (
                own.input_options,
                [each for each in own.workload.notes if "data set" not in each],
            )
            case.workload.read_files += own.workload.read_files
            if all(name in sets[0] for name in ours if names[name] in theirs) and sets[0]:
                case.workload.data_id = donated.workload.data_id
            return case
    return None


def cases_on_shared_inputs(preparer: Preparer, entries: Sequence[Entry]) -> list[Case]:
    """The first model whose inputs all the others can take gives them. Inputs that are varied on purpose stay apart."""
    cases = [preparer.case(entry.model, entry.options, entry.label) for entry in entries]
    kinds = [
        str(
            [
                value
                for key, value in entry.settings.items()
                if key.startswith(("dim", "shape", "value", "seed", "inputs"))
            ]
        )
        for entry in entries
    ]
    for kind in dict.fromkeys(kinds):
        members = [index for index, each in enumerate(kinds) if each == kind and not cases[index].workload.error]
        for donor in members:
            shared = [
                _borrow(preparer, entries[index], cases[index], entries[donor], cases[donor]) for index in members
            ]
            if all(shared):
                for index, case in zip(members, shared, strict=True):
                    cases[index] = case or cases[index]
                break
    for case, entry in zip(cases, entries, strict=True):
        case.settings = entry.settings
    return cases
