"""What the remedies need to read, order and store a graph."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

import onnx
import onnx.version_converter

_DEFAULT_DOMAINS = ("", "ai.onnx")
RUNTIME_DOMAIN = "com.microsoft"
OPSET_WITH_AXES_AS_INPUTS = 13
OPSET_WITH_LAYER_NORM = 17
_LEAST_EXTERNAL_BYTES = 1024


class NotApplicable(Exception):
    """The remedy finds nothing to change."""


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def all_graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    return [graph, *(inner for node in graph.node for body in subgraphs(node) for inner in all_graphs(body))]


def all_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for graph in all_graphs(model.graph) for node in graph.node]


def names_read(node: onnx.NodeProto) -> list[str]:
    """With those that its subgraphs read."""
    inner = [name for body in subgraphs(node) for one in body.node for name in names_read(one)]
    return [*node.input, *inner, *(value.name for body in subgraphs(node) for value in body.output)]


def drop_unused(graph: onnx.GraphProto) -> None:
    """The inputs stay, so that the model is fed as before."""
    makers = {name: node for node in graph.node for name in node.output if name}
    needed = {value.name for value in (*graph.input, *graph.output)}
    waiting = list(needed)
    while waiting:
        if node := makers.get(waiting.pop()):
            waiting += set(names_read(node)) - needed
            needed.update(names_read(node))
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(filter(None, graph.node[index].output)):
            del graph.node[index]
    for entries in (graph.initializer, graph.value_info):
        for index in reversed(range(len(entries))):
            if entries[index].name not in needed:
                del entries[index]


def name_nodes(model: onnx.ModelProto) -> None:
    """A node without a name gets that of its output."""
    for node in all_nodes(model):
        node.name = node.name or node.output[0]


def lift_constants(model: onnx.ModelProto) -> None:
    """Some exporters keep the weights in Constant nodes, where the quantisers do not look."""
    for graph in all_graphs(model.graph):
        outputs = {value.name for value in graph.output}
        for index in reversed(range(len(graph.node))):
            node = graph.node[index]
            if node.op_type == "Constant" and node.attribute[0].name == "value" and node.output[0] not in outputs:
                graph.initializer.append(node.attribute[0].t)
                graph.initializer[-1].name = node.output[0]
                del graph.node[index]


def opset_of(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in _DEFAULT_DOMAINS), default=0)


def with_opset(model: onnx.ModelProto, least: int) -> onnx.ModelProto:
    """The converter drops a model's functions and metadata, so they are put back."""
    if not 0 < opset_of(model) < least:
        return model
    converted = onnx.version_converter.convert_version(model, least)
    for field in ("functions", "metadata_props"):
        converted.ClearField(field)
        getattr(converted, field).extend(getattr(model, field))
    return converted


def import_runtime_operators(model: onnx.ModelProto) -> None:
    imported = {entry.domain for entry in model.opset_import}
    if RUNTIME_DOMAIN in {node.domain for node in all_nodes(model)} - imported:
        model.opset_import.add(domain=RUNTIME_DOMAIN, version=1)


def save(model: onnx.ModelProto, path: str, large: bool) -> None:
    """With `large`, the weights move out of the model, into PATH.data."""
    if large:
        with contextlib.suppress(FileNotFoundError):
            os.remove(f"{path}.data")
        for graph in all_graphs(model.graph):
            for tensor in graph.initializer:
                if len(tensor.raw_data) >= _LEAST_EXTERNAL_BYTES:
                    onnx.external_data_helper.set_external_data(tensor, f"{os.path.basename(path)}.data")
    onnx.save(model, path)


@contextlib.contextmanager
def moved_to_file(model: onnx.ModelProto) -> Iterator[str]:
    """For the tools that take a path. The model is empty afterwards.

    Its inner shapes are left out, since exporters write wrong ones, on which the tools' own inference fails.
    """
    for value in model.graph.value_info:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        save(model, path, large=True)
        model.Clear()
        yield path
