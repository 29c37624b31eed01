"""Dimension names that are expressions of others, such as 'past + sequence' or '16*((s0 - 1)//16) + 16'."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from ortperf.schema import limits

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "min": min,
    "max": max,
    "mod": operator.mod,
}
_LONGEST = 1000


@lru_cache(4096)
def _tree(text: str) -> ast.expr | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip(), mode="eval").body if len(text) <= _LONGEST else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _value(tree: ast.expr | None, size_of: Callable[[str], int]) -> Any:
    if isinstance(tree, ast.Constant) and isinstance(tree.value, int | float):
        return tree.value
    if isinstance(tree, ast.Name):
        return size_of(tree.id)
    if isinstance(tree, ast.BinOp):
        return _OPERATORS[type(tree.op)](_value(tree.left, size_of), _value(tree.right, size_of))
    if isinstance(tree, ast.UnaryOp):
        return _OPERATORS[type(tree.op)](_value(tree.operand, size_of))
    if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name):
        return _FUNCTIONS[tree.func.id.lower()](*(_value(each, size_of) for each in tree.args))
    raise ValueError


def symbols(text: str) -> list[str]:
    """The names in an expression. Empty for a plain name, or for text that is no expression."""
    tree = _tree(text)
    if not isinstance(tree, ast.BinOp | ast.Call):
        return []
    return list(
        dict.fromkeys(
            each.id for each in ast.walk(tree) if isinstance(each, ast.Name) and each.id.lower() not in _FUNCTIONS
        )
    )


def evaluate(text: str, sizes: Mapping[str, int]) -> int | None:
    """None unless the text comes to a size."""
    try:
        size = math.floor(_value(_tree(text), sizes.__getitem__))
    except (LookupError, ValueError, TypeError, ArithmeticError, RecursionError):
        return None
    return int(size) if 0 <= size <= limits.DIMENSION else None
