"""Dimension names that are expressions of others, such as 'past + sequence' or '16*((s0 - 1)//16) + 16'."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache

from ortperf.schema import limits

_OPERATORS: dict[type[ast.AST], Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # It overflows at once, where a power of integers could take for ever.
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "min": min,
    "max": max,
    "mod": operator.mod,
}
_LONGEST_FORMULA = 1000  # In characters. The text comes from the model's file, so its cost must be bounded.
_CACHED_FORMULAS = 4096  # A search for sizes evaluates the same formulas many times.


@lru_cache(_CACHED_FORMULAS)
def _parse(text: str) -> ast.expr | None:
    if len(text) > _LONGEST_FORMULA:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _compute(tree: ast.expr | None, sizes: Mapping[str, int]) -> float:
    if isinstance(tree, ast.Constant) and isinstance(tree.value, int | float):
        return tree.value
    if isinstance(tree, ast.Name):
        return sizes[tree.id]
    if isinstance(tree, ast.BinOp):
        return _OPERATORS[type(tree.op)](_compute(tree.left, sizes), _compute(tree.right, sizes))
    if isinstance(tree, ast.UnaryOp):
        return _OPERATORS[type(tree.op)](_compute(tree.operand, sizes))
    if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name):
        return _FUNCTIONS[tree.func.id.lower()](*(_compute(argument, sizes) for argument in tree.args))
    raise ValueError


def symbols(text: str) -> list[str]:
    """The names in an expression. Empty for a plain name, or for text that is no expression."""
    tree = _parse(text)
    if not isinstance(tree, ast.BinOp | ast.Call):
        return []
    names = dict.fromkeys(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    return [name for name in names if name.lower() not in _FUNCTIONS]


def evaluate(text: str, sizes: Mapping[str, int]) -> int | None:
    """The value of an expression, rounded down. None if it has no value, or one that cannot be a size."""
    try:
        size = math.floor(_compute(_parse(text), sizes))
    except (LookupError, ValueError, TypeError, ArithmeticError, RecursionError):
        return None
    return size if 0 <= size <= limits.DIMENSION else None
