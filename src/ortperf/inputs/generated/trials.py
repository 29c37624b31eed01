"""Where analysis cannot tell: a short list of other inputs to try, and which input to blame if none runs."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from ortperf.inputs.generated.data_set import Choice, Generator
from ortperf.inputs.generated.dimension_roles import BATCH
from ortperf.inputs.generated.recipes import Recipe, constant
from ortperf.inputs.generated.size_search import skips_work
from ortperf.model.graph import Graph, Node, every_node
from ortperf.runtime.arrays import Value
from ortperf.runtime.ports import is_float

# Runs the model once, and returns the runtime's complaint if it has one.
Trial = Callable[[dict[str, Value]], str | None]

# Each trial runs the model, so there are few of them, and few of any one kind.
_MOST_CANDIDATES = 16
_MOST_ADJUSTMENTS = 8
_MOST_SIZES_FROM_COMPLAINT = 4
_MOST_ZEROED_ALONE = 3

_CONDITION_OPERATORS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or")

_TRIED = "the first that ran, of those tried"
_SOURCE_LOCATION = re.compile(r"\S+\.(cc|h):\d+ .*?\) ")
_POSSIBLE_SIZE = re.compile(r"\b\d{1,7}\b")
_FAILED_NODE = re.compile(r"while running (\w+) node\. Name:'(.*?)'")
_ABOUT_VALUES = re.compile(r"ind(ex|ices)|out of|range|zero|SIGFPE|categor|argument|invalid value", re.IGNORECASE)


class Candidate(NamedTuple):
    choice: Choice
    overrides: dict[str, Recipe]  # Recipes that replace those of the choice.


def _detail(complaint: str) -> str:
    """The complaint without the source file and the C++ signature, whose numbers mean nothing."""
    return _SOURCE_LOCATION.sub("", complaint.rpartition("Status Message:")[2])


def _with_other_sizes(
    generator: Generator, first: Choice, keys: list[str], sizes: Iterable[int]
) -> Iterator[Candidate]:
    for size in dict.fromkeys(sizes):
        if size != first.sizes[keys[0]]:
            yield Candidate(generator.resized(first, keys, size, _TRIED), {})


def _picks_branch(generator: Generator, choice: Choice, name: str) -> bool:
    """Whether an input was given the value that an If tests for. With another, the model may skip its work."""
    uses = generator.graph.uses(name, through=_CONDITION_OPERATORS)
    return not choice.recipes[name].guessed and any(use.node.op == "If" for use in uses)


def _with_other_values(generator: Generator, first: Choice) -> Iterator[Candidate]:
    """Sets integer inputs to 0 or 1, which are valid in the most places. Those that were guessed go first."""
    integers = [
        name
        for name, port in generator.ports.items()
        if not is_float(port.dtype) and port.dtype != "string" and not _picks_branch(generator, first, name)
    ]
    guessed = [name for name in integers if first.recipes[name].guessed]
    varying = [name for name in integers if first.recipes[name].kind in ("range", "count")]
    changes = [(guessed, 0)]
    if len(guessed) > 1:
        changes += [([name], 0) for name in guessed[:_MOST_ZEROED_ALONE]]
    changes += [(varying, 1), (integers, 0)]
    for names, value in changes:
        if any(name not in generator.user_recipes for name in names):
            yield Candidate(first, dict.fromkeys(names, constant(value, _TRIED)))


def _candidates(generator: Generator, first: Choice, complaint: str) -> Iterator[Candidate]:
    """Other inputs to try. The kinds of change take turns, so that no one kind uses up the trials."""
    if first.mended:
        yield Candidate(generator.attempt({}, {}), {})
    numbers = [int(number) for number in _POSSIBLE_SIZE.findall(_detail(complaint))]
    named_sizes = [number for number in numbers if number > 1][:_MOST_SIZES_FROM_COMPLAINT]
    adjustments = generator.dimensions.adjustable()[:_MOST_ADJUSTMENTS]
    kinds = [_with_other_values(generator, first)]
    for keys in adjustments:
        if first.sizes[keys[0]] in numbers:  # The complaint names this size, and probably also the right one.
            kinds.append(_with_other_sizes(generator, first, keys, named_sizes))
    for keys in adjustments:
        role = generator.dimensions.roles[keys[0]]
        kinds.append(_with_other_sizes(generator, first, keys, [role.usual, *role.others]))
    for candidate in chain.from_iterable(zip_longest(*kinds)):
        if candidate is None or skips_work(candidate.choice, first):
            continue
        # A conflict rules a candidate out, unless the dry run finds one in the first choice as well.
        if first.run.conflict or not candidate.choice.run.conflict:
            yield candidate


def _node_named_in(complaint: str, graph: Graph) -> Node | None:
    """A failure in a branch names the If first, and the node itself last."""
    matches = _FAILED_NODE.findall(complaint)
    if not matches:
        return None
    op, name = matches[-1]
    return next((node for node in every_node(graph.main.nodes) if node.op == op and node.name in (name, "")), None)


def _suspects(generator: Generator, choice: Choice, complaint: str, about_values: bool) -> list[str]:
    """The inputs that feed the failing node, nearest first; or else those that the complaint names; or else all."""
    node = choice.run.conflict.node if choice.run.conflict else _node_named_in(complaint, generator.graph)
    if node:
        operands = node.inputs[::-1] if about_values else node.inputs  # Indices and divisors come after the data.
        if feeding := [name for name in generator.graph.sources(operands) if name in generator.ports]:
            return feeding
    return [name for name in generator.ports if f"{name} " in complaint] or list(generator.ports)


def _likeliest(generator: Generator, choice: Choice, suspects: list[str], about_values: bool) -> str:
    """What the user set is the likeliest to be wrong. Next come integers for values, and free shapes for sizes."""

    def suspicion(name: str) -> tuple[bool, ...]:
        if about_values:
            is_integer = not is_float(generator.ports[name].dtype)
            return name in generator.user_recipes, not _picks_branch(generator, choice, name), is_integer
        dimensions = generator.dimensions
        free_keys = dimensions.free_keys(name)
        is_pinned = any(key in dimensions.pinned for key in free_keys)
        return is_pinned, any(dimensions.roles[key] is not BATCH for key in free_keys), bool(free_keys)

    return max(suspects, key=suspicion)


def _flags_to_set(name: str, free_keys: list[str], about_values: bool) -> str:
    value_flag = f"--value {name}=..."
    if not free_keys:
        return value_flag
    size_flags = f"--shape {name}=..."
    if named_keys := [key for key in free_keys if key.isidentifier()]:
        size_flags += f" or --dim {named_keys[-1]}=N"
    return f"{value_flag}, or {size_flags}" if about_values else f"{size_flags}, or {value_flag}"


def _explain_failure(generator: Generator, choice: Choice, complaint: str) -> str:
    """The error to show: the input that is most likely at fault, and how to set it."""
    conflict = choice.run.conflict
    about_values = not conflict and bool(_ABOUT_VALUES.search(_detail(complaint)))
    suspects = _suspects(generator, choice, complaint, about_values)
    if not suspects:
        return complaint
    name = _likeliest(generator, choice, suspects, about_values)
    flags = _flags_to_set(name, generator.dimensions.free_keys(name), about_values)
    message = (
        f"The model does not run on these inputs. Most likely at fault is '{name}', "
        f"{generator.ports[name].dtype}{choice.shapes[name]}: set it with {flags}, "
        f"or give real data with --inputs.\nThe runtime said: {complaint}"
    )
    if conflict:
        message += f"\nAt {conflict.node}, {conflict.sizes}."
    return message


def first_that_runs(generator: Generator, first: Choice, trial: Trial) -> tuple[Candidate, str | None]:
    """The first candidate that the model runs on. If there is none, the first choice and the error to show."""
    complaint = trial(generator.values(first))
    if complaint is None:
        return Candidate(first, {}), None
    for candidate in islice(_candidates(generator, first, complaint), _MOST_CANDIDATES):
        if trial(generator.values(candidate.choice, candidate.overrides)) is None:
            return candidate, None
    return Candidate(first, {}), _explain_failure(generator, first, complaint)
