"""Sets to zero the weights that are too small for the processor's fast arithmetic."""

import numpy as np
import onnx

from ortperf.remedies.graphs import all_graphs, lift_constants

_NEGLIGIBLE_SHARE = 1e-20  # Of a layer's largest weight. The products of such weights are often denormal too.


def zero_denormals(model: onnx.ModelProto) -> onnx.ModelProto:
    lift_constants(model)
    for tensor in (tensor for graph in all_graphs(model.graph) for tensor in graph.initializer):
        if tensor.data_type == onnx.TensorProto.FLOAT:
            values = onnx.numpy_helper.to_array(tensor)
            sizes = np.abs(values)
            largest = min(1, sizes.max(initial=0)) if values.ndim > 1 else 0  # A mask has huge values.
            is_tiny = sizes < max(np.finfo(np.float32).tiny, _NEGLIGIBLE_SHARE * largest)
            if values[is_tiny].any():
                tensor.CopyFrom(onnx.numpy_helper.from_array(np.where(is_tiny, np.float32(0), values), tensor.name))
    return model
