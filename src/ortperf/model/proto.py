"""A model's protobuf messages, read without its weights, and its inputs as Ports."""

import os
import sys
from collections.abc import Iterable, Iterator
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO

from google.protobuf.message import DecodeError

from ortperf.errors import ModelError
from ortperf.runtime.ports import BY_ONNX_NUMBER, Dimension, Port
from ortperf.schema import limits

__all__ = ["pb"]

# Protobuf's wire format. A field starts with a tag, which holds its number and, in the low bits, its wire type.
_WIRE_TYPE_BITS = 3
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}  # The wire types of a fixed size.
# A varint holds seven bits a byte, lowest first. The eighth bit says that another byte follows.
_VARINT_BITS = 7
_MORE_FOLLOWS = 0x80
_LONGEST_VARINT_BYTES = 10

_SMALL_BYTES = 4096  # Anything this small is copied whole: shapes, axes and other operands that analysis reads.
_DROPPED = "dropped"
# For each kind of message, the fields that can hold tensors: their numbers in onnx.proto, and their own kinds.
_TENSOR_HOLDERS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: _DROPPED, 25: "function"},  # 20 is the training information.
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": dict.fromkeys((4, 5, 7, 9, 10, 11), _DROPPED),  # The fields of numeric data.
}

_SNIFFED_BYTES = 200  # Enough of a file to tell what it is, if it is no model.
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_ARCHIVE_STARTS = (b"PK\x03\x04", b"\x1f\x8b")  # Zip and gzip.
_MODEL_START = b"\x08"  # The tag of ir_version.
_FIRST_IR_WITH_OPSETS = 3


def _import_message_classes() -> ModuleType:
    """The module with ONNX's message classes, if possible without the rest of onnx, which is slow to import."""
    package = None if "onnx" in sys.modules else find_spec("onnx")
    if package and package.origin:
        source = Path(package.origin).with_name("onnx_ml_pb2.py")
        spec = spec_from_file_location("onnx_ml_pb2", source)
        if source.is_file() and spec and spec.loader:
            module = module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    import onnx

    return onnx


if TYPE_CHECKING:
    import onnx as pb
else:
    pb = _import_message_classes()


class _Malformed(Exception):
    """The bytes are not protobuf."""


class _Truncated(_Malformed):
    """The file ends inside a field."""


def _read_varint(file: BinaryIO) -> int:
    number = 0
    for index in range(_LONGEST_VARINT_BYTES):
        byte = file.read(1)
        if not byte:
            raise _Truncated
        number |= (byte[0] & ~_MORE_FOLLOWS) << (index * _VARINT_BITS)
        if byte[0] < _MORE_FOLLOWS:
            return number
    raise _Malformed


def _encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= _MORE_FOLLOWS:
        encoded.append(number & 0xFF | _MORE_FOLLOWS)
        number >>= _VARINT_BITS
    encoded.append(number)
    return bytes(encoded)


def _read_without_weights(file: BinaryIO, end: int, kind: str = "model", depth: int = 0) -> bytes:
    """The message that runs from the file's position to `end`, without the data of its large tensors."""
    if depth > limits.NESTING:
        raise _Malformed(f"its graphs nest deeper than {limits.NESTING} messages")
    parts = []
    while file.tell() < end:
        tag = _read_varint(file)
        field_number, wire_type = divmod(tag, 1 << _WIRE_TYPE_BITS)
        if wire_type == _VARINT:
            parts += [_encode_varint(tag), _encode_varint(_read_varint(file))]
        elif wire_type in _FIXED_BYTES:
            parts += [_encode_varint(tag), file.read(_FIXED_BYTES[wire_type])]
        elif wire_type == _LENGTH_DELIMITED and field_number:
            length = _read_varint(file)
            field_end = file.tell() + length
            if field_end > end:
                raise _Malformed if depth else _Truncated
            inner_kind = _TENSOR_HOLDERS[kind].get(field_number) if length > _SMALL_BYTES else None
            if inner_kind == _DROPPED:
                file.seek(field_end)
                continue
            body = _read_without_weights(file, field_end, inner_kind, depth + 1) if inner_kind else file.read(length)
            parts += [_encode_varint(tag), _encode_varint(len(body)), body]
        else:
            raise _Malformed
    return b"".join(parts)


def _explain_unreadable(path: Path, error: Exception) -> ModelError:
    """Says what the file is, if it is one of the things that people mistake for a model."""
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES).removeprefix(_BYTE_ORDER_MARK).lstrip()
    if not start:
        cause = "is empty. Download or export it again"
    elif start.startswith(b"version https://git-lfs"):
        cause = "is a Git LFS pointer, not the model. Fetch the real file with 'git lfs pull'"
    elif start.startswith(b"<"):
        cause = "is an HTML page, not a model. Download the raw file: on Hugging Face, /resolve/ and not /blob/"
    elif start.startswith(_ARCHIVE_STARTS):
        cause = "is an archive or a PyTorch checkpoint, not an ONNX model. Unpack it, or export it to ONNX"
    elif isinstance(error, _Truncated) and start.startswith(_MODEL_START):
        cause = "is truncated: it ends in the middle of the model. Download or copy it again"
    else:
        cause = f"is not an ONNX model ({str(error) or 'it does not parse'}). Export or download it again"
    return ModelError(f"{path} {cause}.")


def read_model_proto(path: Path) -> pb.ModelProto:
    """Reads a model file. Large tensors keep their type and shape, and lose their data."""
    try:
        with path.open("rb") as file:
            model: pb.ModelProto = pb.ModelProto.FromString(_read_without_weights(file, path.stat().st_size))
        # A file that was cut between two fields still parses, but lacks the later ones.
        if not model.HasField("graph"):
            raise _Truncated if model.ir_version else _Malformed("it has no graph")
        if not model.opset_import and model.ir_version >= _FIRST_IR_WITH_OPSETS:
            raise _Truncated
    except (_Malformed, DecodeError) as error:
        raise _explain_unreadable(path, error) from None
    return model


def _subgraphs(node: pb.NodeProto) -> Iterator[pb.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _tensors_in_nodes(nodes: Iterable[pb.NodeProto]) -> Iterator[pb.TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            for sparse in (
                [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
            ):
                yield sparse.values
                yield sparse.indices
        for graph in _subgraphs(node):
            yield from _tensors_in_graph(graph)


def _tensors_in_graph(graph: pb.GraphProto) -> Iterator[pb.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield sparse.values
        yield sparse.indices
    yield from _tensors_in_nodes(graph.node)


def all_tensors(model: pb.ModelProto) -> Iterator[pb.TensorProto]:
    """Every stored tensor, also those in attributes, subgraphs and functions."""
    yield from _tensors_in_graph(model.graph)
    for function in model.functions:
        yield from _tensors_in_nodes(function.node)


def context_binaries(model: pb.ModelProto) -> Iterator[str]:
    """The files, relative to its folder, in which a compiled model keeps what a provider made of it."""
    for node in model.graph.node:
        if node.op_type == "EPContext":
            attributes = {attribute.name: attribute for attribute in node.attribute}
            is_external = "embed_mode" in attributes and attributes["embed_mode"].i == 0
            if is_external and "ep_cache_context" in attributes and attributes["ep_cache_context"].s:
                yield os.fsdecode(attributes["ep_cache_context"].s)


def _dimension(dimension: pb.TensorShapeProto.Dimension) -> Dimension:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return int(dimension.dim_value)
    return str(dimension.dim_param) or None


def port_of(value: pb.ValueInfoProto) -> Port:
    """Unwraps optionals, sequences and maps down to the tensors inside."""
    port = Port(value.name, "unknown", None)
    inner = value.type
    while (kind := inner.WhichOneof("value")) != "tensor_type":
        if kind == "optional_type":
            port.optional = True
            inner = inner.optional_type.elem_type
        elif kind == "sequence_type":
            port.kind = "sequence"
            inner = inner.sequence_type.elem_type
        elif kind == "map_type":
            port.kind = "sequence of maps" if port.kind == "sequence" else "map"
            port.key_dtype = BY_ONNX_NUMBER.get(inner.map_type.key_type, "unknown")
            inner = inner.map_type.value_type
        else:
            port.kind = "unsupported"
            return port
    port.dtype = BY_ONNX_NUMBER.get(inner.tensor_type.elem_type, "unknown")
    if inner.tensor_type.HasField("shape"):
        port.shape = tuple(map(_dimension, inner.tensor_type.shape.dim))
    return port


def fed_inputs(model: pb.ModelProto) -> list[pb.ValueInfoProto]:
    """The inputs that are not initializers."""
    stored = {tensor.name for tensor in model.graph.initializer}
    stored |= {sparse.values.name for sparse in model.graph.sparse_initializer}
    return [value for value in model.graph.input if value.name not in stored]


def denotations(model: pb.ModelProto) -> dict[str, list[tuple[str, int]]]:
    """The input and axis of each free dimension that has a denotation, such as DATA_BATCH."""
    axes: dict[str, list[tuple[str, int]]] = {}
    for value in fed_inputs(model):
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            if dimension.denotation and not isinstance(_dimension(dimension), int):
                axes.setdefault(dimension.denotation, []).append((value.name, axis))
    return axes
