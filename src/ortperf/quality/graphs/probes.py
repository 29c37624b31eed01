"""Models that are derived from the user's, to look inside it."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from onnx import helper, numpy_helper

from ortperf.model.proto import pb
from ortperf.quality.graphs.network import Network, reads
from ortperf.quality.graphs.subject import Subject, Values

SLICE_BYTES = 64_000_000  # Of the tensors that are looked at together.

_PREFIX = "ortperf/"


class Layout(NamedTuple):
    dtype: np.dtype[Any]
    shapes: list[tuple[int, ...]]  # One for each data set.

    def size_bytes(self, sets: int) -> int:
        return self.dtype.itemsize * sum(map(math.prod, self.shapes[:sets]))


def tagged(tag: str, name: str) -> str:
    """The name of a tensor that a probe adds."""
    return f"{_PREFIX}{tag}/{name}"


def _open_input(name: str, dtype: np.dtype[Any]) -> pb.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)


def _constant(name: str, values: list[int]) -> pb.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(values, np.int64)))


def _with_outputs_tagged(node: pb.NodeProto, names: Collection[str], tag: str) -> pb.NodeProto:
    copy = pb.NodeProto()
    copy.CopyFrom(node)
    copy.output[:] = [tagged(tag, name) if name in names else name for name in node.output]
    return copy


def _assemble(
    network: Network, nodes: Sequence[pb.NodeProto], outputs: Sequence[str], inputs: Sequence[pb.ValueInfoProto] = ()
) -> pb.ModelProto:
    """It gets those of the network's inputs and weights that the nodes need."""
    source = network.proto
    made = {name for node in nodes for name in node.output}
    needed = {*outputs, *(name for node in nodes for name in reads(node))} - made - {value.name for value in inputs}
    declared = {value.name: value for value in [*source.graph.value_info, *source.graph.output]}
    model = pb.ModelProto(ir_version=source.ir_version, opset_import=source.opset_import, functions=source.functions)
    graph = model.graph
    graph.name = "probe"
    graph.node.extend(nodes)
    graph.input.extend([*(value for value in source.graph.input if value.name in needed), *inputs])
    graph.output.extend(declared.get(name) or pb.ValueInfoProto(name=name) for name in dict.fromkeys(outputs))
    inner = made - set(outputs)
    graph.value_info.extend(value for value in source.graph.value_info if value.name in inner)
    graph.initializer.extend(tensor for tensor in source.graph.initializer if tensor.name in needed)
    graph.sparse_initializer.extend(one for one in source.graph.sparse_initializer if one.values.name in needed)
    return model


def showing(network: Network, outputs: Sequence[str], more_nodes: Sequence[pb.NodeProto] = ()) -> pb.ModelProto:
    """The model with these tensors as its outputs, and without the nodes that they do not need."""
    wanted = [*outputs, *(name for node in more_nodes for name in node.input)]
    nodes, _ = network.upstream(wanted, lambda _: False)
    return _assemble(network, [*nodes, *more_nodes], outputs)


def cut_apart(
    network: Network, targets: Sequence[str], cuts: Mapping[str, np.dtype[Any]]
) -> tuple[pb.ModelProto, list[str]]:
    """A model that computes each target, as `tagged("own", target)`, from given values of the cuts before it.

    Also returns the cuts that must be given.
    """
    nodes, ends = network.upstream(targets, cuts.__contains__)
    given = sorted(ends)
    nodes = [_with_outputs_tagged(node, cuts, "own") for node in nodes]
    outputs = [tagged("own", name) for name in targets]
    return _assemble(network, nodes, outputs, [_open_input(name, cuts[name]) for name in given]), given


def with_added_errors(network: Network, places: Mapping[str, np.dtype[Any]]) -> pb.ModelProto:
    """The model with an input `tagged("error", name)` that is added to each of these tensors.

    An input of the model that is among them is fed as `tagged("own", name)`.
    """

    def additions(names: Sequence[str]) -> list[pb.NodeProto]:
        chosen = [name for name in names if name in places]
        return [helper.make_node("Add", [tagged("own", name), tagged("error", name)], [name]) for name in chosen]

    nodes = additions(network.inputs)
    for node in network.nodes:
        nodes += [_with_outputs_tagged(node, places, "own"), *additions(node.output)]
    inputs = [_open_input(tagged("error", name), dtype) for name, dtype in places.items()]
    inputs += [_open_input(tagged("own", name), places[name]) for name in network.inputs if name in places]
    return _assemble(network, nodes, network.outputs, inputs)


def _run_unoptimised(
    subject: Subject, nodes: list[pb.NodeProto], outputs: list[str], feeds: Sequence[Values]
) -> list[Values]:
    model = showing(subject.network, outputs, nodes)
    return list(subject.run(model, feeds, replace(subject.session, opt_level="none")))


def layouts(
    subject: Subject, names: Collection[str], feeds: Sequence[Values], more_nodes: Sequence[pb.NodeProto] = ()
) -> dict[str, Layout]:
    """The type and the shapes of tensors, from a run that returns none of their values."""
    flat, nothing = tagged("constant", "flat"), tagged("constant", "nothing")
    nodes = [*more_nodes, _constant(flat, [-1]), _constant(nothing, [])]
    for name in names:
        nodes += [
            helper.make_node("Shape", [name], [tagged("shape", name)]),
            helper.make_node("Reshape", [name, flat], [tagged("flat", name)]),
            helper.make_node("Gather", [tagged("flat", name), nothing], [tagged("type", name)]),
        ]
    found = _run_unoptimised(subject, nodes, [tagged(tag, name) for name in names for tag in ("shape", "type")], feeds)
    return {
        name: Layout(
            found[0][tagged("type", name)].dtype, [tuple(one[tagged("shape", name)].tolist()) for one in found]
        )
        for name in names
    }


def peaks(subject: Subject, names: Collection[str], feeds: Sequence[Values]) -> dict[str, float]:
    """The largest magnitude of each tensor on any of the feeds."""
    nodes = []
    for name in names:
        nodes += [
            helper.make_node("Abs", [name], [tagged("size", name)]),
            helper.make_node("ReduceMax", [tagged("size", name)], [tagged("peak", name)], keepdims=0),
        ]
    found = _run_unoptimised(subject, nodes, [tagged("peak", name) for name in names], feeds)
    return {name: max(float(one[tagged("peak", name)]) for one in found) for name in names}


def in_slices(sizes: Mapping[str, int], most_bytes: int = SLICE_BYTES) -> Iterator[list[str]]:
    """The names in order, in groups that stay within the bytes unless one name alone has more."""
    names: list[str] = []
    total = 0
    for name, size in sizes.items():
        if names and total + size > most_bytes:
            yield names
            names, total = [], 0
        names.append(name)
        total += size
    if names:
        yield names
