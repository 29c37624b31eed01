"""What a model's graph shows of how it was exported and quantised. The diagnoses rest on these counts."""

import math
from collections import Counter
from collections.abc import Iterator

from ortperf.model.proto import pb
from ortperf.schema.plan import ModelTraits

_FIRST_IR_WITH_OVERRIDABLE_WEIGHTS = 4  # Before it every weight had to be listed as an input, and stayed constant.
_FLOAT_LAYERS = ("Conv", "MatMul", "Gemm")
_INTEGER_ACCURACY_LEVEL = 4
_NEVER_FOLDED = ("DequantizeLinear", "If", "Loop", "Scan")
_BYTE_TYPES = (pb.TensorProto.INT8, pb.TensorProto.UINT8)


def _graphs(graph: pb.GraphProto) -> Iterator[pb.GraphProto]:
    yield graph
    for node in graph.node:
        if node.op_type in ("If", "Loop", "Scan"):
            for attribute in node.attribute:
                if attribute.type == pb.AttributeProto.GRAPH:
                    yield from _graphs(attribute.g)


def _integer(node: pb.NodeProto, name: str) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), 0)


def _foldable_count(nodes: list[pb.NodeProto], weights: set[str]) -> int:
    constants = {"", *weights}
    count = 0
    for node in nodes:
        is_steady = node.op_type not in _NEVER_FOLDED and not node.op_type.startswith("Random")
        if is_steady and constants.issuperset(node.input):
            constants.update(node.output)
            count += node.op_type != "Constant"
    return count


class _Counter:
    def __init__(self, model: pb.ModelProto) -> None:
        graphs = list(_graphs(model.graph))
        self.nodes = [node for graph in graphs for node in graph.node]
        self.weights = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self._producers = {name: node for node in self.nodes for name in node.output}
        self._total = sum(math.prod(tensor.dims) for tensor in self.weights.values())

    def share(self, names: set[str]) -> float:
        """Of all the weights' elements."""
        elements = sum(math.prod(self.weights[name].dims) for name in names if name in self.weights)
        return elements / self._total if self._total else 0.0

    def dequantiser(self, name: str) -> pb.NodeProto | None:
        node = self._producers.get(name)
        return node if node and node.op_type == "DequantizeLinear" and node.input else None

    def stored_type(self, name: str) -> int:
        return self.weights[name].data_type if name in self.weights else pb.TensorProto.UNDEFINED


def _add_quantised_layers(traits: ModelTraits, counter: _Counter) -> None:
    """The runtime has kernels of its own for weights in blocks, and for layers whose data is quantised too."""
    weight_only = set()
    for node in counter.nodes:
        if node.op_type not in _FLOAT_LAYERS or len(node.input) < 2:
            continue
        data, weight = (counter.dequantiser(name) for name in node.input[:2])
        if weight and data:
            traits.quantised_layers += 1
            zero_point_type = counter.stored_type(data.input[-1])
            traits.has_signed_activations |= zero_point_type == pb.TensorProto.INT8
        elif weight and counter.stored_type(weight.input[0]) in _BYTE_TYPES and not _integer(weight, "block_size"):
            weight_only.add(weight.input[0])
    traits.dequantised_share = counter.share(weight_only)


def _is_zero(tensor: pb.TensorProto) -> bool:
    return not any([*tensor.raw_data, *tensor.int32_data, *tensor.float_data, *tensor.double_data])


def _is_training(node: pb.NodeProto, constants: dict[str, pb.TensorProto]) -> bool:
    """Before opset 14, a BatchNormalization trains if it gives its statistics as outputs."""
    if node.op_type == "BatchNormalization":
        return bool(_integer(node, "training_mode")) or any(node.output[1:])
    if node.op_type != "Dropout" or len(node.input) < 3:
        return False
    ratio, is_training = (constants.get(name) for name in node.input[1:3])
    return is_training is not None and not _is_zero(is_training) and (ratio is None or not _is_zero(ratio))


def training_nodes(model: pb.ModelProto) -> list[pb.NodeProto]:
    """The nodes that behave as in training, whatever the model is fed."""
    graphs = list(_graphs(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    for node in nodes:
        if node.op_type == "Constant" and node.output and node.attribute and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
    return [node for node in nodes if node.output and _is_training(node, constants)]


def read_traits(model: pb.ModelProto) -> ModelTraits:
    counter = _Counter(model)
    nodes = counter.nodes
    weights = counter.weights
    listed = {value.name for value in model.graph.input if value.name in weights}
    if model.ir_version < _FIRST_IR_WITH_OVERRIDABLE_WEIGHTS:
        listed = set()
    packed = [node for node in nodes if node.op_type == "MatMulNBits"]
    traits = ModelTraits(
        opset=next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None),
        operators=dict(Counter(node.op_type for node in nodes if node.op_type != "Constant")),
        listed_weights=len(listed),
        listed_share=counter.share(listed),
        float16_share=counter.share({name for name in weights if counter.stored_type(name) == pb.TensorProto.FLOAT16}),
        integer_conv_share=counter.share(
            {name for node in nodes if node.op_type == "ConvInteger" for name in node.input}
        ),
        float_packed_layers=sum(_integer(node, "accuracy_level") != _INTEGER_ACCURACY_LEVEL for node in packed),
        foldable_nodes=_foldable_count(nodes, set(weights) - listed),
        training_nodes=[node.name or node.output[0] for node in training_nodes(model)],
    )
    _add_quantised_layers(traits, counter)
    return traits
