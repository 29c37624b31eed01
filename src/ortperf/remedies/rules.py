"""Runs the rules of onnxscript's rewriter over a model. A rule is a pattern, a replacement and a condition."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass, ShapeInferencePass
from onnxscript.rewriter import pattern

from ortperf.remedies.graphs import NotApplicable, lift_constants


def constant(value: ir.Value | None) -> Any:
    """Its array, or None unless it is fixed."""
    tensor = None if value is None or value.is_graph_input() else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def stored(op: Any, values: Any, dtype: Any = np.int64) -> ir.Value:
    return op.Constant(value=ir.tensor(np.asarray(values, dtype)))  # type: ignore[no-any-return]


def rule_for(op_type: str, replacement: Callable[[Any, ir.Node], Any], domain: str = "") -> pattern.RewriteRule:
    """For each node of this type. `replacement` builds what takes its place, or gives None to leave it."""

    def any_such_node(op: Any) -> Any:
        return getattr(op, op_type)(_domain=domain, _allow_other_inputs=True, _outputs=["result"])

    return pattern.RewriteRule(any_such_node, lambda op, result: replacement(op, result.producer()))


def rewritten(model: onnx.ModelProto, *passes: Sequence[pattern.RewriteRule]) -> onnx.ModelProto:
    """The rules of each pass are applied until none matches. Raises NotApplicable if the first pass matches nothing."""
    lift_constants(model)
    graph = ir.from_proto(model)
    ShapeInferencePass(strict_mode=False)(graph)
    for number, rules in enumerate(passes):
        changes = 0
        while count := pattern.RewriteRuleSet(list(rules)).apply_to_model(graph):
            changes += count
            RemoveUnusedNodesPass()(graph)
        if not changes and not number:
            raise NotApplicable
    NameFixPass()(graph)
    model = ir.to_proto(graph)
    lift_constants(model)
    return model
