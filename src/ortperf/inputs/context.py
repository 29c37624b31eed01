"""One input as the value rules see it."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ortperf.inputs.dimensions import Dimensions
from ortperf.model.graph import Flow, Tensor, Use
from ortperf.runtime.ports import Port

# Where an operator reads indices, and the port of the table that they point into.
_LOOKUPS = {
    (op, 1): 0 for op in ("Gather", "GatherElements", "GatherND", "GatherBlockQuantized", "ArrayFeatureExtractor")
}
_LOOKUPS |= {
    (op, 1): 0
    for op in ("Scatter", "ScatterElements", "ScatterND", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
}
_LOOKUPS |= {
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("EmbedLayerNormalization", 8): 3,
    ("RoiAlign", 2): 0,
}


class Subject(NamedTuple):
    """An input, with what is known of the graph around it."""

    port: Port
    flow: Flow
    uses: list[Use]
    dimensions: Dimensions
    sizes: dict[str, int]
    shapes: dict[str, list[int]]
    known: dict[str, Tensor]

    @property
    def shape(self) -> list[int]:
        return self.shapes[self.port.name]

    @property
    def past(self) -> int:
        return self.sizes.get(self.dimensions.past or "", 0)

    def named(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.port.name.lower()))

    def read_by(self, *places: tuple[str, int]) -> Use | None:
        return next((use for use in self.uses if (use.node.op, use.port) in places), None)

    def shape_of(self, name: str) -> tuple[int, ...] | None:
        found = self.known.get(name, Tensor()).shape
        return self.flow.constant(name).shape if found is None else found

    def tables(self) -> Iterator[tuple[int, Use]]:
        """The number of rows of each table that this input points into."""
        for use in self.uses:
            place = use.node.op, use.port
            table = self.shape_of(use.node.input(_LOOKUPS[place])) if place in _LOOKUPS else None
            if table and use.node.op.endswith("ND"):
                yield (
                    min(
                        table[use.node.get("batch_dims", 0) :][: (self.shape_of(use.node.input(1)) or (1,))[-1]] or (1,)
                    ),
                    use,
                )
            elif table:
                usual = -1 if use.node.op.startswith("Array") else 1 if use.node.op.endswith("Loss") else 0
                yield table[use.node.get("axis", use.node.get("gather_axis", usual)) % len(table)], use
            elif place == ("OneHot", 0) and (depth := self.flow.scalar(use.node.input(1))):
                yield int(depth), use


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
