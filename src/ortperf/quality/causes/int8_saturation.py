"""Without VNNI, x86 processors add pairs of uint8 × int8 products in 16 bits, and large sums are cut off.

The sums are worked out here from the weights and the activations, so every processor finds the same.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ortperf.model.proto import pb
from ortperf.quality.causes.evidence import Diagnosis
from ortperf.quality.graphs.error import relative_size
from ortperf.quality.graphs.matching import node_in_base
from ortperf.quality.graphs.network import Network, described, integer_attribute
from ortperf.quality.graphs.probes import in_slices, layouts, showing
from ortperf.quality.graphs.subject import Subject
from ortperf.runtime.arrays import Array
from ortperf.units import percent

_SUM = np.iinfo(np.int16)
_SAFE_WEIGHT = 64  # Two products of this and 255 fit in 16 bits.
_SIGNED_SHIFT = 128  # The runtime moves int8 activations to uint8.
_SETS = 2
_ROWS = 32  # Of each data set.
_COLUMNS = 256
_NOTABLE_ERROR = 0.05  # Several times what rounding to eight bits adds.
# For each operator, the positions of the data, its zero point and the weight.
_INTEGER_LAYERS = {"MatMulInteger": (0, 2, 1), "QLinearMatMul": (0, 2, 3), "QGemm": (0, 2, 3), "QLinearConv": (0, 2, 3)}
_PRECISION_ENTRY = "session.x64quantprecision"  # With it, the runtime itself turns the weights into uint8.
_CURE = (
    "Unless every machine has VNNI or is Arm, quantise the weights to seven bits (reduce_range=True) or to uint8. "
    f"For a QDQ model, --config {_PRECISION_ENTRY}=1 does that too."
)


class _Layer(NamedTuple):
    node: pb.NodeProto
    data: str
    zero_point: str  # Empty if it is 0.
    weight: str


def _operand(node: pb.NodeProto, position: int) -> str:
    return str(node.input[position]) if position < len(node.input) else ""


def _layer(network: Network, node: pb.NodeProto) -> _Layer | None:
    if positions := _INTEGER_LAYERS.get(node.op_type):
        return _Layer(node, *(_operand(node, position) for position in positions))
    if node.op_type not in ("MatMul", "Gemm", "Conv"):
        return None
    data, weight = (network.producers.get(name) for name in node.input[:2])
    if not data or not weight or not data.op_type == weight.op_type == "DequantizeLinear":
        return None
    # The runtime leaves a convolution in float unless its output is quantised too.
    is_fused = node.op_type != "Conv" or all(
        reader.op_type in ("QuantizeLinear", "Relu", "Clip") for reader in network.readers(node.output[0]) or [node]
    )
    return _Layer(node, data.input[0], _operand(data, 2), weight.input[0]) if is_fused else None


def _signed_layers(network: Network) -> list[_Layer]:
    """Grouped convolutions have kernels with wider sums."""
    return [
        layer
        for layer in filter(None, (_layer(network, node) for node in network.nodes))
        if layer.weight in network.stored
        and network.stored[layer.weight].data_type == pb.TensorProto.INT8
        and integer_attribute(layer.node, "group", 1) == 1
        and not integer_attribute(layer.node, "transA")
    ]


def _spread_over(count: int, most: int) -> Array:
    return np.unique(np.linspace(0, count - 1, min(count, most)).astype(int))


def _as_product(node: pb.NodeProto, data: Array, weight: Array) -> tuple[Array, Array] | None:
    """Some rows of the data, and the weight as a matrix, in the order in which the kernels add them."""
    if "Conv" not in node.op_type:
        rows = data.reshape(-1, data.shape[-1])
        matrix = weight.T if integer_attribute(node, "transB") else weight
        return (rows[_spread_over(len(rows), _ROWS)], matrix) if matrix.ndim == 2 else None
    kernel = weight.shape[2:]
    if any(size < width for size, width in zip(data.shape[2:], kernel, strict=True)):
        return None
    windows = sliding_window_view(np.moveaxis(data[0], 0, -1), (*kernel, data.shape[1]))
    places = windows.shape[: data.ndim - 1]
    rows = windows[np.unravel_index(_spread_over(int(np.prod(places)), _ROWS), places)]
    return rows.reshape(len(rows), -1), np.moveaxis(weight, 1, -1).reshape(len(weight), -1).T


def saturation_error(rows: Array, zero_point: int, matrix: Array) -> float:
    """What is cut off, relative to the exact product of uint8 rows and an int8 matrix."""
    rows = rows.astype(np.int32)
    matrix = matrix[:, _spread_over(matrix.shape[1], _COLUMNS)].astype(np.int32)
    paired = len(matrix) - len(matrix) % 2
    even, odd = matrix[0:paired:2], matrix[1:paired:2]
    pairs, columns = np.nonzero(np.abs(even + odd) > 2 * _SAFE_WEIGHT)
    sums = rows[:, 2 * pairs] * even[pairs, columns] + rows[:, 2 * pairs + 1] * odd[pairs, columns]
    lost = [np.bincount(columns, row, matrix.shape[1]) for row in np.clip(sums, _SUM.min, _SUM.max) - sums]
    return relative_size(np.array(lost), (rows - zero_point).astype(np.float32) @ matrix.astype(np.float32))


def _error_of(network: Network, layer: _Layer, values: dict[str, Array]) -> float:
    data, weight = values[layer.data], network.value(layer.weight)
    zero_point = values.get(layer.zero_point, network.value(layer.zero_point) if layer.zero_point else np.zeros(1))
    if weight is None or zero_point is None or zero_point.size != 1 or data.itemsize != 1 or not data.size:
        return 0.0
    product = _as_product(layer.node, data, weight)
    if product is None:
        return 0.0
    shift = _SIGNED_SHIFT if data.dtype == np.int8 else 0
    return saturation_error(product[0].astype(np.int32) + shift, int(zero_point.item()) + shift, product[1])


def _can_saturate(network: Network, layer: _Layer) -> bool:
    weight = network.value(layer.weight)
    return weight is not None and max(int(weight.max(initial=0)), -int(weight.min(initial=0))) > _SAFE_WEIGHT


def _errors(case: Subject, layers: list[_Layer]) -> Iterator[tuple[float, _Layer]]:
    network = case.network
    feeds = case.feeds[:_SETS]
    found = layouts(case, dict.fromkeys(layer.data for layer in layers), feeds)
    for names in in_slices({name: layout.size_bytes(_SETS) for name, layout in found.items()}):
        chosen = [layer for layer in layers if layer.data in names]
        zero_points = [layer.zero_point for layer in chosen if layer.zero_point in network.producers]
        sets = list(case.run(showing(network, [*names, *zero_points]), feeds))
        for layer in chosen:
            yield max(_error_of(network, layer, values) for values in sets), layer


def _named_in_base(base: Network, case: Network, node: pb.NodeProto) -> pb.NodeProto:
    """The integers of a MatMulInteger are cast and scaled, and only that result has the base's name."""
    last = node
    for op_type in ("Cast", "Mul") if node.op_type == "MatMulInteger" else ():
        last = next((reader for reader in case.readers(last.output[0]) if reader.op_type == op_type), last)
    by_name = node_in_base(base, node)
    return base.producers.get(last.output[0], node) if by_name is node else by_name


def find(base: Subject, case: Subject) -> Iterator[Diagnosis]:
    """The worst layer first."""
    has_integer_products = any(
        node.op_type.endswith(("Integer", "IntegerToFloat")) or node.op_type.startswith("QLinear")
        for node in case.outline.nodes
    )
    if case.session.config.get(_PRECISION_ENTRY) == "1" and not has_integer_products:
        return
    if not _signed_layers(case.outline):
        return
    layers = [layer for layer in _signed_layers(case.network) if _can_saturate(case.network, layer)]
    for error, layer in sorted(_errors(case, layers), key=lambda pair: -pair[0]) if layers else ():
        if error >= _NOTABLE_ERROR:
            node = _named_in_base(base.outline, case.network, layer.node)
            evidence = (
                f"On x86 processors without VNNI, the uint8 × int8 sums of {described(node)} are cut off at 16 bits, "
                f"which changes its result by {percent(error)}."
            )
            yield Diagnosis("int8-saturation", node, evidence, _CURE)
