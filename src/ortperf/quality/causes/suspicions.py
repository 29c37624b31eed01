"""Asks the rules about quantisation what they make of one segment's values."""

from collections.abc import Iterator

import numpy as np

from ortperf.quality.causes import clipped_range, shared_scale, uneven_channels
from ortperf.quality.causes.evidence import Grid, Rounded, Suspicion
from ortperf.quality.graphs.matching import Segment
from ortperf.quality.graphs.network import Network, integer_attribute
from ortperf.quality.graphs.subject import Values
from ortperf.runtime.arrays import Array


def _concat_parts(base: Network, segment: Segment, given: Values, joined: Array) -> list[Array]:
    node = base.producers[segment.tensor]
    if node.op_type != "Concat" or not all(name in given for name in node.input):
        return []
    axis = integer_attribute(node, "axis")
    owners = np.concatenate(
        [np.full(given[name].shape, index, np.int16) for index, name in enumerate(node.input)], axis
    )
    return [owners == index for index in range(len(node.input))] if owners.shape == joined.shape else []


def _rounded_tensors(
    base: Network, case: Network, segment: Segment, given: Values, reference: Array
) -> Iterator[Rounded]:
    """The segment's result, and what it reads, where the case quantises them."""
    if grid := Grid.stored(case, segment.twin.rounding):
        parts = _concat_parts(base, segment, given, reference)
        node = base.producers[segment.tensor] if parts else segment.main_node
        yield Rounded(segment.tensor, reference, grid, node, False, parts)
    for node in segment.case_nodes:
        if node.op_type not in ("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul"):
            continue
        name = segment.sources.get(node.input[0], "")
        if name in given:
            is_static = node.op_type == "QuantizeLinear"
            grid = Grid.stored(case, tuple(node.input[1:])) if is_static else Grid.dynamic(given[name])
            if grid:
                yield Rounded(name, given[name], grid, segment.main_node, True, [])


def _suspect_rounding(base: Network, seen: Rounded) -> Suspicion | None:
    """Small values get one explanation. The last axis of attention scores counts positions, and not channels."""
    neighbours = [seen.node, *base.readers(seen.tensor)]
    has_channels = all(node.op_type != "Softmax" for node in neighbours)
    return (
        shared_scale.suspect_join(seen)
        or (uneven_channels.suspect_activation(seen) if has_channels else None)
        or shared_scale.suspect_extremes(seen)
    )


def suspicions(
    base: Network, case: Network, segment: Segment, given: Values, reference: Array, error: Array
) -> Iterator[Suspicion]:
    """`reference` is what the base computes from the `given` values, and `error` is what the case adds to that."""
    if found := uneven_channels.suspect_weights(base, case, segment, reference, error):
        yield found
    for seen in _rounded_tensors(base, case, segment, given, reference):
        if seen.values.size and np.isfinite(seen.values).all():
            if found := clipped_range.suspect(seen):
                yield found
            if found := _suspect_rounding(base, seen):
                yield found
