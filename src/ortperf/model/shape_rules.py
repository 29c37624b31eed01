"""How each operator makes its output's shape from its inputs, and its value where that is small and known."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ortperf.model.graph import Node, Tensor
from ortperf.model.messages import tensor_value

MOST_VALUES = 1 << 16
Rule = Callable[[Node, list[Tensor]], Tensor | list[Tensor]]
RULES: dict[str, Rule] = {}


class Unknown(Exception):
    """A rule needs something that is not known."""


class Misfit(Exception):
    """Two sizes that must agree do not."""

    def __init__(self, one: int, other: int, divisors: Sequence[int] = ()) -> None:
        self.one, self.other, self.divisors = int(one), int(other), divisors


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def dims(tensor: Tensor) -> list[int]:
    if tensor.shape is None:
        raise Unknown
    return list(tensor.shape)


def ints(tensor: Tensor) -> list[int]:
    if tensor.value is None:
        raise Unknown
    return [int(each) for each in tensor.value.reshape(-1).tolist()]


def operand(node: Node, given: list[Tensor], port: int, attribute: str, default: Any = None) -> Any:
    """Operands that were attributes in older opsets."""
    return ints(given[port]) if node.input(port) else node.get(attribute, default)


def agree(one: int, other: int) -> None:
    if one != other:
        raise Misfit(one, other)


def made(shape: Sequence[int], compute: Callable[..., Any] | None = None, *sources: Tensor) -> Tensor:
    if compute is None or math.prod(shape) > MOST_VALUES or any(each.value is None for each in sources):
        return Tensor(tuple(shape))
    return Tensor(tuple(shape), np.asarray(compute(*(each.value for each in sources))).reshape(shape))


def broadcast(*shapes: list[int]) -> list[int]:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1:
                agree(size, size if result[axis] == 1 else result[axis])
                result[axis] = size
    return result


_ELEMENTWISE: dict[str, Callable[..., Any] | None] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Mod": np.mod, "Pow": np.float_power, "Where": np.where},
    **{"Equal": np.equal, "Less": np.less, "Greater": np.greater, "Neg": np.negative, "Abs": np.abs, "Sqrt": np.sqrt},
    **{"LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal, "Floor": np.floor, "Ceil": np.ceil},
    **{"And": np.logical_and, "Or": np.logical_or, "Not": np.logical_not, "Identity": np.asarray, "Sign": np.sign},
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else np.trunc(a / b).astype(np.int64),
    "Min": lambda *values: reduce(np.minimum, values),
    "Max": lambda *values: reduce(np.maximum, values),
    **dict.fromkeys(("Sum", "Mean", "Xor", "PRelu", "BitwiseAnd", "BitwiseOr", "BiasGelu")),
}


@rule(*_ELEMENTWISE)
def _elementwise(node: Node, given: list[Tensor]) -> Tensor:
    return made(broadcast(*map(dims, given)), _ELEMENTWISE[node.op], *given)


@rule(
    *("Relu", "Sigmoid", "Tanh", "Erf", "Exp", "Log", "Sin", "Cos", "Softmax", "LogSoftmax", "Gelu", "FastGelu", "Elu")
)
@rule(*("LeakyRelu", "HardSigmoid", "HardSwish", "Softplus", "Selu", "Mish", "Reciprocal", "Round", "IsNaN", "IsInf"))
@rule(*("Clip", "Dropout", "Trilu", "LRN", "InstanceNormalization", "GroupNormalization", "LpNormalization", "Scaler"))
@rule(*("QuantizeLinear", "DequantizeLinear", "ScatterND", "ScatterElements", "RandomNormalLike", "RandomUniformLike"))
@rule("CastLike", "Normalizer", "LabelEncoder", "Imputer", "QuickGelu")
def _same_shape(node: Node, given: list[Tensor]) -> Tensor:
    return Tensor(tuple(dims(given[0])))


@rule("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", "BatchNormalization")
def _normalisation(node: Node, given: list[Tensor]) -> Tensor:
    shape = dims(given[0])
    broadcast(shape[1:2] if node.op == "BatchNormalization" else shape, dims(given[1]))
    return made(shape)


@rule("DynamicQuantizeLinear")
def _dynamic_quantise(node: Node, given: list[Tensor]) -> list[Tensor]:
    return [made(dims(given[0])), made(()), made(())]


@rule("Cast")
def _cast(node: Node, given: list[Tensor]) -> Tensor:
    target = {9: bool, **dict.fromkeys((2, 3, 4, 5, 6, 7, 12, 13), np.int64), 1: np.float32, 11: float}.get(
        node.get("to")
    )
    return made(dims(given[0]), target and (lambda value: value.astype(target)), given[0])


@rule("CumSum")
def _cumulative(node: Node, given: list[Tensor]) -> Tensor:
    plain = not node.get("exclusive") and not node.get("reverse")
    return made(dims(given[0]), (lambda value, axis: value.cumsum(axis.item())) if plain else None, *given)


@rule("Shape", "Size")
def _shape(node: Node, given: list[Tensor]) -> Tensor:
    sizes = dims(given[0])
    value = np.array(sizes[node.get("start") : node.get("end")] if node.op == "Shape" else math.prod(sizes), np.int64)
    return Tensor(value.shape, value)


@rule("ConstantOfShape")
def _filled(node: Node, given: list[Tensor]) -> Tensor:
    shape = ints(given[0])
    return made(shape, lambda: np.full(shape, tensor_value(node.get("value")).item() if node.get("value") else 0.0))


@rule("Range")
def _range(node: Node, given: list[Tensor]) -> Tensor:
    if any(each.value is None for each in given):
        raise Unknown
    start, limit, step = (np.asarray(each.value).item() for each in given)
    count = max(0, math.ceil((limit - start) / step))
    return made([count], lambda: start + np.arange(count) * step)


@rule("Reshape")
def _reshape(node: Node, given: list[Tensor]) -> Tensor:
    old, asked = dims(given[0]), operand(node, given, 1, "shape")
    new = [old[axis] if size == 0 and not node.get("allowzero") else size for axis, size in enumerate(asked)]
    total, known = math.prod(old), math.prod(size for size in new if size != -1)
    if total % known if -1 in new else total != known:
        raise Misfit(total, known, [size for size in new if size > 1])
    return made([total // known if size == -1 else size for size in new], np.asarray, given[0])


@rule("Flatten")
def _flatten(node: Node, given: list[Tensor]) -> Tensor:
    shape, axis = dims(given[0]), node.get("axis", 1)
    return made([math.prod(shape[:axis]), math.prod(shape[axis:])], np.asarray, given[0])


@rule("Unsqueeze")
def _unsqueeze(node: Node, given: list[Tensor]) -> Tensor:
    shape, axes = dims(given[0]), operand(node, given, 1, "axes")
    for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return made(shape, np.asarray, given[0])


@rule("Squeeze")
def _squeeze(node: Node, given: list[Tensor]) -> Tensor:
    shape = dims(given[0])
    axes = [
        axis % len(shape)
        for axis in operand(node, given, 1, "axes") or [at for at, size in enumerate(shape) if size == 1]
    ]
    for axis in axes:
        agree(shape[axis], 1)
    return made([size for axis, size in enumerate(shape) if axis not in axes], np.asarray, given[0])


@rule("Transpose")
def _transpose(node: Node, given: list[Tensor]) -> Tensor:
    shape = dims(given[0])
    order = node.get("perm") or list(range(len(shape)))[::-1]
    return made([shape[axis] for axis in order], lambda value: value.transpose(order), given[0])


@rule("Concat")
def _concat(node: Node, given: list[Tensor]) -> Tensor:
    shapes = [dims(each) for each in given]
    first = next((shape for shape in shapes if 0 not in shape), shapes[0])
    joined = node.get("axis") % len(first)
    for shape in shapes:
        for axis, size in enumerate(shape if 0 not in shape else ()):
            agree(size, size if axis == joined else first[axis])
    shape = [*first[:joined], sum(shape[joined] for shape in shapes), *first[joined + 1 :]]
    return made(shape, lambda *values: np.concatenate(values, joined), *given)


@rule("Split")
def _split(node: Node, given: list[Tensor]) -> list[Tensor]:
    shape, count = dims(given[0]), len(node.outputs)
    axis = node.get("axis", 0) % len(shape)
    step = -(-shape[axis] // count)
    sizes = operand(node, given, 1, "split") or [step] * (count - 1) + [shape[axis] - step * (count - 1)]
    agree(shape[axis], sum(sizes))

    def part(start: int, size: int) -> Tensor:
        return made(
            [*shape[:axis], size, *shape[axis + 1 :]],
            lambda value: value.take(range(start, start + size), axis),
            given[0],
        )

    return [part(sum(sizes[:index]), size) for index, size in enumerate(sizes)]


@rule("Slice")
def _slice(node: Node, given: list[Tensor]) -> Tensor:
    shape, starts, ends = dims(given[0]), operand(node, given, 1, "starts"), operand(node, given, 2, "ends")
    axes, steps = (
        operand(node, given, 3, "axes", range(len(starts))),
        operand(node, given, 4, "steps", [1] * len(starts)),
    )
    cuts = [slice(None)] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        cuts[axis] = slice(start, end, step)
    return made(
        [len(range(size)[cut]) for size, cut in zip(shape, cuts, strict=True)],
        lambda value: value[tuple(cuts)],
        given[0],
    )


@rule("Gather", "GatherElements")
def _gather(node: Node, given: list[Tensor]) -> Tensor:
    shape, index = dims(given[0]), given[1].value
    axis = node.get("axis", 0) % len(shape)
    if index is not None and index.size and index.max() >= shape[axis]:
        raise Misfit(index.max() + 1, shape[axis])
    if node.op == "GatherElements":
        return made(dims(given[1]))
    return made([*shape[:axis], *dims(given[1]), *shape[axis + 1 :]], lambda value, at: value.take(at, axis), *given)


@rule("GatherND")
def _gather_nd(node: Node, given: list[Tensor]) -> Tensor:
    *outer, depth = dims(given[1])
    return made(outer + dims(given[0])[node.get("batch_dims", 0) + depth :])


@rule("Expand")
def _expand(node: Node, given: list[Tensor]) -> Tensor:
    shape = broadcast(dims(given[0]), ints(given[1]))
    return made(shape, lambda value: np.broadcast_to(value, shape), given[0])


@rule("Tile")
def _tile(node: Node, given: list[Tensor]) -> Tensor:
    return made([size * times for size, times in zip(dims(given[0]), ints(given[1]), strict=True)], np.tile, *given)


@rule("Pad")
def _pad(node: Node, given: list[Tensor]) -> Tensor:
    shape, pads = dims(given[0]), operand(node, given, 1, "pads")
    axes = operand(node, given, 3, "axes", range(len(shape)))
    for index, axis in enumerate(axes):
        shape[axis] += pads[index] + pads[index + len(axes)]
    return made(shape)


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceSum": np.sum,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
}


@rule(*_REDUCTIONS, "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp", "ArgMax", "ArgMin")
def _reduce(node: Node, given: list[Tensor]) -> Tensor:
    shape, function = dims(given[0]), _REDUCTIONS.get(node.op)
    asked = [node.get("axis", 0)] if node.op.startswith("Arg") else operand(node, given, 1, "axes")
    axes = tuple(axis % len(shape) for axis in asked or ([] if node.get("noop_with_empty_axes") else range(len(shape))))
    kept = [
        1 if axis in axes else size for axis, size in enumerate(shape) if node.get("keepdims", 1) or axis not in axes
    ]
    return made(kept, function and (lambda value: function(value, axes)), given[0])


@rule("TopK")
def _top(node: Node, given: list[Tensor]) -> list[Tensor]:
    shape, axis, count = dims(given[0]), node.get("axis", -1), node.get("k") or ints(given[1])[0]
    if count > shape[axis]:
        raise Misfit(shape[axis], count)
    shape[axis] = count
    return [made(shape), made(shape)]
