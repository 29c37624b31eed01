"""What the files of a generative model say of it, before it is loaded: its state, its inputs and its limits."""

import re
from functools import cached_property
from typing import NamedTuple

from ortperf.errors import InputError, ModelError
from ortperf.inputs.files.log_mel import mel_settings
from ortperf.inputs.generated.decoder_roles import InputRole, input_roles, table_rows
from ortperf.inputs.generated.dimension_roles import BATCH, PAST, is_encoder_name, role_of
from ortperf.model.config import section, size_in
from ortperf.model.graph import Graph, every_node
from ortperf.model.load import Model
from ortperf.model.state import find_state, pairs_by_name
from ortperf.runtime.ports import Port, is_float
from ortperf.schema.script import StatePair

NO_STATE_ADVICE = "If an output feeds an input, name them with --state OUT=IN. Otherwise use 'ortperf run'."

_CONTEXT_KEYS = (
    "context_length",
    "max_target_positions",
    "max_position_embeddings",
    "n_positions",
    "n_ctx",
    "max_seq_len",
)
_IN_PLACE_SLOTS = {("GroupQueryAttention", 3): 1, ("GroupQueryAttention", 4): 2}  # With the slot of the output.
_ROTARY_TABLES = {"GroupQueryAttention": 7, "RotaryEmbedding": 2}  # The input that has a row for each position.
_COMMON_HEAD_SIZES = (64, 128, 32, 16, 96, 80, 256, 8, 48, 24, 40, 112, 192, 4)


class StateLayout(NamedTuple):
    """How a state input begins. In `sizes`, a word is a size that is worked out later, and 0 is an empty cache."""

    port: Port
    sizes: list[int | str]

    @property
    def growth_axis(self) -> int | None:
        return self.sizes.index(0) if 0 in self.sizes else None


class Part:
    """One decoder file. The inputs that hold no state have `roles`."""

    def __init__(self, model: Model, graph: Graph, state_inputs: set[str], state_outputs: set[str]) -> None:
        self.model = model
        self.graph = graph
        self.state_inputs = [port for port in model.inputs if port.name in state_inputs]
        self.logits = _find_logits(model, state_outputs)
        declared_size = self.logits.shape[-1] if self.logits.shape else None
        self.vocabulary = declared_size if isinstance(declared_size, int) else None
        self.ports = {port.name: port for port in model.inputs if port.name not in state_inputs}
        self.roles = input_roles(graph, list(self.ports.values()), self.vocabulary)

    def with_role(self, *roles: InputRole) -> Port | None:
        return next((self.ports[name] for name, role in self.roles.items() if role in roles), None)


def _find_logits(model: Model, state_outputs: set[str]) -> Port:
    others = [port for port in model.outputs if port.name not in state_outputs and is_float(port.dtype)]
    if not others:
        raise InputError(f"{model.file.source} gives no logits, so it is no decoder. Try 'ortperf stream'.")
    return next((port for port in others if "logits" in port.name.lower()), others[0])


def _refuse_paged_attention(model: Model, graph: Graph) -> None:
    is_paged = any(node.op == "PagedAttention" for node in every_node(graph.main.nodes))
    if is_paged or any(port.name == "block_table" for port in model.inputs):
        raise ModelError(
            f"{model.file.source} uses paged attention, whose cache a server manages. ortperf cannot drive it."
        )


class Decoder:
    """`step` makes every token but the first, and `first` makes that. Most often they are one Part."""

    def __init__(
        self, model: Model, first_model: Model | None, encoder: Model | None, given_state: dict[str, str]
    ) -> None:
        self.source = model.file.source
        self.config = model.config
        self.encoder = encoder
        self.has_given_state = bool(given_state)
        self.models = [model, *filter(None, [first_model, encoder])]
        graph = Graph(model.proto)
        _refuse_paged_attention(model, graph)
        self.state = find_state(graph, model.inputs, model.outputs, self.config, given_state)
        self.first_state = self._first_state(model, first_model) if first_model else self.state
        state_inputs = {pair.input for pair in (*self.state, *self.first_state)}
        self.step = Part(model, graph, state_inputs, {pair.output for pair in self.state})
        self.first = self.step
        if first_model:
            self.first = Part(first_model, Graph(first_model.proto), set(), {pair.output for pair in self.first_state})
        tokens = self.step.with_role("tokens", "embeddings")
        if tokens is None and self.state:
            raise InputError(f"{self.source} carries state but takes no tokens. Use 'ortperf stream'.")
        if tokens is None or not (self.state or self._predicts_tokens(tokens)):
            raise InputError(f"{self.source} has no state that ortperf can find. {NO_STATE_ADVICE}")
        self.tokens = tokens

    def _first_state(self, model: Model, first_model: Model) -> list[StatePair]:
        """The outputs of the first step's file that feed the other file."""
        first_outputs = {port.name for port in first_model.outputs}
        pairs = {pair.input: pair for pair in pairs_by_name(model.inputs, first_model.outputs)}
        return list((pairs | {pair.input: pair for pair in self.state if pair.output in first_outputs}).values())

    def _predicts_tokens(self, tokens: Port) -> bool:
        """Whether a model with no state gives a score for every token at every position."""
        rows = table_rows(self.step.graph, tokens.name)
        has_positions = len(self.step.logits.shape or ()) == 3
        if rows and self.step.vocabulary:
            return has_positions and rows / 2 < self.step.vocabulary < 2 * rows
        return has_positions and "logits" in self.step.logits.name.lower()

    @cached_property
    def token_count(self) -> int | None:
        """How many different tokens the decoder can be given."""
        counts = [
            table_rows(self.step.graph, self.tokens.name),
            self.step.vocabulary,
            self.config.decoder_number("vocab_size"),
        ]
        return min(filter(None, counts), default=None)

    @cached_property
    def encoder_tokens(self) -> Port | None:
        """The encoder's input of tokens, if it reads text."""
        if self.encoder is None:
            return None
        roles = input_roles(Graph(self.encoder.proto), self.encoder.inputs, None)
        return next((port for port in self.encoder.inputs if roles[port.name] == "tokens"), None)

    @property
    def reads_encoder(self) -> bool:
        return self.encoder is not None or any(map(is_encoder_name, self.first.ports))

    @property
    def start_token(self) -> int:
        return self.config.decoder_number("decoder_start_token_id", "bos_token_id") or 0

    @property
    def takes_one_token(self) -> bool:
        """Whether it must read a prompt token by token."""
        port = self.first.with_role("tokens", "embeddings") or self.tokens
        length = port.shape[1] if port.shape and len(port.shape) > 1 else None
        if isinstance(length, int) and length != 1:
            raise InputError(
                f"{self.source} takes exactly {length} tokens a step. Export it with a free sequence length."
            )
        return length == 1 or len(port.shape or (0, 0)) < 2

    def _positions_in_graph(self) -> int | None:
        graph = self.step.graph
        positions = self.step.with_role("positions")
        limits = [table_rows(graph, positions.name)] if positions else []
        for node in every_node(graph.main.nodes):
            if node.op in _ROTARY_TABLES and (shape := graph.constant(node.input(_ROTARY_TABLES[node.op])).shape):
                limits.append(shape[0] if len(shape) == 2 else None)
        return min(filter(None, limits), default=None)

    @cached_property
    def context_limit(self) -> int | None:
        """The most tokens that it takes. One with relative positions, such as T5, has no limit."""
        has_relative_positions = "relative_attention_num_buckets" in self.config.model
        configured = None if has_relative_positions else self.config.decoder_number(*_CONTEXT_KEYS)
        return min(filter(None, [configured, self._positions_in_graph()]), default=None)

    @property
    def window_s(self) -> float | None:
        """The length of sound that the encoder takes at once."""
        if self.encoder is None:
            return None
        settings = mel_settings(self.config)
        seconds = settings.window_s if settings else self.config.preprocessor.get("chunk_length")
        return float(seconds) if isinstance(seconds, int | float) and seconds > 0 else None

    @property
    def batch_dimension(self) -> int | str | None:
        return self.tokens.shape[0] if self.tokens.shape else None

    def head_sizes(self) -> list[int]:
        """Sizes to try for a cache whose last dimension is left free. The configured ones are first."""
        width = self.config.decoder_number("hidden_size", "d_model", "n_embd")
        heads = self.config.decoder_number("num_attention_heads", "num_heads", "n_head")
        configured = [
            self.config.decoder_number("head_size", "head_dim", "d_kv"),
            width // heads if width and heads else None,
        ]
        return list(dict.fromkeys([*filter(None, configured), *_COMMON_HEAD_SIZES]))

    def _growth_axis(self, port: Port, free_axes: list[int]) -> int | None:
        """The graph shows it, or else a name. Failing both, it is the first free axis that is not the batch."""
        shape = port.shape or ()
        for axis in free_axes:
            if role_of(self.step.graph, port, axis) is PAST:
                return axis
        named = [axis for axis in free_axes if re.search("seq|len|past", str(shape[axis]).lower())]
        return next(iter(named or free_axes), None)

    def _is_batch(self, port: Port, axis: int) -> bool:
        size = (port.shape or ())[axis]
        if size is not None and size == self.batch_dimension:
            return True
        role = role_of(self.step.graph, port, axis)
        is_after_key_and_value = axis == 1 and (port.shape or ())[0] == 2 and role is not PAST
        return role is BATCH or (is_after_key_and_value and not re.search("seq|len|past", str(size).lower()))

    def _layout(self, port: Port, dims: dict[str, int]) -> StateLayout:
        if port.shape is None:
            raise InputError(f"The state '{port.name}' declares no shape. Give its first one with --shape.")
        free_axes = [axis for axis, size in enumerate(port.shape) if not isinstance(size, int)]
        batch_axis = next((axis for axis in free_axes if self._is_batch(port, axis)), None)
        growth_axis = self._growth_axis(port, [axis for axis in free_axes if axis != batch_axis])
        sizes: list[int | str] = []
        for axis, size in enumerate(port.shape):
            if isinstance(size, int):
                sizes.append(size)
            elif axis == growth_axis:
                sizes.append(0)
            elif axis == batch_axis:
                sizes.append("batch and heads" if "head" in str(size) else "batch")
            else:
                sizes.append(dims.get(str(size)) or ("heads" if re.search("heads", str(size)) else "head"))
        return StateLayout(port, sizes)

    def state_layouts(self, dims: dict[str, int], shapes: dict[str, list[int]]) -> list[StateLayout]:
        """Of the state that the first step takes."""
        return [
            StateLayout(port, list(shapes[port.name])) if port.name in shapes else self._layout(port, dims)
            for port in self.first.state_inputs
        ]

    def is_updated_in_place(self, pair: StatePair) -> bool:
        """Whether only an attention kernel touches the cache, and one that can write into its own input."""
        graph = self.step.graph
        readers = graph.consumers.get(pair.input, [])
        if len(readers) != 1 or graph.consumers.get(pair.output):
            return False
        ((node, position),) = readers
        slot = _IN_PLACE_SLOTS.get((node.op, position))
        return slot is not None and node.outputs[slot : slot + 1] == [pair.output]

    def window_of(self, state_input: str) -> int | None:
        """The tokens that a cache holds, if its attention kernel slides them through a buffer of fixed size."""
        for node, _ in self.step.graph.consumers.get(state_input, []):
            attributes = {name: attribute.i for name, attribute in node.attributes.items()}
            if attributes.get("sliding_window_cache"):
                configured = section(section(self.config.genai, "decoder"), "sliding_window")
                window = max(attributes.get("local_window_size", 0), size_in(configured, "window_size") or 0)
                return window + (size_in(configured, "cache_slack") or 0)
        return None
