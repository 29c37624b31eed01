"""Computes in float16, for a GPU. The inputs and outputs keep their types."""


def float16(source: str, target: str, large: bool) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load(source), keep_io_types=True, disable_shape_infer=large)
    onnx.save(model, target, save_as_external_data=large, location="weights.data")
