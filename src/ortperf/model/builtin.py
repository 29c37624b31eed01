"""The small models that ortperf itself needs."""

import numpy as np

from ortperf.model.proto import pb
from ortperf.runtime.arrays import Array


def _one_node(op_type: str, shape: list[int], constant: Array) -> bytes:
    """Y = op(X, C) with X and Y of one shape, in an IR version and opset that every supported runtime reads."""
    model = pb.ModelProto(ir_version=8, opset_import=[pb.OperatorSetIdProto(version=18)])
    model.graph.name = op_type
    model.graph.node.add(op_type=op_type, name=op_type, input=["X", "C"], output=["Y"])
    model.graph.initializer.add(
        name="C", data_type=pb.TensorProto.FLOAT, dims=constant.shape, raw_data=constant.astype("<f4").tobytes()
    )
    for value in (model.graph.input.add(name="X"), model.graph.output.add(name="Y")):
        value.type.tensor_type.elem_type = pb.TensorProto.FLOAT
        value.type.tensor_type.shape.dim.extend(pb.TensorShapeProto.Dimension(dim_value=size) for size in shape)
    return bytes(model.SerializeToString())


def add_one(shape: list[int]) -> bytes:
    return _one_node("Add", shape, np.ones(1))


def square_matmul(side: int) -> bytes:
    return _one_node("MatMul", [side, side], np.random.default_rng(0).random((side, side), np.float32))
