"""Finds sizes that a model runs on: it starts from the usual ones, and mends each conflict that a dry run meets."""

import math
from bisect import bisect_left
from collections.abc import Iterator

from msgspec.structs import replace

from ortperf.inputs.generated.data_set import Choice, Generator
from ortperf.inputs.generated.dimension_roles import BATCH, FEATURES, FRAME_CHUNK, IMAGE, SEQUENCE
from ortperf.inputs.generated.expansions import expansions, with_expanded_sizes
from ortperf.model.graph import Graph, Node, every_node
from ortperf.model.shapes.inference import Conflict, DryRun
from ortperf.model.shapes.rules import RankConflict, ShapeConflict, ceil_divide

_MOST_STEPS = 120_000  # Nodes dry-run in one search: a count and not a time, so that the answer is always the same.
_MOST_MENDS = 12  # Conflicts mended, one after another, in one search.
_MOST_RELAXED = 4  # More dimensions than this that were mended together are one size under several names.
_LEAST_WORK = 0.5  # Inputs that reach a smaller share of the nodes than others did have found a way round the work.
_MARKER_SIZE = 37  # A prime, which no layer has by chance.
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Sum")

_LARGEST_PROPOSAL = 2**22  # A larger size comes from blaming the wrong dimension.
_EXTRA_TOKENS = (0, 1, 2, 5)  # The class and register tokens that vision transformers add to their patches.
_PATCH_SIZES_TRIED = 4  # Where the image's side is no multiple of the patch, several patch sizes could explain it.


def _sides_for_tokens(side: int, tokens: int, needed_tokens: int) -> Iterator[int]:
    """If an image with this side is cut into `tokens` square patches, the sides that would give `needed_tokens`."""
    for extra in _EXTRA_TOKENS:
        grid = math.isqrt(max(0, tokens - extra))
        needed_grid = math.isqrt(max(0, needed_tokens - extra))
        if grid and grid**2 + extra == tokens and needed_grid**2 + extra == needed_tokens:
            largest_patch = side // grid
            smaller_patches = range(side // (grid + 1) + 1, largest_patch)[:_PATCH_SIZES_TRIED]
            for patch in (largest_patch, *smaller_patches):
                yield patch * needed_grid


def _sizes_that_turn(size: int, found: int, needed: int) -> Iterator[int]:
    """Sizes that could turn `found` into `needed`, if it is a multiple of this size, a sum with it, or its patches."""
    if found <= 0:
        return
    scaled = size * needed / found
    if scaled.is_integer():
        yield int(scaled)
    yield size + needed - found
    yield from _sides_for_tokens(size, found, needed)


def _proposals(size: int, conflict: ShapeConflict) -> list[int]:
    """Sizes that could end a conflict if a dimension of this size causes it, the nearest first."""
    if isinstance(conflict, RankConflict):
        return []
    candidates = [
        *_sizes_that_turn(size, conflict.one, conflict.other),
        *_sizes_that_turn(size, conflict.other, conflict.one),
        *(ceil_divide(size, divisor) * divisor for divisor in conflict.divisors if divisor < size),
    ]
    usable = [other for other in dict.fromkeys(candidates) if 0 < other <= _LARGEST_PROPOSAL and other != size]
    return sorted(usable, key=lambda other: abs(math.log(other / max(size, 1))))


def skips_work(choice: Choice, other: Choice) -> bool:
    """Whether `choice` runs only by taking a branch that leaves out most of what the other got through."""
    return not choice.run.conflict and choice.run.steps < _LEAST_WORK * other.run.steps


def _values_in_place_of_batch(graph: Graph, run: DryRun, batch: int) -> Iterator[str]:
    """The values that have the marker's size where another value, which is no constant, has the batch's."""
    if run.conflict and {run.conflict.sizes.one, run.conflict.sizes.other} == {_MARKER_SIZE, batch}:
        yield from run.conflict.node.inputs
    for node in every_node(graph.main.nodes):
        if node.op not in _ARITHMETIC or len(node.inputs) != 2:
            continue
        for marked, other in (node.inputs, node.inputs[::-1]):
            shape, other_shape = (run.known[name].shape if name in run.known else None for name in (marked, other))
            if shape and other_shape and len(shape) == len(other_shape) > 1:
                is_stretched = (shape[0], other_shape[0]) == (_MARKER_SIZE, 1)
                if is_stretched and graph.sources([other]):
                    yield marked


def _hidden_batches(generator: Generator) -> list[str]:
    """The dimensions that are the batch of an input which does not have it first, as in state[2, batch, 16].

    Any size would run there, since a batch of 1 is broadcast. It would only do far more work.
    """
    dimensions = generator.dimensions
    suspects = {}
    for name in generator.missing:
        keys = dimensions.free_keys(name)
        if len(dimensions.axes[name]) > 2 and not any(dimensions.roles[key] is BATCH for key in keys):
            unexplained = [key for key in keys if dimensions.roles[key] in (SEQUENCE, FEATURES, FRAME_CHUNK)]
            if len(unexplained) == 1 and unexplained[0] not in dimensions.pinned:
                suspects[name] = unexplained[0]
    if not suspects:
        return []
    marked = generator.attempt(dict.fromkeys(suspects.values(), _MARKER_SIZE), {})
    batch = marked.sizes[dimensions.batch] if dimensions.batch else 1
    values = list(_values_in_place_of_batch(generator.graph, marked.run, batch))
    return [suspects[name] for name in generator.graph.sources(values) if name in suspects]


def _expanded_to_batch(generator: Generator, choice: Choice) -> list[str]:
    """The dimensions that an Expand sets to the batch, or to the first size of a value that has no free batch."""
    batch = generator.dimensions.batch
    suspects = {
        key: node
        for key, size, node in expansions(generator, choice)
        if generator.dimensions.roles[key] is not BATCH and size == (choice.sizes[batch] if batch else 1)
    }
    if batch is None:
        producers = {key: generator.graph.producers.get(node.input(1)) for key, node in suspects.items()}
        return [key for key, producer in producers.items() if producer and producer.op == "Shape"]
    if not suspects or choice.sizes[batch] > 1:
        return list(suspects)
    free_generator = generator.for_other_set(replace(generator.options, dims={}, shapes={}), {})
    marked = free_generator.attempt(choice.sizes | dict.fromkeys([batch, *suspects], _MARKER_SIZE), {})
    return [key for key, size, _ in expansions(free_generator, marked) if key in suspects and size == _MARKER_SIZE]


def _adjustments_reaching(generator: Generator, node: Node) -> list[list[str]]:
    """The adjustable dimensions that can change a node's inputs. The cache can, through positions and lengths."""
    dimensions = generator.dimensions
    inputs = [name for name in generator.graph.sources(node.inputs) if name in generator.ports]
    upstream = {key for name in inputs for key in dimensions.free_keys(name)}
    symbols = {symbol for key in upstream for symbol in dimensions.formulas.get(key, ())}
    return [
        keys
        for keys in dimensions.adjustable()
        if not upstream.isdisjoint(keys) or keys[0] in symbols or keys[0] == dimensions.past
    ]


def _sizes_to_try(generator: Generator, choice: Choice, conflict: Conflict) -> Iterator[tuple[list[str], int]]:
    """Dimensions and a size for them: first those worked out from the conflict, then those usual for the role."""
    adjustments = _adjustments_reaching(generator, conflict.node)
    for keys in adjustments:
        for size in _proposals(choice.sizes[keys[0]], conflict.sizes):
            yield keys, size
    for keys in adjustments:
        role = generator.dimensions.roles[keys[0]]
        if role is BATCH and choice.mended:
            continue
        for size in dict.fromkeys([role.usual, *role.others]):
            yield keys, size


def _mends(generator: Generator, choice: Choice, conflict: Conflict) -> Iterator[Choice]:
    """Attempts that each change one size of `choice`, in the hope of getting past its conflict."""
    # A size of 1 hides any conflict by broadcasting, so it is tried only if the conflict itself names it.
    may_try_one = 1 in (conflict.sizes.one, conflict.sizes.other)
    for keys, size in _sizes_to_try(generator, choice, conflict):
        if generator.steps >= _MOST_STEPS:
            return
        if size != choice.sizes[keys[0]] and (size != 1 or may_try_one):
            yield generator.resized(choice, keys, size, f"what {conflict.node} takes")


def _best_mend(generator: Generator, choice: Choice, conflict: Conflict) -> Choice:
    """The first mend with no conflict, or the one that gets furthest, or `choice` if none gets further."""
    furthest = choice
    for mend in _mends(generator, choice, conflict):
        if not mend.run.conflict and not skips_work(mend, choice):
            return mend
        if mend.run.steps > furthest.run.steps:
            furthest = mend
    return furthest


def _mended_sides(generator: Generator, choice: Choice) -> list[str]:
    sides = [key for key in choice.mended if generator.dimensions.roles[key] is IMAGE]
    return sides if len(sides) <= _MOST_RELAXED else []


def _with_free_sides_restored(generator: Generator, choice: Choice) -> Choice:
    """An image's sides are mended together, but the graph may bind only one of them."""
    for key in _mended_sides(generator, choice):
        others = {other: size for other, size in choice.mended.items() if other != key}
        restored = generator.attempt(others, {other: choice.reasons[other] for other in others})
        if others and not restored.run.conflict:
            choice = restored
    return choice


def _with_natural_side(generator: Generator, choice: Choice, key: str) -> Choice:
    """Strides let a range of sizes fit, such as 48 to 95. The one that the stride divides wastes no pixel."""
    size = choice.sizes[key]

    def resized(other_size: int) -> Choice:
        return generator.resized(choice, [key], other_size, choice.reasons[key])

    def conflicts(other_size: int) -> bool:
        run = resized(other_size).run
        return bool(run.conflict) or run.has_overhang

    if size < 2 or conflicts(size) or not conflicts(size // 2) or not conflicts(2 * size):
        return choice
    lowest = bisect_left(range(size), True, lo=size // 2, key=lambda other_size: not conflicts(other_size))
    beyond = bisect_left(range(2 * size), True, lo=size, key=conflicts)
    stride = beyond - lowest
    natural = resized(ceil_divide(lowest, stride) * stride)
    return choice if natural.run.conflict else natural


def find_sizes(generator: Generator) -> Choice:
    """A choice that has no conflict. If none is found, the usual sizes with their conflict."""
    if batches := _hidden_batches(generator):
        generator.treat_as_batch(batches)
    usual = generator.attempt({}, {})
    choice = usual
    for _ in range(_MOST_MENDS):
        if not choice.run.conflict:
            break
        mend = with_expanded_sizes(generator, choice)
        mend = _best_mend(generator, choice, choice.run.conflict) if mend is choice else mend
        if mend is choice:
            break
        choice = mend
    if choice.run.conflict:
        return usual
    if batches := _expanded_to_batch(generator, choice):
        generator.treat_as_batch(batches)
        others = {key: size for key, size in choice.mended.items() if key not in batches}
        choice = generator.attempt(others, {key: choice.reasons[key] for key in others})
    choice = _with_free_sides_restored(generator, choice)
    for key in _mended_sides(generator, choice):
        if generator.steps < _MOST_STEPS:
            choice = _with_natural_side(generator, choice, key)
    return choice


def longest_that_fits(generator: Generator, choice: Choice, keys: list[str], wanted: int) -> int:
    """The largest size of these dimensions, up to `wanted`, that meets no conflict. A smaller one is taken to fit."""

    def conflicts(size: int) -> bool:
        return bool(generator.resized(choice, keys, size, "").run.conflict)

    fitting = choice.sizes[keys[0]]
    if choice.run.conflict or wanted <= fitting or not conflicts(wanted):
        return wanted
    return bisect_left(range(wanted), True, lo=fitting, key=conflicts) - 1
