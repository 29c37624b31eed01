"""Quantises the weights of products to int8, and their data in each run. Convolutions would only get slower."""


def int8_dynamic(source: str, target: str, large: bool) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(
        onnx.load(source),  # Given a path, the quantiser writes a file beside it.
        target,
        op_types_to_quantize=["MatMul", "Gemm", "Attention", "LSTM"],
        per_channel=True,
        use_external_data_format=large,
        extra_options={"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT},
    )
