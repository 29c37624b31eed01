"""The shape rules of layers: products, convolutions, pooling, resizing, recurrence, normalisation and reductions."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ortperf.model.graph import Node, Tensor
from ortperf.model.shapes.rules import (
    ShapeConflict,
    Unknown,
    broadcast,
    ceil_divide,
    computed,
    known_ints,
    known_shape,
    operand,
    require_equal,
    rule,
    shape_of_rank,
    shaped,
)

# Each convolution, and which of its inputs holds the weights.
CONVOLUTION_WEIGHTS = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "QLinearConv": 3, "ConvTranspose": 1}
RECURRENT_LAYERS = ("LSTM", "GRU", "RNN")

# The reductions whose values are followed, since graphs compute shapes and lengths with them.
_REDUCTIONS: dict[str, Callable[..., object]] = {
    "ReduceSum": np.sum,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
}


@rule("MatMul", "MatMulInteger", "QLinearMatMul", "FusedMatMul", "DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def _matmul(node: Node, inputs: list[Tensor]) -> Tensor:
    """A product whose inner sizes must agree. The leading axes broadcast, and either side may be a vector."""
    left = known_shape(inputs[0])
    right = known_shape(inputs[3 if node.op == "QLinearMatMul" else 1])
    if node.get("transBatchA") or node.get("transBatchB"):
        raise Unknown
    for shape, attribute in ((left, "transA"), (right, "transB")):
        if node.get(attribute):
            shape[-2:] = reversed(shape[-2:])
    right_is_matrix = len(right) > 1
    require_equal(left[-1], right[-2] if right_is_matrix else right[0])
    rows = left[-2:-1]
    columns = right[-1:] if right_is_matrix else []
    return shaped(broadcast(left[:-2], right[:-2]) + rows + columns)


@rule("MatMulNBits", "MatMulBnb4")
def _packed_matmul(node: Node, inputs: list[Tensor]) -> Tensor:
    """A product with packed weights, whose true shape is in the attributes K and N."""
    *outer, inner = known_shape(inputs[0])
    require_equal(inner, node.get("K"))
    return shaped([*outer, node.get("N")])


@rule("Gemm", "FusedGemm")
def _gemm(node: Node, inputs: list[Tensor]) -> Tensor:
    """A product of two matrices, either of which may be transposed first."""
    left = known_shape(inputs[0])
    right = known_shape(inputs[1])
    if node.get("transA"):
        left.reverse()
    if node.get("transB"):
        right.reverse()
    require_equal(left[1], right[0])
    return shaped([left[0], right[1]])


@rule("Einsum")
def _einsum(node: Node, inputs: list[Tensor]) -> Tensor:
    """Axes with one letter must agree, or be 1. Those that '...' stands for broadcast."""
    terms, arrow, result = node.get("equation").decode().replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    unlettered: list[int] = []
    for term, tensor in zip(terms.split(","), inputs, strict=True):
        shape = known_shape(tensor)
        before, _, after = term.partition("...")
        after_start = len(shape) - len(after)
        unlettered = broadcast(unlettered, shape[len(before) : after_start])
        for letter, size in zip(before + after, shape[: len(before)] + shape[after_start:], strict=True):
            (sizes[letter],) = broadcast([sizes.get(letter, 1)], [size])
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in sizes if terms.count(letter) == 1))
    before, dots, after = result.partition("...")
    leading = [sizes[letter] for letter in before]
    trailing = [sizes[letter] for letter in after]
    return shaped(leading + (unlettered if dots else []) + trailing)


@rule("LinearClassifier", "LinearRegressor", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
def _classical_model(node: Node, inputs: list[Tensor]) -> Tensor:
    """Linear models and trees, which need a certain number of features. Their outputs are not followed."""
    features = known_shape(inputs[0])[-1]
    if coefficients := node.get("coefficients"):
        targets = len(node.get("intercepts", [])) or 1
        require_equal(features, len(coefficients) // targets)
    else:
        needed = max(node.get("nodes_featureids") or [0]) + 1
        if features < needed:
            raise ShapeConflict(features, needed)
    raise Unknown


class _Window(NamedTuple):
    """How a kernel slides along one axis."""

    span: int  # The kernel's size with the gaps of its dilation.
    stride: int
    start_padding: int
    padding: int  # At both ends together.


def _window_positions(node: Node, size: int, window: _Window) -> int:
    """How many places a kernel takes along an axis of this size."""
    room = size + window.padding - window.span
    # A pooling window may overhang the data by less than a stride, and a convolution's may not.
    if room < 0 and (node.op in CONVOLUTION_WEIGHTS or room + window.stride <= 0):
        raise ShapeConflict(size, window.span - window.padding)
    if not node.get("ceil_mode"):
        return max(0, math.floor(room / window.stride)) + 1
    steps = max(0, math.ceil(room / window.stride))
    last_starts_in_padding = steps * window.stride >= size + window.start_padding
    return steps if last_starts_in_padding else steps + 1


def _spatial_output(node: Node, sizes: list[int], kernel: list[int]) -> list[int]:
    """The spatial sizes that a convolution or a pooling makes of these."""
    rank = len(sizes)
    strides = node.get("strides", [1] * rank)
    dilations = node.get("dilations", [1] * rank)
    pads = node.get("pads", [0] * 2 * rank)
    output_padding = node.get("output_padding", [0] * rank)
    pads_to_same_size = node.get("auto_pad", b"").startswith(b"SAME")
    is_transposed = node.op == "ConvTranspose"
    result = []
    for axis, size in enumerate(sizes):
        window = _Window(
            span=dilations[axis] * (kernel[axis] - 1) + 1,
            stride=strides[axis],
            start_padding=pads[axis],
            padding=pads[axis] + pads[axis + rank],
        )
        if pads_to_same_size:
            result.append(size * window.stride if is_transposed else ceil_divide(size, window.stride))
        elif is_transposed:
            result.append((size - 1) * window.stride + window.span - window.padding + output_padding[axis])
        else:
            result.append(_window_positions(node, size, window))
    return list(node.get("output_shape", result))[-rank:]


@rule(*CONVOLUTION_WEIGHTS)
def _convolution(node: Node, inputs: list[Tensor]) -> Tensor:
    """The channels must be those of the weights, and the data at least as large as the kernel."""
    batch, channels, *sizes = known_shape(inputs[0])
    weights = known_shape(inputs[CONVOLUTION_WEIGHTS[node.op]])
    groups = node.get("group", 1)
    if node.op == "ConvTranspose":
        channels_in = weights[0]
        channels_out = weights[1] * groups
    else:
        channels_in = weights[1] * groups
        channels_out = weights[0]
    require_equal(channels, channels_in)
    return shaped([batch, channels_out, *_spatial_output(node, sizes, kernel=weights[2:])])


@rule("MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool")
def _pooling(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """A window over the spatial axes, or over all of them at once. MaxPool's indices have the same shape."""
    shape = known_shape(inputs[0])
    sizes = shape[2:]
    pooled = shaped(shape[:2] + _spatial_output(node, sizes, kernel=node.get("kernel_shape", sizes)))
    return [pooled, pooled]


def window_overhangs(node: Node, shape: Sequence[int]) -> bool:
    """Whether a pooling's window is larger than its data. That runs, but no model is made for it."""
    kernel = node.get("kernel_shape", []) if node.op.endswith("Pool") else []
    pads = node.get("pads", [0] * 2 * len(kernel))
    padded = [size + start + end for size, start, end in zip(shape[2:], pads, pads[len(kernel) :], strict=False)]
    return any(size < span for size, span in zip(padded, kernel, strict=False))


@rule("Resize", "Upsample")
def _resize(node: Node, inputs: list[Tensor]) -> Tensor:
    """New sizes, given as scales or directly. A resize that keeps the aspect ratio is not followed."""
    shape = known_shape(inputs[0])
    scales = inputs[min(2, len(inputs) - 1)].value  # The third input, or the second in older opsets.
    keeps_aspect_ratio = node.get("keep_aspect_ratio_policy", b"stretch") != b"stretch"
    if keeps_aspect_ratio or (scales is None and not node.input(3)):
        raise Unknown
    for index, axis in enumerate(node.get("axes", range(len(shape)))):
        if scales is not None and scales.size:
            shape[axis] = int(scales[index] * shape[axis])
        else:
            shape[axis] = known_ints(inputs[3])[index]
    return shaped(shape)


@rule("SpaceToDepth")
def _space_to_depth(node: Node, inputs: list[Tensor]) -> Tensor:
    """Square blocks of pixels become channels, so both sides must be multiples of the block."""
    batch, channels, height, width = known_shape(inputs[0])
    block = node.get("blocksize")
    for side in (height, width):
        if side % block:
            raise ShapeConflict(side, side - side % block, divisors=[block])
    return shaped([batch, channels * block**2, height // block, width // block])


@rule("DepthToSpace")
def _depth_to_space(node: Node, inputs: list[Tensor]) -> Tensor:
    """Channels become square blocks of pixels."""
    batch, channels, height, width = known_shape(inputs[0])
    block = node.get("blocksize")
    return shaped([batch, channels // block**2, height * block, width * block])


@rule(*RECURRENT_LAYERS)
def _recurrent_layer(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """The features must be those of the weights, and the initial states must suit the batch. Time comes first."""
    if node.get("layout"):
        raise Unknown
    steps, batch, features = shape_of_rank(inputs[0], 3)
    directions, _, weight_features = known_shape(inputs[1])
    hidden = known_shape(inputs[2])[2]
    require_equal(features, weight_features)
    state_shape = [directions, batch, hidden]
    for initial_state in inputs[5:7]:
        for size, needed in zip(initial_state.shape or (), state_shape, strict=False):
            require_equal(size, needed)
    return [shaped([steps, *state_shape]), shaped(state_shape), shaped(state_shape)]


@rule("OneHot")
def _one_hot(node: Node, inputs: list[Tensor]) -> Tensor:
    """A new axis with a place for each class."""
    shape = known_shape(inputs[0])
    axis = node.get("axis", -1) % (len(shape) + 1)
    shape.insert(axis, operand(node, inputs, 1, "depth")[0])
    return shaped(shape)


@rule("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", "BatchNormalization")
def _normalisation(node: Node, inputs: list[Tensor]) -> Tensor:
    """Keeps the shape. The scale must suit the last axes, or the channels in a BatchNormalization."""
    shape = known_shape(inputs[0])
    scaled_sizes = shape[1:2] if node.op == "BatchNormalization" else shape
    broadcast(scaled_sizes, known_shape(inputs[1]))  # Raises if they conflict.
    return shaped(shape)


@rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_normalisation(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """Adds two tensors and normalises the sum. The last output is the sum itself."""
    shape = broadcast(known_shape(inputs[0]), known_shape(inputs[1]))
    require_equal(shape[-1], known_shape(inputs[2])[-1])
    statistics = shaped([*shape[:-1], 1])
    return [shaped(shape), statistics, statistics, shaped(shape)]


@rule("EmbedLayerNormalization", "QEmbedLayerNormalization")
def _embedding_normalisation(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """Adds the embeddings of tokens, segments and positions. The second output has the length of each sequence."""
    batch, length = known_shape(inputs[0])
    for position in (1, 7):  # The segments and the mask.
        if node.input(position):
            require_equal(known_shape(inputs[position])[1], length)
    most_positions, width = known_shape(inputs[3])
    if length > most_positions:
        raise ShapeConflict(length, most_positions)
    return [shaped([batch, length, width]), shaped([batch]), shaped([batch, length, width])]


@rule("DynamicQuantizeLinear")
def _dynamic_quantisation(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """Keeps the shape, and adds two scalars: the scale and the zero point."""
    return [shaped(known_shape(inputs[0])), shaped(()), shaped(())]


@rule(*_REDUCTIONS, "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp", "ArgMax", "ArgMin")
def _reduction(node: Node, inputs: list[Tensor]) -> Tensor:
    """Collapses some axes, by default all of them, and either drops them or leaves them with size 1."""
    shape = known_shape(inputs[0])
    named_axes = [node.get("axis", 0)] if node.op.startswith("Arg") else operand(node, inputs, 1, "axes")
    default_axes = [] if node.get("noop_with_empty_axes") else range(len(shape))
    axes = tuple(axis % len(shape) for axis in named_axes or default_axes)
    if node.get("keepdims", 1):
        new_shape = [1 if axis in axes else size for axis, size in enumerate(shape)]
    else:
        new_shape = [size for axis, size in enumerate(shape) if axis not in axes]
    if node.op not in _REDUCTIONS:
        return shaped(new_shape)
    return computed(new_shape, lambda value: _REDUCTIONS[node.op](value, axes), inputs[0])


@rule("CumSum")
def _cumulative_sum(node: Node, inputs: list[Tensor]) -> Tensor:
    """Keeps the shape. The plain form is followed, since graphs make positions from a mask with it."""
    shape = known_shape(inputs[0])
    if node.get("exclusive") or node.get("reverse"):
        return shaped(shape)
    return computed(shape, lambda value, axis: value.cumsum(axis.item()), *inputs)


@rule("TopK")
def _top_k(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """The k best along an axis that must be at least that long, and their indices."""
    shape = known_shape(inputs[0])
    axis = node.get("axis", -1)
    count = node.get("k") or known_ints(inputs[1])[0]
    if count > shape[axis]:
        raise ShapeConflict(shape[axis], count)
    shape[axis] = count
    return [shaped(shape), shaped(shape)]
