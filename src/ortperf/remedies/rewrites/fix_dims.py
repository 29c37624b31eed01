"""Writes the measured shapes into the model, so that the arithmetic on them can be folded away."""


def fix_dims(source: str, target: str, large: bool, shapes: dict[str, list[int]]) -> None:
    import onnx
    from onnxruntime.tools.onnx_model_utils import make_input_shape_fixed

    model = onnx.load(source)
    for name, shape in shapes.items():
        make_input_shape_fixed(model.graph, name, shape)
    onnx.save(model, target, save_as_external_data=large, location="weights.data")
