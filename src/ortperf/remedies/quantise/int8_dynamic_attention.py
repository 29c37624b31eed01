"""Dynamic int8 for the projections of attention alone, which are the products with square weights.

It gains the least of the int8 remedies, and changes the outputs the least: the feed-forward layers stay in float.
"""


def int8_dynamic_attention(source: str, target: str, large: bool) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)
    square = {one.name for one in model.graph.initializer if len(one.dims) == 2 and one.dims[0] == one.dims[1]}
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"node_{number}"
    oblong_products = [
        node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] not in square
    ]
    quantize_dynamic(
        model,
        target,
        op_types_to_quantize=["MatMul", "Attention"],
        nodes_to_exclude=oblong_products,
        per_channel=True,
        reduce_range=True,
        use_external_data_format=large,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
