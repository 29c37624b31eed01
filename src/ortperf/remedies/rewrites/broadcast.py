"""Lets arithmetic broadcast a constant, in place of the Tile or Expand that loading would fold into a large one."""

from typing import Any

import onnx
import onnx_ir as ir

from ortperf.remedies.rules import constant, rewritten, rule_for


def _is_needless(repeat: ir.Node | None, other: ir.Value | None) -> bool:
    """Whether it only repeats axes of size 1, to sizes that the other operand has anyway."""
    if repeat is None or repeat.op_type not in ("Tile", "Expand") or constant(repeat.inputs[1]) is None:
        return False
    small, large = (value.shape if value else None for value in (repeat.inputs[0], repeat.outputs[0]))
    if small is None or large is None or not other or other.shape is None or len(other.shape) < len(large):
        return False
    sizes = zip([1] * (len(large) - len(small)) + list(small), large, other.shape[-len(large) :], strict=True)
    return all(own == repeated or (own == 1 and repeated == others) for own, repeated, others in sizes)


def _without_repeat(op: Any, node: ir.Node) -> Any:
    operands = list(node.inputs)
    for side, operand in enumerate(node.inputs):
        repeat = operand.producer() if operand else None
        if repeat and _is_needless(repeat, operands[1 - side]):
            operands[side] = repeat.inputs[0]
            return getattr(op, node.op_type)(*operands)
    return None


def broadcast(model: onnx.ModelProto) -> onnx.ModelProto:
    return rewritten(model, [rule_for(op_type, _without_repeat) for op_type in ("Add", "Sub", "Mul", "Div")])
