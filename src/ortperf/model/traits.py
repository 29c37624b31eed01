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
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_INTEGER_LAYERS = ("MatMulInteger", "DynamicQuantizeMatMul", "ConvInteger", "QLinearConv", "QLinearMatMul", "QGemm")
_FLOAT_TYPES = (pb.TensorProto.FLOAT, pb.TensorProto.FLOAT16)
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


def _text(node: pb.NodeProto, name: str) -> str:
    return next((attribute.s.decode(errors="replace") for attribute in node.attribute if attribute.name == name), "")


def _foldable(nodes: list[pb.NodeProto], weights: set[str]) -> list[pb.NodeProto]:
    constants = {"", *weights}
    found = []
    for node in nodes:
        is_steady = node.op_type not in _NEVER_FOLDED and not node.op_type.startswith("Random")
        if is_steady and constants.issuperset(node.input):
            constants.update(node.output)
            found.append(node)
    return [node for node in found if node.op_type != "Constant"]


def _holds_tensor(node: pb.NodeProto) -> bool:
    return node.op_type == "Constant" and bool(node.output and node.attribute) and node.attribute[0].HasField("t")


class _Counter:
    def __init__(self, model: pb.ModelProto) -> None:
        graphs = list(_graphs(model.graph))
        self.nodes = [node for graph in graphs for node in graph.node]
        self.weights = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self.weights |= {node.output[0]: node.attribute[0].t for node in self.nodes if _holds_tensor(node)}
        self.inner_nodes = [node for graph in graphs[1:] for node in graph.node]
        self.producers = {name: node for node in self.nodes for name in node.output}
        self._total = sum(math.prod(tensor.dims) for tensor in self.weights.values())

    def share(self, names: set[str]) -> float:
        """Of all the weights' elements."""
        elements = sum(math.prod(self.weights[name].dims) for name in names if name in self.weights)
        return elements / self._total if self._total else 0.0

    def dequantiser(self, name: str) -> pb.NodeProto | None:
        node = self.producers.get(name)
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


def _add_float_shares(traits: ModelTraits, counter: _Counter) -> None:
    floats = {name for name in counter.weights if counter.stored_type(name) in _FLOAT_TYPES}
    tables = {name for node in counter.nodes if node.op_type == "Gather" for name in node.input[:1]}
    traits.is_quantised = not set(_INTEGER_LAYERS).isdisjoint(traits.operators) or traits.quantised_layers > 0
    traits.float_share = counter.share(floats)
    traits.float_table_share = counter.share(floats & tables)
    traits.float_branch_share = counter.share(floats & {name for node in counter.inner_nodes for name in node.input})


def _add_arithmetic(traits: ModelTraits, counter: _Counter) -> None:
    def made_by(node: pb.NodeProto) -> list[pb.NodeProto]:
        return [counter.producers[name] for name in node.input if name in counter.producers]

    def has_scalar(node: pb.NodeProto, *op_types: str) -> bool:
        sizes = [math.prod(counter.weights[name].dims) for name in node.input if name in counter.weights]
        return node.op_type in op_types and sizes == [1]

    for node in counter.nodes:
        earlier = made_by(node)
        if node.op_type == "Conv":
            weights = [counter.weights[name] for name in node.input[1:2] if name in counter.weights]
            traits.flat_convolutions += any(len(weight.dims) == 3 for weight in weights)
            traits.conv_arithmetic += any(has_scalar(one, *_ARITHMETIC) for one in earlier)
        elif has_scalar(node, *_ARITHMETIC):
            traits.conv_arithmetic += any(one.op_type == "Conv" for one in earlier)
        elif node.op_type == "Clip":
            traits.spelt_activations += any(has_scalar(one, "Add") for one in earlier)
        elif has_scalar(node, "Min", "Max"):
            traits.spelt_activations += any(has_scalar(one, "Min", "Max") for one in earlier)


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
    constants |= {node.output[0]: node.attribute[0].t for node in nodes if _holds_tensor(node)}
    return [node for node in nodes if node.output and _is_training(node, constants)]


def read_traits(model: pb.ModelProto) -> ModelTraits:
    counter = _Counter(model)
    nodes = counter.nodes
    weights = counter.weights
    listed = {value.name for value in model.graph.input if value.name in weights}
    if model.ir_version < _FIRST_IR_WITH_OVERRIDABLE_WEIGHTS:
        listed = set()
    packed = [node for node in nodes if node.op_type == "MatMulNBits"]
    foldable = _foldable(nodes, set(weights) - listed)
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
        float_zero_layers=sum(counter.stored_type(name) in _FLOAT_TYPES for node in packed for name in node.input[3:4]),
        foldable_nodes=len(foldable),
        repeated_constants=sum(node.op_type in ("Tile", "Expand") for node in foldable),
        einsums={node.name: _text(node, "equation") for node in nodes if node.op_type == "Einsum"},
        training_nodes=[node.name or node.output[0] for node in training_nodes(model)],
    )
    _add_quantised_layers(traits, counter)
    _add_float_shares(traits, counter)
    _add_arithmetic(traits, counter)
    return traits
