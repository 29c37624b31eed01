"""Quantises weights and data to int8, with ranges that are calibrated on samples.

The weights have seven bits, so that sums cannot saturate on a processor without VNNI.
"""

from collections.abc import Sequence
from types import SimpleNamespace

import onnx
from onnxruntime.quantization import QuantType, quantize_static

from ortperf.remedies.graphs import lift_constants, moved_to_file, name_nodes, names_read, with_opset
from ortperf.remedies.samples import read_samples

_OPSET_WITH_CHANNEL_SCALES = 13
_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_CLAMPS = ("Relu", "Clip")  # The quantiser makes these part of the node before them.


def _after_last_layers(graph: onnx.GraphProto) -> list[str]:
    """These nodes take little time, and may join values that must not share a scale, such as scores and pixels."""
    feeding_layers: set[str] = set()
    names = []
    for node in reversed(graph.node):
        if node.op_type in _LAYERS or not feeding_layers.isdisjoint(node.output):
            feeding_layers.update(filter(None, names_read(node)))
        else:
            names.append(node.name)
    return names


def _grouped_transposed(graph: onnx.GraphProto) -> list[str]:
    """The quantiser fails on the biases of these convolutions."""
    transposed = (node for node in graph.node if node.op_type == "ConvTranspose")
    return [node.name for node in transposed if any(one.name == "group" and one.i > 1 for one in node.attribute)]


def _neighbours(graph: onnx.GraphProto, float_layers: Sequence[str]) -> list[str]:
    """A quantised node rounds all that it reads and writes, so these would still round the float layers' values."""
    in_float = [node for node in graph.node if node.name in float_layers]
    written = {name for node in in_float for name in node.output}
    clamped = {node.input[0] for node in in_float if node.op_type in _CLAMPS}
    return [
        node.name
        for node in graph.node
        if node.op_type not in _LAYERS and (written.intersection(node.input) or clamped.intersection(node.output))
    ]


def _shield_float_layers(graph: onnx.GraphProto) -> None:
    """The runtime quantises a float layer that it finds between quantised ones, with one scale and eight bits.

    A Max of one operand changes no value, and hides from it where the layer's input comes from.
    """
    dequantised = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type in _LAYERS and node.input[0] in dequantised and node.input[1] not in dequantised:
            shielded = f"{node.output[0]}/shielded"
            shield = onnx.helper.make_node("Max", [node.input[0]], [shielded], shielded)
            node.input[0] = shielded
            graph.node.insert(index, shield)


def int8_static(
    model: onnx.ModelProto, samples: str, op_types: list[str] | None = None, float_layers: Sequence[str] = ()
) -> onnx.ModelProto:
    model = with_opset(model, _OPSET_WITH_CHANNEL_SCALES)
    lift_constants(model)
    name_nodes(model)
    excluded = [*_after_last_layers(model.graph), *_grouped_transposed(model.graph)]
    excluded += [*float_layers, *_neighbours(model.graph, float_layers)]
    feeds = iter(read_samples(samples))
    with moved_to_file(model) as path:
        quantize_static(
            path,
            f"{path}.int8.onnx",
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=op_types,
            nodes_to_exclude=excluded,
            activation_type=QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
            use_external_data_format=True,
        )
        quantised = onnx.load(f"{path}.int8.onnx")
    _shield_float_layers(quantised.graph)
    return quantised
