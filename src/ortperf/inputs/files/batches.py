"""Groups real items into batches, padded and masked where their lengths differ."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from ortperf.errors import InputError
from ortperf.inputs.files.file_checks import check_memory
from ortperf.inputs.files.target import Items, Target
from ortperf.inputs.files.test_data import DataSet
from ortperf.inputs.generated.data_set import shape_of
from ortperf.runtime.arrays import Array, Value, size_bytes
from ortperf.runtime.ports import is_float
from ortperf.schema.quality import Example
from ortperf.units import plural

_ITEM_BYTES = 200  # What each place in a batch takes while that is put together, besides its data.


def _shapes(data_set: DataSet) -> str:
    return repr({name: shape_of(value) for name, value in data_set.inputs.items()})


def split_into_items(sets: list[DataSet], target: Target) -> Items | None:
    """The rows of data sets that have another batch than the one that the user asked for. None if they all have it."""
    dimensions = target.generator.dimensions
    axes = {name: axis for name in sets[0].inputs if (axis := dimensions.batch_axis(name)) is not None}
    size = asked_batch(target)
    if not axes or size is None:
        return None
    first, first_axis = next(iter(axes.items()))
    if any(set(data_set.inputs) != set(sets[0].inputs) for data_set in sets):
        return None
    counts = [shape_of(data_set.inputs[first])[first_axis] for data_set in sets]
    if set(counts) == {size}:
        return None
    items = []
    for data_set, count in zip(sets, counts, strict=True):
        if any(shape_of(data_set.inputs[name])[axis] != count for name, axis in axes.items()) or not count:
            raise InputError(f"The inputs of {data_set.name} do not hold equally many items, so they make no batches.")
        for row in range(count):
            rows = {name: np.take(np.asarray(data_set.inputs[name]), [row], axis) for name, axis in axes.items()}
            name = data_set.name if count == 1 else f"{data_set.name}[{row}]"
            notes = [] if row else data_set.notes
            items.append(
                DataSet(name, data_set.inputs | rows, {}, data_set.files, notes, data_set.examples[row : row + 1])
            )
    return Items(items, [], axes, {name: target.filler(name) for name in axes})


def asked_batch(target: Target) -> int | None:
    """The size that --dim or --shape gives the batch."""
    if not target.options.dims and not target.options.shapes:
        return None
    dimensions = target.generator.dimensions
    return next((dimensions.pinned[key] for key in dimensions.batch_keys() if key in dimensions.pinned), None)


def _add_masks_and_lengths(items: Items, target: Target) -> None:
    """Those that the data leaves out are made for each item. Made for a whole batch, they would show its padding."""
    dimensions = target.generator.dimensions
    batch_keys = dimensions.batch_keys()
    if any(dimensions.batch_axis(name) is None for name in items.batch_axes):  # The model takes no lone item.
        return
    companions = {
        port.name: axis
        for port in target.ports
        if port.name not in items.sets[0].inputs
        and (not is_float(port.dtype) or target.choice.recipes[port.name].is_mask)
        and (axis := dimensions.batch_axis(port.name)) is not None
    }
    if not companions:
        return
    other_sizes = {key: size for key, size in dimensions.pinned.items() if key not in batch_keys}
    options = replace(target.options, dims=other_sizes | dict.fromkeys(batch_keys, 1), shapes={})
    made: dict[str, dict[str, Value]] = {}
    for item in items.sets:
        shapes = _shapes(item)
        if shapes not in made:
            generator = target.generator.for_other_set(options, dict(item.inputs))
            values = generator.values(generator.without_dry_run(target.choice))
            made[shapes] = {name: values[name] for name in companions}
        item.inputs.update(made[shapes])
    items.batch_axes |= companions
    items.fillers |= {name: target.filler(name) for name in companions}


def _stacked(arrays: list[Array], axis: int, filler: int) -> Array:
    shape = np.max([array.shape for array in arrays], axis=0)
    shape[axis] = len(arrays)
    batch = np.full(shape, "" if arrays[0].dtype.kind in "OU" else filler, np.result_type(*{a.dtype for a in arrays}))
    for row, array in enumerate(arrays):
        place = [slice(size) for size in array.shape]
        place[axis] = slice(row, row + 1)
        batch[tuple(place)] = array
    return batch


def _batch(group: list[DataSet], axes: Mapping[str, int], fillers: Mapping[str, int], own_rows: int) -> DataSet:
    """An input that has no batch axis is the first item's. The items after `own_rows` are repeats."""
    stacked = {
        name: _stacked([np.asarray(item.inputs[name]) for item in group], axis, fillers.get(name, 0))
        for name, axis in axes.items()
    }
    files = list(dict.fromkeys(file for item in group for file in item.files))
    notes = [note for item in group for note in item.notes]
    examples = tuple(item.examples[0] if item.examples else Example(item.name) for item in group[:own_rows])
    name = f"{group[0].name} and {len(group) - 1} more"
    return DataSet(name, group[0].inputs | stacked, {}, files, notes, examples, len(group))


def in_batches(items: Items, target: Target) -> Items:
    """Of the size that the user or the graph asks for. The last batch is filled up with the first items."""
    if not items.batch_axes:
        return items
    name, axis = next(iter(items.batch_axes.items()))
    size = target.choice.shapes[name][axis]
    if size == 1:
        return items
    if size == 0:
        raise InputError("A batch of 0 cannot hold your data.")
    sets = items.sets
    check_memory(
        f"A batch of {size:,}", size * max(sum(map(size_bytes, one.inputs.values())) + _ITEM_BYTES for one in sets)
    )
    lengths_differ = len(set(map(_shapes, sets))) > 1
    if lengths_differ:
        _add_masks_and_lengths(items, target)
    groups = [[sets[(start + row) % len(sets)] for row in range(size)] for start in range(0, len(sets), size)]
    count = "1 batch" if len(groups) == 1 else f"{len(groups):,} batches"
    note = f"Grouped {plural(len(sets), 'item')} into {count} of {size:,}"
    note += ", each padded to its longest item." if lengths_differ else "."
    if repeated := len(groups) * size - len(sets):
        note += f" {plural(repeated, 'place')} in the last one {'is' if repeated == 1 else 'are'} filled with repeats."
    batches = [
        _batch(group, items.batch_axes, items.fillers, len(sets) - number * size) for number, group in enumerate(groups)
    ]
    return Items(batches, [*items.notes, note], resized_keys=items.resized_keys, dims=items.dims)
