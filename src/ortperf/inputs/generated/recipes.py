"""Recipes for an input's values, and the making of seeded arrays from them."""

import json
import math
import re
import zlib
from typing import Any, Literal, NamedTuple

import numpy as np

from ortperf.errors import InputError, UsageError
from ortperf.inputs.casts import cast
from ortperf.runtime.arrays import Array, Value, numpy_dtype
from ortperf.runtime.ports import Port, bits, is_integer
from ortperf.schema import limits

# The values that make a model skip its real work: nothing but zeros, any zero, or lengths far below the recipe's.
Spoiler = Literal["zeros", "any zero", "shorter"]

_ITEMS_SHOWN = 6
_WORDS_IN_A_PHRASE = 20  # About a sentence.
# A model does not say how long its sequences and maps are, so they get a few entries.
_SEQUENCE_LENGTH = 2
_MAP_SIZE = 4

_BOOLEANS = {"true": 1, "false": 0}
_INTEGER = re.compile(r"[-+]?\d{1,30}")  # A longer one fits no integer type, and is read as a float.


class Recipe(NamedTuple):
    """How to fill an input, and why."""

    kind: Literal["range", "repeat", "choose", "phrases", "count"]
    items: tuple[Any, ...]  # The two ends of a range, the list to repeat or choose from, or where a count begins.
    reason: str
    spoilt_by: Spoiler | None = None
    guessed: bool = False
    is_mask: bool = False  # Its one item is then the value that hides nothing.

    def __str__(self) -> str:
        shown = [f"{item:.4g}" if isinstance(item, float) else str(item) for item in self.items[:_ITEMS_SHOWN]]
        if self.kind == "range":
            return "..".join(shown)
        if len(self.items) > _ITEMS_SHOWN:
            shown.append("...")
        prefixes = {"repeat": "", "count": "counting from ", "choose": "one of ", "phrases": "words from "}
        return prefixes[self.kind] + ", ".join(shown)


def constant(value: object, reason: str, spoilt_by: Spoiler | None = None) -> Recipe:
    """A recipe that repeats one value, or a list of values."""
    items = tuple(value) if isinstance(value, list | tuple) else (value,)
    return Recipe("repeat", items, reason, spoilt_by)


def _parse_number(text: str) -> float:
    word = text.strip().lower()
    if word in _BOOLEANS:
        return _BOOLEANS[word]
    return int(text) if _INTEGER.fullmatch(word) else float(text)


def _parse_list(spec: str) -> tuple[float, ...]:
    """Numbers between commas or spaces. Brackets are ignored, so a nested list is read flat."""
    bare = re.sub(r"[\[\]()]", "", spec).strip().removesuffix(",")
    return tuple(map(_parse_number, re.split(r"\s*,\s*|\s+", bare)))


def _parse_range(spec: str) -> tuple[float, ...]:
    low, high = map(_parse_number, spec.split("..", 1))
    if not (low <= high and math.isfinite(high - low)):
        raise ValueError
    return low, high


def _parse_stepped_range(spec: str) -> tuple[int, ...]:
    """The integers of LOW..HIGH:STEP."""
    ends, step = spec.split(":")
    low, high = map(int, ends.split("..", 1))
    values = range(low, high + 1, int(step))
    if not values or values.step < 0:
        raise ValueError
    if values[limits.STEPPED_VALUES :]:
        raise UsageError(f"The range {spec} has more than {limits.STEPPED_VALUES:,} values. Take a larger step.")
    return tuple(values)


def _parse_numbers(spec: str, reason: str) -> Recipe:
    if ".." not in spec:
        return Recipe("repeat", _parse_list(spec), reason)
    if ":" in spec:
        return Recipe("choose", _parse_stepped_range(spec), reason)
    return Recipe("range", _parse_range(spec), reason)


def _parse_texts(spec: str) -> list[str]:
    return [str(item) for item in json.loads(spec)] if spec.startswith('["') else [spec]


def parse_recipe(spec: str, port: Port) -> Recipe:
    """Reads --value: a constant, a list, or an inclusive range such as 0..99."""
    reason = "from --value"
    try:
        if port.dtype == "string":
            return constant(_parse_texts(spec), reason)
        recipe = _parse_numbers(spec, reason)
    except UsageError:
        raise
    except (ValueError, RecursionError):
        forms = "constant, list (1,2,3) or range (0..99, or 0..90:10 with a step)"
        raise UsageError(f"--value {port.name}: '{spec}' is no {forms}.") from None
    if cast(np.array(recipe.items), port.dtype) is None:
        raise UsageError(f"--value {port.name}: '{spec}' does not fit {port.dtype}.")
    return recipe


def _largest_integer(dtype: str) -> int:
    if dtype == "bool":
        return 1
    value_bits = bits(dtype) if dtype.startswith("u") else bits(dtype) - 1
    return (1 << value_bits) - 1


def _draw_from_range(low: float, high: float, dtype: str, shape: list[int], rng: np.random.Generator) -> Array:
    """Uniform values, in the nearest type that NumPy can draw."""
    if is_integer(dtype) or dtype == "bool":
        largest = _largest_integer(dtype)
        drawn_type = np.dtype("int8" if dtype == "bool" or bits(dtype) < 8 else dtype)
        integers = rng.integers(min(int(low), largest), min(int(high), largest), shape, drawn_type, endpoint=True)
        return np.asarray(integers)
    values: Array = np.asarray(rng.random(shape, np.float64 if dtype == "float64" else np.float32))
    values *= high - low  # In place, since the array may be large.
    values += low
    return values


def _make_tensor(recipe: Recipe, port: Port, shape: list[int], rng: np.random.Generator) -> Array:
    dtype = numpy_dtype(port.dtype)
    count = math.prod(shape)
    if not count:
        return np.empty(shape, dtype)
    if recipe.kind == "range":
        low, high = recipe.items
        return _draw_from_range(low, high, port.dtype, shape, rng).astype(dtype, copy=False)
    if recipe.kind == "count":
        start = recipe.items[0]
        row = start + np.arange(shape[-1]) if shape else start
        return np.broadcast_to(row, shape).astype(dtype)
    if recipe.kind == "phrases":
        phrases = [" ".join(rng.choice(recipe.items, _WORDS_IN_A_PHRASE)) for _ in range(count)]
        return np.array(phrases, object).reshape(shape)
    items = np.array(recipe.items, object if port.dtype == "string" else None).astype(dtype)
    if recipe.kind == "choose":
        return np.asarray(items[rng.integers(0, len(items), count)]).reshape(shape)
    if count % len(items):
        raise InputError(
            f"{len(items)} values do not fill the input '{port.name}' of shape {shape}. Give its --shape too."
        )
    return np.tile(items, count // len(items)).reshape(shape)


def _make_map(recipe: Recipe, port: Port, rng: np.random.Generator) -> dict[object, object]:
    """In a map, a recipe that chooses from categories gives the keys."""
    if recipe.kind == "choose":
        keys = recipe.items
    elif port.key_dtype == "string":
        keys = tuple(map(str, range(_MAP_SIZE)))
    else:
        keys = tuple(range(_MAP_SIZE))
    if port.dtype == "string":
        return dict.fromkeys(keys, "text")
    if is_integer(port.dtype):
        return dict.fromkeys(keys, 1)
    return {key: rng.random() for key in keys}


def make_value(recipe: Recipe, port: Port, shape: list[int], seed: int) -> Value:
    """The input's name is part of the seed, so that models with the same input get the same values."""
    rng = np.random.default_rng([seed, zlib.crc32(port.name.encode(errors="replace"))])
    if port.kind == "tensor":
        return _make_tensor(recipe, port, shape, rng)
    if port.kind == "sequence":
        return [_make_tensor(recipe, port, shape, rng) for _ in range(_SEQUENCE_LENGTH)]
    mapping = _make_map(recipe, port, rng)
    return mapping if port.kind == "map" else [mapping]


def why_degenerate(value: Value, usual: Recipe) -> str | None:
    """Why a user's value would have the model skip its real work, if it would."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or not value.size:
        return None
    if usual.spoilt_by == "shorter" and value.max() < usual.items[0] / 2:
        return f"is at most {value.max()}, for data of length {usual.items[0]}"
    if usual.spoilt_by in ("zeros", "any zero") and not value.any():
        return "is all zeros"
    if usual.spoilt_by == "any zero" and not value.all():
        return "holds a zero"
    return None
