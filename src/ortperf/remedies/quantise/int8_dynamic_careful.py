"""Dynamic int8 that gives up some speed for accuracy.

The products that narrow their data stay in float, since a transformer's largest outliers enter there. Weights get seven
bits, so that sums cannot saturate on a processor without VNNI.
"""


def int8_dynamic_careful(source: str, target: str, large: bool) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)
    narrowing = {one.name for one in model.graph.initializer if len(one.dims) == 2 and one.dims[0] > one.dims[1]}
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"node_{number}"
    quantize_dynamic(
        model,
        target,
        op_types_to_quantize=["MatMul", "Gemm", "Attention"],
        nodes_to_exclude=[
            node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in narrowing
        ],
        per_channel=True,
        reduce_range=True,
        use_external_data_format=large,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
