"""Turns the convolutions that dynamic quantisation made back into float ones. The other layers stay quantised."""

import numpy as np
import onnx
from onnxruntime.transformers.onnx_model import OnnxModel

from ortperf.remedies.graphs import drop_unused


def float_conv(model: onnx.ModelProto) -> onnx.ModelProto:
    editor = OnnxModel(model)
    for rescaled in editor.get_nodes_by_op_type("Mul"):
        path = editor.match_parent_path(rescaled, ["Cast", "ConvInteger", "DynamicQuantizeLinear"], [0, 0, 0])
        scales = editor.match_parent(rescaled, "Mul", 1)
        if path and scales:
            _, conv, quantiser = path
            stored, zero_point = (editor.get_constant_value(name).astype(np.float32) for name in conv.input[1::2])
            weights = (stored - zero_point) * editor.get_constant_value(scales.input[1])
            name = f"{conv.output[0]}_weights"
            editor.add_initializer(onnx.numpy_helper.from_array(weights, name))
            rescaled.CopyFrom(onnx.helper.make_node("Conv", [quantiser.input[0], name], rescaled.output, conv.name))
            rescaled.attribute.extend(conv.attribute)
    drop_unused(model.graph)
    return model
