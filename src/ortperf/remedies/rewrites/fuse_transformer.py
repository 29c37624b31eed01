"""Fuses a transformer's attention, normalisation and activations, with the runtime's own optimiser."""

import onnx
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_by_fusion

from ortperf.remedies.graphs import OPSET_WITH_LAYER_NORM, RUNTIME_DOMAIN, NotApplicable, all_nodes, with_opset


def _fused_nodes(model: onnx.ModelProto) -> int:
    return sum(node.domain == RUNTIME_DOMAIN for node in all_nodes(model))


def _subtracts_means(model: onnx.ModelProto) -> bool:
    means = {node.output[0] for node in all_nodes(model) if node.op_type == "ReduceMean"}
    return any(node.op_type == "Sub" and node.input[1] in means for node in all_nodes(model))


def fuse_transformer(model: onnx.ModelProto, model_type: str, heads: int, hidden_size: int) -> onnx.ModelProto:
    """Where a size is 0, the optimiser reads it from the graph."""
    model = with_opset(model, OPSET_WITH_LAYER_NORM)
    fused_before = _fused_nodes(model)
    options = FusionOptions(model_type)
    # An RMS norm would become an operator that ONNX does not have. The runtime fuses it as it loads.
    options.enable_layer_norm = _subtracts_means(model)
    try:
        fused: onnx.ModelProto = optimize_by_fusion(model, model_type, heads, hidden_size, options).model
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError):
        raise NotApplicable from None  # Its patterns fail like this on a graph that they were not written for.
    if _fused_nodes(fused) == fused_before:
        raise NotApplicable
    return fused
