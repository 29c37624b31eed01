"""Writes as one operator the activations that were spelt out in arithmetic."""

from typing import Any

import onnx
import onnx_ir as ir
from onnxscript.rewriter.rules import common

from ortperf.remedies.rules import rewritten, rule_for


def _as_hard_sigmoid(op: Any, hard_swish: ir.Node) -> Any:
    """Older opsets have no HardSwish, and the runtime computes it like this anyway."""
    data = hard_swish.inputs[0]
    return op.Mul(data, op.HardSigmoid(data, alpha=1 / 6, beta=0.5))


def fuse_activations(model: onnx.ModelProto) -> onnx.ModelProto:
    rules = [*common.fuse_hardswish_rules().rules, common.min_max_rule, common.max_min_rule]
    return rewritten(model, rules, [rule_for("HardSwish", _as_hard_sigmoid)])
