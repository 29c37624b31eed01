"""Runs a graph on shapes alone, and on values where they are small, to see whether a choice of inputs fits."""

from typing import NamedTuple

import numpy as np

from ortperf.model.graph import Flow, Node, Tensor
from ortperf.model.layer_rules import RULES
from ortperf.model.shape_rules import Misfit, Unknown


class Conflict(NamedTuple):
    node: Node
    misfit: Misfit


class DryRun:
    """`conflict` is the first node that cannot run, and `complete` says that every node was understood."""

    def __init__(self, flow: Flow, inputs: dict[str, Tensor]) -> None:
        self.known = flow.constants | inputs
        self.conflict: Conflict | None = None
        self.complete = bool(flow.main.outputs)
        self.steps = 0
        with np.errstate(all="ignore"):
            self._run(flow.main.nodes)

    def _branch(self, node: Node, given: list[Tensor]) -> list[Tensor]:
        if given[0].value is None:
            raise Unknown
        body = node.bodies["then_branch" if given[0].value.item() else "else_branch"]
        self._run(body.nodes)
        return [self.known.get(name, Tensor()) for name in body.outputs]

    def _run(self, nodes: list[Node]) -> None:
        for node in nodes:
            if self.conflict:
                return
            self.steps += 1
            given = [self.known.get(name, Tensor()) for name in node.inputs]
            try:
                result = (self._branch if node.op == "If" else RULES[node.op])(node, given)
            except Misfit as misfit:
                self.conflict = Conflict(node, misfit)
            except (Unknown, LookupError, ValueError, TypeError, ArithmeticError):
                self.complete = False  # An operator without a rule, or a form of it that the rule does not follow.
            else:
                self.known.update(zip(node.outputs, result if isinstance(result, list) else [result], strict=False))
                self.known.pop("", None)
