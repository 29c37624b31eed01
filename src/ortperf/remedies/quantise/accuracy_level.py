"""Lets the products with 4-bit weights compute in int8."""


def accuracy_level(source: str, target: str, large: bool) -> None:
    import onnx

    model = onnx.load(source)
    for node in model.graph.node:
        if node.op_type == "MatMulNBits":
            others = [attribute for attribute in node.attribute if attribute.name != "accuracy_level"]
            del node.attribute[:]
            node.attribute.extend([*others, onnx.helper.make_attribute("accuracy_level", 4)])
    onnx.save(model, target, save_as_external_data=large, location="weights.data")
