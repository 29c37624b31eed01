"""Folds a constant factor or offset into the convolution before or after it.

onnxscript's own rules need both at once, a bias, and weights that no other node shares.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ortperf.remedies.rules import constant, rewritten, rule_for, stored

# What each operator does with a constant, as a factor and an offset.
_AFFINE_FORMS: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "Mul": lambda c: (c, 0),
    "Div": lambda c: (1 / c, 0),
    "Add": lambda c: (1, c),
    "Sub": lambda c: (1, -c),
}


def _affine_step(node: ir.Node | None) -> tuple[ir.Value, Any, Any] | None:
    """The operand, the factor and the offset of a node that does arithmetic with a constant."""
    if node is None or node.op_type not in _AFFINE_FORMS:
        return None
    data, other = node.inputs
    if constant(other) is None and node.op_type in ("Mul", "Add"):
        data, other = other, data
    values = constant(other)
    if data is None or values is None or not np.isfinite(values).all() or (node.op_type == "Div" and not values.all()):
        return None
    factor, offset = _AFFINE_FORMS[node.op_type](values)
    return data, np.asarray(factor), np.asarray(offset)


def _conv_weights(conv: ir.Node | None) -> tuple[Any, Any] | None:
    if conv is None or conv.op_type != "Conv" or (weights := constant(conv.inputs[1])) is None:
        return None
    bias = constant(conv.inputs[2]) if len(conv.inputs) > 2 and conv.inputs[2] else np.zeros(len(weights))
    return None if bias is None else (weights, bias)


def _conv_with(op: Any, conv: ir.Node, data: ir.Value | None, weights: Any, bias: Any) -> Any:
    dtype = constant(conv.inputs[1]).dtype
    weights = np.where(np.abs(weights) < np.finfo(np.float32).tiny, 0, weights)  # Denormals are slow.
    return op.Conv(data, stored(op, weights, dtype), stored(op, bias, dtype), **conv.attributes)


def _has_one_reader(value: ir.Value) -> bool:
    return len(value.uses()) == 1 and not value.is_graph_output()


def _into_conv_before(op: Any, node: ir.Node) -> Any:
    """The constant is a scalar, or has a value for each channel."""
    step = _affine_step(node)
    conv = step[0].producer() if step else None
    if not step or not conv or not (found := _conv_weights(conv)) or not _has_one_reader(step[0]):
        return None
    weights, bias = found
    shape = np.broadcast_shapes(step[1].shape, step[2].shape, (1,) * weights.ndim)
    if len(shape) != weights.ndim or shape[1] not in (1, len(weights)) or np.prod(shape) != shape[1]:
        return None
    factor, offset = step[1].ravel(), step[2].ravel()
    return _conv_with(op, conv, conv.inputs[0], (weights.T * factor).T, bias * factor + offset)


def _shifted(op: Any, data: ir.Value, offsets: Any) -> Any:
    """An Add would make the runtime leave its blocked layout, and enter it again. A normalisation does not."""
    ones, zeros = (stored(op, np.full_like(offsets, value), offsets.dtype) for value in (1, 0))
    return op.BatchNormalization(data, ones, stored(op, offsets, offsets.dtype), zeros, ones, epsilon=0.0)


def _into_conv_after(op: Any, conv: ir.Node) -> Any:
    """An offset must not reach the padding. There, the factor before it is folded, and the offset stays."""
    assert conv.inputs[0]
    step = _affine_step(conv.inputs[0].producer())
    if not step or not (found := _conv_weights(conv)) or not _has_one_reader(conv.inputs[0]):
        return None
    weights, bias = found
    data, factor, offset = step
    if factor.size != 1 or offset.size != 1 or data.shape is None or len(data.shape) != weights.ndim:
        return None
    is_padded = any(conv.attributes.get_ints("pads", ())) or "SAME" in conv.attributes.get_string("auto_pad", "")
    if not is_padded or not offset:
        sums = weights.reshape(len(weights), -1).sum(axis=1)
        return _conv_with(op, conv, data, weights * factor.item(), bias + sums * offset.item())
    earlier = _affine_step(data.producer())
    if not earlier or not _has_one_reader(data) or earlier[1].size != 1 or earlier[2].any() or not earlier[1]:
        return None
    channels = weights.shape[1] * conv.attributes.get_int("group", 1)
    shifted = _shifted(op, earlier[0], np.full(channels, (offset / earlier[1]).item(), weights.dtype))
    return _conv_with(op, conv, shifted, weights * earlier[1].item(), bias)


def fold_arithmetic(model: onnx.ModelProto) -> onnx.ModelProto:
    rules = [rule_for(op_type, _into_conv_before) for op_type in _AFFINE_FORMS]
    return rewritten(model, [*rules, rule_for("Conv", _into_conv_after)])
