"""Folds constants and removes needless nodes, with onnxslim."""

import onnx
import onnxslim


def simplify(model: onnx.ModelProto) -> onnx.ModelProto:
    slimmed: onnx.ModelProto = onnxslim.slim(model)
    return slimmed
