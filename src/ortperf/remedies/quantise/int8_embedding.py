"""Stores the tables that tokens are looked up in as int8, with a scale for each row. The file shrinks."""

from collections import Counter

import numpy as np
import onnx

from ortperf.remedies.graphs import NotApplicable, all_nodes, lift_constants

_LEAST_TABLE_SIZE = 1_000_000
_INT8_LIMIT = 127


def int8_embedding(model: onnx.ModelProto) -> onnx.ModelProto:
    """The runtime's quantiser has one scale for a whole table, which its few large rows make coarse."""
    lift_constants(model)
    graph = model.graph
    reads = Counter(name for node in all_nodes(model) for name in node.input)
    tables = {
        one.name: one
        for one in graph.initializer
        if one.data_type == onnx.TensorProto.FLOAT and len(one.dims) == 2 and np.prod(one.dims) >= _LEAST_TABLE_SIZE
    }
    lookups = [node for node in graph.node if node.op_type == "Gather" and not any(one.i for one in node.attribute)]
    lookups = [node for node in lookups if node.input[0] in tables and reads[node.input[0]] == 1]
    if not lookups:
        raise NotApplicable
    for node in lookups:
        (name, tokens), (result,) = node.input, node.output
        rows = onnx.numpy_helper.to_array(tables[name])
        scales = np.maximum(np.abs(rows).max(axis=1, keepdims=True) / _INT8_LIMIT, np.finfo(np.float32).tiny)
        graph.initializer.remove(tables[name])
        graph.initializer.append(onnx.numpy_helper.from_array(np.round(rows / scales).astype(np.int8), f"{name}/int8"))
        graph.initializer.append(onnx.numpy_helper.from_array(scales.astype(np.float32), f"{name}/scales"))
        node.input[0], node.output[0] = f"{name}/int8", f"{result}/int8"
        graph.node.append(
            onnx.helper.make_node("Cast", [f"{result}/int8"], [f"{result}/steps"], to=onnx.TensorProto.FLOAT)
        )
        graph.node.append(onnx.helper.make_node("Gather", [f"{name}/scales", tokens], [f"{result}/scales"]))
        graph.node.append(onnx.helper.make_node("Mul", [f"{result}/steps", f"{result}/scales"], [result]))
    return model
