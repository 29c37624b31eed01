"""A graph as plain nodes, with its functions inlined and every name unique, and the walks along its edges."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ortperf.errors import ModelError
from ortperf.model.messages import tensor_value
from ortperf.model.proto import pb
from ortperf.runtime.arrays import Array
from ortperf.runtime.ports import BY_ONNX_NUMBER
from ortperf.schema import limits

_ATTRIBUTE_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 6: "floats", 7: "ints", 8: "strings"}
_READ_TYPES = ("float32", "float16", "float64", "int64", "int32", "bool")
# Operators whose output holds the values of these inputs, at most moved about. None stands for all of them.
CARRIERS: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose"), (0,)),
    **dict.fromkeys(("Slice", "Expand", "Tile", "Split", "Gather", "GatherElements", "GatherND", "Compress"), (0,)),
    **dict.fromkeys(("Pad", "TopK", "ReduceMax", "ReduceMin", "Abs", "ArrayFeatureExtractor", "Unique"), (0,)),
    **dict.fromkeys(("OptionalGetElement", "SequenceAt", "SplitToSequence", "ConcatFromSequence", "Dropout"), (0,)),
    **dict.fromkeys(("Concat", "Max", "SequenceConstruct"), None),
    "Where": (1, 2),
}


class Tensor(NamedTuple):
    """What is known of a value."""

    shape: tuple[int, ...] | None = None
    value: Array | None = None


@dataclass(eq=False)
class Body:
    nodes: list["Node"]
    inputs: list[str]
    outputs: list[str]


@dataclass(eq=False)
class Node:
    op: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    bodies: dict[str, Body] = field(default_factory=dict)

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self.attributes:
            return default
        value = getattr(self.attributes[name], _ATTRIBUTE_FIELDS.get(self.attributes[name].type, "name"))
        return value if self.attributes[name].type <= 4 else list(value)

    def input(self, port: int) -> str:
        return self.inputs[port] if port < len(self.inputs) else ""

    def __str__(self) -> str:
        return f"{self.op} '{self.name}'" if self.name else self.op


class Use(NamedTuple):
    """A node that reads a value at a port, after the nodes in `path`, which added `offset` to it."""

    node: Node
    port: int
    path: tuple[Node, ...]
    offset: float


def _stored(tensor: pb.TensorProto) -> Tensor:
    with contextlib.suppress(ValueError):  # The skeleton has left large data out.
        if BY_ONNX_NUMBER.get(tensor.data_type) in _READ_TYPES:
            return Tensor(tuple(tensor.dims), tensor_value(tensor))
    return Tensor(tuple(tensor.dims))


def every_node(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for body in node.bodies.values():
            yield from every_node(body.nodes)


class Flow:
    def __init__(self, model: pb.ModelProto) -> None:
        self.constants: dict[str, Tensor] = {}
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._scopes = self._count = 0
        self.main = self._body(model.graph, {}, "", {}, 0)
        self.consumers: dict[str, list[tuple[Node, int]]] = {}
        self.producers: dict[str, Node] = {}
        for node in every_node(self.main.nodes):
            for each in (node, *self._crossings(node)):
                self.producers |= {name: each for name in each.outputs if name not in self.producers}
                for port, name in enumerate(each.inputs):
                    self.consumers.setdefault(name, []).append((each, port))

    @staticmethod
    def _crossings(node: Node) -> Iterator[Node]:
        """Identities for the values that enter and leave a subgraph."""
        for body in node.bodies.values():
            entering = list(zip(node.inputs, body.inputs, strict=False))[2 if node.op == "Loop" else 0 :]
            leaving = zip(body.outputs[node.op == "Loop" :], node.outputs, strict=False)
            yield from (Node("Identity", "", [source], [target], {}) for source, target in (*entering, *leaving))

    def _prefix(self) -> str:
        self._scopes += 1
        return f"\0{self._scopes}/"

    def _body(
        self, graph: pb.GraphProto, outer: dict[str, str], prefix: str, bound: dict[str, Any], depth: int
    ) -> Body:
        names = outer | {each.name: prefix + each.name for each in [*graph.input, *graph.initializer]}
        self.constants |= {names[each.name]: _stored(each) for each in graph.initializer}
        nodes = self._nodes(graph.node, names, prefix, bound, depth)
        return Body(
            nodes, [names[each.name] for each in graph.input], [names.get(each.name, "") for each in graph.output]
        )

    def _nodes(
        self, protos: Iterable[pb.NodeProto], names: dict[str, str], prefix: str, bound: dict[str, Any], depth: int
    ) -> list[Node]:
        nodes = []
        for proto in protos:
            self._count += 1
            if depth > limits.NESTING or self._count > limits.NODES:
                raise ModelError(
                    f"The model's functions nest beyond {limits.NESTING} levels or {limits.NODES:,} nodes."
                )
            attributes = {
                each.name: bound[each.ref_attr_name] if each.ref_attr_name else each
                for each in proto.attribute
                if not each.ref_attr_name or each.ref_attr_name in bound
            }
            node = Node(proto.op_type, proto.name, [names.get(name, name) for name in proto.input], [], attributes)
            for key, attribute in attributes.items():
                if attribute.type == pb.AttributeProto.GRAPH:
                    node.bodies[key] = self._body(attribute.g, names, self._prefix(), bound, depth + 1)
            names.update((name, prefix + name) for name in proto.output if name)
            node.outputs = [names.get(name, "") for name in proto.output]
            if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
                inner = {name: node.input(port) for port, name in enumerate(function.input)}
                given = {each.name: each for each in function.attribute_proto} | attributes
                nodes += self._nodes(function.node, inner, self._prefix(), given, depth + 1)
                pairs = zip(function.output, node.outputs, strict=False)
                nodes += [Node("Identity", "", [inner.get(source, "")], [target], {}) for source, target in pairs]
            elif node.op == "Constant" and node.outputs and attributes:
                value = node.get(next(iter(attributes)))
                is_tensor = "value" in attributes
                self.constants[node.outputs[0]] = (
                    _stored(value) if is_tensor else Tensor(np.shape(value), np.array(value))
                )
            else:
                nodes.append(node)
        return nodes

    def constant(self, name: str) -> Tensor:
        """A stored tensor, also behind the casts that exporters leave on it."""
        for _ in range(4):
            if name in self.producers and self.producers[name].op in (
                "Cast",
                "CastLike",
                "Identity",
                "DequantizeLinear",
            ):
                name = self.producers[name].input(0)
        return self.constants.get(name, Tensor())

    def scalar(self, name: str) -> float | None:
        value = self.constant(name).value
        return float(value.item()) if value is not None and value.size == 1 and value.dtype.kind in "biuf" else None

    def uses(self, name: str, through: Collection[str] = ()) -> list[Use]:
        """Every reader of a value, nearest first: past carriers, the adding of constants and the ops `through`."""
        found, seen, queue = [], {name}, [(name, tuple[Node, ...](), 0.0)]
        for current, path, offset in queue:
            for node, port in self.consumers.get(current, ()):
                found.append(Use(node, port, path, offset))
                step = self.scalar(node.input(1 - port)) if node.op == "Add" or (node.op, port) == ("Sub", 0) else None
                carried = node.op in CARRIERS and port in (CARRIERS[node.op] or (port,))
                if (carried or step is not None or node.op in through) and len(path) < 40:
                    outputs = [
                        each
                        for each in node.outputs[: 1 if node.op in ("TopK", "Unique") else None]
                        if each not in seen
                    ]
                    seen.update(outputs)
                    moved = offset + (-1 if node.op == "Sub" else 1) * (step or 0)
                    queue += [(each, (*path, node), moved) for each in outputs]
        return found

    def sources(self, names: Iterable[str]) -> list[str]:
        """The graph inputs that these values come from, nearest first."""
        queue = list(dict.fromkeys(names))
        seen = set(queue)
        for name in queue:
            for earlier in self.producers[name].inputs if name in self.producers else ():
                if earlier not in seen:
                    seen.add(earlier)
                    queue.append(earlier)
        return [name for name in queue if name in self.main.inputs]
