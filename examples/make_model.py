"""Writes a small image classifier with random weights: python examples/make_model.py demo.onnx"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

chance = np.random.default_rng(0)
nodes, weights, last = [], [], "image"
for layer, (before, after) in enumerate([(3, 16), (16, 32), (32, 64), (64, 64)]):
    kernel = chance.normal(0, (2 / 9 / before) ** 0.5, (after, before, 3, 3)).astype(np.float32)
    weights.append(numpy_helper.from_array(kernel, f"kernel{layer}"))
    name = f"/features/{layer}"
    nodes += [
        helper.make_node("Conv", [last, f"kernel{layer}"], [f"conv{layer}"], f"{name}/Conv", strides=[2, 2]),
        helper.make_node("Relu", [f"conv{layer}"], [f"relu{layer}"], f"{name}/Relu"),
    ]
    last = f"relu{layer}"
weights.append(numpy_helper.from_array(chance.normal(0, 0.1, (64, 10)).astype(np.float32), "classes"))
nodes += [
    helper.make_node("GlobalAveragePool", [last], ["pooled"], "/head/Pool"),
    helper.make_node("Flatten", ["pooled"], ["flat"], "/head/Flatten"),
    helper.make_node("MatMul", ["flat", "classes"], ["logits"], "/head/MatMul"),
]
image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, "height", "width"])
logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 10])
graph = helper.make_graph(nodes, "demo", [image], [logits], weights)

path = Path(sys.argv[1])
path.parent.mkdir(parents=True, exist_ok=True)
onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]), path)
