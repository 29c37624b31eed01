"""What values an input must hold, or usually does. Each rule recognises one kind of input; the first match wins."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from ortperf.inputs.generated.dimension_roles import (
    AUDIO,
    FRAME_CHUNK,
    FRAMES,
    IMAGE,
    NEW_TOKENS,
    PATCHES,
    SEQUENCE,
    SOUND_CHUNK,
    feeds_rotary_embedding,
)
from ortperf.inputs.generated.encoded import encoding_of
from ortperf.inputs.generated.input_uses import InputContext
from ortperf.inputs.generated.recipes import Recipe, Spoiler, constant
from ortperf.model.graph import Body, Use, every_node
from ortperf.model.shapes.layer_rules import RECURRENT_LAYERS

_WORDS = ("the", "model", "runs", "on", "a", "small", "machine", "and", "answers", "each", "request", "in", "time")
# The attributes in which encoders and vectorisers list the values that they know.
_TEXT_CATEGORY_ATTRIBUTES = ("cats_strings", "keys_strings", "pool_strings", "string_vocabulary")
_NUMBER_CATEGORY_ATTRIBUTES = ("cats_int64s", "keys_int64s", "keys_floats", "pool_int64s", "int64_vocabulary")
_TEXT_SPLITTERS = ("Tokenizer", "StringSplit")
_COLUMN_PICKERS = ("Gather", "ArrayFeatureExtractor")

_LAST_POSITION_OPERAND = ("GroupQueryAttention", 5)  # seqlens_k, which is the context's length less one.
_CONTEXT_LENGTH_OPERAND = ("GroupQueryAttention", 6)
_LENGTH_OPERANDS = (
    ("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1), ("Slice", 2), ("Attention", 3), ("Attention", 6),
    ("MultiHeadAttention", 4),
)  # fmt: skip
_LENGTH_ROLES = (AUDIO, FRAMES, SEQUENCE, NEW_TOKENS, SOUND_CHUNK, FRAME_CHUNK)
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_COUNTED_OPERATORS = ("Loop", "TopK", "Tile", "NonMaxSuppression")  # An operand of 0 leaves them nothing to do.
# Where integers or booleans select or count the elements of other data.
_MASK_OPERANDS = (
    ("Where", 0), ("And", 0), ("And", 1), ("Not", 0), ("ReduceSum", 0), ("CumSum", 0), ("Mul", 0), ("Mul", 1),
)  # fmt: skip
_SEARCHES = ("BeamSearch", "WhisperBeamSearch", "GreedySearch", "Sampling")
_SEARCHED_TOKENS = 32
_HIDING_SCORE = -1e4  # Attention hides a token by giving it a score at least this low.

_MOST_SEGMENTS = 16  # A table with no more rows than this is for segments, and not for positions.
_SMALL_TABLE = 50  # A table that has indices beyond this is taken for a vocabulary.
_SPECIAL_TOKENS = 3  # A vocabulary starts with such tokens as padding, start and end.
_FEW_TOKENS = 8  # So few tokens may well all be 0 in real data.
_FEW_ELEMENTS = 4  # An input with no more elements than this is a setting, and not data.

_SIGNAL_RANGE = (-0.5, 0.5)
_PCM_SIGNAL_RANGE = (-8000, 8000)  # About a quarter of what 16 bits hold, as in speech.
_BYTE_RANGES = {"uint8": (0, 255), "int8": (-128, 127)}


class _Encoder(NamedTuple):
    """A node that lists the values that it knows."""

    use: Use
    categories: list[object]


class _MeasuredInput(NamedTuple):
    """An input whose length another input may give."""

    name: str
    length: int
    is_free: bool  # Whether the length is that of a free dimension.
    shared_words: int  # Between the names of the two inputs.


def _encoders(context: InputContext, is_text: bool) -> list[_Encoder]:
    attributes = _TEXT_CATEGORY_ATTRIBUTES if is_text else _NUMBER_CATEGORY_ATTRIBUTES
    encoders = []
    for use in context.uses_through(("StringNormalizer", *_TEXT_SPLITTERS)):
        categories = next(filter(None, map(use.node.get, attributes)), None)
        if use.position == 0 and categories:
            if is_text:
                categories = [text.decode(errors="replace") for text in categories]
            encoders.append(_Encoder(use, categories))
    return encoders


def _category_of_each_column(context: InputContext, encoders: list[_Encoder]) -> list[object] | None:
    """One valid row for a table in which every column has an encoder of its own."""
    if context.rank != 2 or len(encoders) < 2 or len(encoders) != context.shape[1]:
        return None
    by_column = {}
    for encoder in encoders:
        for node in encoder.use.path:
            if node.op in _COLUMN_PICKERS:
                by_column[context.graph.scalar(node.input(1))] = encoder.categories[0]
    columns = range(len(encoders))
    return [by_column[column] for column in columns] if set(by_column) == set(columns) else None


def _categories(context: InputContext) -> Recipe | None:
    """Text, or numbers that an encoder looks up in its list of categories."""
    is_text = (context.port.key_dtype or context.port.dtype) == "string"
    encoders = _encoders(context, is_text)
    if not encoders:
        is_free_text = is_text and context.port.kind != "map"
        return Recipe("phrases", _WORDS, "text of no known vocabulary") if is_free_text else None
    use, categories = encoders[0]
    if row := _category_of_each_column(context, encoders):
        return constant(row, f"a category of each column's {use.node.op}")
    if not is_text and context.is_float and use.passes_any(*_COLUMN_PICKERS, "Slice"):
        # All the columns get one recipe, so it should suit all their encoders.
        shared = [item for item in categories if all(item in encoder.categories for encoder in encoders)]
        categories = shared or categories
    are_words = is_text and use.passes_any(*_TEXT_SPLITTERS)
    return Recipe("phrases" if are_words else "choose", tuple(dict.fromkeys(categories)), f"known to {use.node}")


def _branch_flag(context: InputContext) -> Recipe | None:
    """The condition of an If. It picks the branch that suits the cache's length, or else the one with more nodes."""
    use = next((use for use in context.uses_through(("Not",)) if use.node.op == "If"), None)
    if use is None or context.element_count != 1:
        return None
    cache_key = context.dimensions.past
    caches = set(context.dimensions.inputs_with(cache_key)) if cache_key else set()

    def merit(branch: Body) -> tuple[int, int]:
        nodes = list(every_node(branch.nodes))
        caches_read = len(caches & {name for node in nodes for name in node.inputs})
        return caches_read if context.cache_length else -caches_read, len(nodes)

    takes_then = merit(use.node.bodies["then_branch"]) >= merit(use.node.bodies["else_branch"])
    if not caches:
        reason = "the larger branch"
    elif context.cache_length:
        reason = "the branch with the cache"
    else:
        reason = "the branch without a cache"
    return constant(int(takes_then != use.is_negated), reason)


def _training_flag(context: InputContext) -> Recipe | None:
    """The switch that puts a Dropout into training mode."""
    return constant(0, "inference, not training") if context.use_at(("Dropout", 2)) else None


def _encoded_file(context: InputContext) -> Recipe | None:
    """The bytes of a file that the model decodes itself."""
    encoding = encoding_of(context.graph, context.port.name)
    if encoding is None or context.element_count != len(encoding.example()):
        return None
    return constant(tuple(encoding.example()), encoding.description)


def _search_length(context: InputContext) -> Recipe | None:
    """The most and the least length of a built-in generation. Both count the prompt, and it may not end early."""
    use = next((use for use in context.uses if use.node.op in _SEARCHES and use.position in (1, 2)), None)
    if use is None:
        return None
    prompt_shape = context.shape_of(use.node.input(0)) or ()
    prompt = prompt_shape[1] if len(prompt_shape) == 2 else 1  # An encoder of sound takes three axes.
    longest = prompt + _SEARCHED_TOKENS
    return constant(longest if use.position == 1 else longest - 1, f"room to make {_SEARCHED_TOKENS} tokens")


def _patch_grid(context: InputContext) -> Recipe | None:
    """The sides of a grid, whose product is the number of patches in another input."""
    patches_key = context.dimensions.first_with_role(PATCHES)
    is_grid = context.is_named("grid") or context.use_at(("ReduceProd", 0))
    if not patches_key or not is_grid or not context.is_integer or context.shape[-1:] not in ([2], [3]):
        return None
    patches = context.sizes[patches_key] // max(1, math.prod(context.shape[:-1]))
    height = max((side for side in range(1, math.isqrt(patches) + 1) if patches % side == 0), default=1)
    sides = [1, height, patches // height][-context.shape[-1] :]  # The first of three is time.
    return constant(sides, f"a grid of {patches} patches")


def _table_bound(context: InputContext) -> Recipe | None:
    """A number that the graph compares with a table, such as the lowest frequency. It lets the whole table pass."""
    if not context.is_float or context.element_count != 1:
        return None
    for use in context.uses:
        table = context.value_of(use.other_input) if use.node.op in _COMPARISONS else None
        if table is not None and table.size > 1 and not context.graph.sources([use.other_input]):
            is_lower_bound = use.node.op.startswith("Less") == (use.position == 0)
            bound = table.min() if is_lower_bound else table.max()
            return constant(float(bound), f"the end of the table at {use.node}")
    return None


def _is_one_integer_a_row(context: InputContext) -> bool:
    return context.is_integer and math.prod(context.shape[1:]) <= 1


def _cache_length(context: InputContext) -> Recipe | None:
    """The length of the context that a fused attention is told, or a length of the cache that is known by its name."""
    if not _is_one_integer_a_row(context) or context.is_named("mask"):
        return None
    if use := context.use_at(_LAST_POSITION_OPERAND, _CONTEXT_LENGTH_OPERAND):
        query_shape = context.shape_of(use.node.input(0))
        new_tokens = query_shape[1] if query_shape else context.dimensions.new_token_count(context.sizes)
        length = context.cache_length + new_tokens
        if use.place == _LAST_POSITION_OPERAND:
            length -= 1
        return constant(length - int(use.offset), f"the length of the context, for {use.node}")
    if context.dimensions.has_cache and context.is_named(r"(past|cache).*len"):
        return constant(context.cache_length, "the length of the cache")
    return None


def _use_as_length(context: InputContext) -> Use | None:
    """An operand that is a length, or a comparison with computed positions, which is how a length becomes a mask."""
    if use := context.use_at(*_LENGTH_OPERANDS):
        return use
    if context.rank <= 1:
        for use in context.uses_through(("Div", "Floor")):
            if use.node.op in _COMPARISONS and context.graph.scalar(use.other_input) is None:
                return use
    return None


def _measured_inputs(context: InputContext) -> list[_MeasuredInput]:
    """The other inputs that have a length: a free one, or else the size of their second axis."""
    dimensions = context.dimensions
    own_words = re.split(r"\W|_", context.port.name)
    inputs = []
    for name, shape in context.shapes.items():
        free_lengths = [key for key in dimensions.free_keys(name) if dimensions.roles[key] in _LENGTH_ROLES]
        if name == context.port.name or (not free_lengths and len(shape) < 2):
            continue
        length = context.sizes[free_lengths[0]] if free_lengths else shape[1]
        words = re.split(r"\W|_", name)
        inputs.append(_MeasuredInput(name, length, bool(free_lengths), sum(word in words for word in own_words)))
    return inputs


def _sequence_lengths(context: InputContext) -> Recipe | None:
    """The length of each sequence in another input. They are made as long as that input is."""
    if not _is_one_integer_a_row(context) or context.rank > 2:
        return None
    use = _use_as_length(context)
    if not use and not context.is_named(r"len(gth)?s?($|_)"):
        return None
    candidates = _measured_inputs(context)
    if not candidates:
        return None
    measured = max(candidates, key=lambda candidate: (candidate.is_free, candidate.shared_words))
    length = measured.length
    if use and use.node.op in RECURRENT_LAYERS and not use.offset:
        data_shape = context.shape_of(use.node.input(0))
        steps = data_shape[0] if data_shape else length
        length = min(length, steps) if measured.is_free else steps
    if use and use.node.op == "MultiHeadAttention":
        key_shape = context.shape_of(use.node.input(1) or use.node.input(0))
        length = context.cache_length + (key_shape[1] if key_shape and len(key_shape) == 3 else length)
    return constant(length, f"the length of '{measured.name}'", spoilt_by="shorter")


def _is_added_to_token_embeddings(context: InputContext) -> bool:
    """Whether the rows that this input picks are added to rows that are picked from a larger table."""
    for rows, lookup in context.tables():
        if lookup.node.op != "Gather" or rows <= _MOST_SEGMENTS or context.rank != 2:
            continue
        additions = [use for use in context.graph.uses(lookup.node.outputs[0]) if use.node.op == "Add"]
        for addition in additions:
            other_lookup = context.graph.producers.get(addition.other_input)
            if other_lookup and other_lookup.op == "Gather":
                other_table = context.shape_of(other_lookup.input(0))
                if other_table and other_table[0] > rows:
                    return True
    return False


def _positions(context: InputContext) -> Recipe | None:
    """The positions of tokens, known by their name or by an embedding of positions. They start after the cache."""
    if not context.is_integer or context.rank == 0:
        return None
    are_positions = (
        context.use_at(("EmbedLayerNormalization", 8))
        or (context.rank > 1 and feeds_rotary_embedding(context.graph, context.port.name))
        or context.is_named(r"(^|_)pos(ition)?s?(_ids?)?($|_|:)")
        or _is_added_to_token_embeddings(context)
    )
    return Recipe("count", (context.cache_length,), "positions") if are_positions else None


def _indices(context: InputContext) -> Recipe | None:
    """Token ids and other indices. They stay inside every table that they point into, whatever is added to them."""
    tables = list(context.tables())
    if not tables:
        return None
    if context.is_named("type_id|segment"):
        return constant(0, "one segment")
    tightest = min(tables, key=lambda table: table.rows - int(table.use.offset))
    high = tightest.rows - 1 - int(tightest.use.offset)
    is_vocabulary = high > _SMALL_TABLE
    lowest_valid = max(-int(table.use.offset) for table in tables)
    low = max(lowest_valid, _SPECIAL_TOKENS if is_vocabulary else 0)
    reason = f"rows of the table of {tightest.use.node}"
    is_text = is_vocabulary and context.element_count > _FEW_TOKENS
    if context.is_float:  # A range of floats would hold fractions.
        return Recipe("choose", tuple(range(low, high + 1)) or (0,), reason, "zeros" if is_text else None)
    return Recipe("range", (low, max(low, high)), reason, "zeros" if is_text else None)


def _operand(context: InputContext) -> Recipe | None:
    """A scalar or a vector that an operator takes as a shape, as axes, or as a count or a threshold."""
    if context.rank > 1:
        return None
    for use in context.uses:
        values = context.operand_values(use)
        if values is None:
            continue
        if use.offset:
            values = [value - use.offset for value in values]
        is_count = use.node.op in _COUNTED_OPERATORS or use.place == ("Range", 1)
        return constant(values, f"an operand of {use.node}", spoilt_by="zeros" if is_count else None)
    return None


def _divisor(context: InputContext) -> Recipe | None:
    """Numbers that the graph divides by, or takes the logarithm of."""
    use = context.use_at(("Div", 1), ("Mod", 1), ("Reciprocal", 0), ("Log", 0))
    if use is None:
        return None
    low = max(1, 1 - use.offset)
    reason = f"never 0, for {use.node}"
    if context.element_count <= _FEW_ELEMENTS:
        return constant(low, reason, spoilt_by="any zero")
    return Recipe("range", (low, low + 1), reason, spoilt_by="any zero")


def _open_mask(value: int, reason: str, spoilt_by: Spoiler | None = None) -> Recipe:
    return constant(value, reason, spoilt_by)._replace(is_mask=True)


def _boolean_mask(context: InputContext) -> Recipe | None:
    """Booleans for which the graph or the name shows whether true keeps a token or hides it."""
    if context.port.dtype != "bool":
        return None
    reason = "a mask that hides nothing"
    for use in context.uses_through(("Not",)):
        if use.place != ("Where", 0):
            continue
        true_hides = (context.graph.scalar(use.node.input(1)) or 0) <= _HIDING_SCORE
        false_hides = (context.graph.scalar(use.node.input(2)) or 0) <= _HIDING_SCORE
        if true_hides or false_hides:
            true_keeps = false_hides != use.is_negated
            return _open_mask(1, reason, "zeros") if true_keeps else _open_mask(0, reason)
    return _open_mask(0, reason) if context.is_named("padding_mask") else None


def _mask(context: InputContext) -> Recipe | None:
    """A mask of ones: it is named so, or is a matrix that the graph subtracts from 1 or selects data with."""
    is_inverted = any(use.place == ("Sub", 1) and context.graph.scalar(use.other_input) == 1 for use in context.uses)
    selects = not context.is_float and context.port.dtype != "uint8" and context.use_at(*_MASK_OPERANDS)
    if context.is_named("mask") or (context.rank == 2 and (is_inverted or selects)):
        zeros_hide = is_inverted or not context.is_float  # Other floats may be added to scores, where 0 hides nothing.
        return _open_mask(1, "a mask", "zeros" if zeros_hide else None)
    return None


def _switch(context: InputContext) -> Recipe | None:
    """A whole number that the graph compares with a constant, such as a sample rate."""
    if not context.is_integer or context.element_count != 1:
        return None
    use = context.use_at(("Equal", 0), ("Equal", 1))
    tested = context.graph.scalar(use.other_input) if use else None
    return constant(int(tested), "the value that the graph tests for") if tested else None


def _image_size(context: InputContext) -> Recipe | None:
    """A pair that is named as a size, beside an image. Detectors take one to scale their boxes."""
    if not context.is_named("size|shape") or context.shape[-1:] != [2]:
        return None
    sides = [context.sizes[key] for key, role in context.dimensions.roles.items() if role is IMAGE]
    for shape in context.shapes.values():
        if len(shape) == 4:
            sides += shape[2:]
    return constant(sides[:2], "the size of the image") if len(sides) >= 2 else None


def _scale(context: InputContext) -> Recipe | None:
    """A few floats beside a much larger input, which steer the work on that input."""
    count = context.element_count
    if not context.is_float or context.rank > 1 or count > _FEW_ELEMENTS:
        return None
    if all(math.prod(shape) <= _FEW_ELEMENTS * count for shape in context.shapes.values()):
        return None
    is_factor = context.use_at(("Mul", 0), ("Mul", 1))
    return constant(1, "a scale", spoilt_by="zeros" if is_factor else None)


def _tree_features(context: InputContext) -> Recipe | None:
    """The features of a tree ensemble. They span its thresholds, so that rows take different paths."""
    trees = [use.node for use in context.uses if use.node.op.startswith("TreeEnsemble")]
    thresholds: list[float] = next(filter(None, (node.get("nodes_values") for node in trees)), [])
    finite = [threshold for threshold in thresholds if math.isfinite(threshold)]
    if not finite or not context.is_float:
        return None
    return Recipe("range", (min(finite), max(finite)), "the span of the trees' thresholds")


def _signal(context: InputContext) -> Recipe | None:
    """Sound, which swings about zero."""
    dimensions = context.dimensions
    if any(dimensions.roles[key] in (AUDIO, SOUND_CHUNK) for key in dimensions.free_keys(context.port.name)):
        return Recipe("range", _SIGNAL_RANGE if context.is_float else _PCM_SIGNAL_RANGE, "a signal")
    return None


def _bytes(context: InputContext) -> Recipe | None:
    """Pixels or quantised data, which use the whole range of a byte."""
    if context.port.dtype in _BYTE_RANGES and context.rank > 1:
        return Recipe("range", _BYTE_RANGES[context.port.dtype], "bytes")
    return None


_RULES: tuple[Callable[[InputContext], Recipe | None], ...] = (
    _categories,
    _branch_flag,
    _training_flag,
    _encoded_file,
    _search_length,
    _patch_grid,
    _cache_length,
    _sequence_lengths,
    _positions,
    _indices,
    _operand,
    _divisor,
    _image_size,
    _boolean_mask,
    _mask,
    _switch,
    _table_bound,
    _scale,
    _tree_features,
    _signal,
    _bytes,
)


def recipe_for(context: InputContext) -> Recipe:
    for rule in _RULES:
        if recipe := rule(context):
            return recipe
    if context.is_integer or context.port.dtype == "bool":
        return Recipe("repeat", (1,), "nothing is known of it, and 1 is most often valid", guessed=True)
    return Recipe("range", (0.0, 1.0), "any numbers")
