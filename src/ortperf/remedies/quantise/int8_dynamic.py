"""Quantises the weights of products to int8, and their data in each run. Convolutions would only get slower.

Products with weights of the shapes in `in_float` are left as they are. A transformer's largest outliers enter those
that narrow their data, and the projections of its attention are the square ones. With `seven_bits`, sums cannot
saturate on a processor without VNNI.
"""


def int8_dynamic(
    source: str, target: str, large: bool, op_types: list[str], in_float: tuple[str, ...] = (), seven_bits: bool = False
) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)  # Given a path, the quantiser writes a file beside it.
    sizes = {weight.name: weight.dims for weight in model.graph.initializer if len(weight.dims) == 2}
    shapes = {
        name: "narrowing" if rows > columns else "widening"
        for name, (rows, columns) in sizes.items()
        if rows != columns
    }
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"node_{number}"
    products = [node for node in model.graph.node if node.op_type == "MatMul"]
    quantize_dynamic(
        model,
        target,
        op_types_to_quantize=op_types,
        nodes_to_exclude=[node.name for node in products if shapes.get(node.input[1]) in in_float],
        per_channel=True,
        reduce_range=seven_bits,
        use_external_data_format=large,
        extra_options={"EnableSubgraph": not in_float, "DefaultTensorType": onnx.TensorProto.FLOAT},
    )
