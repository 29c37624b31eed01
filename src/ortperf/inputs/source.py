"""Chooses where a Case's inputs come from, and gathers them."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ortperf.errors import InputError
from ortperf.inputs.files.arrays import SmallFiles, data_set_from
from ortperf.inputs.files.given import read_given, regrouped
from ortperf.inputs.files.labels import Labels
from ortperf.inputs.files.target import Items, Target
from ortperf.inputs.files.test_data import DataSet, read_set
from ortperf.inputs.files.test_folders import note_on_sets, set_folders
from ortperf.inputs.generated.data_set import Choice, Generator, shape_of
from ortperf.inputs.generated.dimension_roles import PAST
from ortperf.inputs.generated.dimensions import LEFT_FREE
from ortperf.inputs.generated.recipes import Recipe, why_degenerate
from ortperf.inputs.generated.size_search import find_sizes
from ortperf.inputs.generated.size_sources import size_sources
from ortperf.inputs.generated.trials import Trial, first_that_runs
from ortperf.model.joins import joined_outputs
from ortperf.model.load import Model
from ortperf.runtime.arrays import Value, size_bytes
from ortperf.schema.inputs import InputInfo
from ortperf.schema.options import InputOptions, SequenceOptions, TrialPolicy
from ortperf.schema.plan import InputSize, Workload
from ortperf.schema.quality import SetExamples
from ortperf.units import families, plural, shape_text

Values = dict[str, Value]

_LARGE_USUAL_SIZE = 128  # A dimension that is usually this long does far less work when it is left at 1.
_NAMES_LISTED = 4
_NOTES_LISTED = 8
_NO_DATA = DataSet("", {}, {}, [], [])


class Data(NamedTuple):
    workload: Workload
    sets: list[Values]
    expected: list[Values]
    examples: list[SetExamples | None]  # None where nothing is known of a set's rows.


class _Solution(NamedTuple):
    """The sizes and recipes that complete one data set."""

    generator: Generator
    choice: Choice
    tried_recipes: dict[str, Recipe]  # What trials put in place of the graph's recipes.
    error: str | None

    def values(self) -> Values:
        return self.generator.values(self.choice, self.tried_recipes)


def _set_with_shapes(sets: list[DataSet], shapes: dict[str, list[int]]) -> DataSet:
    for candidate in sets:
        if all(shape_of(candidate.inputs.get(name)) == shape for name, shape in shapes.items()):
            return candidate
    asked = ", ".join(f"{name}:{shape}" for name, shape in shapes.items())
    raise InputError(f"No data set beside the model has the shapes {asked}. Pass -I to generate one.")


def _read_test_data(model: Model, options: InputOptions, folders: list[Path]) -> list[DataSet]:
    sets = [read_set(folder, model, options.skip_bad_outputs) for folder in folders]
    for folder, data_set in zip(folders, sets, strict=True):
        for port in model.inputs:
            if port.name not in data_set.inputs and not port.optional:
                raise InputError(
                    f"{folder} has no file for the input '{port.name}', which needs "
                    f"{port.type}{shape_text(port.shape)}; it has {', '.join(file.name for file in data_set.files)}. "
                    "Add one, or pass --generate (-I)."
                )
            data_set.inputs.setdefault(port.name, None)
    return [_set_with_shapes(sets, shapes) for shapes in options.shape_sets] or sets


def _given_sets(target: Target, arrays: Sequence[Mapping[str, object]] | None) -> Items:
    """Without --inputs: the data in memory or beside the model, or empty sets where all is to be generated."""
    model = target.model
    options = target.options
    if arrays:
        given = [data_set_from("the given data", dict(entries), model, [], target.labels) for entries in arrays]
        return regrouped(target.labels.add_to(given), target)
    folders = [] if options.generate else set_folders(model)
    # The drop-in command's sizes apply to the data. Elsewhere, asking for a size asks for generated inputs.
    if folders and (options.free_size or not (options.dims or options.shapes or options.values)):
        sets = target.labels.add_to(_read_test_data(model, options, folders))
        return Items(sets, [note_on_sets([data_set.name for data_set in sets])])
    notes = ["Generating inputs as asked, in place of the test data beside the model."] if folders else []
    return Items([_NO_DATA] * max(1, len(options.shape_sets)), notes)


def _solve(generator: Generator, trial: Trial | None, when: TrialPolicy) -> _Solution:
    choice = find_sizes(generator)
    is_guess = not choice.run.complete or any(choice.recipes[name].guessed for name in generator.missing)
    is_doubtful = is_guess and bool(generator.missing)
    if trial and (when == "always" or choice.run.conflict or (when == "doubt" and is_doubtful)):
        candidate, error = first_that_runs(generator, choice, trial)
        return _Solution(generator, candidate.choice, candidate.overrides, error)
    return _Solution(generator, choice, {}, None)


def _needs_dry_run(solution: _Solution) -> bool:
    """Whether the graph's inner shapes had a say in the inputs that were generated."""
    generator = solution.generator
    choice = solution.choice
    plain = generator.without_dry_run(choice)
    return bool(choice.mended) or any(plain.recipes[name] != choice.recipes[name] for name in generator.missing)


def _value_span(value: Value) -> str:
    if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "iuf":
        return "..".join(dict.fromkeys([f"{value.min():.6g}", f"{value.max():.6g}"]))
    if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "OUS":
        return f"up to {plural(max(len(text) for text in value.flat), 'character')}"
    return "absent" if value is None else "as given"


def _doubts(solution: _Solution, values: Values, free_size: int | None) -> list[str]:
    """Reasons to think that these inputs skip the model's real work."""
    generator = solution.generator
    choice = solution.choice
    dimensions = generator.dimensions
    doubts = []
    for name in generator.ports:
        is_users = name not in generator.missing or name in generator.user_recipes
        if is_users and (why := why_degenerate(values[name], choice.recipes[name])):
            usual_values = str(choice.recipes[name]).removesuffix(", ...").replace(" ", "")
            doubts.append(f"'{name}' {why}, so the model may skip its real work. Try --value {name}={usual_values}.")
        fixed_sizes = [size for size in dimensions.axes[name] if isinstance(size, int)]
        empty_axes = [key for key in dimensions.free_keys(name) if not choice.sizes[key]]
        if math.prod(fixed_sizes) and any(dimensions.roles[key] is not PAST for key in empty_axes):
            doubts.append(f"'{name}' is empty, {choice.shapes[name]}. Give it a size with --dim or --shape.")
    shrunk = [
        key
        for key, role in dimensions.roles.items()
        if choice.reasons.get(key) == LEFT_FREE and role.usual >= _LARGE_USUAL_SIZE
    ][:_NAMES_LISTED]
    if shrunk:
        flags = " ".join(f"-f {key}:{dimensions.roles[key].usual}" for key in shrunk)
        doubts.append(f"{', '.join(shrunk)} left at {free_size} is far less work than real data. Try {flags}.")
    return doubts


def _describe(solution: _Solution, values: Values, source: str, options: InputOptions) -> Workload:
    """The Workload of the first data set, which comes from `source`."""
    generator = solution.generator
    choice = solution.choice
    recipes = choice.recipes | solution.tried_recipes | generator.user_recipes
    batch_key = generator.dimensions.batch
    workload = Workload(
        dims=choice.sizes,
        dim_reasons={key: choice.reasons.get(key, "") for key in choice.sizes},
        batch=None if batch_key is None else choice.sizes[batch_key],
        batch_key=batch_key,
        doubts=_doubts(solution, values, options.free_size),
        generated=len(generator.missing) == len(generator.ports),
        joined_outputs=joined_outputs(generator.graph, choice.run.known),
    )
    if not options.free_size:  # The drop-in command prescribes a size for whatever is left free.
        workload.dim_sources, workload.guessed, workload.other_guess = size_sources(generator, choice)
    for name, port in generator.ports.items():
        info = InputInfo(dtype=port.dtype, shape=shape_of(values[name]), is_given=name not in generator.missing)
        if name in generator.missing:
            info.values = str(recipes[name])
            info.reason = recipes[name].reason
        else:
            info.values = _value_span(values[name])
            info.reason = f"from {source}"
        workload.inputs[name] = info
    return workload


def _left_out_notes(generator: Generator, items: Items) -> list[str]:
    """Nobody expects a text or a recording to bring a model's state."""
    expected = set(generator.options.values)
    if items.is_prepared:
        expected.update(pair.input for pair in generator.state)
    names = list(families(name for name in generator.missing if name not in expected))
    if not names or len(generator.missing) == len(generator.ports):
        return []
    source = "The data" if items.is_prepared else items.sets[0].name
    return [f"{source} leaves out {', '.join(names[:_NOTES_LISTED])}, so that is generated."]


def _restore_sources(workload: Workload, target: Target, keys: list[str]) -> None:
    """Data that was resized to fit these dimensions did not prescribe them."""
    for key in keys:
        workload.dim_reasons[key] = target.choice.reasons.get(key, "")
        workload.dim_sources[key] = target.sources.by_dimension[key]
        if key in target.sources.guessed:
            workload.guessed[key] = workload.dims[key]


def _add_sizes(workload: Workload, sets: list[Values], first: Generator) -> None:
    """Groups the data sets by their shapes."""
    keys = [tuple(tuple(shape_of(values.get(name))) for name in first.ports) for values in sets]
    examples = dict(zip(keys, sets, strict=True))
    set_bytes = {key: sum(map(size_bytes, values.values())) for key, values in examples.items()}
    smallest_first = sorted(examples, key=lambda key: (set_bytes[key], key))
    for key in smallest_first:
        shapes = dict(zip(first.ports, map(list, key), strict=True))
        batch = first.dimensions.batch_in(shapes) or workload.batch
        workload.sizes.append(InputSize(inputs=shapes, size_bytes=set_bytes[key], batch=batch))
    index_of = {key: index for index, key in enumerate(smallest_first)}
    workload.size_of_set = [index_of[key] for key in keys]


def _set_names(sets: list[DataSet]) -> list[str]:
    """Sets that share a name, such as those of one JSON list, are numbered from 0."""
    totals = Counter(data_set.name for data_set in sets)
    seen: Counter[str] = Counter()
    names = []
    for data_set in sets:
        name = data_set.name
        names.append(f"{name}[{seen[name]}]" if name and totals[name] > 1 else name)
        seen[name] += 1
    return names


def _padding_share(first: _Solution, sets: list[Values]) -> float:
    """From the first mask that the user's data brings."""
    for name, recipe in first.choice.recipes.items():
        masks = [mask for values in sets if isinstance(mask := values.get(name), np.ndarray) and mask.ndim == 2]
        positions = sum(mask.size for mask in masks)
        if recipe.is_mask and name not in first.generator.missing and positions:
            return 1 - sum(int(np.count_nonzero(mask == recipe.items[0])) for mask in masks) / positions
    return 0.0


def _without(values: Values, names: Collection[str]) -> Values:
    return {name: value for name, value in values.items() if name not in names}


def gather(
    model: Model,
    options: InputOptions,
    trial: Trial | None = None,
    when: TrialPolicy = "doubt",
    arrays: Sequence[Mapping[str, object]] | None = None,
    sequence: SequenceOptions | None = None,
    labels: Labels | None = None,
    small_files: SmallFiles | None = None,
) -> Iterator[Data]:
    """Reads the data sets and generates whatever they leave out. `arrays` stand in place of a file.

    Much data comes in several pages, of which the first is a seeded sample.
    """
    target = Target(model, options, sequence or SequenceOptions(), labels, small_files)
    has_files = options.inputs and not arrays
    for items in read_given(Path(options.inputs or ""), target) if has_files else [_given_sets(target, arrays)]:
        yield _completed(items, target, trial, when)


def _completed(items: Items, target: Target, trial: Trial | None, when: TrialPolicy) -> Data:
    """The graph is analysed, and inputs are tried, for the first set.

    Later sets follow it wherever they can, since that work takes longer than running most models.
    """
    model = target.model
    options = target.options
    given = items.sets
    inputs = [_without(data_set.inputs, options.values) for data_set in given]
    variants = [replace(options, dims=options.dims | items.dims)] * len(given)
    if given[0] is _NO_DATA and options.shape_sets:
        variants = [replace(options, shapes=options.shapes | shapes) for shapes in options.shape_sets]
    first = _solve(Generator(model, variants[0], inputs[0], target.sequence.state), trial, when)
    can_follow_first = len(given) > 1 and not options.shape_sets and not _needs_dry_run(first)
    sets = [first.values()]
    errors = [first.error]
    for variant, values in zip(variants[1:], inputs[1:], strict=True):
        if any(port.name not in values for port in model.inputs):
            generator = first.generator.for_other_set(variant, values)
            if can_follow_first and generator.missing == first.generator.missing:
                solution = first._replace(generator=generator, choice=generator.without_dry_run(first.choice))
            else:
                solution = _solve(generator, trial, when)
            values = solution.values()
            errors.append(solution.error)
        sets.append(values)
    workload = _describe(first, sets[0], given[0].name, options)
    workload.error = next(filter(None, errors), None)
    workload.sets = len(sets)
    workload.sampled_from = max(len(sets) + 1, round(len(sets) / items.share)) if items.share < 1 else None
    workload.state = first.generator.state
    workload.set_names = _set_names(given)
    workload.padding_share = _padding_share(first, sets)
    workload.prepared = items.is_prepared
    files = dict.fromkeys(file for data_set in given for file in data_set.files)
    workload.read_files = [str(file.absolute()) for file in files]
    reading_notes = [note for data_set in given for note in data_set.notes]
    workload.notes = [
        *items.notes[:_NOTES_LISTED],
        *_left_out_notes(first.generator, items),
        *reading_notes[:_NOTES_LISTED],
        *model.config.notes,
    ]
    _restore_sources(workload, target, items.resized_keys)
    _add_sizes(workload, sets, first.generator)
    if target.labels.file:
        workload.read_files.append(str(target.labels.file.absolute()))
    examples = [
        SetExamples(one.batch or len(one.examples), list(one.examples)) if one.examples else None for one in given
    ]
    return Data(workload, sets, [{} if options.values else data_set.expected for data_set in given], examples)
