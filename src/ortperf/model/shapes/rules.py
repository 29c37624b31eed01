"""What a shape rule is, and the rules of the operators that work on single elements or rearrange them.

A rule takes a node and what is known of its inputs. It returns the shape of each output, and its value where that is
small and known. It raises ShapeConflict if the node cannot run, and Unknown if it cannot tell.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ortperf.model.graph import Node, Tensor
from ortperf.model.messages import tensor_value
from ortperf.runtime.arrays import Array
from ortperf.runtime.ports import BY_ONNX_NUMBER

Rule = Callable[[Node, list[Tensor]], Tensor | list[Tensor]]
Computation = Callable[..., object]

RULES: dict[str, Rule] = {}  # By operator. The `rule` decorator fills it.
MOST_VALUES = 1 << 16  # A tensor with more elements is data. Shapes, indices and masks are smaller.

_USUAL_BLOCK_SIZE = 128  # The default of GatherBlockQuantized.

# The NumPy type in which the result of a Cast is followed. Other types lose their values.
_CAST_TYPES: dict[str, type] = {
    "bool": bool,
    "float32": np.float32,
    "float64": float,
    **dict.fromkeys(("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"), np.int64),
}


class Unknown(Exception):
    """A rule needs something that is not known."""


class ShapeConflict(Exception):
    """Two sizes that must agree do not. A multiple of one of the `divisors` may be what the node needs."""

    def __init__(self, one: int, other: int, divisors: Sequence[int] = ()) -> None:
        self.one = int(one)
        self.other = int(other)
        self.divisors = divisors

    def __str__(self) -> str:
        return f"sizes of {self.one} and {self.other} do not fit each other"


class RankConflict(ShapeConflict):
    """A tensor has `one` axes, and the node needs `other`."""

    def __str__(self) -> str:
        return f"a tensor has {self.one} axes, and needs {self.other}"


def rule(*ops: str) -> Callable[[Rule], Rule]:
    """Registers a function as the rule of these operators."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def known_shape(tensor: Tensor) -> list[int]:
    if tensor.shape is None:
        raise Unknown
    return list(tensor.shape)


def known_value(tensor: Tensor) -> Array:
    if tensor.value is None:
        raise Unknown
    return tensor.value


def known_ints(tensor: Tensor) -> list[int]:
    return [int(number) for number in known_value(tensor).reshape(-1).tolist()]


def operand(node: Node, inputs: list[Tensor], position: int, attribute: str, default: object = None) -> Any:
    """The integers that newer opsets give as an input, and older ones as an attribute."""
    return known_ints(inputs[position]) if node.input(position) else node.get(attribute, default)


def require_equal(one: int, other: int) -> None:
    if one != other:
        raise ShapeConflict(one, other)


def shape_of_rank(tensor: Tensor, rank: int) -> list[int]:
    """A graph that squeezes an axis only where it has size 1 can give a tensor the wrong rank."""
    shape = known_shape(tensor)
    if len(shape) != rank:
        raise RankConflict(len(shape), rank)
    return shape


def ceil_divide(size: int, divisor: int) -> int:
    return -(-size // divisor)


def shaped(shape: Sequence[int]) -> Tensor:
    """A tensor whose value is not known."""
    return Tensor(tuple(shape))


def computed(shape: Sequence[int], compute: Computation | None, *sources: Tensor) -> Tensor:
    """A tensor with the value `compute(*sources)`, if it is small and the values of the sources are known."""
    if compute is None or math.prod(shape) > MOST_VALUES or any(source.value is None for source in sources):
        return shaped(shape)
    value = compute(*(source.value for source in sources))
    return Tensor(tuple(shape), np.asarray(value).reshape(shape))


def _reshaped(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return computed(shape, np.asarray, tensor)


def broadcast(*shapes: list[int]) -> list[int]:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, start=len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1:
                require_equal(size, result[axis])
    return result


def _divide(dividend: Array, divisor: Array) -> Array:
    """ONNX rounds a quotient of integers towards zero."""
    quotient: Array = dividend / divisor
    if dividend.dtype.kind != "f":
        quotient = np.trunc(quotient).astype(np.int64)
    return quotient


# None where the value is not followed.
_ELEMENTWISE: dict[str, Computation | None] = {
    "Identity": np.asarray,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Mod": np.mod,
    "Pow": np.float_power,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Min": lambda *values: reduce(np.minimum, values),
    "Max": lambda *values: reduce(np.maximum, values),
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
    "Where": np.where,
    **dict.fromkeys(("Sum", "Mean", "Xor", "PRelu", "BitwiseAnd", "BitwiseOr", "BiasGelu")),
}
_SHAPE_KEEPERS = (
    "Relu", "LeakyRelu", "Elu", "Selu", "Gelu", "FastGelu", "QuickGelu", "Mish", "Softplus", "Sigmoid", "HardSigmoid",
    "HardSwish", "Tanh", "Softmax", "LogSoftmax", "Erf", "Exp", "Log", "Sin", "Cos", "Reciprocal", "Round", "IsNaN",
    "IsInf", "Clip", "Dropout", "Trilu", "LRN", "InstanceNormalization", "GroupNormalization", "LpNormalization",
    "QuantizeLinear", "DequantizeLinear", "CastLike", "ScatterND", "ScatterElements", "RandomNormalLike",
    "RandomUniformLike", "Scaler", "Normalizer", "LabelEncoder", "Imputer", "Swish", "Celu", "Softsign", "BiasAdd",
    "GroupNorm", "MoE", "QMoE", "TensorScatter", "ReverseSequence",
)  # fmt: skip


@rule(*_ELEMENTWISE)
def _elementwise(node: Node, inputs: list[Tensor]) -> Tensor:
    """Arithmetic, comparisons and logic, whose inputs must broadcast together."""
    return computed(broadcast(*map(known_shape, inputs)), _ELEMENTWISE[node.op], *inputs)


@rule(*_SHAPE_KEEPERS)
def _same_shape(node: Node, inputs: list[Tensor]) -> Tensor:
    """Operators whose output has the shape of their first input."""
    return shaped(known_shape(inputs[0]))


@rule("Cast")
def _cast(node: Node, inputs: list[Tensor]) -> Tensor:
    """A change of type. The value is followed into booleans, integers and the wide floats."""
    shape = known_shape(inputs[0])
    target = _CAST_TYPES.get(BY_ONNX_NUMBER.get(node.get("to"), ""))
    if target is None:
        return shaped(shape)
    return computed(shape, lambda value: value.astype(target), inputs[0])


@rule("Shape", "Size")
def _shape_or_size(node: Node, inputs: list[Tensor]) -> Tensor:
    """A shape, or its number of elements, becomes a value."""
    shape = known_shape(inputs[0])
    numbers = shape[node.get("start") : node.get("end")] if node.op == "Shape" else math.prod(shape)
    value = np.array(numbers, np.int64)
    return Tensor(value.shape, value)


@rule("ConstantOfShape")
def _constant_of_shape(node: Node, inputs: list[Tensor]) -> Tensor:
    """A value becomes a shape, which is filled with one number."""
    shape = known_ints(inputs[0])
    fill = node.get("value")
    return computed(shape, lambda: np.full(shape, tensor_value(fill).item() if fill else 0.0))


@rule("Range")
def _range(node: Node, inputs: list[Tensor]) -> Tensor:
    """Evenly spaced numbers. Their count depends on the values of all three inputs."""
    start, limit, step = (known_value(tensor).item() for tensor in inputs)
    count = max(0, math.ceil((limit - start) / step))
    return computed([count], lambda: start + np.arange(count) * step)


@rule("Reshape")
def _reshape(node: Node, inputs: list[Tensor]) -> Tensor:
    """A new shape with as many elements as the old one. In it, 0 copies a size and -1 takes what is left."""
    old_shape = known_shape(inputs[0])
    sizes = operand(node, inputs, 1, "shape")
    if not node.get("allowzero"):
        sizes = [old_shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    count = math.prod(old_shape)
    fixed_count = math.prod(size for size in sizes if size != -1)
    fits = count % fixed_count == 0 if -1 in sizes else count == fixed_count
    if not fits:
        raise ShapeConflict(count, fixed_count, divisors=[size for size in sizes if size > 1])
    return _reshaped(inputs[0], [count // fixed_count if size == -1 else size for size in sizes])


@rule("Flatten")
def _flatten(node: Node, inputs: list[Tensor]) -> Tensor:
    """The axes before `axis` become the rows of a matrix, and the rest its columns."""
    shape = known_shape(inputs[0])
    axis = node.get("axis", 1)
    return _reshaped(inputs[0], [math.prod(shape[:axis]), math.prod(shape[axis:])])


@rule("Unsqueeze")
def _unsqueeze(node: Node, inputs: list[Tensor]) -> Tensor:
    """New axes of size 1, at positions that are counted in the output."""
    shape = known_shape(inputs[0])
    axes = operand(node, inputs, 1, "axes")
    new_rank = len(shape) + len(axes)
    for axis in sorted(axis % new_rank for axis in axes):
        shape.insert(axis, 1)
    return _reshaped(inputs[0], shape)


@rule("Squeeze")
def _squeeze(node: Node, inputs: list[Tensor]) -> Tensor:
    """Removes axes, which must have size 1. If none are named, it removes all that have."""
    shape = known_shape(inputs[0])
    axes = operand(node, inputs, 1, "axes") or [axis for axis, size in enumerate(shape) if size == 1]
    axes = [axis % len(shape) for axis in axes]
    for axis in axes:
        require_equal(shape[axis], 1)
    return _reshaped(inputs[0], [size for axis, size in enumerate(shape) if axis not in axes])


@rule("Transpose")
def _transpose(node: Node, inputs: list[Tensor]) -> Tensor:
    """Reorders the axes, and by default reverses them."""
    shape = known_shape(inputs[0])
    order = node.get("perm") or list(reversed(range(len(shape))))
    return computed([shape[axis] for axis in order], lambda value: value.transpose(order), inputs[0])


@rule("Concat")
def _concat(node: Node, inputs: list[Tensor]) -> Tensor:
    """Joins tensors along one axis. All other axes must agree, except in an empty tensor."""
    shapes = [known_shape(tensor) for tensor in inputs]
    filled_shapes = [shape for shape in shapes if 0 not in shape]
    result = list((filled_shapes or shapes)[0])
    joined_axis = node.get("axis") % len(result)
    for shape in filled_shapes:
        for axis, size in enumerate(shape):
            if axis != joined_axis:
                require_equal(size, result[axis])
    result[joined_axis] = sum(shape[joined_axis] for shape in shapes)
    return computed(result, lambda *values: np.concatenate(values, joined_axis), *inputs)


@rule("Split")
def _split(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """Cuts one axis into parts that must add up to it. By default they are equal, and the last may be smaller."""
    shape = known_shape(inputs[0])
    axis = node.get("axis", 0) % len(shape)
    equal_size = ceil_divide(shape[axis], len(node.outputs))
    equal_parts = [equal_size] * (len(node.outputs) - 1)
    sizes = operand(node, inputs, 1, "split") or [*equal_parts, shape[axis] - sum(equal_parts)]
    require_equal(shape[axis], sum(sizes))

    def part(start: int, size: int) -> Tensor:
        part_shape = [*shape[:axis], size, *shape[axis + 1 :]]
        return computed(part_shape, lambda value: value.take(range(start, start + size), axis), inputs[0])

    return [part(sum(sizes[:index]), size) for index, size in enumerate(sizes)]


@rule("Slice")
def _slice(node: Node, inputs: list[Tensor]) -> Tensor:
    """A range of each axis. As in Python, ends that lie beyond the axis are clipped."""
    shape = known_shape(inputs[0])
    starts = operand(node, inputs, 1, "starts")
    ends = operand(node, inputs, 2, "ends")
    axes = operand(node, inputs, 3, "axes", range(len(starts)))
    steps = operand(node, inputs, 4, "steps", [1] * len(starts))
    slices = [slice(None)] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        slices[axis] = slice(start, end, step)
    new_shape = [len(range(size)[kept]) for size, kept in zip(shape, slices, strict=True)]
    return computed(new_shape, lambda value: value[tuple(slices)], inputs[0])


@rule("Gather", "GatherElements", "GatherBlockQuantized")
def _gather(node: Node, inputs: list[Tensor]) -> Tensor:
    """A look-up along one axis of a table, which must be long enough for the highest index."""
    table_shape = known_shape(inputs[0])
    indices = inputs[1].value
    axis = node.get("axis", node.get("gather_axis", 0)) % len(table_shape)
    if indices is not None and indices.size and indices.max() >= table_shape[axis]:
        raise ShapeConflict(indices.max() + 1, table_shape[axis])
    index_shape = known_shape(inputs[1])
    if node.op == "GatherElements":
        return shaped(index_shape)
    shape = [*table_shape[:axis], *index_shape, *table_shape[axis + 1 :]]
    if node.op == "GatherBlockQuantized":
        # In a table of bytes, several entries may share one. The scales still count the true entries, in blocks.
        most_entries = known_shape(inputs[2])[-1] * node.get("block_size", _USUAL_BLOCK_SIZE)
        unpacked_entries = shape[-1] * 8 // node.get("bits", 4)
        return shaped([*shape[:-1], unpacked_entries if unpacked_entries <= most_entries else shape[-1]])
    return computed(shape, lambda table, rows: table.take(rows, axis), *inputs)


@rule("GatherND")
def _gather_nd(node: Node, inputs: list[Tensor]) -> Tensor:
    """A look-up in which the last axis of the indices addresses several axes of the table."""
    *outer, indexed_axes = known_shape(inputs[1])
    first_kept_axis = node.get("batch_dims", 0) + indexed_axes
    return shaped(outer + known_shape(inputs[0])[first_kept_axis:])


@rule("Expand")
def _expand(node: Node, inputs: list[Tensor]) -> Tensor:
    """Broadcasts a tensor against a shape that is given as a value."""
    shape = broadcast(known_shape(inputs[0]), known_ints(inputs[1]))
    return computed(shape, lambda value: np.broadcast_to(value, shape), inputs[0])


@rule("Tile")
def _tile(node: Node, inputs: list[Tensor]) -> Tensor:
    """Repeats a tensor along each axis."""
    shape = known_shape(inputs[0])
    repeats = known_ints(inputs[1])
    return computed([size * times for size, times in zip(shape, repeats, strict=True)], np.tile, *inputs)


@rule("Pad")
def _pad(node: Node, inputs: list[Tensor]) -> Tensor:
    """Lengthens axes. The pads list all the beginnings, and then all the ends."""
    shape = known_shape(inputs[0])
    pads = operand(node, inputs, 1, "pads")
    axes = operand(node, inputs, 3, "axes", range(len(shape)))
    for index, axis in enumerate(axes):
        shape[axis] += pads[index] + pads[index + len(axes)]
    return shaped(shape)
