"""Chooses where a Case's inputs come from, and gathers them."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from ortperf.errors import InputError
from ortperf.inputs.demands import roles
from ortperf.inputs.files import data_set, read_inputs
from ortperf.inputs.generating import Choice, Generator, shape_of
from ortperf.inputs.models import Model
from ortperf.inputs.recipes import Recipe, spoils
from ortperf.inputs.testdata import DataSet, read_set, set_folders
from ortperf.inputs.trying import Trial, first_that_runs
from ortperf.runtime.arrays import Value
from ortperf.schema.options import InputOptions
from ortperf.schema.plan import InputInfo, Workload
from ortperf.schema.units import plural, shape_text

# When inputs are tried on the model: only if analysis finds a conflict, also if it is in doubt, or always.
When = Literal["conflict", "doubt", "always"]
_LARGE_MODEL_BYTES = 200_000_000  # Too slow to load on a mere doubt.


class Data(NamedTuple):
    workload: Workload
    sets: list[dict[str, Value]]
    expected: list[dict[str, Value]]


def _of_shapes(sets: list[DataSet], shapes: dict[str, list[int]]) -> DataSet:
    for each in sets:
        if all(shape_of(each.inputs.get(name)) == shape for name, shape in shapes.items()):
            return each
    asked = ", ".join(f"{name}:{shape}" for name, shape in shapes.items())
    raise InputError(f"No data set beside the model has the shapes {asked}. Pass -I to generate one.")


def _beside(model: Model, options: InputOptions, folders: list[Path]) -> list[DataSet]:
    sets = [read_set(folder, model) for folder in folders]
    for folder, each in zip(folders, sets, strict=True):
        for port in model.inputs:
            if port.name not in each.inputs and not port.optional:
                raise InputError(
                    f"{folder} has no file for the input '{port.name}', which needs "
                    f"{port.type}{shape_text(port.shape)}; it has {', '.join(file.name for file in each.files)}. "
                    "Add one, or pass --generate (-I)."
                )
            each.inputs.setdefault(port.name, None)
    return [_of_shapes(sets, shapes) for shapes in options.shape_sets] or sets


def _span(value: Value) -> str:
    if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "iuf":
        return f"{value.min():.6g}..{value.max():.6g}"
    return "absent" if value is None else "as given"


def _doubts(
    generator: Generator, choice: Choice, values: dict[str, Value], given: DataSet, free_size: int | None
) -> list[str]:
    doubts = []
    for name in generator.ports:
        if (name in given.inputs or name in generator.asked) and (why := spoils(values[name], choice.recipes[name])):
            advice = f"Try --value {name}={str(choice.recipes[name]).removesuffix(', ...').replace(' ', '')}."
            doubts.append(f"'{name}' {why}, so the model may skip its real work. {advice}")
        declared = [size for size in generator.dimensions.axes[name] if isinstance(size, int)]
        empty = [key for key in generator.dimensions.axes[name] if isinstance(key, str) and not choice.sizes[key]]
        if math.prod(declared) and any(generator.dimensions.roles[key] is not roles.PAST for key in empty):
            doubts.append(f"'{name}' is empty, {choice.shapes[name]}. Give it a size with --dim or --shape.")
    shrunk = [
        key
        for key, role in generator.dimensions.roles.items()
        if choice.reasons.get(key) == "left free" and role.usual >= 128
    ]
    if shrunk:
        usual = " ".join(f"-f {key}:{generator.dimensions.roles[key].usual}" for key in shrunk[:4])
        doubts.append(f"{', '.join(shrunk[:4])} left at {free_size} is far less work than real data. Try {usual}.")
    return doubts


def _complete(
    model: Model, options: InputOptions, given: DataSet, trial: Trial | None, when: When
) -> tuple[Workload, dict[str, Value]]:
    """Generates whatever a data set leaves out."""
    given = given._replace(inputs={name: value for name, value in given.inputs.items() if name not in options.values})
    generator = Generator(model, options, given.inputs)
    choice, instead, error = generator.solve(), dict[str, Recipe](), None
    wanted = [name for name in generator.ports if name not in given.inputs]
    doubtful = not choice.run.complete or any(choice.recipes[name].guessed for name in wanted)
    doubtful = doubtful and bool(wanted) and model.file.size_bytes < _LARGE_MODEL_BYTES
    if trial and (when == "always" or choice.run.conflict or (when == "doubt" and doubtful)):
        (choice, instead), error = first_that_runs(generator, choice, trial)
    values, recipes = generator.values(choice, instead), choice.recipes | instead | generator.asked
    workload = Workload(
        dims=choice.sizes, error=error, doubts=_doubts(generator, choice, values, given, options.free_size)
    )
    workload.dim_reasons = {key: choice.reasons.get(key, "") for key in choice.sizes}
    workload.batch = next(
        (choice.sizes[key] for key, role in generator.dimensions.roles.items() if role is roles.BATCH), None
    )
    for name, port in generator.ports.items():
        told = (
            (str(recipes[name]), recipes[name].reason)
            if name in wanted
            else (_span(values[name]), f"from {given.name}")
        )
        workload.inputs[name] = InputInfo(
            dtype=port.dtype, shape=shape_of(values[name]), values=told[0], reason=told[1]
        )
    if given.inputs and (left_out := [name for name in wanted if name not in options.values]):
        workload.notes.append(f"{given.name} leaves out {', '.join(left_out[:6])}, so that is generated.")
    return workload, values


def gather(
    model: Model,
    options: InputOptions,
    trial: Trial | None = None,
    when: When = "doubt",
    arrays: Sequence[Mapping[str, Any]] | None = None,
) -> Data:
    """`arrays` stand in place of a file."""
    folders = [] if options.generate or options.inputs or arrays else set_folders(model)
    variants, notes, nothing = [options], [], DataSet("", {}, {}, [], [])
    if arrays:
        sets = [data_set("the given data", dict(each), model, []) for each in arrays]
    elif options.inputs:
        sets = read_inputs(Path(options.inputs), model)
    # The drop-in command's sizes apply to the data; elsewhere, asking for a size asks for generated inputs.
    elif folders and (options.free_size or not (options.dims or options.shapes or options.values)):
        sets = _beside(model, options, folders)
        names = ", ".join(each.name for each in sets[:4]) + (", ..." if len(sets) > 4 else "")
        notes.append(f"Using {plural(len(sets), 'data set')} found beside the model: {names}.")
    else:
        variants = [replace(options, shapes=options.shapes | shapes) for shapes in options.shape_sets or [{}]]
        sets = [nothing] * len(variants)
        notes += ["Generating inputs as asked, in place of the test data beside the model."] if folders else []
    made = [
        _complete(model, variants[index % len(variants)], each, trial, when)
        if not index or options.values or any(port.name not in each.inputs for port in model.inputs)
        else (Workload(), each.inputs)
        for index, each in enumerate(sets)
    ]
    workload = made[0][0]
    workload.error = next((each.error for each, _ in made if each.error), None)
    workload.sets, workload.set_names = len(sets), [each.name for each in sets]
    workload.read_files = [str(file.absolute()) for each in sets for file in each.files]
    workload.notes = [*notes, *workload.notes, *[note for each in sets for note in each.notes][:8]]
    return Data(workload, [values for _, values in made], [{} if options.values else each.expected for each in sets])
