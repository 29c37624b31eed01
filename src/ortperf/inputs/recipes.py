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

_SEQUENCE_LENGTH = 2


class Recipe(NamedTuple):
    """`items` is the two ends of a range, the list to repeat or choose from, or where a count begins."""

    kind: Literal["range", "repeat", "choose", "phrases", "count"]
    items: tuple[Any, ...]
    reason: str
    # What makes a run degenerate: "zeros" in all of the input, "any zero", or values "shorter" than the recipe's.
    spoilt_by: str = ""
    guessed: bool = False

    def __str__(self) -> str:
        shown = [f"{each:.4g}" if isinstance(each, float) else str(each) for each in self.items[:6]]
        listed = ", ".join(shown) + (", ..." if len(self.items) > 6 else "")
        texts = {"range": "..".join(shown), "repeat": listed, "count": f"counting from {listed}"}
        return texts.get(self.kind, f"{'one of' if self.kind == 'choose' else 'words from'} {listed}")


def constant(value: Any, reason: str, spoilt_by: str = "") -> Recipe:
    return Recipe("repeat", tuple(value) if isinstance(value, list | tuple) else (value,), reason, spoilt_by)


def _number(text: str) -> float:
    truth = {"true": 1, "false": 0}.get(text.strip().lower())
    return truth if truth is not None else int(text) if re.fullmatch(r"\s*[-+]?\d{1,30}\s*", text) else float(text)


def parse_recipe(spec: str, port: Port) -> Recipe:
    """--value: a constant, a list, or an inclusive range such as 0..99."""
    reason = "from --value"
    try:
        if port.dtype == "string":
            return constant([str(each) for each in json.loads(spec)] if spec.startswith('["') else spec, reason)
        low, dots, high = spec.partition("..")
        words = (
            [low, high] if dots else re.split(r"\s*,\s*|\s+", re.sub(r"[\[\]()]", "", spec).strip().removesuffix(","))
        )
        items = tuple(map(_number, words))
        if dots and not (items[0] <= items[1] and math.isfinite(items[1] - items[0])):
            raise ValueError
    except (ValueError, RecursionError):
        raise UsageError(f"--value {port.name}: '{spec}' is no constant, list (1,2,3) or range (0..99).") from None
    if cast(np.array(items), port.dtype) is None:
        raise UsageError(f"--value {port.name}: '{spec}' does not fit {port.dtype}.")
    return Recipe("range" if dots else "repeat", items, reason)


def _in_range(low: float, high: float, dtype: str, shape: list[int], chance: np.random.Generator) -> Array:
    if not is_integer(dtype) and dtype != "bool":
        values: Array = np.asarray(chance.random(shape, np.float64 if dtype == "float64" else np.float32))
        values *= high - low
        values += low
        return values
    most = 1 if dtype == "bool" else 2 ** (bits(dtype) - (dtype[0] != "u")) - 1
    drawn = dtype if dtype != "bool" and bits(dtype) >= 8 else "int8"
    return np.asarray(chance.integers(min(int(low), most), min(int(high), most), shape, np.dtype(drawn), endpoint=True))


def _tensor(recipe: Recipe, port: Port, shape: list[int], chance: np.random.Generator) -> Array:
    dtype, count = numpy_dtype(port.dtype), math.prod(shape)
    if recipe.kind == "range":
        return _in_range(recipe.items[0], recipe.items[1], port.dtype, shape, chance).astype(dtype, copy=False)
    if recipe.kind == "count":
        return np.broadcast_to(recipe.items[0] + np.arange(shape[-1]) if shape else recipe.items[0], shape).astype(
            dtype
        )
    if recipe.kind == "phrases":
        return np.array([" ".join(chance.choice(recipe.items, 20)) for _ in range(count)], object).reshape(shape)
    items = np.array(recipe.items, object if port.dtype == "string" else None).astype(dtype)
    if recipe.kind == "choose":
        return np.asarray(items[chance.integers(0, len(items), count)]).reshape(shape)
    if count % len(items):
        raise InputError(
            f"{len(items)} values do not fill the input '{port.name}' of shape {shape}. Give its --shape too."
        )
    return np.tile(items, count // len(items)).reshape(shape)


def make(recipe: Recipe, port: Port, shape: list[int], seed: int) -> Value:
    """Seeded by the input's name too, so that models with the same input get the same values."""
    chance = np.random.default_rng([seed, zlib.crc32(port.name.encode(errors="replace"))])
    if port.kind == "tensor":
        return _tensor(recipe, port, shape, chance)
    if port.kind == "sequence":
        return [_tensor(recipe, port, shape, chance) for _ in range(_SEQUENCE_LENGTH)]
    keys = (
        recipe.items
        if recipe.kind == "choose"
        else [str(key) if port.key_dtype == "string" else key for key in range(4)]
    )
    mapping = {
        key: "text" if port.dtype == "string" else 1 if is_integer(port.dtype) else chance.random() for key in keys
    }
    return mapping if port.kind == "map" else [mapping]


def spoils(value: Value, wanted: Recipe) -> str | None:
    """Why a user's value would have the model skip its real work, if it would."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or not value.size:
        return None
    if wanted.spoilt_by == "shorter" and value.max() < wanted.items[0] / 2:
        return f"is at most {value.max()}, for data of length {wanted.items[0]}"
    if wanted.spoilt_by in ("zeros", "any zero") and not value.any():
        return "is all zeros"
    return "holds a zero" if wanted.spoilt_by == "any zero" and not value.all() else None
