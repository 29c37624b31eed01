"""Computes an Einsum of two operands as a MatMul between Transposes."""

import re
from typing import Any

import onnx
import onnx_ir as ir

from ortperf.remedies.graphs import OPSET_WITH_AXES_AS_INPUTS, with_opset
from ortperf.remedies.rules import rewritten, rule_for, stored


def _as_matrices(op: Any, value: ir.Value | None, letters: str, kept: str, summed: str) -> Any:
    """With an axis for each of `kept`, of size 1 where the operand lacks it, and a last one for all of `summed`."""
    own = [letter for letter in kept if letter in letters]
    value = op.Transpose(value, perm=[letters.index(letter) for letter in (*own, *summed)])
    if len(summed) > 1:
        value = op.Reshape(value, stored(op, [0] * len(own) + [-1]))
    missing = [axis for axis, letter in enumerate(kept) if letter not in letters]
    return op.Unsqueeze(value, stored(op, missing)) if missing else value


def _as_matmul(op: Any, einsum: ir.Node) -> Any:
    parts = re.fullmatch(r"([a-zA-Z]+),([a-zA-Z]+)->([a-zA-Z]+)", einsum.attributes["equation"].value.replace(" ", ""))
    if not parts or any(len(set(letters)) < len(letters) for letters in parts.groups()):
        return None
    first, second, result = parts.groups()
    summed = "".join(letter for letter in first if letter not in result)
    if not summed or set(summed) != set(second) - set(result):
        return None
    # The operand with the result's last axis goes on the right, which may spare the last Transpose.
    sides = sorted(zip(einsum.inputs, (first, second), strict=True), key=lambda side: result[-1] in side[1])
    (left, left_letters), (right, right_letters) = sides
    rows = next((letter for letter in reversed(result) if letter not in right_letters), "-")
    columns = next((letter for letter in reversed(result) if letter not in left_letters), "|")
    batch = result.replace(rows, "").replace(columns, "")
    left = _as_matrices(op, left, left_letters, batch + rows, summed)
    right = _as_matrices(op, right, right_letters, batch + columns, summed)
    product = op.MatMul(left, op.Transpose(right, perm=[*range(len(batch)), len(batch) + 1, len(batch)]))
    made = batch + rows + columns
    if unwanted := [axis for axis, letter in enumerate(made) if letter not in result]:
        product = op.Squeeze(product, stored(op, unwanted))
    remaining = [letter for letter in made if letter in result]
    return op.Transpose(product, perm=[remaining.index(letter) for letter in result])


def einsum_as_matmul(model: onnx.ModelProto) -> onnx.ModelProto:
    return rewritten(with_opset(model, OPSET_WITH_AXES_AS_INPUTS), [rule_for("Einsum", _as_matmul)])
