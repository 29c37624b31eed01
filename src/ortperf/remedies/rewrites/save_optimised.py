"""Saves the graph as the runtime has optimised it, so that loading need not do that again."""

import onnx
import onnxruntime

from ortperf.remedies.graphs import OPSET_WITH_LAYER_NORM, all_nodes, moved_to_file, with_opset

_WRITING_UNKNOWN_OPERATORS = "SimplifiedLayerNormFusion"  # It puts one of its own into the standard domain.


def save_optimised(model: onnx.ModelProto, level: str) -> onnx.ModelProto:
    """Beyond the basic level, the runtime may write a LayerNormalization, which the model's opset must then have."""
    if level != "ORT_ENABLE_BASIC" and any(node.op_type == "ReduceMean" for node in all_nodes(model)):
        model = with_opset(model, OPSET_WITH_LAYER_NORM)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimised.data")
    options.add_session_config_entry("optimization.disable_specified_optimizers", _WRITING_UNKNOWN_OPERATORS)
    with moved_to_file(model) as path:
        options.optimized_model_filepath = f"{path}.optimised.onnx"
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)
