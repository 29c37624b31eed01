"""Computes a float16 model in float32. Its inputs and outputs keep their types."""

import onnx
from onnxruntime.transformers.onnx_model import OnnxModel


def float32(model: onnx.ModelProto) -> onnx.ModelProto:
    half, single = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
    editor = OnnxModel(model)
    attributes = [attribute for node in editor.nodes() for attribute in node.attribute]
    for tensor in [*(one for graph in editor.graphs() for one in graph.initializer), *(one.t for one in attributes)]:
        if tensor.data_type == half:
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("f4"), tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i == half:
            attribute.i = single
        for value in [*attribute.g.input, *attribute.g.output, *attribute.g.value_info]:
            if value.type.tensor_type.elem_type == half:
                value.type.tensor_type.elem_type = single
    del model.graph.value_info[:]
    for value in [*model.graph.input, *model.graph.output]:
        if value.type.tensor_type.elem_type == half:
            inner = f"{value.name}_float32"
            editor.replace_input_of_all_nodes(value.name, inner)
            editor.replace_output_of_all_nodes(value.name, inner)
            if value in model.graph.input:
                model.graph.node.insert(0, onnx.helper.make_node("Cast", [value.name], [inner], to=single))
            else:
                model.graph.node.append(onnx.helper.make_node("Cast", [inner], [value.name], to=half))
    return model
