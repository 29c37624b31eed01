"""Chooses where a Case's inputs come from, and gathers them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ortperf.errors import InputError
from ortperf.inputs.generate import generate, given_sizes
from ortperf.inputs.models import Model
from ortperf.inputs.testdata import DataSet, read_set, set_folders
from ortperf.runtime.arrays import Value
from ortperf.schema.options import InputOptions
from ortperf.schema.plan import InputInfo, Workload
from ortperf.schema.units import plural, shape_text


class Data(NamedTuple):
    workload: Workload
    sets: list[dict[str, Value]]
    expected: list[dict[str, Value]]


def _shape(value: Value) -> list[int]:
    first = value[0] if isinstance(value, list) else value
    return list(first.shape) if isinstance(first, np.ndarray) else []


def _of_shapes(sets: list[DataSet], shapes: dict[str, list[int]]) -> DataSet:
    for each in sets:
        if all(_shape(each.inputs.get(name)) == shape for name, shape in shapes.items()):
            return each
    asked = ", ".join(f"{name}:{shape}" for name, shape in shapes.items())
    raise InputError(f"No data set beside the model has the shapes {asked}. Pass -I to generate one.")


def _beside(model: Model, options: InputOptions, folders: list[Path]) -> Data:
    sets = [read_set(folder, model) for folder in folders]
    for folder, each in zip(folders, sets, strict=True):
        for port in model.inputs:
            if port.name not in each.inputs and not port.optional:
                raise InputError(
                    f"{folder} has no file for the input '{port.name}', which needs "
                    f"{port.type}{shape_text(port.shape)}; it has {', '.join(file.name for file in each.files)}. "
                    "Add one, or pass --generate (-I)."
                )
    sets = [_of_shapes(sets, shapes) for shapes in options.shape_sets] or sets
    workload = Workload(
        inputs={
            port.name: InputInfo(
                dtype=port.dtype, shape=_shape(sets[0].inputs.get(port.name)), reason=f"from {sets[0].name}"
            )
            for port in model.inputs
        },
        dims=given_sizes(model, options),
        sets=len(sets),
        set_names=[each.name for each in sets],
        read_files=[str(file) for each in sets for file in each.files] + [str(folders[0].with_name("config.txt"))],
    )
    names = ", ".join(workload.set_names[:4]) + (", ..." if len(sets) > 4 else "")
    workload.notes = [f"Using {plural(len(sets), 'data set')} found beside the model: {names}."]
    workload.notes += [note for each in sets for note in each.notes][:8]
    return Data(workload, [each.inputs for each in sets], [each.expected for each in sets])


def gather(model: Model, options: InputOptions) -> Data:
    folders = [] if options.generate else set_folders(model)
    # The drop-in command's sizes apply to the data; elsewhere, asking for a size asks for generated inputs.
    if folders and (options.free_size or not (options.dims or options.shapes)):
        return _beside(model, options, folders)
    made = [
        generate(model, replace(options, shapes=options.shapes | shapes), options.free_size)
        for shapes in options.shape_sets or [{}]
    ]
    workload = made[0][0]
    workload.sets = len(made)
    workload.notes += ["Generating inputs as asked, in place of the test data beside the model."] if folders else []
    return Data(workload, [values for _, values in made], [])
