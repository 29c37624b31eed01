"""A model's main graph as the search sees it: whole nodes, the tensors between them, and the stored values."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

import numpy as np

from ortperf.model.messages import tensor_value
from ortperf.model.proto import all_tensors, fed_inputs, pb
from ortperf.runtime.arrays import Array, from_raw
from ortperf.runtime.ports import BY_ONNX_NUMBER, byte_count
from ortperf.runtime.values import RawTensor

CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "Cast", "Identity")

_SHAPE_READERS = ("Shape", "Size")
_GIVE_NO_TENSOR = ("Sequence", "Optional", "ZipMap")  # Parts of the names of operators.
WEIGHTS_FILE = "weights"
_INLINE_BYTES = 1024  # The runtime reads shapes and axes only from the model's own file.
_ALIGNMENT_BYTES = 4096


class Unsearchable(Exception):
    """Its message says why, as the end of a sentence."""


def name_of(node: pb.NodeProto) -> str:
    return str(node.name or node.output[0])


def described(node: pb.NodeProto) -> str:
    return f"{node.op_type} '{name_of(node)}'"


def integer_attribute(node: pb.NodeProto, name: str, default: int = 0) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def subgraphs(node: pb.NodeProto) -> list[pb.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node: pb.NodeProto) -> Iterator[str]:
    """Its inputs, and every name that its subgraphs read."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        yield from (value.name for value in graph.output)
        for inner in graph.node:
            yield from reads(inner)


def _external_bytes(tensor: pb.TensorProto, folder: Path) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    length = int(entries.get("length") or byte_count(BY_ONNX_NUMBER[tensor.data_type], list(tensor.dims)))
    with (folder / entries["location"]).open("rb") as file:
        file.seek(int(entries.get("offset") or 0))
        return bytes(file.read(length))


class Network:
    """`folder` holds the model's external data. A node with subgraphs counts as one node."""

    def __init__(self, proto: pb.ModelProto, folder: Path) -> None:
        self.proto = proto
        self.folder = folder
        self.nodes: list[pb.NodeProto] = list(proto.graph.node)
        self.inputs = [value.name for value in fed_inputs(proto)]
        self.outputs = [value.name for value in proto.graph.output]
        self.stored = {tensor.name: tensor for tensor in proto.graph.initializer}
        self.producers: dict[str, pb.NodeProto] = {name: node for node in self.nodes for name in node.output if name}
        self._positions = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        self._readers: dict[str, list[pb.NodeProto]] = {}
        for node in self.nodes:
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                self.stored[node.output[0]] = node.attribute[0].t
            if node.op_type not in _SHAPE_READERS:
                for name in dict.fromkeys(reads(node)):
                    self._readers.setdefault(name, []).append(node)

    @classmethod
    def with_weights_apart(cls, path: Path, folder: Path) -> "Network":
        """Copies the weights to one file in `folder`, so that each model that is derived there is a small file."""
        proto = pb.ModelProto.FromString(path.read_bytes())
        with (folder / WEIGHTS_FILE).open("wb") as file:
            for tensor in all_tensors(proto):
                if tensor.data_location == pb.TensorProto.EXTERNAL:
                    data = _external_bytes(tensor, path.parent)
                    tensor.ClearField("external_data")
                    tensor.ClearField("data_location")
                    tensor.raw_data = data[:_INLINE_BYTES]
                else:
                    data = tensor.raw_data
                if len(data) > _INLINE_BYTES:
                    file.write(bytes(-file.tell() % _ALIGNMENT_BYTES))
                    for key, value in ("location", WEIGHTS_FILE), ("offset", file.tell()), ("length", len(data)):
                        tensor.external_data.add(key=key, value=str(value))
                    file.write(data)
                    tensor.ClearField("raw_data")
                    tensor.data_location = pb.TensorProto.EXTERNAL
        # A message keeps the memory of its cleared fields, and a copy does not.
        return cls(pb.ModelProto.FromString(proto.SerializeToString()), folder)

    def with_only(self, outputs: Collection[str]) -> "Network":
        """With all its outputs if none is named."""
        if not outputs:
            return self
        proto = pb.ModelProto()
        proto.CopyFrom(self.proto)
        proto.graph.ClearField("output")
        proto.graph.output.extend(value for value in self.proto.graph.output if value.name in outputs)
        return Network(proto, self.folder)

    def readers(self, name: str) -> list[pb.NodeProto]:
        """The nodes that read a tensor's values, and not only its shape."""
        return self._readers.get(name, [])

    def computed(self) -> list[str]:
        """The tensors that nodes compute, in the order of the file."""
        return [
            name
            for name, node in self.producers.items()
            if node.op_type != "Constant" and not any(word in node.op_type for word in _GIVE_NO_TENSOR)
        ]

    def value(self, name: str) -> Array | None:
        """Of a stored tensor, if its data was read."""
        tensor = self.stored.get(name)
        if tensor is None:
            return None
        if tensor.data_location == pb.TensorProto.EXTERNAL:
            data = memoryview(_external_bytes(tensor, self.folder))
            return np.asarray(from_raw(RawTensor(BY_ONNX_NUMBER[tensor.data_type], tuple(tensor.dims), data)))
        try:
            return tensor_value(tensor)
        except ValueError:
            return None

    def scalar(self, name: str) -> float | None:
        is_single = name in self.stored and math.prod(self.stored[name].dims) == 1
        value = self.value(name) if is_single else None
        return None if value is None or value.dtype == object else float(value.item())

    def origin(self, name: str, through: Collection[str] = CONVERSIONS) -> str:
        """The tensor that this one is made from by such operators alone."""
        for _ in self.nodes:  # A damaged graph may have a cycle.
            node = self.producers.get(name)
            if node is None or node.op_type not in through:
                break
            name = node.input[0]
        return name

    def weight_of(self, node: pb.NodeProto) -> str | None:
        """The stored matrix or kernel of a layer."""
        if node.op_type in CONVERSIONS:
            return None
        origins = (name for name in map(self.origin, node.input) if name in self.stored)
        return next((name for name in origins if sum(size > 1 for size in self.stored[name].dims) > 1), None)

    def upstream(
        self, targets: Iterable[str], is_end: Callable[[str], bool], values_only: bool = False
    ) -> tuple[list[pb.NodeProto], set[str]]:
        """The nodes that compute the targets from the nearest ends, in order, and the ends that they read."""
        positions: set[int] = set()
        ends = set()
        waiting = list(targets)
        while waiting:
            position = self._positions.get(waiting.pop())
            if position is None or position in positions:
                continue
            node = self.nodes[position]
            if values_only and node.op_type in _SHAPE_READERS:
                continue
            positions.add(position)
            for name in reads(node):
                if is_end(name):
                    ends.add(name)
                else:
                    waiting.append(name)
        return [self.nodes[position] for position in sorted(positions)], ends
