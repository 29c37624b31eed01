"""Runs a graph on shapes alone, and on values where they are small, to see whether a choice of inputs fits."""

from typing import NamedTuple

import numpy as np

from ortperf.model.graph import Graph, Node, Tensor
from ortperf.model.layer_rules import RULES
from ortperf.model.shape_rules import ShapeConflict, Unknown


class Conflict(NamedTuple):
    """A node that cannot run, and the sizes that it cannot reconcile."""

    node: Node
    sizes: ShapeConflict


class DryRun:
    """One pass over a graph, which stops at the first conflict."""

    def __init__(self, graph: Graph, inputs: dict[str, Tensor]) -> None:
        self.known = graph.constants | inputs
        self.conflict: Conflict | None = None
        self.complete = bool(graph.main.outputs)  # Whether every node was understood.
        self.steps = 0  # The nodes that were reached.
        with np.errstate(all="ignore"):
            self._run(graph.main.nodes)

    def _tensors(self, names: list[str]) -> list[Tensor]:
        return [self.known.get(name, Tensor()) for name in names]

    def _run_branch(self, node: Node, condition: Tensor) -> list[Tensor]:
        if condition.value is None:
            raise Unknown
        body = node.bodies["then_branch" if condition.value.item() else "else_branch"]
        self._run(body.nodes)
        return self._tensors(body.outputs)

    def _outputs_of(self, node: Node) -> list[Tensor]:
        inputs = self._tensors(node.inputs)
        if node.op == "If":
            return self._run_branch(node, inputs[0])
        result = RULES[node.op](node, inputs)
        return result if isinstance(result, list) else [result]

    def _run(self, nodes: list[Node]) -> None:
        for node in nodes:
            if self.conflict:
                return
            self.steps += 1
            try:
                outputs = self._outputs_of(node)
            except ShapeConflict as sizes:
                self.conflict = Conflict(node, sizes)
            except (Unknown, LookupError, ValueError, TypeError, ArithmeticError):
                self.complete = False  # An operator without a rule, or a form of it that the rule does not follow.
            else:
                self.known.update(zip(node.outputs, outputs, strict=False))
                self.known.pop("", None)  # The empty name stands for any input or output that is left out.
