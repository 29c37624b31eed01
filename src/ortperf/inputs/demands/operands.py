"""Valid values for an input that is an operator's shape, count or axis."""

import math
from collections.abc import Sequence

from ortperf.inputs.demands.flow import Use

_CONSTANT: dict[tuple[str, int], float] = {
    **{("Loop", 0): 16, ("Loop", 1): 1, ("Range", 0): 0, ("Range", 1): 128, ("Range", 2): 1, ("Tile", 1): 2},
    **{("Pad", 1): 1, ("Slice", 1): 0, ("Slice", 4): 1, ("CumSum", 1): 0, ("Trilu", 1): 0, ("OneHot", 1): 16},
    **{("ConstantOfShape", 0): 16, ("SequenceAt", 1): 0, ("Dropout", 1): 0.1, ("Clip", 1): 0, ("Clip", 2): 1},
    **{("NonMaxSuppression", 2): 100, ("NonMaxSuppression", 3): 0.5, ("NonMaxSuppression", 4): 0.25},
}
_AXES = {("Slice", 3), ("Pad", 3), ("Unsqueeze", 1)}


def operand_value(use: Use, count: int, data: tuple[int, ...] | None) -> Sequence[float] | None:
    """`count` values, given the shape of the node's first input. None if the use is no such operand."""
    op, place = use.node.op, (use.node.op, use.port)
    if any(node.op == "Concat" for node in use.path):
        # It is only a part of the operand: a side, where the rest is a picture's.
        return [2 * data[-1]] if place == ("Resize", 3) and data else [1] if place == ("Reshape", 1) else None
    if place in _CONSTANT:
        return [_CONSTANT[place]]
    if place in _AXES or (op.startswith("Reduce") and use.port == 1):
        return list(range(count))
    if not count or use.port == 0:
        return None
    sizes = list(data or ())
    if place == ("TopK", 1):
        return [min(10, sizes[use.node.get("axis", -1) % len(sizes)]) if sizes else 1]
    if place == ("Reshape", 1):
        padded = [1] * (count - len(sizes)) + sizes
        return [*padded[: count - 1], math.prod(padded[count - 1 :]) if data is not None else -1]
    if place == ("Expand", 1):
        return list(([1] * count + sizes)[-count:])
    if place == ("Slice", 2):
        return [max(sizes, default=2**31 - 1)]
    if place == ("Squeeze", 1):
        return [axis for axis, size in enumerate(sizes) if size == 1][:count] or None
    if place == ("Split", 1) and sizes:
        total = sizes[use.node.get("axis", 0) % len(sizes)]
        return [total // count + (index < total % count) for index in range(count)]
    if op in ("Resize", "Upsample") and use.port == len(use.node.inputs) - 1:
        scales = [1] * (count - 2) + [2] * min(2, count)
        return [
            scale * (size if use.port == 3 else 1)
            for scale, size in zip(scales, ([1] * count + sizes)[-count:], strict=True)
        ]
    return None
