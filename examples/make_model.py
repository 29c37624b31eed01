"""Writes a small image classifier with random weights: python examples/make_model.py demo.onnx"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

CHANNELS = [3, 16, 32, 64, 64]  # Of the image, and then of each convolution's output.
KERNEL_SIDE = 3
CLASSES = 10


def make_classifier() -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    nodes = []
    weights = []

    features = "image"
    for layer, (in_channels, out_channels) in enumerate(pairwise(CHANNELS)):
        # He initialisation, which keeps the values at one scale from layer to layer.
        deviation = (2 / KERNEL_SIDE**2 / in_channels) ** 0.5
        kernel = rng.normal(0, deviation, (out_channels, in_channels, KERNEL_SIDE, KERNEL_SIDE))
        weights.append(numpy_helper.from_array(kernel.astype(np.float32), f"kernel{layer}"))
        scope = f"/features/{layer}"
        nodes += [
            helper.make_node("Conv", [features, f"kernel{layer}"], [f"conv{layer}"], f"{scope}/Conv", strides=[2, 2]),
            helper.make_node("Relu", [f"conv{layer}"], [f"relu{layer}"], f"{scope}/Relu"),
        ]
        features = f"relu{layer}"

    class_weights = rng.normal(0, 0.1, (CHANNELS[-1], CLASSES))
    weights.append(numpy_helper.from_array(class_weights.astype(np.float32), "classes"))
    nodes += [
        helper.make_node("GlobalAveragePool", [features], ["pooled"], "/head/Pool"),
        helper.make_node("Flatten", ["pooled"], ["flat"], "/head/Flatten"),
        helper.make_node("MatMul", ["flat", "classes"], ["logits"], "/head/MatMul"),
    ]

    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", CHANNELS[0], "height", "width"])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", CLASSES])
    graph = helper.make_graph(nodes, "demo", [image], [logits], weights)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(make_classifier(), path)
