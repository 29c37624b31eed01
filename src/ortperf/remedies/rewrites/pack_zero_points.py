"""Packs the zero points of MatMulNBits where they are floats that hold whole numbers. Floats have no fast kernel."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ortperf.remedies.graphs import RUNTIME_DOMAIN
from ortperf.remedies.rules import constant, rewritten, rule_for, stored

_ZERO_POINTS = 3  # The place of that input.


def _with_packed_points(op: Any, product: ir.Node) -> Any:
    inputs = list(product.inputs)
    points = constant(inputs[_ZERO_POINTS]) if len(inputs) > _ZERO_POINTS else None
    bits = product.attributes.get_int("bits", 4)
    if points is None or points.dtype == np.uint8 or not np.isin(points, np.arange(2**bits)).all():
        return None
    rows = points.astype(np.uint8).reshape(product.attributes["N"].value, -1, 1)
    digits = np.unpackbits(rows, axis=-1, count=bits, bitorder="little").reshape(len(rows), -1)
    inputs[_ZERO_POINTS] = stored(op, np.packbits(digits, axis=-1, bitorder="little").ravel(), np.uint8)
    return op.MatMulNBits(*inputs, _domain=RUNTIME_DOMAIN, **product.attributes)


def pack_zero_points(model: onnx.ModelProto) -> onnx.ModelProto:
    return rewritten(model, [rule_for("MatMulNBits", _with_packed_points, RUNTIME_DOMAIN)])
