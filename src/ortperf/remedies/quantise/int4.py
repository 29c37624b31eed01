"""Packs the weights of products into 4 bits. That helps most where one token runs at a time."""


def int4(source: str, target: str, large: bool) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    model = quantiser.model.model
    onnx.save(model, target, save_as_external_data=large, location="weights.data")
