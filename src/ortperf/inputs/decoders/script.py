"""Writes the Script of a generation, and the tables that its steps read."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ortperf.errors import InputError
from ortperf.inputs.decoders.decoder import Decoder, Part, StateLayout
from ortperf.inputs.generated.decoder_roles import InputRole
from ortperf.inputs.generated.dimension_roles import is_encoder_name
from ortperf.model.load import Model
from ortperf.model.state import pairs_by_name
from ortperf.runtime.arrays import Array, Value, numpy_dtype
from ortperf.runtime.ports import Port, is_float
from ortperf.schema.script import Buffer, Phase, Script, Span, StatePair, Window

LOGITS = "logits"  # The name under which every model's logits are checked.

_SPAN_OF_ROLE: dict[InputRole, Span] = {
    "tokens": "new",
    "embeddings": "new",
    "positions": "new",
    "segments": "new",
    "mask": "all",
    "past-length": "first",
    "last-position": "last",
    "total-length": "last",
}
_EMBEDDING_SCALE = 0.05  # About that of a trained table.
_LENGTH = -1


class Wiring(NamedTuple):
    """What only trying the model can settle."""

    head_size: int
    in_place: bool
    constants: frozenset[str] = frozenset()  # State that the first step makes, and later steps only read.
    vocabulary: int = 0


class Sequences(NamedTuple):
    """What a generation is given."""

    tokens: Array  # A row for each item of the batch: the decoder's prompt, then a token for each that it makes.
    prompt_length: int
    encoder_inputs: dict[str, Value]
    other_inputs: dict[str, Value]  # Of the decoder. They are the same in every step.


class Program(NamedTuple):
    script: Script
    sets: list[dict[str, Value]]  # The later ones hold only what is their own.


def _state_slot(name: str) -> str:
    return f"state/{name}"


def encoder_output_for(port: Port, encoder: Model) -> str | None:
    """The encoder's output that feeds an input of the decoder, if one does."""
    if not is_float(port.dtype):
        return None
    if any(output.name == port.name for output in encoder.outputs):
        return port.name
    if pair := next(pairs_by_name([port], encoder.outputs), None):
        return pair.output
    return encoder.outputs[0].name if len(port.shape or ()) == 3 else None


class _ScriptWriter:
    """Writes the Script and the data of one prompt. Its tables have so many `columns`, and some may be `known`."""

    def __init__(
        self,
        decoder: Decoder,
        layouts: list[StateLayout],
        wiring: Wiring,
        given: Sequences,
        columns: int,
        known: dict[str, Value],
    ) -> None:
        self._decoder = decoder
        self._layouts = layouts
        self._wiring = wiring
        self._given = given
        self._batch, self._length = len(given.tokens), columns
        self._tokens = np.pad(given.tokens, [(0, 0), (0, columns - given.tokens.shape[1])])
        self._data = dict(known)
        self._encoder_writes: dict[str, str] = {}

    def _table(self, port: Port, role: InputRole, rows: int) -> Array:
        positions = np.tile(np.arange(self._length), (rows, 1))
        match role:
            case "tokens":
                return self._tokens
            case "embeddings":
                return self._embeddings(port)
            case "mask":
                return np.ones_like(positions)
            case "segments":
                return np.zeros_like(positions)
            case "total-length":
                return positions + 1
        return positions

    def _embeddings(self, port: Port) -> Array:
        """Equal tokens get equal rows, as from a real table."""
        width = (port.shape or (None,))[-1]
        width = width if isinstance(width, int) else self._decoder.config.decoder_number("hidden_size", "d_model")
        if not width:
            raise InputError(f"The width of '{port.name}' is in neither the model nor a config.json beside it.")
        rows = [np.random.default_rng(token).normal(0, _EMBEDDING_SCALE, width) for token in self._tokens.flat]
        return np.reshape(rows, (self._batch, self._length, width))

    def _window_shape(self, port: Port, role: InputRole) -> list[int]:
        declared = port.shape if port.shape is not None else (None, None)
        if role in ("past-length", "total-length"):
            return [1] * len(declared)
        if role == "last-position" or (role == "tokens" and len(declared) == 1):
            return [self._batch, *[1] * (len(declared) - 1)]
        if role == "embeddings":
            return [self._batch, _LENGTH]
        if role == "mask" and (len(declared) != 2 or isinstance(declared[1], int)):
            raise InputError(f"The mask '{port.name}' must have the shape [batch, length], with a free length.")
        sections = [size if isinstance(size, int) else 3 for size in declared[:-2]]  # As in positions of images.
        return [*sections, self._batch, _LENGTH] if len(declared) > 1 else [_LENGTH]

    def _window(self, port: Port, role: InputRole) -> Window:
        shape = self._window_shape(port, role)
        name = f"table/{role}/{port.dtype}/{len(shape)}"
        if name not in self._data:
            rows = int(np.prod([size for size in shape if size != _LENGTH]))
            self._data[name] = self._table(port, role, rows).astype(numpy_dtype(port.dtype))
        cell_shape = list(np.shape(self._data[name])[2:])  # type: ignore[arg-type]
        span = _SPAN_OF_ROLE[role]
        if span == "new" and not self._decoder.state:  # Without a cache, every step reads the whole sequence.
            span = "all"
        return Window(table=name, span=span, shape=shape + cell_shape)

    def _constant(self, name: str, value: Value) -> str:
        self._data[name] = value
        return name

    def _filled(self, port: Port, value: int) -> str:
        shape = [size if isinstance(size, int) else 1 for size in port.shape or ()]
        return self._constant(f"value/{port.name}/{value}", np.full(shape, value, numpy_dtype(port.dtype)))

    def _encoder_mask(self, port: Port) -> Array:
        """It is as long as the encoder's first input, or as the encoder's output where that is given."""
        first_input = next(iter((self._given.encoder_inputs or self._given.other_inputs).values()))
        assert isinstance(first_input, np.ndarray)
        return np.ones(first_input.shape[:2], numpy_dtype(port.dtype))

    def _slot_to_read(self, port: Port, role: InputRole, is_first: bool) -> str:
        encoder = self._decoder.encoder
        if role == "cache-switch":
            return self._filled(port, 0 if is_first else 1)
        if role == "logits-to-keep":
            return self._filled(port, 1)
        if role == "encoder-mask":
            return self._constant(f"value/{port.name}", self._encoder_mask(port))
        if encoder and (output := encoder_output_for(port, encoder)):
            return self._encoder_writes.setdefault(output, f"encoded/{output}")
        return self._constant(f"value/{port.name}", self._given.other_inputs[port.name])

    def _phase(self, part: Part, pairs: list[StatePair], is_first: bool) -> Phase:
        phase = Phase(
            model=self._decoder.models.index(part.model), results={part.logits.name: LOGITS}, yields_token=True
        )
        for name, role in part.roles.items():
            if role in _SPAN_OF_ROLE:
                phase.windows[name] = self._window(part.ports[name], role)
            else:
                phase.reads[name] = self._slot_to_read(part.ports[name], role, is_first)
        phase.reads |= {port.name: _state_slot(port.name) for port in part.state_inputs}
        # After its first step, a merged decoder gives only placeholders for what it keeps of the encoder.
        written = [pair for pair in pairs if is_first or pair.input not in self._wiring.constants]
        phase.writes = {pair.output: _state_slot(pair.input) for pair in written}
        return phase

    def _later_phase(self, start: int, steps: int) -> Phase:
        phase = self._phase(self._decoder.step, self._decoder.state, is_first=False)
        return replace(phase, start=start, width=1, steps=steps)

    def _prompt_phases(self) -> list[Phase]:
        length = self._given.prompt_length
        first = self._phase(self._decoder.first, self._decoder.first_state, is_first=True)
        first.width = 1 if self._decoder.takes_one_token else length
        if first.width == length:
            return [first]
        phases = [first, self._later_phase(1, length - 2), self._later_phase(length - 1, 1)]
        for phase in phases[:-1]:
            phase.yields_token = False
            phase.results = {}
        return phases

    def _encoder_phases(self) -> list[Phase]:
        if self._decoder.encoder is None or not self._encoder_writes:
            return []
        reads = {name: self._constant(f"encoder/{name}", value) for name, value in self._given.encoder_inputs.items()}
        return [Phase(model=len(self._decoder.models) - 1, reads=reads, writes=self._encoder_writes)]

    def _first_shape(self, layout: StateLayout) -> list[int]:
        heads = self._decoder.config.decoder_number("num_key_value_heads", "num_attention_heads", "n_head") or 1
        sizes = {
            "batch": self._batch,
            "batch and heads": self._batch * heads,
            "heads": heads,
            "head": self._wiring.head_size,
        }
        return [size if isinstance(size, int) else sizes[size] for size in layout.sizes]

    def _begin_state(self, script: Script) -> None:
        pair_by_input = {pair.input: pair for pair in self._decoder.state}
        for layout in self._layouts:
            port = layout.port
            shape = self._first_shape(layout)
            pair = pair_by_input.get(port.name)
            window = self._decoder.window_of(port.name)
            can_share = self._wiring.in_place and pair and self._decoder.is_updated_in_place(pair)
            if layout.growth_axis and (window or can_share):
                shape[layout.growth_axis] = window or self._length
                script.in_place[_state_slot(port.name)] = Buffer(dtype=port.dtype, shape=shape)
            else:
                self._data[_state_slot(port.name)] = np.zeros(shape, numpy_dtype(port.dtype))

    def write(self) -> tuple[Script, dict[str, Value]]:
        """Some of its phases may have no steps."""
        prompt_length = self._given.prompt_length
        later_steps = self._given.tokens.shape[1] - prompt_length - 1
        phases = [*self._prompt_phases(), self._later_phase(prompt_length, later_steps)]
        script = Script(phases=[*self._encoder_phases(), *phases], vocabulary=self._wiring.vocabulary)
        self._begin_state(script)
        if not self._decoder.step.with_role("embeddings"):
            script.token_table = phases[-1].windows[self._decoder.tokens.name].table
        return script, self._data


def write_program(decoder: Decoder, layouts: list[StateLayout], wiring: Wiring, given: Sequences) -> Program:
    """For a lone prompt."""
    script, data = _ScriptWriter(decoder, layouts, wiring, given, given.tokens.shape[1], {}).write()
    script.phases = [phase for phase in script.phases if phase.steps]
    return Program(script, [data])


def _are_equal(first: Value, second: Value) -> bool:
    return isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and np.array_equal(first, second)


def write_prompts(decoder: Decoder, layouts: list[StateLayout], wiring: Wiring, givens: list[Sequences]) -> Program:
    """For prompts that each have their own lengths. They share every table but that of the tokens."""
    columns = max(given.tokens.shape[1] for given in givens)
    script, first_data = _ScriptWriter(decoder, layouts, wiring, givens[0], columns, {}).write()
    tables = {window.table for phase in script.phases for window in phase.windows.values()} - {script.token_table}
    shared = {name: first_data[name] for name in filter(None, tables)}
    sets = []
    for given in givens:
        own_script, data = _ScriptWriter(decoder, layouts, wiring, given, columns, shared).write()
        if len(own_script.phases) != len(script.phases):
            raise InputError(f"{decoder.source} reads a prompt token by token, so each needs at least two tokens.")
        script.spans.append([(phase.start, phase.width, phase.steps) for phase in own_script.phases])
        own = [name for name in data if name not in shared and not _are_equal(data[name], first_data[name])]
        sets.append({name: data[name] for name in filter(None, [script.token_table, *own])})
    return Program(script, [first_data, *sets[1:]])


def state_of_encoder(decoder: Decoder) -> frozenset[str]:
    """The state that its name shows to be made of the encoder's output."""
    return frozenset(pair.input for pair in decoder.state if decoder.reads_encoder and is_encoder_name(pair.input))
