"""Shifts quantised activations from int8 to uint8, which stands for the same numbers."""

import numpy as np
import onnx


def uint8_activations(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    shifted = {}
    for node in graph.node:
        is_of_data = node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.input[0] not in weights
        zero_point = weights.get(node.input[2]) if is_of_data and len(node.input) > 2 else None
        if zero_point and zero_point.data_type == onnx.TensorProto.INT8:
            values = (onnx.numpy_helper.to_array(zero_point).astype(np.int16) + 128).astype(np.uint8)
            node.input[2] += "_unsigned"
            shifted[node.input[2]] = onnx.numpy_helper.from_array(values, node.input[2])
    used = {name for node in graph.node for name in node.input}
    for name in shifted:
        if name.removesuffix("_unsigned") not in used:
            graph.initializer.remove(weights[name.removesuffix("_unsigned")])
    graph.initializer.extend(shifted.values())
    del graph.value_info[:]
    return model
