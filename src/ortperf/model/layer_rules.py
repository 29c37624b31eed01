"""The shape rules of layers: products, convolutions, pooling, resizing and recurrence."""

import math

from ortperf.model.graph import Node, Tensor
from ortperf.model.shape_rules import RULES, Misfit, Unknown, agree, broadcast, dims, ints, made, operand, rule

__all__ = ["RULES", "WEIGHT_PORTS"]

WEIGHT_PORTS = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "QLinearConv": 3, "ConvTranspose": 1}


@rule("MatMul", "MatMulInteger", "QLinearMatMul")
def _matmul(node: Node, given: list[Tensor]) -> Tensor:
    left, right = dims(given[0]), dims(given[3 if node.op == "QLinearMatMul" else 1])
    agree(left[-1], right[-2 if len(right) > 1 else 0])
    return made([*broadcast(left[:-2], right[:-2]), *left[-2:-1], *(right[-1:] if len(right) > 1 else [])])


@rule("MatMulNBits")
def _packed_matmul(node: Node, given: list[Tensor]) -> Tensor:
    *outer, inner = dims(given[0])
    agree(inner, node.get("K"))
    return made([*outer, node.get("N")])


@rule("Gemm")
def _gemm(node: Node, given: list[Tensor]) -> Tensor:
    left, right = (
        dims(each)[:: -1 if node.get(flag) else 1] for each, flag in zip(given, ("transA", "transB"), strict=False)
    )
    agree(left[1], right[0])
    return made([left[0], right[1]])


@rule("LinearClassifier", "LinearRegressor", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
def _features(node: Node, given: list[Tensor]) -> Tensor:
    width = dims(given[0])[-1]
    if node.get("coefficients"):
        agree(width, len(node.get("coefficients")) // (len(node.get("intercepts", [])) or 1))
    elif (needed := max(node.get("nodes_featureids") or [0]) + 1) > width:
        raise Misfit(width, needed)
    raise Unknown


def _slide(node: Node, sizes: list[int], kernel: list[int]) -> list[int]:
    rank, result = len(sizes), []
    strides, dilations, pads = (
        node.get("strides", [1] * rank),
        node.get("dilations", [1] * rank),
        node.get("pads", [0] * 2 * rank),
    )
    for axis, size in enumerate(sizes):
        stride, span, padding = strides[axis], dilations[axis] * (kernel[axis] - 1) + 1, pads[axis] + pads[axis + rank]
        same = node.get("auto_pad", b"").startswith(b"SAME")
        if node.op == "ConvTranspose":
            extra = node.get("output_padding", [0] * rank)[axis]
            result.append(size * stride if same else (size - 1) * stride + span - padding + extra)
        elif same:
            result.append(-(-size // stride))
        elif size + padding < span and (node.op in WEIGHT_PORTS or size + padding + stride <= span):
            raise Misfit(size, span - padding)
        else:
            steps = max(0, (math.ceil if node.get("ceil_mode") else math.floor)((size + padding - span) / stride))
            result.append(steps if node.get("ceil_mode") and steps * stride >= size + pads[axis] else steps + 1)
    return list(node.get("output_shape", result))[-rank:]


@rule(*WEIGHT_PORTS)
def _convolution(node: Node, given: list[Tensor]) -> Tensor:
    (batch, channels, *sizes), (first, second, *kernel) = dims(given[0]), dims(given[WEIGHT_PORTS[node.op]])
    groups, transposed = node.get("group", 1), node.op == "ConvTranspose"
    agree(channels, first if transposed else second * groups)
    return made([batch, second * groups if transposed else first, *_slide(node, sizes, kernel)])


@rule("MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool")
def _pool(node: Node, given: list[Tensor]) -> list[Tensor]:
    shape = dims(given[0])
    return [made([*shape[:2], *_slide(node, shape[2:], node.get("kernel_shape", shape[2:]))])] * 2


@rule("Resize", "Upsample")
def _resize(node: Node, given: list[Tensor]) -> Tensor:
    shape, scales = dims(given[0]), given[min(2, len(given) - 1)].value
    if node.get("keep_aspect_ratio_policy", b"stretch") != b"stretch" or (scales is None and not node.input(3)):
        raise Unknown
    for index, axis in enumerate(node.get("axes", range(len(shape)))):
        shape[axis] = ints(given[3])[index] if scales is None or not scales.size else int(scales[index] * shape[axis])
    return made(shape)


@rule("SpaceToDepth", "DepthToSpace")
def _blocks(node: Node, given: list[Tensor]) -> Tensor:
    (batch, channels, height, width), block = dims(given[0]), node.get("blocksize")
    if node.op == "DepthToSpace":
        return made([batch, channels // block**2, height * block, width * block])
    for size in (height, width):
        if size % block:
            raise Misfit(size, size - size % block, [block])
    return made([batch, channels * block**2, height // block, width // block])


@rule("LSTM", "GRU", "RNN")
def _recurrent(node: Node, given: list[Tensor]) -> list[Tensor]:
    if node.get("layout"):
        raise Unknown
    (steps, batch, features), (directions, _, wanted), hidden = dims(given[0]), dims(given[1]), dims(given[2])[2]
    agree(features, wanted)
    for state in given[5:7]:
        for size, other in zip(state.shape or (), (directions, batch, hidden), strict=False):
            agree(size, other)
    return [made([steps, directions, batch, hidden]), *[made([directions, batch, hidden])] * 2]


@rule("OneHot")
def _one_hot(node: Node, given: list[Tensor]) -> Tensor:
    shape = dims(given[0])
    shape.insert(node.get("axis", -1) % (len(shape) + 1), operand(node, given, 1, "depth")[0])
    return made(shape)
