"""Fuses a transformer's attention, normalisation and activations, with the runtime's own optimiser."""


def fuse_transformer(source: str, target: str, large: bool, model_type: str) -> None:
    import onnx
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    model = optimize_by_fusion(onnx.load(source), model_type).model
    if "com.microsoft" in {node.domain for node in model.graph.node} - {one.domain for one in model.opset_import}:
        model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, target, save_as_external_data=large, location="weights.data")
