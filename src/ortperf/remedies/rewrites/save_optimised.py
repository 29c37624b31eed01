"""Saves the graph as the runtime has optimised it, so that loading need not do that again."""


def save_optimised(source: str, target: str, large: bool, level: str) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = target
    if large:
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.data")
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
