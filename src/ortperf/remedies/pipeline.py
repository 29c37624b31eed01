"""Applies a recipe. This is what a child process runs to make a candidate, and what the report's Python calls."""

import graphlib
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from ortperf.remedies.catalog import REMEDIES
from ortperf.remedies.graphs import all_graphs, import_runtime_operators, names_read, save

_FIRST_IR_WITH_UNLISTED_WEIGHTS = 4


def _load(path: str) -> onnx.ModelProto:
    """An old file must list its weights among its inputs, which the weights that a remedy adds would not be."""
    model = onnx.load(path)
    if model.ir_version < _FIRST_IR_WITH_UNLISTED_WEIGHTS:
        model.ir_version = _FIRST_IR_WITH_UNLISTED_WEIGHTS
        weights = {tensor.name for tensor in model.graph.initializer}
        for value in [value for value in model.graph.input if value.name in weights]:
            model.graph.input.remove(value)
    return model


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """Some tools add a node after its readers."""
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    needs = {at: [makers[name] for name in names_read(node) if name in makers] for at, node in enumerate(graph.node)}
    if any(maker > index for index, earlier in needs.items() for maker in earlier):
        nodes = [graph.node[index] for index in graphlib.TopologicalSorter(needs).static_order()]
        graph.ClearField("node")
        graph.node.extend(nodes)


def _add_output_shapes(path: str) -> None:
    """The checker wants every output to have one. The runtime works them out."""
    model = onnx.load(path, load_external_data=False)
    tensors = [value for value in model.graph.output if value.type.HasField("tensor_type")]
    if shapeless := [value for value in tensors if not value.type.tensor_type.HasField("shape")]:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        shapes = {output.name: output.shape for output in session.get_outputs()}
        for value in shapeless:
            if shape := shapes[value.name]:
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
        Path(path).write_bytes(model.SerializeToString())


def _is_valid(path: str) -> bool:
    try:
        onnx.checker.check_model(path)
    except onnx.checker.ValidationError:
        return False
    return True


def _function(name: str) -> Callable[..., onnx.ModelProto]:
    remedy = REMEDIES[name]
    if tuple(map(int, re.findall(r"\d+", onnxruntime.__version__))) < remedy.least_runtime:
        least = ".".join(map(str, remedy.least_runtime))
        raise ImportError(f"it needs the package onnxruntime {least} or later, and this is {onnxruntime.__version__}")
    function = getattr(import_module(f"ortperf.remedies.{remedy.module}"), remedy.module.rpartition(".")[2])
    return partial(function, **remedy.arguments)


def _apply(source: str, target: str, name: str, arguments: Mapping[str, Any], large: bool) -> None:
    model = _function(name)(_load(source), **arguments)
    import_runtime_operators(model)
    for graph in reversed(all_graphs(model.graph)):
        _sort_nodes(graph)
    save(model, target, large)
    del model
    _add_output_shapes(target)
    if not _is_valid(target) and _is_valid(source):
        onnx.checker.check_model(target)


def make(source: str, target: str, recipe: Sequence[tuple[str, Mapping[str, Any]]], large: bool = False) -> None:
    """A recipe has the name and the arguments of each remedy. With `large`, the weights go into TARGET.data."""
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, arguments) in enumerate(recipe, 1):
            result = target if number == len(recipe) else os.path.join(folder, f"step{number}.onnx")
            _apply(source, result, name, arguments, large)
            source = result
