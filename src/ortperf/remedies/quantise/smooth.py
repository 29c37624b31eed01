"""Moves the outliers of a product's data into its weights, which have a scale for each channel.

This is SmoothQuant (Xiao et al., 2022). The results stay the same until the products are quantised.
"""

from collections import Counter, defaultdict

import numpy as np
import onnx

from ortperf.remedies.graphs import NotApplicable, all_nodes, lift_constants
from ortperf.remedies.samples import peaks

_LEAST_PEAK = 1e-5  # A channel that is always 0 must not get an infinite factor.


def _input_axis(product: onnx.NodeProto) -> int | None:
    """The axis of the weights that meets the channels of the data. None for any other node."""
    flags = {attribute.name: attribute.i for attribute in product.attribute}
    if product.op_type not in ("MatMul", "Gemm", "Attention") or flags.get("transA"):
        return None
    return int(flags.get("transB", 0))


def smooth(model: onnx.ModelProto, samples: str, alpha: float) -> onnx.ModelProto:
    """With an alpha of 1, all channels of the data get the same range. With 0, those of the weights do."""
    lift_constants(model)
    graph = model.graph
    reads = Counter(name for node in all_nodes(model) for name in node.input)
    matrices = {one.name: one for one in graph.initializer if len(one.dims) == 2 and reads[one.name] == 1}
    readers = defaultdict(list)  # The products that share an input also share its factors.
    for node in graph.node:
        axis = _input_axis(node)
        if (
            axis is not None
            and node.input[1] in matrices
            and matrices[node.input[1]].data_type == onnx.TensorProto.FLOAT
        ):
            readers[node.input[0]].append((node, matrices[node.input[1]], axis))
    if not readers:
        raise NotApplicable
    shapes = {name: [-1, matrix.dims[axis]] for name, ((_, matrix, axis), *_) in readers.items()}
    for name, data_peaks in peaks(model, shapes, samples).items():
        by_input = [np.moveaxis(onnx.numpy_helper.to_array(matrix), axis, 1) for _, matrix, axis in readers[name]]
        weight_peaks = np.abs(np.vstack(by_input)).max(axis=0)
        factors = np.maximum(data_peaks, _LEAST_PEAK) ** alpha / np.maximum(weight_peaks, _LEAST_PEAK) ** (1 - alpha)
        factors = factors.astype(np.float32)
        for (node, matrix, axis), values in zip(readers[name], by_input, strict=True):
            matrix.CopyFrom(onnx.numpy_helper.from_array(np.moveaxis(values * factors, 1, axis), matrix.name))
            node.input[0] = f"{name}/smoothed"
        graph.initializer.append(onnx.numpy_helper.from_array(1 / factors, f"{name}/smoothing"))
        graph.node.append(
            onnx.helper.make_node("Mul", [name, f"{name}/smoothing"], [f"{name}/smoothed"], f"{name}/smooth")
        )
    return model
