"""Where each size comes from: the user, the graph, a configuration, or a guess."""

from typing import NamedTuple

from ortperf.inputs.generated.data_set import Choice, Generator
from ortperf.inputs.generated.dimension_roles import BATCH, FEATURE_MAP, FEATURES, IMAGE, ITEMS, PRECEDENCE
from ortperf.inputs.generated.expansions import expansions, with_expanded_sizes
from ortperf.schema.guesses import OtherGuess, SizeSource

_LEAST_HALVED = 4  # Half of a smaller size is 1, which fits anything by broadcasting.


class Sources(NamedTuple):
    by_dimension: dict[str, SizeSource]
    guessed: dict[str, int]  # Without the batch.
    other_guess: OtherGuess | None


def _other_sizes_that_fit(generator: Generator, choice: Choice, keys: list[str]) -> dict[str, int] | None:
    """Twice the sizes of these dimensions, or else half of them. None if the graph allows neither."""
    options = [{key: max(1, 2 * choice.sizes[key]) for key in keys}]
    if all(choice.sizes[key] >= _LEAST_HALVED for key in keys):
        options.append({key: choice.sizes[key] // 2 for key in keys})
    for sizes in options:
        if choice.run.conflict:
            return sizes
        other = generator.attempt(choice.mended | sizes, {})
        other = with_expanded_sizes(generator, other) if other.run.conflict else other
        if not other.run.conflict and sizes.items() <= other.sizes.items():
            return sizes
    return None


def _is_batch(generator: Generator, choice: Choice, key: str) -> bool:
    """A first axis that cannot be 1 is no plain batch, unless it is named as one."""
    return generator.dimensions.roles[key] in (BATCH, ITEMS) and (choice.sizes[key] == 1 or "batch" in key.lower())


def _evident_source(generator: Generator, choice: Choice, key: str) -> SizeSource | None:
    """None where only more dry runs can tell whether the graph binds the size."""
    dimensions = generator.dimensions
    if key in dimensions.pinned:
        return "user"
    if dimensions.roles[key].is_fixed or dimensions.follows_another(key):
        return "graph"
    configured = dimensions.configured.get(key)
    if configured and not configured.is_guess and choice.sizes[key] == configured.size:
        return "configuration"
    return "guess" if _is_batch(generator, choice, key) else None


def _most_telling(generator: Generator, choice: Choice, alternatives: list[dict[str, int]]) -> OtherGuess | None:
    """The alternative for the kind of dimension that users most often need to set."""

    def rank(sizes: dict[str, int]) -> int:
        role = generator.dimensions.roles[next(iter(sizes))]
        return PRECEDENCE.index(role) if role in PRECEDENCE else PRECEDENCE.index(FEATURES)

    if not alternatives:
        return None
    sizes = min(alternatives, key=rank)
    key = next(iter(sizes))
    are_sides = len(sizes) == 2 and generator.dimensions.roles[key] in (IMAGE, FEATURE_MAP)
    return OtherGuess(dims=sizes, is_doubled=sizes[key] > choice.sizes[key], are_sides=are_sides)


def size_sources(generator: Generator, choice: Choice) -> Sources:
    """A size is the graph's if neither twice nor half of it fits, alone or with the others of its kind."""
    sources = {key: _evident_source(generator, choice, key) for key in choice.sizes}
    for key, size, _ in expansions(generator, choice):
        if size == choice.mended.get(key):  # It follows another size, which may be a guess.
            sources[key] = "graph"
    unexplained = [key for key, source in sources.items() if source is None]
    alternatives = []
    for adjustment in generator.dimensions.adjustable():
        keys = [key for key in adjustment if key in unexplained]
        if any(sources[key] is None for key in keys) and (sizes := _other_sizes_that_fit(generator, choice, keys)):
            sources.update(dict.fromkeys(keys, "guess"))
            alternatives.append(sizes)
    return Sources(
        by_dimension={key: source or "graph" for key, source in sources.items()},
        guessed={key: choice.sizes[key] for key in unexplained if sources[key] == "guess"},
        other_guess=_most_telling(generator, choice, alternatives),
    )
