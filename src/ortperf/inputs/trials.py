"""Where analysis cannot tell: a short list of other inputs to try, and whom to blame if none runs."""

import re
from collections.abc import Callable, Iterator
from itertools import islice, zip_longest

from ortperf.inputs.generate import Choice, Generator
from ortperf.inputs.recipes import Recipe, constant
from ortperf.model.graph import every_node
from ortperf.runtime.arrays import Value
from ortperf.runtime.ports import is_float

# Runs the model once, and returns the runtime's complaint if it has one.
Trial = Callable[[dict[str, Value]], str | None]
Candidate = tuple[Choice, dict[str, Recipe]]

MOST_CANDIDATES = 16
_TRIED = "the first that ran, of those tried"


def _detail(complaint: str) -> str:
    """Without the source file and C++ signature, whose numbers mean nothing."""
    return re.sub(r"\S+\.(cc|h):\d+ .*?\) ", "", complaint.rpartition("Status Message:")[2])


def _candidates(generator: Generator, first: Choice, complaint: str) -> Iterator[Candidate]:
    dimensions, numbers = generator.dimensions, [int(each) for each in re.findall(r"\b\d{1,7}\b", _detail(complaint))]
    moves = dimensions.adjustable()[:8]

    def resized(keys: list[str], sizes: list[int]) -> Iterator[Candidate]:
        for size in dict.fromkeys(sizes):
            if size != first.sizes[keys[0]]:
                yield (
                    generator.attempt(
                        first.mended | dict.fromkeys(keys, size), first.reasons | dict.fromkeys(keys, _TRIED)
                    ),
                    {},
                )

    def revalued() -> Iterator[Candidate]:
        whole = [name for name, port in generator.ports.items() if not is_float(port.dtype) and port.dtype != "string"]
        doubtful = [name for name in whole if first.recipes[name].guessed]
        ranged = [name for name in whole if first.recipes[name].kind in ("range", "count")]
        for names, value in [
            (doubtful, 0),
            *(([name], 0) for name in doubtful[:3] if doubtful[1:]),
            (ranged, 1),
            (whole, 0),
        ]:
            if set(names) - set(generator.asked):
                yield first, dict.fromkeys(names, constant(value, _TRIED))

    streams = [
        revalued(),
        *(resized(keys, [n for n in numbers if n > 1][:4]) for keys in moves if first.sizes[keys[0]] in numbers),
    ]
    streams += [resized(keys, list(dimensions.roles[keys[0]].others)) for keys in moves]
    if first.mended:
        yield generator.attempt({}, {}), {}
    for turn in zip_longest(*streams):
        yield from (each for each in turn if each and (first.run.conflict or not each[0].run.conflict))


def blame(generator: Generator, choice: Choice, complaint: str) -> str:
    found, flow = re.search(r"while running (\w+) node\. Name:'(.*?)'", complaint), generator.flow
    nodes = [
        node for node in every_node(flow.main.nodes) if found and node.op == found[1] and node.name in (found[2], "")
    ]
    node = choice.run.conflict.node if choice.run.conflict else nodes[0] if nodes else None
    about_values = not choice.run.conflict and bool(
        re.search(r"(?i)ind(ex|ices)|out of|range|zero|SIGFPE|categor|argument|invalid value", _detail(complaint))
    )
    near = [
        name
        for name in (flow.sources(node.inputs[:: -1 if about_values else 1]) if node else ())
        if name in generator.ports
    ]
    near = near or [name for name in generator.ports if f"{name} " in complaint] or list(generator.ports)
    if not near:
        return complaint

    def free(name: str) -> list[str]:
        return [key for key in generator.dimensions.axes[name] if isinstance(key, str)]

    def suspicion(name: str) -> tuple[bool, bool]:
        if about_values:
            return name in generator.asked, not is_float(generator.ports[name].dtype)
        return any(key in generator.dimensions.pinned for key in free(name)), bool(free(name))

    name = max(near, key=suspicion)
    options = [f"--value {name}=..."]
    if free(name):
        named = [f"--dim {key}=N" for key in free(name) if key.isidentifier()][-1:]
        options.insert(len(options) if about_values else 0, " or ".join([f"--shape {name}=...", *named]))
    if conflict := choice.run.conflict:
        complaint += (
            f"\nAt {conflict.node}, sizes of {conflict.misfit.one} and {conflict.misfit.other} do not fit each other."
        )
    return (
        f"The model does not run on these inputs. Most likely at fault is '{name}', "
        f"{generator.ports[name].dtype}{choice.shapes[name]}: set it with {', or '.join(options)}, "
        f"or give real data with --inputs.\nThe runtime said: {complaint}"
    )


def first_that_runs(generator: Generator, first: Choice, trial: Trial) -> tuple[Candidate, str | None]:
    """Or else the first choice, with the error to show."""
    complaint = trial(generator.values(first))
    if complaint is None:
        return (first, {}), None
    for candidate in islice(_candidates(generator, first, complaint), MOST_CANDIDATES):
        if trial(generator.values(*candidate)) is None:
            return candidate, None
    return (first, {}), blame(generator, first, complaint)
