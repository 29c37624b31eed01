"""The free dimensions of a model's inputs, how they depend on each other, and the sizes that a user has pinned."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from ortperf.errors import InputError, UsageError, unknown_name
from ortperf.inputs.generated import formulas
from ortperf.inputs.generated.configured_sizes import Configured, configured_size
from ortperf.inputs.generated.dimension_roles import (
    AUDIO,
    BATCH,
    CHANNELS,
    CHUNK_ROLES,
    CLIP,
    FEATURE_MAP,
    FEATURES,
    FRAME_CHUNK,
    FRAMES,
    IMAGE,
    ITEMS,
    NEW_TOKENS,
    PAST,
    PATCHES,
    PRECEDENCE,
    SEQUENCE,
    SOUND_CHUNK,
    FreeAxis,
    Role,
    feeds_rotary_embedding,
    guessed_rank,
    is_attention_cache,
    is_encoder_name,
    is_recurrent_state,
    role_of,
    stronger,
)
from ortperf.model.graph import Graph
from ortperf.model.load import Model
from ortperf.model.proto import denotations
from ortperf.runtime.ports import Port, fits, is_float
from ortperf.units import shape_text

LEFT_FREE = "left free"  # The reason for a size that is the one given for all free dimensions.
BATCH_ALIAS = "batch"  # For a batch that has no name of its own.

_PLACEHOLDER_NAMES = (None, "", "?", "-1", "None")  # What exporters write for a dimension that has no name.
_TOKEN_LOOKUPS = (("Gather", 1), ("GatherBlockQuantized", 1), ("EmbedLayerNormalization", 0))
_SYMBOL_SEARCH_FACTOR = 4  # A symbol is sought up to this many times the size that its formula should have.
_PROBE_SIZE = 1000  # Large enough for a formula that subtracts or divides to still give a size.

# The roles in the order in which their sizes are changed to make inputs fit, least costly first.
_ADJUSTMENT_ORDER = (
    FEATURES, CHANNELS, PAST, SEQUENCE, FRAMES, AUDIO, SOUND_CHUNK, FRAME_CHUNK,
    IMAGE, FEATURE_MAP, CLIP, PATCHES, NEW_TOKENS, ITEMS, BATCH,
)  # fmt: skip
_MOST_ADJUSTED_ALONE = 8  # Of the dimensions with one role. A decoder can have hundreds.
_MOST_UNRELATED = 4  # More feature or batch dimensions than this are probably one size under several names.


class _Size(NamedTuple):
    size: int
    reason: str


def _role_of_symbol(symbol: str, formula: str, role: Role) -> Role:
    """The formula's role, with the usual size that brings the formula nearest to its own usual size."""

    def distance(size: int) -> int:
        return abs((formulas.evaluate(formula, {symbol: size}) or 0) - role.usual)

    best = min(range(1, _SYMBOL_SEARCH_FACTOR * role.usual + 1), key=distance, default=role.usual)
    return role if best == role.usual else role._replace(usual=best)  # Roles are compared by identity.


class Dimensions:
    """The free dimensions of all inputs. A dimension's key is its name, or 'input[axis]' where it has none."""

    def __init__(
        self,
        model: Model,
        graph: Graph,
        dims: dict[str, int],
        shapes: dict[str, list[int]],
        state: Collection[str] = (),
        more_batches: Collection[str] = (),
    ) -> None:
        """`state` names the inputs that an output feeds, and `more_batches` the keys that a dry run showed as such."""
        self._model = model
        self._graph = graph
        self.ports = {port.name: port for port in model.inputs}
        self.axes: dict[str, list[int | str]] = {}  # For each input, the fixed size or the key of each axis.
        self.roles: dict[str, Role] = {}
        self._first_axes: dict[str, FreeAxis] = {}  # Where each dimension first appears.
        for port in model.inputs:
            self._add_input(port, shapes.get(port.name))
        self._more_batches = more_batches
        self.roles |= {key: BATCH for key in more_batches if key in self.roles}
        state = state or [name for name in self.ports if is_recurrent_state(graph, name)]
        self.has_state = bool(state)
        if state:
            self._shorten_to_chunks(state)

        self.formulas: dict[str, list[str]] = {}  # The keys that are expressions, and the keys that each one uses.
        for key in list(self.roles):
            self._add_if_formula(key)

        self.pinned: dict[str, int] = {}
        self._pin(model, dims, shapes)

        self.past = self.first_with_role(PAST)  # The length of a decoder's cache.
        self._new_tokens = ""  # The length of its new tokens.
        self._context_lengths: list[str] = []  # The lengths that span both.
        self._cache_capacity = None if self.past else self._fixed_cache_length()
        if self.past or self._cache_capacity:
            self._arrange_decoder()
        self._masked_lengths = {key: self._masked_length(key) for key in self.roles if key not in self._context_lengths}

    def _add_input(self, port: Port, given_shape: list[int] | None) -> None:
        if port.shape is None:
            rank = guessed_rank(self._graph, port) if given_shape is None else len(given_shape)
            port = Port(port.name, port.dtype, (None,) * rank, port.kind)
        self.axes[port.name] = []
        for axis, declared in enumerate(port.shape or ()):
            if isinstance(declared, int):
                self.axes[port.name].append(declared)
                continue
            key = f"{port.name}[{axis}]" if declared in _PLACEHOLDER_NAMES else str(declared)
            role = role_of(self._graph, port, axis)
            self.roles[key] = stronger(self.roles.get(key, role), role)
            self.axes[port.name].append(key)
            self._first_axes.setdefault(key, FreeAxis(self._graph, port, axis))

    def _fixed_cache_length(self) -> int | None:
        """The length of a cache that is one buffer, of which the attention is told how much is filled."""
        for name, axes in self.axes.items():
            is_buffer = len(axes) == 4 and self._graph.is_read_at(name, ("GroupQueryAttention", 3))
            if is_buffer and isinstance(axes[2], int):
                return axes[2]
        return None

    @cached_property
    def configured(self) -> dict[str, Configured]:
        """The sizes that the model's metadata or configuration gives for the dimensions that are not pinned."""
        found = {}
        for key, axis in self._first_axes.items():
            if key in self.pinned or key in self._context_lengths:
                continue
            statement = configured_size(self._model, axis, self.roles[key], self.has_state)
            if statement and key not in self.formulas:
                found[key] = statement
            elif statement and len(self.formulas[key]) == 1:
                (symbol,) = self.formulas[key]
                size = _role_of_symbol(symbol, key, Role("", statement.size)).usual
                found.setdefault(symbol, statement._replace(size=size))
        return found

    def _shorten_to_chunks(self, state: Collection[str]) -> None:
        """A stream takes little at a time. A model that takes tokens is a decoder, which has rules of its own."""
        signals = [port for port in self.ports.values() if port.name not in state]
        if any(self.is_looked_up(port.name) or "embed" in port.name for port in signals):
            return
        for key in {key for port in signals for key in self.free_keys(port.name)}:
            self.roles[key] = CHUNK_ROLES.get(self.roles[key], self.roles[key])

    def _add_if_formula(self, key: str) -> None:
        """'batch-size' is a name. 'a - b' is a formula if a and b are dimensions. '2*n' makes n a dimension."""
        symbols = formulas.symbols(key)
        if len(symbols) == 1 and symbols[0] not in self.roles:
            self.roles[symbols[0]] = _role_of_symbol(symbols[0], key, self.roles[key])
        if not symbols or any(symbol not in self.roles for symbol in symbols):
            return
        if formulas.evaluate(key, dict.fromkeys(symbols, _PROBE_SIZE)) is not None:
            self.formulas[key] = symbols

    def _pin(self, model: Model, dims: dict[str, int], shapes: dict[str, list[int]]) -> None:
        """Records the sizes that are given by a dimension's name, by its denotation or by an input's shape."""
        denoted_axes = denotations(model.proto)
        requests: list[tuple[int | str, int]] = []
        for name, size in dims.items():
            if name in self.roles:
                requests.append((name, size))
            elif name in denoted_axes:
                requests += [(self.axes[input_name][axis], size) for input_name, axis in denoted_axes[name]]
            elif name == BATCH_ALIAS and (unnamed := [key for key in self.batch_keys() if key.endswith("]")]):
                requests += [(key, size) for key in unnamed]
            else:
                raise unknown_name("free dimension", name, [*self.roles, *denoted_axes])
        for name, shape in shapes.items():
            if name not in self.ports:
                raise unknown_name("input", name, self.ports)
            if not fits(shape, self.ports[name]):
                raise InputError(f"The input '{name}' has the shape {shape_text(self.ports[name].shape)}, not {shape}.")
            requests += zip(self.axes[name], shape, strict=True)
        for key, size in requests:
            if isinstance(key, str) and self.pinned.setdefault(key, size) != size:
                raise UsageError(f"The dimension '{key}' is given two sizes, {self.pinned[key]} and {size}.")

    def first_with_role(self, role: Role) -> str | None:
        return next((key for key in self.roles if self.roles[key] is role), None)

    def free_keys(self, name: str) -> list[str]:
        """The free dimensions of one input."""
        return [key for key in self.axes[name] if isinstance(key, str)]

    def inputs_with(self, key: str) -> list[str]:
        return [name for name, axes in self.axes.items() if key in axes]

    def is_looked_up(self, name: str) -> bool:
        """Whether an input's values pick the rows of a table, as tokens do."""
        return self._graph.is_read_at(name, *_TOKEN_LOOKUPS)

    def follows_another(self, key: str) -> bool:
        """Whether a dimension that is not pinned takes its size from others."""
        if self.roles[key] is PAST and any(length in self.pinned for length in self._context_lengths):
            return True
        return self._is_derived(key) or bool(self._masked_lengths.get(key) or self._pinned_twin(key))

    def _is_derived(self, key: str) -> bool:
        """Whether a dimension's size follows from the sizes of others."""
        return key in self._context_lengths or key in self.formulas

    def _is_mask(self, name: str) -> bool:
        """Whether an input is named as a mask, or is none of the other things that a decoder takes."""
        if "mask" in name.lower():
            return True
        is_tokens = self.is_looked_up(name)
        is_positions = "pos" in name.lower() or feeds_rotary_embedding(self._graph, name)
        is_cache_or_embeddings = is_float(self.ports[name].dtype) and len(self.axes[name]) > 2
        return not (is_tokens or is_positions or is_cache_or_embeddings)

    def _masked_length(self, key: str) -> str | None:
        """For a dimension that only a mask has, the length of the input that it masks: the nearest one before it."""
        holders = self.inputs_with(key)
        if self.roles[key] is not SEQUENCE or key in self.formulas or len(holders) != 1:
            return None
        mask = holders[0]
        if self.axes[mask][1:] != [key] or is_float(self.ports[mask].dtype) or not self._is_mask(mask):
            return None
        names = list(self.axes)
        for name in reversed(names[: names.index(mask)]):
            if len(self.axes[name]) in (2, 3):
                length = self.axes[name][1]
                if isinstance(length, str) and self.roles[length] in (SEQUENCE, AUDIO, FRAMES):
                    return length
        return None

    def _decoder_lengths(self) -> list[str]:
        """The sequence lengths of the inputs that do not belong to an encoder."""
        lengths = []
        for key, role in self.roles.items():
            holders = self.inputs_with(key)
            if role is SEQUENCE and holders and not any(map(is_encoder_name, [key, *holders])):
                lengths.append(key)
        return lengths

    def _spans_context(self, key: str) -> bool:
        """Only masks have such a dimension, as their last axis."""
        return all(self._is_mask(name) and self.axes[name][-1] == key for name in self.inputs_with(key))

    def _could_count_new_tokens(self, key: str) -> bool:
        """An input of rank 4 that is no mask is a cache, and its length is not that of the new tokens."""
        if self._is_derived(key):
            return False
        return all(len(self.axes[name]) < 4 or self._is_mask(name) for name in self.inputs_with(key))

    def _counts_token_ids(self, key: str) -> bool:
        return any(not is_float(self.ports[name].dtype) and not self._is_mask(name) for name in self.inputs_with(key))

    def _arrange_decoder(self) -> None:
        """Finds the dimension of the new tokens, and those that span the cache and the new tokens together."""
        for key, role in self.roles.items():
            ranks = [len(self.axes[name]) for name in self.inputs_with(key)]
            if role is PAST and ranks and max(ranks) < 3:  # A cache has at least three axes.
                self.roles[key] = SEQUENCE
        lengths = self._decoder_lengths()
        self._context_lengths = [key for key in lengths if self._spans_context(key)]
        candidates = [key for key in lengths if self._could_count_new_tokens(key)]
        new_token_keys = [key for key in candidates if self._counts_token_ids(key)] or candidates
        for key in new_token_keys:
            self.roles[key] = NEW_TOKENS
        if new_token_keys:
            self._new_tokens = new_token_keys[0]

    def _pinned_twin(self, key: str) -> str | None:
        """A pinned dimension that must be the same as this one. Batches with names of their own may differ."""
        role = self.roles[key]
        may_differ = role is BATCH and not key.endswith("]") and key not in self._more_batches
        if role not in (BATCH, PAST, NEW_TOKENS) or may_differ:
            return None
        return next((other for other in self.pinned if self.roles[other] is role), None)

    def _default_size(self, key: str, sizes: dict[str, int], free_size: int | None) -> _Size:
        """The size of a dimension that nothing has set, given the `sizes` that are known so far."""
        role = self.roles[key]
        masked = self._masked_lengths.get(key)
        if masked and masked in sizes:
            return _Size(sizes[masked], f"as {masked}")
        if twin := self._pinned_twin(key):
            return _Size(self.pinned[twin], f"as {twin}")
        if free_size and role in PRECEDENCE:
            return _Size(free_size, LEFT_FREE)
        if key in self.configured:
            return _Size(self.configured[key].size, self.configured[key].reason)
        if role is NEW_TOKENS and self.past and sizes[self.past] == 0:
            return _Size(SEQUENCE.usual, "a prompt, since the cache is empty")
        return _Size(role.usual, role.text)

    def _resolve_context(self, chosen: dict[str, int], sizes: dict[str, int], reasons: dict[str, str]) -> None:
        """Makes the cache and the new tokens add up to the context. A pinned context sets a cache that is not set."""
        if self.past is None:
            for key in [key for key in self._context_lengths if key not in sizes]:
                sizes[key] = self._cache_capacity or 0
                reasons[key] = "the whole cache"
            return
        is_cache_set = self.past in self.pinned or self.past in chosen
        cache_keys = [key for key, role in self.roles.items() if role is PAST]
        for key in self._context_lengths:
            new_tokens = sizes.get(self._new_tokens, 1)
            if key in self.pinned and not is_cache_set:
                for cache_key in cache_keys:
                    sizes[cache_key] = max(0, sizes[key] - new_tokens)
                    reasons[cache_key] = f"{key} less the new tokens"
            if key not in sizes:
                sizes[key] = sizes.get(self.past, 0) + new_tokens
                reasons[key] = "the cache and the new tokens"

    def resolve(self, chosen: dict[str, int], free_size: int | None) -> tuple[dict[str, int], dict[str, str]]:
        """Every dimension's size, and the reason for each that was not `chosen`. `free_size` replaces usual sizes."""
        sizes = chosen | self.pinned
        reasons = dict.fromkeys(self.pinned, "as given")
        cache_first = sorted(self.roles, key=lambda key: key != self.past)  # The new tokens depend on the cache.
        for key in cache_first:
            if key not in sizes and not self._is_derived(key):
                sizes[key], reasons[key] = self._default_size(key, sizes, free_size)
        self._resolve_context(chosen, sizes, reasons)
        for key in self.roles:
            if key in sizes:
                continue
            size = formulas.evaluate(key, sizes)
            if size is None:
                sizes[key], reasons[key] = self._default_size(key, sizes, free_size)
            else:
                sizes[key] = size
                reasons[key] = "from its formula"
        return sizes, reasons

    def new_token_count(self, sizes: dict[str, int]) -> int:
        """The tokens that a decoder takes in one step."""
        if self._new_tokens:
            return sizes[self._new_tokens]
        for name, axes in self.axes.items():
            is_new = len(axes) in (2, 3) and not self._is_mask(name) and not is_attention_cache(self._graph, name)
            if is_new and isinstance(axes[1], int):
                return axes[1]
        return 1

    def cache_length(self, sizes: dict[str, int]) -> int:
        """The tokens in a decoder's cache. One of a fixed size is filled as far as the mask goes, or else wholly."""
        if self._cache_capacity is None:
            return sizes.get(self.past or "", 0)
        context = next((sizes[key] for key in self._context_lengths), self._cache_capacity)
        return max(0, context - self.new_token_count(sizes))

    @property
    def has_cache(self) -> bool:
        return bool(self.past or self._cache_capacity)

    def _adjustments_within(self, group: list[str]) -> list[list[str]]:
        """Dimensions with one role change together first, and then alone. A few features or batches go alone first."""
        if len(group) == 1:
            return [group]
        alone = [[key] for key in group[:_MOST_ADJUSTED_ALONE]]
        if len(group) <= _MOST_UNRELATED and self.roles[group[0]] in (FEATURES, BATCH):
            return [*alone, group]
        return [group, *alone]

    def adjustable(self) -> list[list[str]]:
        """What may be changed to make inputs fit, least costly first. The keys of one list take one size together."""
        unpinned = [key for key in self.roles if key not in self.pinned]
        independent = [key for key in unpinned if not self._is_derived(key)]
        groups = [[key for key in independent if self.roles[key].text == role.text] for role in _ADJUSTMENT_ORDER]
        grouped = {key for group in groups for key in group}
        groups.append([key for key in independent if key not in grouped])
        adjustments = []
        for group in groups:
            if group:
                adjustments += self._adjustments_within(group)
        return adjustments + [[key] for key in unpinned if self._is_derived(key)]

    @property
    def batch(self) -> str | None:
        """The dimension that counts the items in a run."""
        return self.first_with_role(BATCH)

    def batch_axis(self, name: str) -> int | None:
        """The free axis of an input that counts the items. In a plain list, that is the only one."""
        axes = self.axes.get(name, [])
        roles = [self.roles[key] if isinstance(key, str) else None for key in axes]
        return 0 if roles == [ITEMS] else next((axis for axis, role in enumerate(roles) if role is BATCH), None)

    def batch_keys(self) -> list[str]:
        keys = (self.axes[name][axis] for name in self.axes if (axis := self.batch_axis(name)) is not None)
        return list(dict.fromkeys(map(str, keys)))

    def batch_in(self, shapes: dict[str, list[int]]) -> int | None:
        """The batch of a data set with these shapes."""
        batch = self.batch
        if batch is None:
            return None
        for name in self.inputs_with(batch):
            if len(shapes[name]) == len(self.axes[name]):
                return shapes[name][self.axes[name].index(batch)]
        return None

    def shapes(self, sizes: dict[str, int]) -> dict[str, list[int]]:
        """The shape of each input, given the size of each dimension."""
        shapes = {}
        for name, axes in self.axes.items():
            shapes[name] = [sizes[axis] if isinstance(axis, str) else axis for axis in axes]
        return shapes
