"""The shape rules of the fused attention operators and of rotary embeddings.

A cache's head size is often left free in a model's inputs. These rules say what it must be.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ortperf.model.graph import Node, Tensor
from ortperf.model.shapes.rules import ShapeConflict, Unknown, known_shape, require_equal, rule, shaped

_PACKED_PARTS = 3  # Query, key and value.


class _Heads(NamedTuple):
    """A query, key or value, in the order of a cache's axes."""

    batch: int
    heads: int
    length: int
    head_size: int


def _split_heads(tensor: Tensor, heads: int) -> _Heads:
    """With three axes, the heads lie side by side in the last one."""
    shape = known_shape(tensor)
    if len(shape) == len(_Heads._fields):
        return _Heads(*shape)
    batch, length, width = shape
    return _Heads(batch, heads, length, width // heads)


def _optional(node: Node, inputs: list[Tensor], position: int) -> list[int] | None:
    """The shape of an input that the node may leave out."""
    return known_shape(inputs[position]) if node.input(position) else None


def _appended(past: Sequence[int] | None, new: _Heads) -> _Heads:
    """The cache with the new entries. It must agree with them on every axis but the length."""
    if past is None:
        return new
    old = _Heads(*past)
    require_equal(old.head_size, new.head_size)
    require_equal(old.heads, new.heads)
    require_equal(old.batch, new.batch)
    return new._replace(length=old.length + new.length)


def _require_position(highest: int, table: Tensor) -> None:
    rows = known_shape(table)[0]
    if highest >= rows:
        raise ShapeConflict(highest + 1, rows)


def _require_mask_length(mask: Sequence[int] | None, keys: int) -> None:
    """Only a mask of the shape [batch, keys] is checked. The others hold lengths, or may be larger than the keys."""
    if mask is not None and len(mask) == 2 and mask[1] != 1:
        require_equal(mask[1], keys)


@rule("GroupQueryAttention")
def _group_query_attention(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """A cache that already has room for the whole context keeps its length."""
    batch, length, width = known_shape(inputs[0])
    heads = node.get("num_heads")
    cache_heads = node.get("kv_num_heads")
    is_packed = not node.input(1)
    head_size = width // (heads + 2 * cache_heads if is_packed else heads)
    output = shaped([batch, length, heads * head_size])
    if node.get("kv_cache_bit_width", 0) not in (0, 8):  # Several entries then share a byte.
        return [output]
    present = _appended(_optional(node, inputs, 3), _Heads(batch, cache_heads, length, head_size))
    context = inputs[6].value
    if context is None:
        return [output]
    if context.item() > present.length:
        raise ShapeConflict(context.item(), present.length)
    if node.get("do_rotary"):
        _require_position(context.item() - 1, inputs[7])
    cache = shaped(present._replace(length=max(present.length - length, context.item())))
    return [output, cache, cache]


@rule("MultiHeadAttention")
def _multi_head_attention(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """The forms that pack several tensors into one, or share one buffer between past and present, are not followed."""
    if not node.input(2) or node.input(8):
        raise Unknown
    query, key, value = (_split_heads(tensor, node.get("num_heads")) for tensor in inputs[:_PACKED_PARTS])
    require_equal(key.head_size, query.head_size)
    require_equal(key.length, value.length)
    keys = _appended(_optional(node, inputs, 6), key)
    values = _appended(_optional(node, inputs, 7), value)
    _require_mask_length(_optional(node, inputs, 4), keys.length)
    return [shaped([query.batch, query.length, query.heads * value.head_size]), shaped(keys), shaped(values)]


def _standard_attention(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    query = _split_heads(inputs[0], node.get("q_num_heads"))
    key, value = (_split_heads(tensor, node.get("kv_num_heads")) for tensor in inputs[1:_PACKED_PARTS])
    require_equal(key.head_size, query.head_size)
    require_equal(key.length, value.length)
    keys = _appended(_optional(node, inputs, 4), key)
    values = _appended(_optional(node, inputs, 5), value)
    if len(known_shape(inputs[0])) == len(_Heads._fields):
        output = shaped(query._replace(head_size=value.head_size))
    else:
        output = shaped([query.batch, query.length, query.heads * value.head_size])
    return [output, shaped(keys), shaped(values)]


@rule("Attention", "QAttention")
def _attention(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """The runtime's own operator also projects its input, and stacks the keys and the values in one cache."""
    if not node.is_runtime_operator:
        return _standard_attention(node, inputs)
    batch, length, width = known_shape(inputs[0])
    weight_rows, weight_columns = known_shape(inputs[1])
    require_equal(width, weight_rows)
    value_width = node.get("qkv_hidden_sizes", [weight_columns // _PACKED_PARTS])[-1]
    output = shaped([batch, length, value_width])
    mask_position, past_position = (5, 8) if node.op == "QAttention" else (3, 4)
    past = _optional(node, inputs, past_position)
    heads = node.get("num_heads")
    present = _appended(past[1:] if past else None, _Heads(batch, heads, length, value_width // heads))
    if past and node.get("past_present_share_buffer"):
        return [output, shaped(past)]
    _require_mask_length(_optional(node, inputs, mask_position), present.length)
    return [output, shaped([2, *present])]


@rule("RotaryEmbedding")
def _rotary_embedding(node: Node, inputs: list[Tensor]) -> Tensor:
    """Keeps the shape. Its tables must have a row for the highest position."""
    positions_at, table_at = (1, 2) if node.is_runtime_operator else (3, 1)
    positions = inputs[positions_at].value if node.input(positions_at) else None
    if positions is not None and positions.size:
        _require_position(positions.max(), inputs[table_at])
    return shaped(known_shape(inputs[0]))
