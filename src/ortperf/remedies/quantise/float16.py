"""Computes in float16, for a GPU. The inputs and outputs keep their types."""

import numpy as np
import onnx
import onnxruntime.transformers.float16

from ortperf.remedies.graphs import lift_constants, moved_to_file, name_nodes
from ortperf.remedies.samples import peaks

_HEADROOM = 4  # For data that is larger than the samples.


def _with_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """Through a file, since a model in memory may not pass 2 GB."""
    with moved_to_file(model) as path:
        onnx.shape_inference.infer_shapes_path(path)
        return onnx.load(path)


def _overflowing_nodes(model: onnx.ModelProto, samples: str) -> list[str]:
    """Those that read or write a value which float16 may not hold."""
    values = [*model.graph.input, *model.graph.value_info, *model.graph.output]
    floats = {value.name: [-1] for value in values if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    found = peaks(model, floats, samples) if floats else {}
    large = {name for name, peak in found.items() if peak.item() > np.finfo(np.float16).max / _HEADROOM}
    return [node.name for node in model.graph.node if large & {*node.input, *node.output}]


def float16(model: onnx.ModelProto, samples: str) -> onnx.ModelProto:
    lift_constants(model)
    name_nodes(model)
    model = _with_types(model)
    converted: onnx.ModelProto = onnxruntime.transformers.float16.convert_float_to_float16(
        model, keep_io_types=True, disable_shape_infer=True, node_block_list=_overflowing_nodes(model, samples)
    )
    return converted
