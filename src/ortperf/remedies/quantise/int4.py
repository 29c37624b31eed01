"""Packs the weights of products into 4 bits. That helps most where one token runs at a time."""

import onnx
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from ortperf.remedies.graphs import lift_constants


def int4(model: onnx.ModelProto) -> onnx.ModelProto:
    lift_constants(model)
    quantiser = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    packed: onnx.ModelProto = quantiser.model.model
    return packed
