"""Takes the weights off the inputs, so that the runtime may treat them as constants."""


def unlist_weights(source: str, target: str, large: bool) -> None:
    import onnx

    model = onnx.load(source)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    onnx.save(model, target, save_as_external_data=large, location="weights.data")
