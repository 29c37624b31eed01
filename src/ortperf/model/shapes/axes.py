"""Follows an input's axes through the operators that add, drop or reorder them."""

from ortperf.model.graph import Graph, Node, Use

# For each axis of a value, the axis of the input that it comes from. None stands for one that was added.
Origins = list[int | None]

_LOSING_OPERATORS = ("Reshape", "Flatten", "GatherND", "Compress", "ReduceMax", "ReduceMin")


def _axes_operand(graph: Graph, node: Node) -> list[int]:
    value = graph.constant(node.input(1)).value
    return node.get("axes", []) if value is None else [int(axis) for axis in value.reshape(-1)]


def _after(graph: Graph, node: Node, origins: Origins) -> Origins | None:
    rank = len(origins)
    if node.op == "Transpose":
        order = node.get("perm") or list(reversed(range(rank)))
        return [origins[axis] for axis in order] if sorted(order) == list(range(rank)) else None
    if node.op in ("Unsqueeze", "Squeeze"):
        axes = _axes_operand(graph, node)
        if not axes:
            return None
        if node.op == "Squeeze":
            return [origin for axis, origin in enumerate(origins) if axis not in axes and axis - rank not in axes]
        result = list(origins)
        for axis in sorted(axis % (rank + len(axes)) for axis in axes):
            result.insert(axis, None)
        return result
    if node.op == "Gather" and graph.constant(node.input(1)).shape == ():  # A single index drops its axis.
        return [origin for axis, origin in enumerate(origins) if node.get("axis", 0) not in (axis, axis - rank)]
    return None if node.op in _LOSING_OPERATORS else origins


def axis_origins(graph: Graph, use: Use, rank: int) -> Origins | None:
    """Of the value that a node reads, for an input of this rank. None if they cannot be followed that far."""
    origins: Origins = list(range(rank))
    for node in use.path:
        followed = _after(graph, node, origins)
        if followed is None:
            return None
        origins = followed
    return origins
