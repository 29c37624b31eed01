"""A model's protobuf messages, read without its weights, and its inputs as Ports."""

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


def _load() -> ModuleType:
    package = None if "onnx" in sys.modules else find_spec("onnx")
    source = Path(package.origin).with_name("onnx_ml_pb2.py") if package and package.origin else None
    spec = spec_from_file_location("onnx_ml_pb2", source) if source and source.is_file() else None
    if spec is None or spec.loader is None:
        import onnx

        return onnx
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import onnx as pb
else:
    pb = _load()


_SMALL_BYTES = 4096  # Anything this small is copied whole: shapes, axes and other operands that analysis reads.
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5

# For each kind of message, the fields that can hold tensors, by number.
_HOLDERS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "dropped", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": dict.fromkeys((4, 5, 7, 9, 10, 11), "dropped"),
}


class Malformed(Exception):
    """The bytes are not protobuf."""


class Truncated(Malformed):
    """The file ends inside a field."""


def _read_varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            raise Truncated
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise Malformed


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def skeleton(file: BinaryIO, end: int, kind: str = "model", depth: int = 0) -> bytes:
    """The message that runs from the file's position to `end`."""
    if depth > limits.NESTING:
        raise Malformed(f"its graphs nest deeper than {limits.NESTING} messages")
    parts = []
    while file.tell() < end:
        tag = _read_varint(file)
        field, wire_type = tag >> 3, tag & 7
        if wire_type == _VARINT:
            parts += [_varint(tag), _varint(_read_varint(file))]
        elif wire_type in (_FIXED_64, _FIXED_32):
            parts += [_varint(tag), file.read(8 if wire_type == _FIXED_64 else 4)]
        elif wire_type == _DELIMITED and field:
            length = _read_varint(file)
            stop, inner = file.tell() + length, _HOLDERS[kind].get(field) if length > _SMALL_BYTES else None
            if stop > end:
                raise Malformed if depth else Truncated
            if inner == "dropped":
                file.seek(stop)
                continue
            body = skeleton(file, stop, inner, depth + 1) if inner else file.read(length)
            parts += [_varint(tag), _varint(len(body)), body]
        else:
            raise Malformed
    return b"".join(parts)


def _unreadable(path: Path, error: Exception) -> ModelError:
    with path.open("rb") as file:
        start = file.read(200).removeprefix(b"\xef\xbb\xbf").lstrip()
    if not start:
        cause = "is empty. Download or export it again"
    elif start.startswith(b"version https://git-lfs"):
        cause = "is a Git LFS pointer, not the model. Fetch the real file with 'git lfs pull'"
    elif start.startswith(b"<"):
        cause = "is an HTML page, not a model. Download the raw file: on Hugging Face, /resolve/ and not /blob/"
    elif start.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        cause = "is an archive or a PyTorch checkpoint, not an ONNX model. Unpack it, or export it to ONNX"
    elif isinstance(error, Truncated) and start[0] == 8:
        cause = "is truncated: it ends in the middle of the model. Download or copy it again"
    else:
        cause = f"is not an ONNX model ({str(error) or 'it does not parse'}). Export or download it again"
    return ModelError(f"{path} {cause}.")


def read_graph(path: Path) -> pb.ModelProto:
    """Large tensors keep their type and shape, and lose their data."""
    try:
        with path.open("rb") as file:
            model: pb.ModelProto = pb.ModelProto.FromString(skeleton(file, path.stat().st_size))
        if not model.HasField("graph"):
            raise Truncated if model.ir_version else Malformed("it has no graph")
        if not model.opset_import and model.ir_version >= 3:
            raise Truncated
    except (Malformed, DecodeError) as error:
        raise _unreadable(path, error) from None
    return model


def subgraphs(node: pb.NodeProto) -> Iterator[pb.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_tensors(model: pb.ModelProto) -> Iterator[pb.TensorProto]:
    def in_nodes(nodes: Iterable[pb.NodeProto]) -> Iterator[pb.TensorProto]:
        for node in nodes:
            for attribute in node.attribute:
                yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            for graph in subgraphs(node):
                yield from in_graph(graph)

    def in_graph(graph: pb.GraphProto) -> Iterator[pb.TensorProto]:
        yield from graph.initializer
        yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
        yield from in_nodes(graph.node)

    yield from in_graph(model.graph)
    for function in model.functions:
        yield from in_nodes(function.node)


def _dimension(dimension: pb.TensorShapeProto.Dimension) -> Dimension:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return int(dimension.dim_value)
    return str(dimension.dim_param) or None


def port_of(value: pb.ValueInfoProto) -> Port:
    port, inner = Port(value.name, "unknown", None), value.type
    while (kind := inner.WhichOneof("value")) != "tensor_type":
        if kind == "optional_type":
            port.optional, inner = True, inner.optional_type.elem_type
        elif kind == "sequence_type":
            port.kind, inner = "sequence", inner.sequence_type.elem_type
        elif kind == "map_type":
            port.kind = "sequence of maps" if port.kind == "sequence" else "map"
            port.key_dtype, inner = BY_ONNX_NUMBER.get(inner.map_type.key_type, "unknown"), inner.map_type.value_type
        else:
            port.kind = "unsupported"
            return port
    port.dtype = BY_ONNX_NUMBER.get(inner.tensor_type.elem_type, "unknown")
    if inner.tensor_type.HasField("shape"):
        port.shape = tuple(map(_dimension, inner.tensor_type.shape.dim))
    return port


def fed_inputs(model: pb.ModelProto) -> list[pb.ValueInfoProto]:
    """The inputs that are not initializers."""
    stored = {each.name for each in model.graph.initializer} | {
        each.values.name for each in model.graph.sparse_initializer
    }
    return [value for value in model.graph.input if value.name not in stored]


def denotations(model: pb.ModelProto) -> dict[str, list[tuple[str, int]]]:
    """The input and axis of each free dimension that has a denotation, such as DATA_BATCH."""
    found: dict[str, list[tuple[str, int]]] = {}
    for value in fed_inputs(model):
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            if dimension.denotation and not isinstance(_dimension(dimension), int):
                found.setdefault(dimension.denotation, []).append((value.name, axis))
    return found
