"""Completes a data set: turns sizes into shapes and recipes, dry-runs the graph on them, and makes the values."""

import copy
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ortperf.errors import InputError, unknown_name
from ortperf.inputs.generated.dimensions import Dimensions
from ortperf.inputs.generated.input_uses import InputContext
from ortperf.inputs.generated.recipes import Recipe, make_value, parse_recipe
from ortperf.inputs.generated.value_rules import recipe_for
from ortperf.model.graph import Graph, Tensor
from ortperf.model.load import Model
from ortperf.model.shapes.inference import DryRun
from ortperf.model.shapes.rules import MOST_VALUES
from ortperf.model.state import find_state
from ortperf.runtime.arrays import Array, Value
from ortperf.runtime.ports import ELEMENTS, Port, bits, is_float
from ortperf.schema import limits
from ortperf.schema.options import InputOptions
from ortperf.system import available_memory_bytes
from ortperf.units import byte_size

_SETUP_STEPS = 20  # What a dry run is charged for starting, so that the search also ends on a tiny graph.
_MOST_PASSES = 3  # Values show inner shapes, and those may bound other values. A few passes settle both.
_MOST_STEERING_FLOATS = 8  # Only a few floats, such as the scales of a Resize, ever decide a shape.


class Choice(NamedTuple):
    """Sizes and recipes for all the inputs."""

    mended: dict[str, int]  # The sizes that were changed to get past conflicts.
    sizes: dict[str, int]
    reasons: dict[str, str]
    shapes: dict[str, list[int]]
    recipes: dict[str, Recipe]  # What the graph asks for, also of the inputs that the user gave.
    run: DryRun


def shape_of(value: Value) -> list[int]:
    """The shape of a tensor, or of the first tensor in a sequence. Empty for anything else."""
    first = value[0] if isinstance(value, list) and value else value
    return list(first.shape) if isinstance(first, np.ndarray) else []


def _shape_for_list(port: Port, length: int) -> list[int] | None:
    """The shape that a list of values implies: it runs along the last axis, if that is free."""
    declared = (None,) if port.shape is None else port.shape
    if not declared or isinstance(declared[-1], int):
        return None
    leading = [size if isinstance(size, int) else 1 for size in declared[:-1]]
    return [*leading, length]


class Generator:
    """Completes one data set. `given` holds the inputs that it already has."""

    def __init__(
        self, model: Model, options: InputOptions, given: dict[str, Value], given_state: Mapping[str, str] | None = None
    ) -> None:
        self.model = model
        self.graph = Graph(model.proto)
        self.state = find_state(self.graph, model.inputs, model.outputs, model.config, given_state or {})
        self.ports = {port.name: port for port in model.inputs}
        self._uses = {name: self.graph.uses(name) for name in self.ports}
        for name in options.values:
            if name not in self.ports:
                raise unknown_name("input", name, self.ports)
        self.user_recipes = {name: parse_recipe(spec, self.ports[name]) for name, spec in options.values.items()}
        self._more_batches: list[str] = []
        self._start_set(options, given)

    def treat_as_batch(self, keys: list[str]) -> None:
        """These dimensions then follow the batch, in later sets too."""
        self._more_batches = [*self._more_batches, *keys]
        self._start_set(self.options, self._given)

    def for_other_set(self, options: InputOptions, given: dict[str, Value]) -> "Generator":
        """A Generator that shares this one's reading of the graph. The options may differ in their shapes."""
        other = copy.copy(self)
        other._start_set(options, given)
        return other

    def _start_set(self, options: InputOptions, given: dict[str, Value]) -> None:
        self.options = options
        self._given = given
        self.steps = 0  # What its dry runs have cost.
        self.missing = [name for name in self.ports if name not in given]
        for name in self.missing:
            if self.ports[name].kind == "unsupported" or self.ports[name].dtype not in ELEMENTS:
                raise InputError(f"The input '{name}' has a type that ortperf cannot make.")
        shapes = {} if options.dims else self._shapes_of_listed_values()
        shapes.update(options.shapes)
        for name, value in given.items():
            if name in self.ports and isinstance(value, np.ndarray):
                shapes[name] = list(value.shape)
        state = [pair.input for pair in self.state]
        self.dimensions = Dimensions(self.model, self.graph, options.dims, shapes, state, self._more_batches)

    def _shapes_of_listed_values(self) -> dict[str, list[int]]:
        shapes = {}
        for name, recipe in self.user_recipes.items():
            is_list = recipe.kind == "repeat" and len(recipe.items) > 1
            shape = _shape_for_list(self.ports[name], len(recipe.items))
            if is_list and shape:
                shapes[name] = shape
        return shapes

    def _recipes(
        self, names: Iterable[str], sizes: dict[str, int], shapes: dict[str, list[int]], known: dict[str, Tensor]
    ) -> dict[str, Recipe]:
        recipes = {}
        for name in names:
            port = self.ports[name]
            context = InputContext(port, self.graph, self._uses[name], self.dimensions, sizes, shapes, known)
            recipes[name] = recipe_for(context)
        return recipes

    def _steering_value(self, port: Port, shape: list[int], recipe: Recipe | None) -> Array | None:
        """An input's value, if it is of a type and a size that could decide shapes in the graph."""
        most_elements = _MOST_STEERING_FLOATS if is_float(port.dtype) else MOST_VALUES
        if port.dtype == "string" or math.prod(shape) > most_elements:
            return None
        value = self._given.get(port.name)
        if value is None and recipe and port.kind == "tensor" and bits(port.dtype) >= 8:
            value = make_value(recipe, port, shape, self.options.seed)
        return value if isinstance(value, np.ndarray) else None

    def _input_tensors(self, shapes: dict[str, list[int]], recipes: dict[str, Recipe]) -> dict[str, Tensor]:
        """What a dry run is told of the inputs. It does not follow sequences, maps or optionals."""
        recipes = recipes | self.user_recipes
        tensors = {}
        for name, port in self.ports.items():
            value = self._steering_value(port, shapes[name], recipes.get(name))
            is_plain_tensor = port.kind == "tensor" and not port.optional
            tensors[name] = Tensor(tuple(shapes[name]), value) if is_plain_tensor else Tensor()
        return tensors

    def without_dry_run(self, other: Choice) -> Choice:
        """Another data set's choice, with this set's sizes and with recipes for the missing inputs to suit them."""
        sizes, _ = self.dimensions.resolve(other.mended, self.options.free_size)
        shapes = self.dimensions.shapes(sizes)
        known = self.graph.constants | self._input_tensors(shapes, {})
        return other._replace(sizes=sizes, shapes=shapes, recipes=self._recipes(self.missing, sizes, shapes, known))

    def attempt(self, mended: dict[str, int], mended_reasons: dict[str, str]) -> Choice:
        """Dry-runs the graph with the `mended` sizes, and the usual ones for all other dimensions."""
        sizes, reasons = self.dimensions.resolve(mended, self.options.free_size)
        shapes = self.dimensions.shapes(sizes)
        known = self.graph.constants | self._input_tensors(shapes, {})
        previous_recipes: dict[str, Recipe] = {}
        for _ in range(_MOST_PASSES):
            recipes = self._recipes(self.ports, sizes, shapes, known)
            if previous_recipes and recipes == previous_recipes:
                break
            run = DryRun(self.graph, self._input_tensors(shapes, recipes))
            known |= run.known
            self.steps += run.steps + _SETUP_STEPS
            previous_recipes = recipes
        return Choice(mended, sizes, mended_reasons | reasons, shapes, recipes, run)

    def resized(self, choice: Choice, keys: list[str], size: int, reason: str) -> Choice:
        """An attempt like `choice`, but with this size for the dimensions `keys`."""
        return self.attempt(choice.mended | dict.fromkeys(keys, size), choice.reasons | dict.fromkeys(keys, reason))

    def _check_memory(self, shapes: dict[str, list[int]]) -> None:
        size_bytes = {}
        for name in self.missing:
            element_bytes = max(1, bits(self.ports[name].dtype) // 8)
            size_bytes[name] = math.prod(shapes[name]) * element_bytes
        total_bytes = sum(size_bytes.values())
        if total_bytes < limits.ALWAYS_FITTING_BYTES:
            return
        room_bytes = available_memory_bytes() * limits.INPUT_MEMORY_SHARE
        if total_bytes > room_bytes:
            largest = max(size_bytes, key=lambda name: size_bytes[name])
            raise InputError(
                f"The inputs would take {byte_size(total_bytes)} of memory, and at most {byte_size(room_bytes)} "
                f"fits. The largest is '{largest}', {shapes[largest]}: shrink it with --dim or --shape."
            )

    def values(self, choice: Choice, overrides: dict[str, Recipe] | None = None) -> dict[str, Value]:
        """The whole data set. Inputs that would not fit in memory are refused before any is made."""
        self._check_memory(choice.shapes)
        recipes = choice.recipes | (overrides or {}) | self.user_recipes
        generated = {
            name: make_value(recipes[name], self.ports[name], choice.shapes[name], self.options.seed)
            for name in self.missing
        }
        return generated | self._given
