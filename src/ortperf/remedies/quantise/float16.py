"""Computes in float16, for a GPU. The inputs and outputs keep their types."""

import numpy as np
import onnx
import onnxruntime.transformers.float16

from ortperf.remedies.graphs import drop_unused, moved_to_file, name_nodes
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
    large = {name for name, peak in found.items() if peak.item() > float(np.finfo(np.float16).max) / _HEADROOM}
    return [node.name for node in model.graph.node if large & {*node.input, *node.output}]


def _is_cast(node: onnx.NodeProto | None, to: int) -> bool:
    return (
        node is not None and node.op_type == "Cast" and any(one.name == "to" and one.i == to for one in node.attribute)
    )


def _skip_round_trips(graph: onnx.GraphProto) -> None:
    """Between two nodes that stay in float32, the converter casts down and up again, which would overflow."""
    makers = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        earlier = makers.get(node.input[0]) if _is_cast(node, onnx.TensorProto.FLOAT) else None
        if earlier and _is_cast(earlier, onnx.TensorProto.FLOAT16):
            node.input[0] = earlier.input[0]
    drop_unused(graph)


def float16(model: onnx.ModelProto, samples: str) -> onnx.ModelProto:
    name_nodes(model)
    model = _with_types(model)
    converted: onnx.ModelProto = onnxruntime.transformers.float16.convert_float_to_float16(
        model, keep_io_types=True, disable_shape_infer=True, node_block_list=_overflowing_nodes(model, samples)
    )
    _skip_round_trips(converted.graph)
    return converted
