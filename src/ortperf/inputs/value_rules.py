"""What values an input must, or usually does, hold. One idea a rule; the first that answers wins."""

import math
import re
from collections.abc import Callable
from typing import Any

from ortperf.inputs import dimension_roles
from ortperf.inputs.context import Subject, operand_value
from ortperf.inputs.recipes import Recipe, constant
from ortperf.model.graph import Body, Use, every_node
from ortperf.runtime.ports import is_float, is_integer

_WORDS = ("the", "model", "runs", "on", "a", "small", "machine", "and", "answers", "each", "request", "in", "time")
_CATEGORY_LISTS = {
    "string": ("cats_strings", "keys_strings", "pool_strings", "string_vocabulary"),
    "number": ("cats_int64s", "keys_int64s", "keys_floats", "pool_int64s", "int64_vocabulary"),
}
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_LENGTH_ROLES = (dimension_roles.AUDIO, dimension_roles.FRAMES, dimension_roles.SEQUENCE, dimension_roles.NEW_TOKENS)


def _categories(it: Subject) -> Recipe | None:
    is_text = (it.port.key_dtype or it.port.dtype) == "string"
    found: list[tuple[Use, list[Any]]] = []
    for use in it.flow.uses(it.port.name, ("StringNormalizer", "Tokenizer", "StringSplit")):
        lists = (use.node.get(name) for name in _CATEGORY_LISTS["string" if is_text else "number"])
        if use.port == 0 and (items := next(filter(None, lists), None)):
            found.append((use, [each.decode(errors="replace") if is_text else each for each in items]))
    if not found:
        return Recipe("phrases", _WORDS, "text of no known vocabulary") if is_text and it.port.kind != "map" else None
    use, items = found[0]
    if len(it.shape) == 2 and len(found) == it.shape[1] > 1:
        columns = {
            it.flow.scalar(node.input(1)): each[0]
            for at, each in found
            for node in at.path
            if node.op in ("Gather", "ArrayFeatureExtractor")
        }
        if set(columns) == set(range(len(found))):
            return constant(
                [columns[index] for index in range(len(found))], f"a category of each column's {use.node.op}"
            )
    if (
        not is_text
        and any(node.op in ("Gather", "ArrayFeatureExtractor", "Slice") for node in use.path)
        and is_float(it.port.dtype)
    ):
        items = [each for each in items if all(each in others for _, others in found)] or items
    in_words = is_text and any(node.op in ("Tokenizer", "StringSplit") for node in use.path)
    return Recipe("phrases" if in_words else "choose", tuple(dict.fromkeys(items)), f"known to {use.node}")


def _branch_flag(it: Subject) -> Recipe | None:
    use = next((each for each in it.flow.uses(it.port.name, ("Not",)) if each.node.op == "If"), None)
    if use is None or math.prod(it.shape) != 1:
        return constant(0, "inference, not training") if it.read_by(("Dropout", 2)) else None
    caches = {name for name, axes in it.dimensions.axes.items() if it.dimensions.past in axes}

    def weight(body: Body) -> tuple[int, int]:
        nodes = list(every_node(body.nodes))
        return len(caches & {name for node in nodes for name in node.inputs}) * (1 if it.past else -1), len(nodes)

    then = weight(use.node.bodies["then_branch"]) >= weight(use.node.bodies["else_branch"])
    reason = (
        ("the branch with the cache" if it.past else "the branch without a cache") if caches else "the larger branch"
    )
    return constant(int(then != bool(sum(node.op == "Not" for node in use.path) % 2)), reason)


def _cache_length(it: Subject) -> Recipe | None:
    new = next((it.sizes[key] for key, role in it.dimensions.roles.items() if role is dimension_roles.NEW_TOKENS), 1)
    if math.prod(it.shape[1:]) > 1 or not is_integer(it.port.dtype) or it.named("mask"):
        return None
    if use := it.read_by(("GroupQueryAttention", 5), ("GroupQueryAttention", 6)):
        return constant(it.past + new - (use.port == 5) - int(use.offset), f"the length of the context, for {use.node}")
    return (
        constant(it.past, "the length of the cache") if it.dimensions.past and it.named(r"(past|cache).*len") else None
    )


def _lengths(it: Subject) -> Recipe | None:
    if not is_integer(it.port.dtype) or math.prod(it.shape[1:]) > 1 or len(it.shape) > 2:
        return None
    use = it.read_by(
        ("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1), ("Slice", 2), ("Attention", 3), ("Attention", 6)
    )
    for each in it.flow.uses(it.port.name, ("Div", "Floor")):
        if each.node.op in _COMPARISONS and len(it.shape) <= 1:
            other = each.node.input(1 - each.port)
            use = use or (each if it.flow.scalar(other) is None else None)
    if not use and not it.named(r"len(gth)?s?($|_)"):
        return None
    found = []
    for name, axes in it.dimensions.axes.items():
        loose = [it.sizes[key] for key in axes if isinstance(key, str) and it.dimensions.roles[key] in _LENGTH_ROLES]
        if name != it.port.name and (loose or len(axes) > 1):
            kinship = sum(part in re.split(r"\W|_", name) for part in re.split(r"\W|_", it.port.name))
            found.append((bool(loose), kinship, name, loose[0] if loose else it.shapes[name][1]))
    if not found:
        return None
    *_, name, size = max(found, key=lambda each: each[:2])
    if use and use.node.op in ("LSTM", "GRU", "RNN") and not use.offset:
        size = (
            min(size, (it.shape_of(use.node.input(0)) or (size,))[0])
            if found[0][0]
            else (it.shape_of(use.node.input(0)) or (size,))[0]
        )
    return constant(size, f"the length of '{name}'", "shorter")


def _operand(it: Subject) -> Recipe | None:
    for use in it.uses if len(it.shape) <= 1 else ():
        value = operand_value(use, math.prod(it.shape), it.shape_of(use.node.input(0)))
        if value is not None:
            counts = use.node.op in ("Loop", "TopK", "Tile", "NonMaxSuppression") or (use.node.op, use.port) == (
                "Range",
                1,
            )
            return constant(
                [each - use.offset if use.offset else each for each in value],
                f"an operand of {use.node}",
                "zeros" if counts else "",
            )
    return None


def _positions(it: Subject) -> Recipe | None:
    if not is_integer(it.port.dtype) or not it.shape:
        return None
    shown = it.read_by(("EmbedLayerNormalization", 8)) or (
        len(it.shape) > 1 and dimension_roles.is_rotated(it.flow, it.port.name)
    )
    if shown or it.named(r"(^|_)pos(ition)?s?(_ids?)?($|_|:)") or _added_to_larger_table(it):
        return Recipe("count", (it.past,), "positions")
    return None


def _added_to_larger_table(it: Subject) -> bool:
    """Rows of this input's table are added to the rows that another input picks from a table of tokens."""
    for rows, use in it.tables():
        for later in (
            it.flow.uses(use.node.outputs[0]) if use.node.op == "Gather" and rows > 16 and len(it.shape) == 2 else ()
        ):
            other = it.flow.producers.get(later.node.input(1 - later.port)) if later.node.op == "Add" else None
            if other and other.op == "Gather" and (it.shape_of(other.input(0)) or (0,))[0] > rows:
                return True
    return False


def _indices(it: Subject) -> Recipe | None:
    bounds = [(rows - 1 - int(use.offset), use) for rows, use in it.tables()]
    if not bounds:
        return None
    high, use = min(bounds, key=lambda each: each[0])
    if it.named("type_id|segment"):
        return constant(0, "one segment")
    low = max(
        0, *(-int(each.offset) for _, each in bounds), 3 if high > 50 else 0
    )  # The first tokens are special ones.
    span = tuple(range(low, high + 1)) if is_float(it.port.dtype) else (low, max(low, high))
    return Recipe(
        "choose" if is_float(it.port.dtype) else "range",
        span or (0,),
        f"rows of the table of {use.node}",
        "zeros" if high > 50 and math.prod(it.shape) > 8 else "",
    )


def _mask(it: Subject) -> Recipe | None:
    for use in it.flow.uses(it.port.name, ("Not",)) if it.port.dtype == "bool" else ():
        if (use.node.op, use.port) == ("Where", 0):
            hides = [(it.flow.scalar(use.node.input(port)) or 0) <= -1e4 for port in (1, 2)]
            if any(hides):
                keeps = hides[1] != bool(sum(node.op == "Not" for node in use.path) % 2)
                return constant(int(keeps), "a mask that hides nothing", "zeros" if keeps else "")
    if it.port.dtype == "bool" and it.named("padding_mask"):
        return constant(0, "a mask that hides nothing")
    flipped = any((use.node.op, use.port) == ("Sub", 1) and it.flow.scalar(use.node.input(0)) == 1 for use in it.uses)
    weighs = (
        not is_float(it.port.dtype)
        and it.port.dtype != "uint8"
        and it.read_by(
            ("Where", 0), ("And", 0), ("And", 1), ("ReduceSum", 0), ("CumSum", 0), ("Mul", 0), ("Mul", 1), ("Not", 0)
        )
    )
    if it.named("mask") or (len(it.shape) == 2 and (flipped or weighs)):
        return constant(1, "a mask", "zeros" if not is_float(it.port.dtype) or flipped else "")
    return None


def _divisor(it: Subject) -> Recipe | None:
    use = it.read_by(("Div", 1), ("Mod", 1), ("Reciprocal", 0), ("Log", 0))
    if use is None:
        return None
    low = max(1, 1 - use.offset)
    reason = f"never 0, for {use.node}"
    return (
        constant(low, reason, "any zero")
        if math.prod(it.shape) <= 4
        else Recipe("range", (low, low + 1), reason, "any zero")
    )


def _switch(it: Subject) -> Recipe | None:
    """A whole number that the graph compares with a constant, such as a sample rate."""
    use = it.read_by(("Equal", 0), ("Equal", 1)) if is_integer(it.port.dtype) and math.prod(it.shape) == 1 else None
    wanted = use and it.flow.scalar(use.node.input(1 - use.port))
    return constant(int(wanted), "the value that the graph tests for") if wanted else None


def _image_size(it: Subject) -> Recipe | None:
    sides = [it.sizes[key] for key, role in it.dimensions.roles.items() if role is dimension_roles.IMAGE]
    sides += [size for shape in it.shapes.values() if len(shape) == 4 for size in shape[2:]]
    return (
        constant(sides[:2], "the size of the image")
        if it.named("size|shape") and it.shape[-1:] == [2] and len(sides) > 1
        else None
    )


def _scale(it: Subject) -> Recipe | None:
    """A few floats beside larger inputs steer the work rather than being it."""
    count = math.prod(it.shape)
    if (
        is_float(it.port.dtype)
        and len(it.shape) <= 1
        and count <= 4
        and any(math.prod(each) > 4 * count for each in it.shapes.values())
    ):
        return constant(1, "a scale", "zeros" if it.read_by(("Mul", 0), ("Mul", 1)) else "")
    return None


def _thresholds(it: Subject) -> Recipe | None:
    use = next(
        (each for each in it.uses if each.node.op.startswith("TreeEnsemble") and each.node.get("nodes_values")), None
    )
    cuts = [cut for cut in use.node.get("nodes_values") if math.isfinite(cut)] if use else []
    return (
        Recipe("range", (min(cuts), max(cuts)), "the span of the trees' thresholds")
        if cuts and is_float(it.port.dtype)
        else None
    )


def _plain(it: Subject) -> Recipe:
    if any(
        it.dimensions.roles[key] is dimension_roles.AUDIO
        for key in it.dimensions.axes[it.port.name]
        if isinstance(key, str)
    ):
        return Recipe("range", (-0.5, 0.5) if is_float(it.port.dtype) else (-8000, 8000), "a signal")
    if it.port.dtype in ("uint8", "int8") and len(it.shape) > 1:
        return Recipe("range", (0, 255) if it.port.dtype == "uint8" else (-128, 127), "bytes")
    if is_integer(it.port.dtype) or it.port.dtype == "bool":
        return Recipe("repeat", (1,), "nothing is known of it, and 1 is most often valid", guessed=True)
    return Recipe("range", (0.0, 1.0), "any numbers")


_RULES: tuple[Callable[[Subject], Recipe | None], ...] = (
    *(_categories, _branch_flag, _cache_length, _lengths, _positions, _indices, _operand),
    *(_divisor, _mask, _switch, _image_size, _scale, _thresholds),
)


def recipe_for(it: Subject) -> Recipe:
    return next(filter(None, (rule(it) for rule in _RULES)), None) or _plain(it)
