"""Runs a graph on shapes alone, and on values where they are small, to see whether a choice of inputs fits."""

from typing import NamedTuple

import numpy as np

from ortperf.model.graph import Body, Graph, Node, Tensor
from ortperf.model.shapes import attention_rules, layer_rules  # noqa: F401  Importing them adds their rules to the table.
from ortperf.model.shapes.rules import RULES, ShapeConflict, Unknown, known_value, shaped
from ortperf.schema import limits


class Conflict(NamedTuple):
    """A node that cannot run, and the sizes that it cannot reconcile."""

    node: Node
    sizes: ShapeConflict


def _is_true(condition: Tensor) -> bool:
    return condition.value is not None and bool(condition.value.item())


def _unchanged_shapes(before: list[Tensor], after: list[Tensor]) -> list[Tensor]:
    """What a trip of a loop keeps of the values that it carries."""
    return [Tensor(old.shape if old.shape == new.shape else None) for old, new in zip(before, after, strict=False)]


class DryRun:
    """One pass over a graph, which stops at the first conflict."""

    def __init__(self, graph: Graph, inputs: dict[str, Tensor]) -> None:
        self.known = graph.constants | inputs
        self.conflict: Conflict | None = None
        self.complete = bool(graph.main.outputs)  # Whether every node was understood.
        self.has_overhang = False  # Whether a pooling's window was larger than its data.
        self.steps = 0  # The nodes that were reached.
        with np.errstate(all="ignore"):
            self._run(graph.main.nodes)

    def _tensors(self, names: list[str]) -> list[Tensor]:
        return [self.known.get(name, Tensor()) for name in names]

    def _run_body(self, body: Body, inputs: list[Tensor]) -> list[Tensor]:
        self.known.update(zip(body.inputs, inputs, strict=True))
        self._run(body.nodes)
        return self._tensors(body.outputs)

    def _run_branch(self, node: Node, condition: Tensor) -> list[Tensor]:
        return self._run_body(node.bodies["then_branch" if known_value(condition).item() else "else_branch"], [])

    def _run_loop(self, node: Node, inputs: list[Tensor]) -> list[Tensor]:
        """Follows the first trip, and then any later one, of which no values are known. What changes shape is lost."""
        trip_count, condition, *carried = inputs
        goes_on = Tensor((), np.array(True))
        if not node.input(1):
            condition = goes_on
        trips = None if trip_count.value is None else int(trip_count.value.item())
        if (trips is not None and trips <= 0) or (condition.value is not None and not _is_true(condition)):
            return carried
        if self.steps > limits.NODES:  # Each level of nested loops doubles the steps.
            raise Unknown
        body = node.bodies["body"]
        _, *first = self._run_body(body, [Tensor((), np.array(0)), goes_on, *carried])
        kept = _unchanged_shapes(carried, first)
        later_condition, *later = self._run_body(body, [shaped(()), goes_on, *kept])
        is_count_known = _is_true(condition) and (_is_true(later_condition) or not node.input(1))
        outputs = _unchanged_shapes(kept, later)
        for scanned in later[len(carried) :]:
            is_known = trips is not None and is_count_known and scanned.shape is not None
            outputs.append(shaped([trips or 0, *(scanned.shape or ())]) if is_known else Tensor())
        return outputs

    def _outputs_of(self, node: Node) -> list[Tensor]:
        inputs = self._tensors(node.inputs)
        if node.op == "If":
            return self._run_branch(node, inputs[0])
        if node.op == "Loop":
            return self._run_loop(node, inputs)
        result = RULES[node.op](node, inputs)
        self.has_overhang |= layer_rules.window_overhangs(node, inputs[0].shape or ())
        return result if isinstance(result, list) else [result]

    def _run(self, nodes: list[Node]) -> None:
        for node in nodes:
            if self.conflict:
                return
            self.steps += 1
            for name in node.outputs:  # What an earlier trip of a loop found no longer holds.
                self.known.pop(name, None)
            try:
                outputs = self._outputs_of(node)
            except ShapeConflict as sizes:
                self.conflict = Conflict(node, sizes)
            except (Unknown, LookupError, ValueError, TypeError, ArithmeticError):
                self.complete = False  # An operator without a rule, or a form of it that the rule does not follow.
            else:
                self.known.update(zip(node.outputs, outputs, strict=False))
                self.known.pop("", None)  # The empty name stands for any input or output that is left out.
