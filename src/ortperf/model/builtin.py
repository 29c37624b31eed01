"""The small models that ortperf itself needs."""

from itertools import pairwise

import numpy as np

from ortperf.model.proto import pb
from ortperf.runtime.arrays import Array

# Every supported runtime reads these.
_IR_VERSION = 8
_OPSET = 18


def _empty_model(name: str, shape: list[int]) -> pb.ModelProto:
    """It has an input X and an output Y of the same shape, and no nodes yet."""
    model = pb.ModelProto(ir_version=_IR_VERSION, opset_import=[pb.OperatorSetIdProto(version=_OPSET)])
    model.graph.name = name
    for value in (model.graph.input.add(name="X"), model.graph.output.add(name="Y")):
        value.type.tensor_type.elem_type = pb.TensorProto.FLOAT
        value.type.tensor_type.shape.dim.extend(pb.TensorShapeProto.Dimension(dim_value=size) for size in shape)
    return model


def _one_node_model(op_type: str, shape: list[int], constant: Array) -> bytes:
    """Y = op(X, C)."""
    model = _empty_model(op_type, shape)
    model.graph.node.add(op_type=op_type, name=op_type, input=["X", "C"], output=["Y"])
    model.graph.initializer.add(
        name="C", data_type=pb.TensorProto.FLOAT, dims=constant.shape, raw_data=constant.astype("<f4").tobytes()
    )
    return bytes(model.SerializeToString())


def sine_chain_model(length: int) -> bytes:
    """A model of so many nodes, each of which works on one number."""
    model = _empty_model("Sin", [1])
    names = ["X", *(f"sine{number}" for number in range(1, length)), "Y"]
    for source, target in pairwise(names):
        model.graph.node.add(op_type="Sin", name=target, input=[source], output=[target])
    return bytes(model.SerializeToString())


def add_one_model(shape: list[int]) -> bytes:
    """A model that does almost no work: Y = X + 1."""
    return _one_node_model("Add", shape, np.ones(1))


def square_matmul_model(side: int) -> bytes:
    """A model that multiplies its input by a seeded square matrix."""
    return _one_node_model("MatMul", [side, side], np.random.default_rng(0).random((side, side), np.float32))


def row_product_model(shape: tuple[int, int]) -> bytes:
    """A model that multiplies one row by a large matrix, which the runtime fills in when it loads."""
    model = _empty_model("MatMul", [1, shape[0]])
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = shape[1]
    model.graph.initializer.add(name="shape", data_type=pb.TensorProto.INT64, dims=[2], int64_data=shape)
    fill = model.graph.node.add(op_type="ConstantOfShape", input=["shape"], output=["C"])
    one = pb.TensorProto(data_type=pb.TensorProto.FLOAT, dims=[1], float_data=[1])
    fill.attribute.add(name="value", type=pb.AttributeProto.TENSOR, t=one)
    model.graph.node.add(op_type="MatMul", input=["X", "C"], output=["Y"])
    return bytes(model.SerializeToString())
