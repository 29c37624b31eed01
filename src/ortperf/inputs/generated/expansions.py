"""The sizes that an Expand gives to an input. It broadcasts both ways, so a wrong size may run, and do more work."""

from collections.abc import Iterator

from ortperf.inputs.generated.data_set import Choice, Generator
from ortperf.model.graph import Node, every_node

_KEEPING_SIZES = ("Identity", "Cast", "Unsqueeze")


def _expanded_input(generator: Generator, node: Node) -> str | None:
    name = node.input(0)
    while (producer := generator.graph.producers.get(name)) and producer.op in _KEEPING_SIZES:
        name = producer.input(0)
    return name if name in generator.missing else None


def expansions(generator: Generator, choice: Choice) -> Iterator[tuple[str, int, Node]]:
    """Each free dimension that is expanded, with the size that the node asks for. A 1 may only mean 'keep it'."""
    dimensions = generator.dimensions
    known = choice.run.known
    for node in every_node(generator.graph.main.nodes):
        name = _expanded_input(generator, node) if node.op == "Expand" else None
        if name is None or not set(node.inputs) <= known.keys():
            continue
        shape, wanted = known[node.input(0)].shape, known[node.input(1)].value
        if shape is None or wanted is None:
            continue
        own_axes = list(zip(dimensions.axes[name], choice.shapes[name], strict=True))
        for size, wanted_size in zip(reversed(shape), reversed(wanted.tolist()), strict=False):
            if own_axes and own_axes[-1][1] == size:  # Otherwise it is an axis that Unsqueeze added.
                key, _ = own_axes.pop()
                if isinstance(key, str) and key not in dimensions.pinned and not dimensions.follows_another(key):
                    yield key, wanted_size, node


def with_expanded_sizes(generator: Generator, choice: Choice) -> Choice:
    """All at once, since one Expand may fix several, and no single change would get past it."""
    wanted = [found for found in expansions(generator, choice) if found[1] not in (1, choice.sizes[found[0]])]
    if not wanted:
        return choice
    sizes = {key: size for key, size, _ in wanted}
    reasons = {key: f"what {node} takes" for key, _, node in wanted}
    expanded = generator.attempt(choice.mended | sizes, choice.reasons | reasons)
    return expanded if not expanded.run.conflict or expanded.run.steps > choice.run.steps else choice
