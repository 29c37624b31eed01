"""The outputs that a Concat makes of several parts, whose values may differ much in size."""

import math
from collections.abc import Mapping

from ortperf.model.graph import Graph, Node, Tensor
from ortperf.schema.plan import JoinedOutput

_KEEPING_ORDER = (
    "Identity",
    "Cast",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "QuantizeLinear",
    "DequantizeLinear",
)
_MOST_PASSED = 20


def _last_concat(graph: Graph, output: str) -> Node | None:
    node = graph.producers.get(output)
    for _ in range(_MOST_PASSED):
        if node is None or node.op not in _KEEPING_ORDER:
            break
        node = graph.producers.get(node.input(0))
    return node if node and node.op == "Concat" else None


def joined_outputs(graph: Graph, known: Mapping[str, Tensor]) -> dict[str, JoinedOutput]:
    """`known` has the shapes that a dry run found. A join along the batch does not count."""
    found = {}
    for output in graph.main.outputs:
        concat = _last_concat(graph, output)
        shapes = [known.get(name, Tensor()).shape or () for name in concat.inputs] if concat else []
        if concat and shapes and all(shapes) and (axis := concat.get("axis", 0) % len(shapes[0])):
            sizes = [shape[axis] for shape in shapes if shape[axis]]
            found[output] = JoinedOutput(repeats=math.prod(shapes[0][1:axis]), sizes=sizes)
    return found
