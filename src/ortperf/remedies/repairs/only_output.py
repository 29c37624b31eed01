"""Keeps some of the outputs, and drops the nodes and weights that only the others need."""

import onnx

from ortperf.remedies.graphs import names_read


def only_output(model: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    """The inputs stay, so that the model is fed as before."""
    graph = model.graph
    makers = {name: node for node in graph.node for name in node.output if name}
    needed = {*names, *(value.name for value in graph.input)}
    waiting = list(names)
    while waiting:
        if node := makers.get(waiting.pop()):
            waiting += set(names_read(node)) - needed
            needed.update(names_read(node))
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(filter(None, graph.node[index].output)):
            del graph.node[index]
    for entries, kept in ((graph.output, set(names)), (graph.initializer, needed), (graph.value_info, needed)):
        for index in reversed(range(len(entries))):
            if entries[index].name not in kept:
                del entries[index]
    return model
