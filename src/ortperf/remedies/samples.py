"""The data that a remedy is calibrated on."""

import copy
from typing import Any

import numpy as np
import onnx
import onnxruntime

from ortperf.remedies.graphs import moved_to_file, opset_of


def read_samples(path: str) -> list[dict[str, Any]]:
    """In the file, a key is a sample's number, a slash and an input's name."""
    feeds: dict[str, dict[str, Any]] = {}
    with np.load(path) as arrays:
        for key, array in arrays.items():
            number, _, name = key.partition("/")
            feeds.setdefault(number, {})[name] = array
    return list(feeds.values())


def peaks(model: onnx.ModelProto, shapes: dict[str, list[int]], samples: str) -> dict[str, Any]:
    """The largest magnitudes in each of these tensors, once it is reshaped to rows, for each column."""
    probe = copy.deepcopy(model)
    graph = probe.graph
    graph.ClearField("output")
    for name, shape in shapes.items():
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(shape, np.int64), f"{name}/shape"))
        graph.node.append(onnx.helper.make_node("Reshape", [name, f"{name}/shape"], [f"{name}/rows"]))
        # A row of zeros, since an empty tensor has no largest value.
        graph.initializer.append(onnx.numpy_helper.from_array(np.zeros([1, *shape[1:]], np.float32), f"{name}/zeros"))
        graph.node.append(onnx.helper.make_node("Concat", [f"{name}/rows", f"{name}/zeros"], [f"{name}/all"], axis=0))
        graph.node.append(onnx.helper.make_node("Abs", [f"{name}/all"], [f"{name}/sizes"]))
        graph.node.append(_reduce_rows(probe, f"{name}/sizes", f"{name}/peaks"))
        graph.output.add(name=f"{name}/peaks")
    with moved_to_file(probe) as path:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        runs = [session.run(None, feed) for feed in read_samples(samples)]
    return {name: np.max([run[index] for run in runs], axis=0).ravel() for index, name in enumerate(shapes)}


def _reduce_rows(model: onnx.ModelProto, source: str, target: str) -> onnx.NodeProto:
    """Since opset 18, the axes are an input."""
    if onnx.defs.get_schema("ReduceMax", opset_of(model)).max_input == 1:
        return onnx.helper.make_node("ReduceMax", [source], [target], axes=[0])
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1, np.int64), f"{target}/axes"))
    return onnx.helper.make_node("ReduceMax", [source, f"{target}/axes"], [target])
