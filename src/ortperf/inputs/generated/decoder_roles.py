"""What each input of a decoder is for, besides its state. Names decide, and the graph where they say nothing."""

import re
from typing import Literal

from ortperf.inputs.generated.dimension_roles import feeds_rotary_embedding, is_encoder_name
from ortperf.model.graph import Graph
from ortperf.runtime.ports import Port, is_float, is_integer

InputRole = Literal[
    "tokens",
    "embeddings",  # In place of tokens.
    "mask",
    "positions",
    "segments",
    "past-length",
    "last-position",
    "total-length",
    "cache-switch",  # A merged decoder's: false in the first step.
    "logits-to-keep",
    "encoder-mask",
    "other",
]

_LOOKUPS = (("Gather", 1), ("GatherBlockQuantized", 1))
_ROLE_BY_NAME: dict[str, InputRole] = {
    r"(decoder_)?(input_ids|tokens?|token_ids|ids|idx)": "tokens",
    r"(decoder_)?inputs?_embeds": "embeddings",
    r"(decoder_)?(attention_|attn_)?mask": "mask",
    r"(decoder_)?(position_ids|positions?|cache_position|input_pos)": "positions",
    r"token_type_ids": "segments",
    r"past_seq(uence)?_len(gth)?|offset": "past-length",
    r"seqlens_k": "last-position",
    r"total_seq(uence)?_len(gth)?": "total-length",
    r"use_cache_branch": "cache-switch",
    r"(num_)?logits_to_keep": "logits-to-keep",
}


def table_rows(graph: Graph, name: str) -> int | None:
    """The rows of the smallest stored table in which an input's values are looked up."""
    lookups = [use for use in graph.uses(name) if use.place in _LOOKUPS]
    shapes = [(graph.constant(use.node.input(0)).shape, int(use.offset)) for use in lookups]
    return min((shape[0] - offset for shape, offset in shapes if shape and len(shape) > 1), default=None)


def _role_by_name(port: Port) -> InputRole | None:
    if "mask" in port.name.lower() and is_encoder_name(port.name):
        return "encoder-mask"
    return next((role for name, role in _ROLE_BY_NAME.items() if re.fullmatch(name, port.name.lower())), None)


def _role_by_structure(graph: Graph, port: Port) -> InputRole:
    """Tokens are looked up in a table, as learnt positions are. Both come out as positions here."""
    rank = len(port.shape or ())
    if port.dtype == "bool" and rank < 2:
        return "cache-switch" if graph.is_read_at(port.name, ("If", 0)) else "other"
    if graph.is_read_at(port.name, ("GroupQueryAttention", 5)) and rank < 2:
        return "last-position"
    if graph.is_read_at(port.name, ("GroupQueryAttention", 6)) and rank < 2:
        return "total-length"
    if is_integer(port.dtype) and rank and (table_rows(graph, port.name) or feeds_rotary_embedding(graph, port.name)):
        return "positions"
    has_free_length = rank == 2 and port.shape is not None and not isinstance(port.shape[1], int)
    return "mask" if has_free_length and not is_float(port.dtype) else "other"


def input_roles(graph: Graph, ports: list[Port], vocabulary: int | None) -> dict[str, InputRole]:
    """`ports` are the inputs that hold no state, and `vocabulary` is the length of a row of logits, if it is known."""
    roles = {port.name: _role_by_name(port) or _role_by_structure(graph, port) for port in ports}
    if not {"tokens", "embeddings"} & set(roles.values()):
        unnamed = [port.name for port in ports if roles[port.name] == "positions" and not _role_by_name(port)]
        rows = {name: table_rows(graph, name) for name in unnamed}
        if looked_up := [name for name in unnamed if rows[name]]:
            roles[min(looked_up, key=lambda name: abs((rows[name] or 0) - vocabulary) if vocabulary else 0)] = "tokens"
    return roles
