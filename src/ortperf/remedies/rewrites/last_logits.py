"""Sends only the last position through a decoder's head, since no other predicts a new token."""

import numpy as np
import onnx

from ortperf.remedies.graphs import NotApplicable, subgraphs

_HEADS = ("MatMul", "MatMulNBits", "FusedMatMul")
_AFTER_HEAD = ("Identity", "Cast", "Add", "Mul", "Div", "Tanh")  # A bias, a scale or a cap.
_POSITIONS = 1  # Their axis.


def _slice_before_head(graph: onnx.GraphProto, logits: onnx.ValueInfoProto) -> None:
    makers = {name: node for node in graph.node for name in node.output}
    node = makers.get(logits.name)
    path = {logits.name}
    while node and node.op_type in _AFTER_HEAD:
        path.add(node.input[0])
        node = makers.get(node.input[0])
    if node and node.op_type == "If":  # A merged decoder has a head in each branch.
        for branch in subgraphs(node):
            _slice_before_head(branch, branch.output[list(node.output).index(next(iter(path & set(node.output))))])
    elif node and node.op_type in _HEADS:
        last = f"{node.output[0]}/last"
        bounds = {"start": -1, "end": np.iinfo(np.int64).max, "axis": _POSITIONS}
        for name, value in bounds.items():
            graph.initializer.append(onnx.numpy_helper.from_array(np.array([value], np.int64), f"{last}/{name}"))
        graph.node.append(
            onnx.helper.make_node("Slice", [node.input[0], *(f"{last}/{name}" for name in bounds)], [last])
        )
        node.input[0] = last
    else:
        raise NotApplicable
    for value in [value for value in graph.value_info if value.name in path]:
        graph.value_info.remove(value)
    for size in logits.type.tensor_type.shape.dim[_POSITIONS : _POSITIONS + 1]:
        size.dim_value = 1


def last_logits(model: onnx.ModelProto, output: str) -> onnx.ModelProto:
    logits = next((value for value in model.graph.output if value.name == output), None)
    if logits is None:
        raise NotApplicable
    _slice_before_head(model.graph, logits)
    return model
