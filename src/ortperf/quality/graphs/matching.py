"""Finds the tensors that two models have in common, and so divides both into segments that do the same job."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import helper

from ortperf.model.proto import pb
from ortperf.quality.graphs.network import CONVERSIONS, Network
from ortperf.quality.graphs.probes import Layout, layouts, tagged
from ortperf.quality.graphs.subject import Subject, paired_names

_QUANTISED_SUFFIX = "_quantized"  # The runtime's quantiser adds it to a tensor that exists only as integers.
_NODE_SUFFIXES = ("_quant", "_Q4", "_Q8")  # And one of these to a node that it replaces.
_MOVERS = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "MaxPool", "Resize", "Split", "Gather", "Pad")


class Twin(NamedTuple):
    """Where the case holds a tensor of the base."""

    tensor: str  # With the float values that the next nodes see.
    source: str  # Before it is rounded, or else the integers.
    rounding: tuple[str, ...] = ()  # The names of its scale and zero point.
    dequantiser: pb.NodeProto | None = None  # The node that a probe must add to get `tensor`.


class Segment(NamedTuple):
    """The nodes of each model that compute one common tensor from the common tensors before it."""

    tensor: str
    twin: Twin
    layout: Layout
    nodes: list[pb.NodeProto]
    case_nodes: list[pb.NodeProto]
    sources: dict[str, str]  # The base's name for each common tensor or input that `case_nodes` read.
    layers: list[pb.NodeProto]  # Those of `nodes` that have weights.

    @property
    def main_node(self) -> pb.NodeProto:
        working = [node for node in self.nodes if node.op_type not in CONVERSIONS]
        return (self.layers or working or self.nodes)[-1]


def _takes_integers(node: pb.NodeProto) -> bool:
    return node.op_type.startswith("QLinear") or node.op_type in ("QGemm", "DequantizeLinear")


def _rounding_of(case: Network, name: str) -> tuple[str, ...]:
    """An operator that computes on integers takes their scale and zero point next, unlike one that moves them."""
    for reader in case.readers(name):
        if _takes_integers(reader):
            position = list(reader.input).index(name)
            return tuple(reader.input[position + 1 : position + 3])
        if reader.op_type in _MOVERS and (rounding := _rounding_of(case, reader.output[0])):
            return rounding
    return ()


def _integer_twin(case: Network, name: str) -> Twin | None:
    rounding = _rounding_of(case, name)
    if not rounding or case.scalar(rounding[0]) is None:
        return None
    tensor = tagged("float", name)
    return Twin(tensor, name, rounding, helper.make_node("DequantizeLinear", [name, *rounding], [tensor]))


def _is_only_quantised(network: Network, name: str) -> bool:
    readers = network.readers(name)
    return bool(readers) and name not in network.outputs and all(one.op_type == "QuantizeLinear" for one in readers)


def _twin(case: Network, name: str) -> Twin | None:
    """It lies after the rounding, where a look does not keep the runtime from using its integer kernels."""
    producer = case.producers.get(name)
    if producer is None:
        return _integer_twin(case, name + _QUANTISED_SUFFIX) if name + _QUANTISED_SUFFIX in case.producers else None
    if _is_only_quantised(case, name):
        quantiser = case.readers(name)[0]
        for reader in case.readers(quantiser.output[0]):
            if reader.op_type == "DequantizeLinear":
                return Twin(reader.output[0], name, tuple(quantiser.input[1:]))
    return Twin(name, name, tuple(producer.input[1:]) if producer.op_type == "DequantizeLinear" else ())


def twins_by_name(base: Network, case: Network) -> dict[str, Twin]:
    outputs = paired_names(base.outputs, case.outputs)
    twins = {}
    for name in base.computed():
        is_integer = base.producers[name].op_type == "QuantizeLinear"
        if not is_integer and not _is_only_quantised(base, name) and (twin := _twin(case, outputs.get(name, name))):
            twins[name] = twin
    return twins


def dequantisers(twins: Sequence[Twin]) -> list[pb.NodeProto]:
    return [twin.dequantiser for twin in twins if twin.dequantiser]


def _segments(base: Network, case: Network, twins: Mapping[str, Twin], found: Mapping[str, Layout]) -> list[Segment]:
    """Numbered names can be equal by chance, so twins must also be computed from a common tensor."""
    base_names = paired_names(case.inputs, base.inputs)
    common = set(base.inputs)
    segments = []
    for name, twin in twins.items():
        nodes, ends = base.upstream([name], common.__contains__, values_only=True)
        last = twin.source if twin.dequantiser else twin.tensor
        case_nodes, case_ends = case.upstream([last], base_names.__contains__, values_only=True)
        sources = {end: base_names[end] for end in case_ends}
        if ends & set(sources.values()):
            layers = [node for node in nodes if base.weight_of(node)]
            segments.append(Segment(name, twin, found[name], nodes, case_nodes, sources, layers))
            common.add(name)
            base_names |= {twin.tensor: name, twin.source: name}
    return segments


def match(base: Subject, case: Subject, sets: int) -> list[Segment]:
    """In the base's order. It runs both models on their first data sets, for the types and shapes."""
    twins = twins_by_name(base.network, case.network)
    if not twins:
        return []
    ours = layouts(base, twins, base.feeds[:sets])
    twins = {name: twin for name, twin in twins.items() if ours[name].dtype.kind == "f" and ours[name].size_bytes(sets)}
    if not twins:
        return []
    tensors = dict.fromkeys(twin.tensor for twin in twins.values())
    theirs = layouts(case, tensors, case.feeds[:sets], dequantisers(list(twins.values())))
    twins = {
        name: twin
        for name, twin in twins.items()
        if theirs[twin.tensor].dtype.kind == "f" and theirs[twin.tensor].shapes == ours[name].shapes
    }
    return _segments(base.network, case.network, twins, ours)


def node_in_base(base: Network | None, node: pb.NodeProto) -> pb.NodeProto:
    """The base's node that a node of the case was made from, or else that node itself."""
    if base is None:
        return node
    names = {node.name, *(node.name.removesuffix(suffix) for suffix in _NODE_SUFFIXES)} - {""}
    by_name = next((candidate for candidate in base.nodes if candidate.name in names), None)
    return by_name or base.producers.get(node.output[0].removesuffix(_QUANTISED_SUFFIX), node)
