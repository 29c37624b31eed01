"""Folds constants and removes needless nodes, with onnxslim."""


def simplify(source: str, target: str, large: bool) -> None:
    import onnx
    import onnxslim

    model = onnxslim.slim(onnx.load(source))
    onnx.save(model, target, save_as_external_data=large, location="weights.data")
