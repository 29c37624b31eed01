"""Computes one-dimensional convolutions as two-dimensional ones of height 1, which have faster kernels."""

from typing import Any

import onnx
import onnx_ir as ir

from ortperf.remedies.graphs import OPSET_WITH_AXES_AS_INPUTS, with_opset
from ortperf.remedies.rules import constant, rewritten, rule_for, stored

_HEIGHT_AXIS = [2]
_ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "Tanh", "BatchNormalization")


def _as_two_dimensional(op: Any, conv: ir.Node) -> Any:
    data, weights, *bias = conv.inputs
    values = constant(weights)
    if values is None or values.ndim != 3:
        return None
    attributes = {name: attribute.value for name, attribute in conv.attributes.items()}
    for name in attributes.keys() & {"kernel_shape", "strides", "dilations"}:
        attributes[name] = [1, *attributes[name]]
    if pads := attributes.get("pads"):
        attributes["pads"] = [0, pads[0], 0, pads[1]]
    axis = stored(op, _HEIGHT_AXIS)
    result = op.Conv(op.Unsqueeze(data, axis), stored(op, values[:, :, None], values.dtype), *bias, **attributes)
    return op.Squeeze(result, axis)


def _is_at_height(node: ir.Node | None, op_type: str) -> bool:
    axes = constant(node.inputs[1]) if node and node.op_type == op_type and len(node.inputs) > 1 else None
    return axes is not None and axes.tolist() == _HEIGHT_AXIS


def _before_squeeze(node: ir.Node) -> ir.Value | None:
    squeeze = node.inputs[0].producer() if node.inputs[0] else None
    return squeeze.inputs[0] if squeeze and _is_at_height(squeeze, "Squeeze") else None


def _squeeze_later(op: Any, activation: ir.Node) -> Any:
    """The runtime fuses an activation only with the node right before it."""
    if not (data := _before_squeeze(activation)):
        return None
    result = getattr(op, activation.op_type)(data, *activation.inputs[1:], **activation.attributes)
    return op.Squeeze(result, stored(op, _HEIGHT_AXIS))


def _without_round_trip(op: Any, unsqueeze: ir.Node) -> Any:
    data = _before_squeeze(unsqueeze)
    return op.Identity(data) if data and _is_at_height(unsqueeze, "Unsqueeze") else None


def conv_2d(model: onnx.ModelProto) -> onnx.ModelProto:
    tidying = [*(rule_for(name, _squeeze_later) for name in _ACTIVATIONS), rule_for("Unsqueeze", _without_round_trip)]
    return rewritten(with_opset(model, OPSET_WITH_AXES_AS_INPUTS), [rule_for("Conv", _as_two_dimensional)], tidying)
