"""Takes the closing ZipMap off a classifier, so that `Session` can make its dicts straight from the scores.

ZipMap builds a C++ map for each row, and the C API copies each twice more. That takes longer than most classifiers do.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from ortperf.runtime.port_specs import Labels

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto

_OP_TYPE = "ZipMap"
_DOMAIN = "ai.onnx.ml"
_OPSET_WITH_IDENTITY = 13  # For a model that imports only the other domain.


class Unzipped(NamedTuple):
    model: str | bytes
    labels_by_output: dict[str, Labels]


def _content_if_it_names_zipmap(model: str | bytes) -> bytes | None:
    """Searching the bytes costs little beside loading them, and spares other models the import of onnx."""
    if isinstance(model, bytes):
        return model if _OP_TYPE.encode() in model else None
    with open(model, "rb") as file:
        if not file.read(1):  # An empty file cannot be mapped.
            return None
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content[:] if content.find(_OP_TYPE.encode()) >= 0 else None


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _has_external_data(graphs: Iterable[GraphProto]) -> bool:
    """Such a model must be loaded from its own folder."""
    for graph in graphs:
        constants = [attribute.t for node in graph.node for attribute in node.attribute]
        sparse_values = [sparse.values for sparse in graph.sparse_initializer]
        if any(tensor.external_data for tensor in [*graph.initializer, *constants, *sparse_values]):
            return True
    return False


def _labels(node: NodeProto) -> Labels:
    """In the order of the runtime's maps. Empty where a label repeats, which is left to the runtime."""
    numbers = [number for attribute in node.attribute for number in attribute.ints]
    texts = [text for attribute in node.attribute for text in attribute.strings]
    if len(set(numbers or texts)) != len(numbers) + len(texts):
        return ()
    if numbers:
        return tuple(sorted((number, column) for column, number in enumerate(numbers)))
    in_order = sorted((text, column) for column, text in enumerate(texts))
    return tuple((text.decode(errors="surrogateescape"), column) for text, column in in_order)


def _return_scores(proto: ModelProto, node: NodeProto) -> None:
    """Makes a ZipMap node pass its input on."""
    import onnx

    node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
    for value in [*proto.graph.output, *proto.graph.value_info]:
        if value.name == node.output[0]:
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
    if not any(opset.domain in ("", "ai.onnx") for opset in proto.opset_import):
        proto.opset_import.add(domain="", version=_OPSET_WITH_IDENTITY)


def without_zipmap(model: str | bytes) -> Unzipped:
    """The model is returned as it is if it has no ZipMap that can be taken off."""
    unchanged = Unzipped(model, {})
    content = _content_if_it_names_zipmap(model)
    if content is None:
        return unchanged
    import onnx
    from google.protobuf.message import DecodeError

    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError:  # It may be an .ort file. If it is damaged, the runtime says so.
        return unchanged
    graphs = list(_graphs(proto.graph))
    if _has_external_data(graphs):
        return unchanged
    read_names = {name for graph in graphs for node in graph.node for name in node.input}
    final_names = {value.name for value in proto.graph.output} - read_names
    labels_by_output = {}
    for node in proto.graph.node:
        is_closing = (node.domain, node.op_type) == (_DOMAIN, _OP_TYPE) and final_names.intersection(node.output[:1])
        if is_closing and (labels := _labels(node)):
            labels_by_output[node.output[0]] = labels
            _return_scores(proto, node)
    return Unzipped(proto.SerializeToString(), labels_by_output) if labels_by_output else unchanged
