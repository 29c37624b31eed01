"""Works out valid inputs: starts from the usual sizes, dry-runs the graph, and mends each conflict that it meets."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ortperf.errors import InputError, unknown_name
from ortperf.inputs.context import InputContext
from ortperf.inputs.dimension_roles import BATCH
from ortperf.inputs.dimensions import Dimensions
from ortperf.inputs.recipes import Recipe, make_value, parse_recipe
from ortperf.inputs.value_rules import recipe_for
from ortperf.model.config import Config
from ortperf.model.graph import Graph, Node, Tensor
from ortperf.model.load import Model
from ortperf.model.shape_rules import MOST_VALUES, ShapeConflict, ceil_divide
from ortperf.model.shapes import Conflict, DryRun
from ortperf.model.state import find_state
from ortperf.runtime.arrays import Array, Value
from ortperf.runtime.ports import ELEMENTS, Port, bits, is_float
from ortperf.schema import limits
from ortperf.schema.options import InputOptions
from ortperf.system import available_memory_bytes
from ortperf.units import byte_size

_MOST_STEPS = 120_000  # Nodes dry-run in one search: a count and not a time, so that the answer is always the same.
_SETUP_STEPS = 20  # What a dry run is charged for starting, so that the search also ends on a tiny graph.
_MOST_MENDS = 12  # Conflicts mended, one after another, in one search.
_MOST_PASSES = 3  # Values show inner shapes, and those may bound other values. A few passes settle both.
_MOST_STEERING_FLOATS = 8  # Only a few floats, such as the scales of a Resize, ever decide a shape.

_LARGEST_PROPOSAL = 2**22  # A larger size comes from blaming the wrong dimension.
_EXTRA_TOKENS = (0, 1, 2, 5)  # The class and register tokens that vision transformers add to their patches.
_PATCH_SIZES_TRIED = 4  # Where the image's side is no multiple of the patch, several patch sizes could explain it.


class Choice(NamedTuple):
    """Sizes and recipes for all the inputs."""

    mended: dict[str, int]  # The sizes that were changed to get past conflicts.
    sizes: dict[str, int]
    reasons: dict[str, str]
    shapes: dict[str, list[int]]
    recipes: dict[str, Recipe]  # What the graph asks for, also of the inputs that the user gave.
    run: DryRun


def _sides_for_tokens(side: int, tokens: int, needed_tokens: int) -> Iterator[int]:
    """If an image with this side is cut into `tokens` square patches, the sides that would give `needed_tokens`."""
    for extra in _EXTRA_TOKENS:
        grid = math.isqrt(max(0, tokens - extra))
        needed_grid = math.isqrt(max(0, needed_tokens - extra))
        if grid and grid**2 + extra == tokens and needed_grid**2 + extra == needed_tokens:
            largest_patch = side // grid
            smaller_patches = range(side // (grid + 1) + 1, largest_patch)[:_PATCH_SIZES_TRIED]
            for patch in (largest_patch, *smaller_patches):
                yield patch * needed_grid


def _sizes_that_turn(size: int, found: int, needed: int) -> Iterator[int]:
    """Sizes that could turn `found` into `needed`, if it is a multiple of this size, a sum with it, or its patches."""
    if found <= 0:
        return
    scaled = size * needed / found
    if scaled.is_integer():
        yield int(scaled)
    yield size + needed - found
    yield from _sides_for_tokens(size, found, needed)


def _proposals(size: int, conflict: ShapeConflict) -> list[int]:
    """Sizes that could end a conflict if a dimension of this size causes it, the nearest first."""
    candidates = [
        *_sizes_that_turn(size, conflict.one, conflict.other),
        *_sizes_that_turn(size, conflict.other, conflict.one),
        *(ceil_divide(size, divisor) * divisor for divisor in conflict.divisors if divisor < size),
    ]
    usable = [other for other in dict.fromkeys(candidates) if 0 < other <= _LARGEST_PROPOSAL and other != size]
    return sorted(usable, key=lambda other: abs(math.log(other / max(size, 1))))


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
        self._model = model
        self.graph = Graph(model.proto)
        self.state = find_state(self.graph, model.inputs, model.outputs, Config(model.folder), given_state or {})
        self.ports = {port.name: port for port in model.inputs}
        self._uses = {name: self.graph.uses(name) for name in self.ports}
        for name in options.values:
            if name not in self.ports:
                raise unknown_name("input", name, self.ports)
        self.user_recipes = {name: parse_recipe(spec, self.ports[name]) for name, spec in options.values.items()}
        self._start_set(options, given)

    def for_other_set(self, options: InputOptions, given: dict[str, Value]) -> "Generator":
        """A Generator that shares this one's reading of the graph. The options may differ in their shapes."""
        other = copy.copy(self)
        other._start_set(options, given)
        return other

    def _start_set(self, options: InputOptions, given: dict[str, Value]) -> None:
        self._options = options
        self._given = given
        self._steps = 0
        self.missing = [name for name in self.ports if name not in given]
        for name in self.missing:
            if self.ports[name].kind == "unsupported" or self.ports[name].dtype not in ELEMENTS:
                raise InputError(f"The input '{name}' has a type that ortperf cannot make.")
        shapes = {} if options.dims else self._shapes_of_listed_values()
        shapes.update(options.shapes)
        for name, value in given.items():
            if name in self.ports and isinstance(value, np.ndarray):
                shapes[name] = list(value.shape)
        self.dimensions = Dimensions(self._model, self.graph, options.dims, shapes, [pair.input for pair in self.state])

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
            value = make_value(recipe, port, shape, self._options.seed)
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
        sizes, _ = self.dimensions.resolve(other.mended, self._options.free_size)
        shapes = self.dimensions.shapes(sizes)
        known = self.graph.constants | self._input_tensors(shapes, {})
        return other._replace(sizes=sizes, shapes=shapes, recipes=self._recipes(self.missing, sizes, shapes, known))

    def attempt(self, mended: dict[str, int], mended_reasons: dict[str, str]) -> Choice:
        """Dry-runs the graph with the `mended` sizes, and the usual ones for all other dimensions."""
        sizes, reasons = self.dimensions.resolve(mended, self._options.free_size)
        shapes = self.dimensions.shapes(sizes)
        known = self.graph.constants | self._input_tensors(shapes, {})
        previous_recipes: dict[str, Recipe] = {}
        for _ in range(_MOST_PASSES):
            recipes = self._recipes(self.ports, sizes, shapes, known)
            if previous_recipes and recipes == previous_recipes:
                break
            run = DryRun(self.graph, self._input_tensors(shapes, recipes))
            known |= run.known
            self._steps += run.steps + _SETUP_STEPS
            previous_recipes = recipes
        return Choice(mended, sizes, mended_reasons | reasons, shapes, recipes, run)

    def resized(self, choice: Choice, keys: list[str], size: int, reason: str) -> Choice:
        """An attempt like `choice`, but with this size for the dimensions `keys`."""
        return self.attempt(choice.mended | dict.fromkeys(keys, size), choice.reasons | dict.fromkeys(keys, reason))

    def _adjustments_reaching(self, node: Node) -> list[list[str]]:
        """The adjustable dimensions that can change a node's inputs. The cache can, through positions and lengths."""
        dimensions = self.dimensions
        inputs = [name for name in self.graph.sources(node.inputs) if name in self.ports]
        upstream = {key for name in inputs for key in dimensions.free_keys(name)}
        symbols = {symbol for key in upstream for symbol in dimensions.formulas.get(key, ())}
        return [
            keys
            for keys in dimensions.adjustable()
            if not upstream.isdisjoint(keys) or keys[0] in symbols or keys[0] == dimensions.past
        ]

    def _sizes_to_try(self, choice: Choice, conflict: Conflict) -> Iterator[tuple[list[str], int]]:
        """Dimensions and a size for them: first those worked out from the conflict, then those usual for the role."""
        adjustments = self._adjustments_reaching(conflict.node)
        for keys in adjustments:
            for size in _proposals(choice.sizes[keys[0]], conflict.sizes):
                yield keys, size
        for keys in adjustments:
            role = self.dimensions.roles[keys[0]]
            if role is BATCH and choice.mended:
                continue
            for size in dict.fromkeys([role.usual, *role.others]):
                yield keys, size

    def _mends(self, choice: Choice, conflict: Conflict) -> Iterator[Choice]:
        """Attempts that each change one size of `choice`, in the hope of getting past its conflict."""
        # A size of 1 hides any conflict by broadcasting, so it is tried only if the conflict itself names it.
        may_try_one = 1 in (conflict.sizes.one, conflict.sizes.other)
        for keys, size in self._sizes_to_try(choice, conflict):
            if self._steps >= _MOST_STEPS:
                return
            if size != choice.sizes[keys[0]] and (size != 1 or may_try_one):
                yield self.resized(choice, keys, size, f"what {conflict.node} takes")

    def _best_mend(self, choice: Choice, conflict: Conflict) -> Choice:
        """The first mend with no conflict, or the one that gets furthest, or `choice` if none gets further."""
        furthest = choice
        for mend in self._mends(choice, conflict):
            if not mend.run.conflict:
                return mend
            if mend.run.steps > furthest.run.steps:
                furthest = mend
        return furthest

    def solve(self) -> Choice:
        """A choice that has no conflict. If none is found, the usual sizes with their conflict."""
        usual = self.attempt({}, {})
        choice = usual
        for _ in range(_MOST_MENDS):
            if not choice.run.conflict:
                break
            mend = self._best_mend(choice, choice.run.conflict)
            if mend is choice:
                break
            choice = mend
        return usual if choice.run.conflict else choice

    def _check_memory(self, shapes: dict[str, list[int]]) -> None:
        size_bytes = {}
        for name in self.missing:
            element_bytes = max(1, bits(self.ports[name].dtype) // 8)
            size_bytes[name] = math.prod(shapes[name]) * element_bytes
        total_bytes = sum(size_bytes.values())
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
            name: make_value(recipes[name], self.ports[name], choice.shapes[name], self._options.seed)
            for name in self.missing
        }
        return generated | self._given
