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

# An operator and the position of one of its inputs. ("Gather", 1) is where Gather reads its indices.
Place = tuple[str, int]

# The field that holds an attribute's value, by the attribute's type.
_SINGLE_FIELDS: dict[int, str] = {
    pb.AttributeProto.FLOAT: "f",
    pb.AttributeProto.INT: "i",
    pb.AttributeProto.STRING: "s",
    pb.AttributeProto.TENSOR: "t",
}
_LIST_FIELDS: dict[int, str] = {
    pb.AttributeProto.FLOATS: "floats",
    pb.AttributeProto.INTS: "ints",
    pb.AttributeProto.STRINGS: "strings",
}
_DECODED_TYPES = ("float32", "float16", "float64", "int64", "int32", "bool")  # The types that operands have.

# A carrier's output holds the values of an input, at most moved about.
_CARRIERS_OF_FIRST_INPUT = {
    "Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice", "Expand",
    "Tile", "Split", "Gather", "GatherElements", "GatherND", "Compress", "Pad", "TopK", "ReduceMax", "ReduceMin", "Abs",
    "ArrayFeatureExtractor", "Unique", "OptionalGetElement", "SequenceAt", "SplitToSequence", "ConcatFromSequence",
    "Dropout",
}  # fmt: skip
_CARRIERS_OF_ALL_INPUTS = {"Concat", "Max", "SequenceConstruct"}
_LONGEST_PATH = 40  # Nodes that a value is followed through. Readers further away say little about it.

_CONVERSIONS = ("Cast", "CastLike", "Identity", "DequantizeLinear")
_MOST_CONVERSIONS = 4  # Exporters leave no longer chains on a constant, and a damaged graph may have a cycle.


class Tensor(NamedTuple):
    """What is known of a value."""

    shape: tuple[int, ...] | None = None
    value: Array | None = None


@dataclass(eq=False)
class Body:
    """The main graph, or a subgraph of an If, Loop or Scan."""

    nodes: list["Node"]
    inputs: list[str]
    outputs: list[str]


@dataclass(eq=False)
class Node:
    op: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, pb.AttributeProto]
    bodies: dict[str, Body] = field(default_factory=dict)
    domain: str = ""

    @property
    def is_runtime_operator(self) -> bool:
        """Whether ONNX Runtime defines it. Some such operators have the name of a standard one."""
        return self.domain == "com.microsoft"

    def get(self, name: str, default: Any = None) -> Any:
        """The value of an attribute. A graph or a sparse tensor is not decoded: its attribute's name stands in."""
        attribute = self.attributes.get(name)
        if attribute is None:
            return default
        if attribute.type <= pb.AttributeProto.TENSOR:
            return getattr(attribute, _SINGLE_FIELDS.get(attribute.type, "name"))
        return list(getattr(attribute, _LIST_FIELDS.get(attribute.type, "name")))

    def input(self, position: int) -> str:
        """The name of an input, or '' if the node leaves it out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def __str__(self) -> str:
        return f"{self.op} '{self.name}'" if self.name else self.op


class Use(NamedTuple):
    """A node that reads a value, directly or after other nodes have passed it on."""

    node: Node
    position: int  # Which of the node's inputs the value is.
    path: tuple[Node, ...]  # The nodes that passed it on.
    offset: float  # The sum of the constants that they added to it.

    @property
    def place(self) -> Place:
        return self.node.op, self.position

    @property
    def other_input(self) -> str:
        """What the value is combined with, in a node of two inputs."""
        return self.node.input(1 - self.position)

    @property
    def is_negated(self) -> bool:
        return sum(node.op == "Not" for node in self.path) % 2 == 1

    def passes_any(self, *ops: str) -> bool:
        return any(node.op in ops for node in self.path)

    def passes_only(self, *ops: str) -> bool:
        return all(node.op in ops for node in self.path)


def every_node(nodes: Iterable[Node]) -> Iterator[Node]:
    """These nodes and the nodes of their subgraphs."""
    for node in nodes:
        yield node
        for body in node.bodies.values():
            yield from every_node(body.nodes)


def _identity(source: str, target: str) -> Node:
    return Node("Identity", "", [source], [target], {})


def _stored_tensor(tensor: pb.TensorProto) -> Tensor:
    with contextlib.suppress(ValueError):  # Large tensors are read without their data.
        if BY_ONNX_NUMBER.get(tensor.data_type) in _DECODED_TYPES:
            return Tensor(tuple(tensor.dims), tensor_value(tensor))
    return Tensor(tuple(tensor.dims))


def _constant_tensor(node: Node) -> Tensor:
    """The output of a Constant node, whose one attribute is a tensor, a number, a text or a list."""
    value = node.get(next(iter(node.attributes)))
    if "value" in node.attributes:
        return _stored_tensor(value)
    return Tensor(np.shape(value), np.array(value))


class _Scope(NamedTuple):
    """The main graph, a subgraph or one call of a function."""

    names: dict[str, str]  # The unique name of each value that is visible here, by its name in the file.
    prefix: str  # Makes the names that are defined here unique.
    call_attributes: dict[str, pb.AttributeProto]  # What the attributes of a function's nodes can refer to.
    depth: int

    def attributes_of(self, proto: pb.NodeProto) -> dict[str, pb.AttributeProto]:
        attributes = {}
        for attribute in proto.attribute:
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute
            elif attribute.ref_attr_name in self.call_attributes:
                attributes[attribute.name] = self.call_attributes[attribute.ref_attr_name]
        return attributes


_FunctionKey = tuple[str, str, str]


def _refusal_of_size() -> ModelError:
    return ModelError(f"The model's functions nest beyond {limits.NESTING} levels or {limits.NODES:,} nodes.")


def _check_inlined_size(graph: pb.GraphProto, functions: dict[_FunctionKey, pb.FunctionProto]) -> None:
    """Each function is counted once, so this is quick even where inlining would not end."""
    counts: dict[_FunctionKey, int] = {}

    def count(nodes: Iterable[pb.NodeProto], depth: int) -> int:
        if depth > limits.NESTING:
            raise _refusal_of_size()
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if key in functions and key not in counts:
                counts[key] = count(functions[key].node, depth + 1)
            bodies = (attribute.g for attribute in node.attribute if attribute.type == pb.AttributeProto.GRAPH)
            total += 1 + counts.get(key, 0) + sum(count(body.node, depth + 1) for body in bodies)
        return total

    if functions and count(graph.node, 0) > limits.NODES:
        raise _refusal_of_size()


class _Reader:
    """Turns protobuf messages into Nodes. It inlines functions, and collects the constants."""

    def __init__(self, model: pb.ModelProto) -> None:
        self.constants: dict[str, Tensor] = {}
        self._functions = {
            (function.domain, function.name, function.overload): function for function in model.functions
        }
        _check_inlined_size(model.graph, self._functions)
        self._scope_count = 0
        self._node_count = 0

    def read_body(self, graph: pb.GraphProto, scope: _Scope) -> Body:
        names = scope.names
        for value in [*graph.input, *graph.initializer]:
            names[value.name] = scope.prefix + value.name
        for tensor in graph.initializer:
            self.constants[names[tensor.name]] = _stored_tensor(tensor)
        nodes = self._read_nodes(graph.node, scope)
        inputs = [names[value.name] for value in graph.input]
        outputs = [names.get(value.name, "") for value in graph.output]
        return Body(nodes, inputs, outputs)

    def _new_prefix(self) -> str:
        self._scope_count += 1
        return f"\0{self._scope_count}/"  # No exporter starts a name with a null character.

    def _read_nodes(self, protos: Iterable[pb.NodeProto], scope: _Scope) -> list[Node]:
        nodes = []
        for proto in protos:
            node = self._read_node(proto, scope)
            if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
                nodes += self._inline(function, node, scope.depth + 1)
            elif node.op == "Constant" and node.outputs and node.attributes:
                self.constants[node.outputs[0]] = _constant_tensor(node)
            else:
                nodes.append(node)
        return nodes

    def _read_node(self, proto: pb.NodeProto, scope: _Scope) -> Node:
        self._node_count += 1
        if scope.depth > limits.NESTING or self._node_count > limits.NODES:
            raise _refusal_of_size()
        names = scope.names
        inputs = [names.get(name, name) for name in proto.input]
        attributes = scope.attributes_of(proto)
        bodies = {}
        for key, attribute in attributes.items():
            if attribute.type == pb.AttributeProto.GRAPH:
                inner = _Scope(dict(names), self._new_prefix(), scope.call_attributes, scope.depth + 1)
                bodies[key] = self.read_body(attribute.g, inner)
        names.update((name, scope.prefix + name) for name in proto.output if name)
        outputs = [names.get(name, "") for name in proto.output]
        return Node(proto.op_type, proto.name, inputs, outputs, attributes, bodies, proto.domain)

    def _inline(self, function: pb.FunctionProto, call: Node, depth: int) -> list[Node]:
        names = {name: call.input(position) for position, name in enumerate(function.input)}
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        nodes = self._read_nodes(function.node, _Scope(names, self._new_prefix(), defaults | call.attributes, depth))
        for inner, outer in zip(function.output, call.outputs, strict=False):
            nodes.append(_identity(names.get(inner, ""), outer))
        return nodes


def _subgraph_links(node: Node) -> Iterator[Node]:
    """Identities for the values that enter and leave a node's subgraphs."""
    for body in node.bodies.values():
        entering = list(zip(node.inputs, body.inputs, strict=False))
        results = body.outputs
        if node.op == "Loop":  # The trip count and the condition steer the loop, and are not passed on.
            entering = entering[2:]
            results = results[1:]
        for source, target in [*entering, *zip(results, node.outputs, strict=False)]:
            yield _identity(source, target)


def _carries(node: Node, position: int) -> bool:
    if node.op == "Where":
        return position in (1, 2)
    return node.op in _CARRIERS_OF_ALL_INPUTS or (position == 0 and node.op in _CARRIERS_OF_FIRST_INPUT)


def _value_outputs(node: Node) -> list[str]:
    """The outputs without those that hold indices or counts."""
    return node.outputs[:1] if node.op in ("TopK", "Unique") else node.outputs


class Graph:
    """A model's nodes and constants, and the producer and the consumers of each value."""

    def __init__(self, model: pb.ModelProto) -> None:
        reader = _Reader(model)
        self.main = reader.read_body(model.graph, _Scope(names={}, prefix="", call_attributes={}, depth=0))
        self.constants = reader.constants
        self.consumers: dict[str, list[tuple[Node, int]]] = {}
        self.producers: dict[str, Node] = {}
        for node in every_node(self.main.nodes):
            self._connect(node)
            for link in _subgraph_links(node):
                self._connect(link)

    def _connect(self, node: Node) -> None:
        for name in node.outputs:
            self.producers.setdefault(name, node)
        for position, name in enumerate(node.inputs):
            self.consumers.setdefault(name, []).append((node, position))

    def constant(self, name: str) -> Tensor:
        """A stored tensor, also behind the casts that exporters leave on it."""
        for _ in range(_MOST_CONVERSIONS):
            producer = self.producers.get(name)
            if producer is None or producer.op not in _CONVERSIONS:
                break
            name = producer.input(0)
        return self.constants.get(name, Tensor())

    def scalar(self, name: str) -> float | None:
        """The value of a constant that holds a single number."""
        value = self.constant(name).value
        if value is None or value.size != 1 or value.dtype.kind not in "biuf":
            return None
        return float(value.item())

    def _added_constant(self, use: Use) -> float | None:
        """What a node adds to the value, if it adds or subtracts a constant."""
        if use.node.op == "Add":
            return self.scalar(use.other_input)
        subtracted = self.scalar(use.other_input) if use.place == ("Sub", 0) else None
        return None if subtracted is None else -subtracted

    def uses(self, name: str, through: Collection[str] = ()) -> list[Use]:
        """Every reader of a value, nearest first: past carriers, the adding of constants and the ops `through`."""
        uses = []
        seen = {name}
        queue: list[tuple[str, tuple[Node, ...], float]] = [(name, (), 0.0)]
        for current, path, offset in queue:
            for node, position in self.consumers.get(current, ()):
                use = Use(node, position, path, offset)
                uses.append(use)
                added = self._added_constant(use)
                is_passed_on = _carries(node, position) or added is not None or node.op in through
                if is_passed_on and len(path) < _LONGEST_PATH:
                    outputs = [output for output in _value_outputs(node) if output not in seen]
                    seen.update(outputs)
                    queue += [(output, (*path, node), offset + (added or 0)) for output in outputs]
        return uses

    def is_read_at(self, name: str, *places: Place) -> bool:
        return any(use.place in places for use in self.uses(name))

    def sources(self, names: Iterable[str]) -> list[str]:
        """The graph inputs that these values come from, nearest first."""
        queue = list(dict.fromkeys(names))
        seen = set(queue)
        for name in queue:
            if name not in self.producers:
                continue
            producer = self.producers[name]
            results = [output for body in producer.bodies.values() for output in body.outputs]
            for earlier in [*results, *producer.inputs]:
                if earlier not in seen:
                    seen.add(earlier)
                    queue.append(earlier)
        return [name for name in queue if name in self.main.inputs]
