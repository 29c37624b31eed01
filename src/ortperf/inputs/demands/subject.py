"""One input as the value rules see it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ortperf.inputs.demands.flow import Flow, Tensor, Use
from ortperf.inputs.demands.sizes import Dimensions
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
