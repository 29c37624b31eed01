"""Quantises the weights of products to int8, and their data in each run. Convolutions would only get slower.

The weights have seven bits, so that sums cannot saturate on a processor without VNNI.
"""

from collections.abc import Sequence

import onnx
from onnxruntime.quantization import quantize_dynamic

from ortperf.remedies.graphs import all_graphs, all_nodes, lift_constants, moved_to_file, name_nodes


def _products_with_shape(model: onnx.ModelProto, kinds: Sequence[str]) -> list[str]:
    """A transformer's largest outliers enter the products that narrow their data. Its attention has square ones."""
    sizes = {one.name: one.dims for graph in all_graphs(model.graph) for one in graph.initializer if len(one.dims) == 2}
    names = []
    for node in all_nodes(model):
        if node.op_type in ("MatMul", "Gemm") and node.input[1] in sizes:
            is_transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
            before, after = list(sizes[node.input[1]])[:: -1 if is_transposed else 1]
            if before != after and ("narrowing" if before > after else "widening") in kinds:
                names.append(node.name)
    return names


def int8_dynamic(
    model: onnx.ModelProto, op_types: list[str], in_float: Sequence[str] = (), float_layers: Sequence[str] = ()
) -> onnx.ModelProto:
    """The products with weights of the shapes `in_float` are left as they are, and so are the named `float_layers`."""
    lift_constants(model)
    name_nodes(model)
    excluded = [*_products_with_shape(model, in_float), *float_layers]
    with moved_to_file(model) as path:
        quantize_dynamic(
            path,
            f"{path}.int8.onnx",
            op_types_to_quantize=op_types,
            nodes_to_exclude=[*excluded, *(f"{name}_MatMul" for name in excluded)],  # It renames a Gemm like this.
            per_channel=True,
            reduce_range=True,
            use_external_data_format=True,
            extra_options={"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT},
        )
        return onnx.load(f"{path}.int8.onnx")
