"""Works out valid inputs: starts from the usual sizes, dry-runs the graph, and mends each conflict that it meets."""

import copy
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ortperf.errors import InputError, unknown_name
from ortperf.inputs import dimension_roles
from ortperf.inputs.context import Subject
from ortperf.inputs.dimensions import Dimensions
from ortperf.inputs.recipes import Recipe, make, parse_recipe
from ortperf.inputs.value_rules import recipe_for
from ortperf.model.graph import Flow, Tensor
from ortperf.model.load import Model
from ortperf.model.shape_rules import MOST_VALUES, Misfit
from ortperf.model.shapes import DryRun
from ortperf.runtime.arrays import Value
from ortperf.runtime.ports import ELEMENTS, Port, bits
from ortperf.schema import limits
from ortperf.schema.options import InputOptions
from ortperf.system import available_memory_bytes
from ortperf.units import byte_size

_MOST_STEPS = 120_000  # Nodes dry-run in one search: a count and not a time, so that the answer is always the same.
_MOST_MENDS = 12


class Choice(NamedTuple):
    """Sizes and recipes for all the inputs."""

    mended: dict[str, int]
    sizes: dict[str, int]
    reasons: dict[str, str]
    shapes: dict[str, list[int]]
    recipes: dict[str, Recipe]  # What the graph asks for, also of the inputs that the user gave.
    run: DryRun


def proposals(size: int, misfit: Misfit) -> list[int]:
    """Sizes that could close the gap, if this dimension causes it by adding, by scaling, or as a side of a square."""
    found: list[float] = []
    for one, other in ((misfit.one, misfit.other), (misfit.other, misfit.one)):
        if one > 0:
            scaled = size * other / one
            found += [scaled if scaled.is_integer() else 0, size + other - one]
            for extra in (0, 1, 2, 5):  # Class and register tokens.
                cells, wanted = (math.isqrt(max(0, each - extra)) for each in (one, other))
                if cells and (cells**2, wanted**2) == (one - extra, other - extra):
                    found += [
                        size // cells * wanted,
                        *(patch * wanted for patch in range(size // (cells + 1) + 1, size // cells)[:4]),
                    ]
    found += [-(-size // divisor) * divisor for divisor in misfit.divisors if divisor < size]
    sizes = [int(each) for each in dict.fromkeys(found) if 0 < each <= 2**22 and each != size]
    return sorted(sizes, key=lambda each: abs(math.log(each / max(size, 1))))


def shape_of(value: Value) -> list[int]:
    first = value[0] if isinstance(value, list) and value else value
    return list(first.shape) if isinstance(first, np.ndarray) else []


def _holding(port: Port, count: int) -> list[int] | None:
    """The shape that a list of values implies: it runs along the last axis."""
    shape = port.shape if port.shape is not None else (None,)
    return (
        [size if isinstance(size, int) else 1 for size in shape[:-1]] + [count]
        if shape and not isinstance(shape[-1], int)
        else None
    )


class Generator:
    """Completes one data set. `given` holds the inputs that it already has."""

    def __init__(self, model: Model, options: InputOptions, given: dict[str, Value]) -> None:
        self._model = model
        self.flow = Flow(model.graph)
        self.ports = {port.name: port for port in model.inputs}
        self._uses = {name: self.flow.uses(name) for name in self.ports}
        for name in options.values:
            if name not in self.ports:
                raise unknown_name("input", name, self.ports)
        self.asked = {name: parse_recipe(spec, self.ports[name]) for name, spec in options.values.items()}
        self._take_set(options, given)

    def for_other_set(self, options: InputOptions, given: dict[str, Value]) -> "Generator":
        """A Generator that shares this one's reading of the graph. The options may differ in their shapes."""
        other = copy.copy(self)
        other._take_set(options, given)
        return other

    def _take_set(self, options: InputOptions, given: dict[str, Value]) -> None:
        self._options = options
        self._given = given
        self._steps = 0
        self.missing = [name for name in self.ports if name not in given]
        for name in self.missing:
            if self.ports[name].kind == "unsupported" or self.ports[name].dtype not in ELEMENTS:
                raise InputError(f"The input '{name}' has a type that ortperf cannot make.")
        given_shapes = {
            name: shape_of(value)
            for name, value in given.items()
            if name in self.ports and isinstance(value, np.ndarray)
        }
        shapes = ({} if options.dims else self._shapes_of_listed_values()) | options.shapes | given_shapes
        self.dimensions = Dimensions(self._model, self.flow, options.dims, shapes)

    def _shapes_of_listed_values(self) -> dict[str, list[int]]:
        lists = {name: recipe.items for name, recipe in self.asked.items() if recipe.kind == "repeat"}
        shapes = {name: _holding(self.ports[name], len(items)) for name, items in lists.items() if len(items) > 1}
        return {name: shape for name, shape in shapes.items() if shape}

    def _recipes(
        self, names: Iterable[str], sizes: dict[str, int], shapes: dict[str, list[int]], known: dict[str, Tensor]
    ) -> dict[str, Recipe]:
        return {
            name: recipe_for(
                Subject(self.ports[name], self.flow, self._uses[name], self.dimensions, sizes, shapes, known)
            )
            for name in names
        }

    def without_dry_run(self, other: Choice) -> Choice:
        """Another data set's choice, with this set's sizes and with recipes for the missing inputs to suit them."""
        sizes, _ = self.dimensions.resolve(other.mended, self._options.free_size)
        shapes = self.dimensions.shapes(sizes)
        known = self.flow.constants | self._tensors(shapes, {})
        return other._replace(sizes=sizes, shapes=shapes, recipes=self._recipes(self.missing, sizes, shapes, known))

    def _tensors(self, shapes: dict[str, list[int]], recipes: dict[str, Recipe]) -> dict[str, Tensor]:
        tensors = {}
        for name, port in self.ports.items():
            recipe, value = self.asked.get(name) or recipes.get(name), self._given.get(name)
            steers = math.prod(shapes[name]) <= (8 if "float" in port.dtype else MOST_VALUES) and port.dtype != "string"
            if steers and value is None and recipe and port.kind == "tensor" and bits(port.dtype) >= 8:
                value = make(recipe, port, shapes[name], self._options.seed)
            known = value if steers and isinstance(value, np.ndarray) else None
            tensors[name] = (
                Tensor(tuple(shapes[name]), known) if port.kind == "tensor" and not port.optional else Tensor()
            )
        return tensors

    def attempt(self, mended: dict[str, int], why: dict[str, str]) -> Choice:
        sizes, reasons = self.dimensions.resolve(mended, self._options.free_size)
        shapes, recipes = self.dimensions.shapes(sizes), dict[str, Recipe]()
        known = self.flow.constants | self._tensors(shapes, {})
        for _ in range(3):  # Values show inner shapes, and those may bound other values.
            before, recipes = recipes, self._recipes(self.ports, sizes, shapes, known)
            if recipes == before and before:
                break
            run = DryRun(self.flow, self._tensors(shapes, recipes))
            known, self._steps = known | run.known, self._steps + run.steps + 20
        return Choice(mended, sizes, why | reasons, shapes, recipes, run)

    def _mends(self, choice: Choice) -> Iterator[Choice]:
        assert choice.run.conflict
        node, misfit = choice.run.conflict
        upstream = {key for name in self.flow.sources(node.inputs) for key in self.dimensions.axes.get(name, ())}
        moves = [
            keys
            for keys in self.dimensions.adjustable()
            if upstream & set(keys)
            or any(keys[0] in self.dimensions.formulas.get(str(key), ()) for key in upstream)
            or keys[0] == self.dimensions.past
        ]
        for exact in (True, False):
            for keys in moves:
                size, role = choice.sizes[keys[0]], self.dimensions.roles[keys[0]]
                if not exact and role is dimension_roles.BATCH and choice.mended:
                    continue
                for other in proposals(size, misfit) if exact else dict.fromkeys([role.usual, *role.others]):
                    # A size of 1 hides any conflict by broadcasting, so only a plain demand for it counts.
                    if other != size and self._steps < _MOST_STEPS and (other != 1 or 1 in (misfit.one, misfit.other)):
                        why = choice.reasons | dict.fromkeys(keys, f"what {node} takes")
                        yield self.attempt(choice.mended | dict.fromkeys(keys, other), why)

    def solve(self) -> Choice:
        """If no mending gets through, the usual sizes, with their conflict."""
        first = choice = self.attempt({}, {})
        for _ in range(_MOST_MENDS):
            best = choice
            for other in self._mends(choice) if choice.run.conflict else ():
                if not other.run.conflict:
                    return other
                best = other if other.run.steps > best.run.steps else best
            if best is choice:
                break
            choice = best
        return first

    def values(self, choice: Choice, instead: dict[str, Recipe] | None = None) -> dict[str, Value]:
        """Refuses inputs that would not fit in memory, before making any."""
        wanted = self.missing
        sizes = {name: math.prod(choice.shapes[name]) * max(1, bits(self.ports[name].dtype) // 8) for name in wanted}
        room = available_memory_bytes() * limits.INPUT_MEMORY_SHARE
        if sum(sizes.values()) > room:
            name = max(sizes, key=sizes.__getitem__)
            raise InputError(
                f"The inputs would take {byte_size(sum(sizes.values()))} of memory, and at most {byte_size(room)} "
                f"fits. The largest is '{name}', {choice.shapes[name]}: shrink it with --dim or --shape."
            )
        recipes = choice.recipes | (instead or {}) | self.asked
        made = {name: make(recipes[name], self.ports[name], choice.shapes[name], self._options.seed) for name in wanted}
        return made | self._given
