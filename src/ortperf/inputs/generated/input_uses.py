"""What the graph shows of one input: who reads it, the tables that it points into and the operands that it supplies."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ortperf.inputs.generated.dimensions import Dimensions
from ortperf.model.graph import Graph, Place, Tensor, Use
from ortperf.runtime.arrays import Array
from ortperf.runtime.ports import Port, is_float, is_integer

# Where an operator reads indices, and which of its inputs is the table that they point into.
_TABLE_INPUTS: dict[Place, int] = {
    ("Gather", 1): 0,
    ("GatherElements", 1): 0,
    ("GatherND", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("ArrayFeatureExtractor", 1): 0,
    ("Scatter", 1): 0,
    ("ScatterElements", 1): 0,
    ("ScatterND", 1): 0,
    ("NegativeLogLikelihoodLoss", 1): 0,
    ("SoftmaxCrossEntropyLoss", 1): 0,
    ("EmbedLayerNormalization", 0): 2,  # Tokens.
    ("EmbedLayerNormalization", 1): 4,  # Segments.
    ("EmbedLayerNormalization", 8): 3,  # Positions.
    ("RoiAlign", 2): 0,
}
# The axis of the table that is indexed, where it is not the first and no attribute names it.
_INDEXED_AXES = {"ArrayFeatureExtractor": -1, "NegativeLogLikelihoodLoss": 1, "SoftmaxCrossEntropyLoss": 1}

# Operands for which one value is valid on any data, and has the node do some real work.
_USUAL_OPERANDS: dict[Place, float] = {
    ("Loop", 0): 16,  # Trip count.
    ("Loop", 1): 1,  # Condition.
    ("Range", 0): 0,  # Start.
    ("Range", 1): 128,  # Limit.
    ("Range", 2): 1,  # Step.
    ("Tile", 1): 2,  # Repeats.
    ("Pad", 1): 1,  # Pads.
    ("Slice", 1): 0,  # Starts.
    ("Slice", 4): 1,  # Steps.
    ("CumSum", 1): 0,  # Axis.
    ("Trilu", 1): 0,  # Diagonal.
    ("OneHot", 1): 16,  # Depth.
    ("ConstantOfShape", 0): 16,  # Shape.
    ("SequenceAt", 1): 0,  # Position.
    ("Dropout", 1): 0.1,  # Ratio.
    ("Clip", 1): 0,  # Minimum.
    ("Clip", 2): 1,  # Maximum.
    ("NonMaxSuppression", 2): 100,  # Boxes for each class.
    ("NonMaxSuppression", 3): 0.5,  # Overlap threshold.
    ("NonMaxSuppression", 4): 0.25,  # Score threshold.
}
_AXES_OPERANDS = (("Slice", 3), ("Pad", 3), ("Unsqueeze", 1))
_RESIZE_SIZES = ("Resize", 3)
_USUAL_UPSCALE = 2
_USUAL_TOP_K = 10
_END_OF_ANY_AXIS = 2**31 - 1  # The largest end that both integer types can hold.


class Table(NamedTuple):
    """A tensor that an input's values point into."""

    rows: int
    use: Use


class InputContext(NamedTuple):
    """An input, with what is known of the graph around it."""

    port: Port
    graph: Graph
    uses: list[Use]
    dimensions: Dimensions
    sizes: dict[str, int]  # Of every free dimension.
    shapes: dict[str, list[int]]  # Of every input.
    known: dict[str, Tensor]  # What dry runs have found.

    @property
    def shape(self) -> list[int]:
        return self.shapes[self.port.name]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def element_count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return is_float(self.port.dtype)

    @property
    def is_integer(self) -> bool:
        return is_integer(self.port.dtype)

    @property
    def cache_length(self) -> int:
        """0 in a model that has no cache."""
        return self.dimensions.cache_length(self.sizes)

    def is_named(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.port.name.lower()))

    def uses_through(self, ops: Collection[str]) -> list[Use]:
        """The input's uses, also those behind these operators."""
        return self.graph.uses(self.port.name, through=ops)

    def use_at(self, *places: Place) -> Use | None:
        """The nearest use at one of these places."""
        return next((use for use in self.uses if use.place in places), None)

    def shape_of(self, name: str) -> tuple[int, ...] | None:
        """The shape of any value in the graph, if it is known."""
        shape = self.known.get(name, Tensor()).shape
        return self.graph.constant(name).shape if shape is None else shape

    def value_of(self, name: str) -> Array | None:
        """The content of any value in the graph, if it is known."""
        value = self.known.get(name, Tensor()).value
        return self.graph.constant(name).value if value is None else value

    def tables(self) -> Iterator[Table]:
        """The tables of known size that this input points into. The classes of a OneHot count as one."""
        for use in self.uses:
            if use.place in _TABLE_INPUTS:
                if shape := self.shape_of(use.node.input(_TABLE_INPUTS[use.place])):
                    yield Table(self._indexed_size(use, shape), use)
            elif use.place == ("OneHot", 0) and (depth := self.graph.scalar(use.node.input(1))):
                yield Table(int(depth), use)

    def _indexed_size(self, use: Use, table_shape: tuple[int, ...]) -> int:
        """The size of the axis that is indexed, or of the shortest if there are several."""
        node = use.node
        if node.op in ("GatherND", "ScatterND"):
            index_shape = self.shape_of(node.input(1))
            axis_count = index_shape[-1] if index_shape else 1
            unbatched_shape = table_shape[node.get("batch_dims", 0) :]
            return min(unbatched_shape[:axis_count], default=1)
        axis: int = node.get("axis", node.get("gather_axis", _INDEXED_AXES.get(node.op, 0)))
        return table_shape[axis % len(table_shape)]

    def operand_values(self, use: Use) -> Sequence[float] | None:
        """Valid values for this input as a shape, axes or a like operand. None if the use is no such operand."""
        data_shape = self.shape_of(use.node.input(0))
        if use.passes_any("Concat"):
            return _part_of_operand(use, data_shape)
        if use.place in _USUAL_OPERANDS:
            return [_USUAL_OPERANDS[use.place]]
        if use.place in _AXES_OPERANDS or (use.node.op.startswith("Reduce") and use.position == 1):
            return list(range(self.element_count))
        if not self.element_count or use.position == 0:
            return None
        if use.place == ("Reshape", 1):
            return _reshape_target(data_shape, self.element_count)
        return _operand_for_data(use, self.element_count, list(data_shape or ()))


def _part_of_operand(use: Use, data_shape: tuple[int, ...] | None) -> list[int] | None:
    """For an input that is joined with other values into a shape, such as an image's side after its batch."""
    if use.place == _RESIZE_SIZES and data_shape:
        return [_USUAL_UPSCALE * data_shape[-1]]
    return [1] if use.place == ("Reshape", 1) else None


def _padded(shape: Sequence[int], rank: int) -> list[int]:
    """The shape with leading ones, so that it has at least this rank."""
    return [1] * (rank - len(shape)) + list(shape)


def _reshape_target(data_shape: tuple[int, ...] | None, rank: int) -> list[int]:
    """A shape of this rank that holds the data: its leading sizes, and all the rest in the last axis."""
    shape = _padded(data_shape or (), rank)
    rest = -1 if data_shape is None else math.prod(shape[rank - 1 :])
    return [*shape[: rank - 1], rest]


def _operand_for_data(use: Use, count: int, data_shape: list[int]) -> list[int] | None:
    """`count` values for an operand that must suit the node's data. `data_shape` is empty if it is not known."""
    node = use.node
    last_sizes = _padded(data_shape, count)[-count:]
    if use.place == ("TopK", 1):
        length = data_shape[node.get("axis", -1) % len(data_shape)] if data_shape else 1
        return [min(_USUAL_TOP_K, length)]
    if use.place == ("Expand", 1):
        return last_sizes
    if use.place == ("Slice", 2):
        return [max(data_shape, default=_END_OF_ANY_AXIS)]
    if use.place == ("Squeeze", 1):
        return [axis for axis, size in enumerate(data_shape) if size == 1][:count] or None
    if use.place == ("Split", 1) and data_shape:
        part, remainder = divmod(data_shape[node.get("axis", 0) % len(data_shape)], count)
        return [part + 1 if index < remainder else part for index in range(count)]
    if node.op in ("Resize", "Upsample") and use.position == len(node.inputs) - 1:
        scales = _padded([_USUAL_UPSCALE, _USUAL_UPSCALE], count)[-count:]  # Only the height and the width grow.
        if use.position == _RESIZE_SIZES[1]:
            return [scale * size for scale, size in zip(scales, last_sizes, strict=True)]
        return scales
    return None
