"""Keeps some of the outputs, and drops the nodes and weights that only the others need."""

import onnx

from ortperf.remedies.graphs import drop_unused


def only_output(model: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    for value in [value for value in model.graph.output if value.name not in names]:
        model.graph.output.remove(value)
    drop_unused(model.graph)
    return model
