"""Writes the measured shapes into the model, so that the arithmetic on them can be folded away."""

import onnx


def fix_dims(model: onnx.ModelProto, shapes: dict[str, list[int]]) -> onnx.ModelProto:
    """It goes by the axes, since two of different sizes may have one name, such as '?'."""
    for value in model.graph.input:
        if value.name in shapes:
            value.type.CopyFrom(
                onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shapes[value.name])
            )
    model.graph.ClearField("value_info")
    return model
