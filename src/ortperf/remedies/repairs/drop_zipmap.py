"""Gives a classifier's scores as a plain tensor, under the name that its maps had."""

import onnx


def drop_zipmap(model: onnx.ModelProto) -> onnx.ModelProto:
    outputs = {value.name: value for value in model.graph.output}
    for node in model.graph.node:
        if node.op_type == "ZipMap" and node.output[0] in outputs:
            scores = onnx.helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, [None, None])
            outputs[node.output[0]].CopyFrom(scores)
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
    if not any(entry.domain in ("", "ai.onnx") for entry in model.opset_import):
        model.opset_import.add(domain="", version=13)
    return model
