"""Stores as floats the weights that every run would dequantise."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from ortperf.remedies.graphs import drop_unused


def float_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in list(model.graph.node):
        if node.op_type == "DequantizeLinear" and all(name in weights for name in node.input):
            stored = {name: onnx.numpy_helper.to_array(weights[name]) for name in node.input}
            values = np.squeeze(np.asarray(ReferenceEvaluator(node).run(None, stored)), axis=0)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
            model.graph.node.remove(node)
    drop_unused(model.graph)
    return model
