"""Turns attention without a mask into MultiHeadAttention. The runtime's optimiser knows only whole architectures."""

import onnx
from onnxruntime.transformers.onnx_model import OnnxModel

from ortperf.remedies.graphs import drop_unused


def fuse_attention(model: onnx.ModelProto) -> onnx.ModelProto:
    editor = OnnxModel(model)

    def unsplit(name: str, order: list[int]) -> tuple[str, int] | None:
        """What a Reshape and a Transpose split into heads, and the number of those."""
        transpose = editor.output_name_to_node().get(name)
        is_split = (
            transpose and transpose.op_type == "Transpose" and editor.get_node_attribute(transpose, "perm") == order
        )
        reshape = editor.match_parent(transpose, "Reshape", 0) if is_split else None
        shape = editor.get_constant_value(reshape.input[1]) if reshape else None
        return (reshape.input[0], int(shape[2])) if reshape and shape is not None and shape[2] > 0 else None

    for joined in editor.get_nodes_by_op_type("Reshape"):
        for scaling in ("Mul", "Div"):
            path = editor.match_parent_path(joined, ["Transpose", "MatMul", "Softmax", scaling, "MatMul"], [0] * 5)
            if not path:
                continue
            _, mixing, softmax, scaled, scoring = path
            factor = editor.get_constant_value(scaled.input[1])
            query = unsplit(scoring.input[0], [0, 2, 1, 3])
            key = unsplit(scoring.input[1], [0, 2, 3, 1])
            value = unsplit(mixing.input[1], [0, 2, 1, 3])
            if query and key and value and factor is not None and editor.get_node_attribute(softmax, "axis") in (-1, 3):
                scale = factor.item() if scaling == "Mul" else 1 / factor.item()
                inputs = [query[0], key[0], value[0]]
                fused = onnx.helper.make_node(
                    "MultiHeadAttention", inputs, joined.output, domain="com.microsoft", num_heads=query[1], scale=scale
                )
                joined.CopyFrom(fused)
    drop_unused(model.graph)
    return model
