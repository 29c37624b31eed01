"""Sets to zero the weights that are too small for the processor's fast arithmetic."""


def zero_denormals(source: str, target: str, large: bool) -> None:
    import numpy as np
    import onnx

    model = onnx.load(source)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            values = onnx.numpy_helper.to_array(tensor)
            is_tiny = np.abs(values) < np.finfo(np.float32).tiny
            if values[is_tiny].any():
                tensor.CopyFrom(onnx.numpy_helper.from_array(np.where(is_tiny, np.float32(0), values), tensor.name))
    onnx.save(model, target, save_as_external_data=large, location="weights.data")
