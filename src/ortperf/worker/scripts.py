"""Turns a Script into the slots and steps of the native ScriptLoop, and dry-runs one step by step."""

from __future__ import annotations

import ctypes

from ortperf.errors import RuntimeFailure
from ortperf.runtime._loop import ScriptLoop
from ortperf.runtime.api import encoded
from ortperf.runtime.native_session import create_fence, create_tensor_in, memory_name_of, output_memories
from ortperf.runtime.ports import bits
from ortperf.runtime.values import RawTensor, create_value, read_value, type_and_shape

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ortperf.runtime.native_session import NativeSession
    from ortperf.runtime.values import Raw
    from ortperf.schema.options import SessionOptions
    from ortperf.schema.script import Phase, PhaseSpan, Script, Window

_NO_PICK = -1
_NEVER, _NOT_FIRST = 1, 2  # The marks of a suppressed token.
_RESULT = "\0result/"  # Begins the name of a result's slot. No input's name has a null character.


def _address(memory: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _own_spans(phases: list[Phase]) -> list[PhaseSpan]:
    return [(phase.start, phase.width, phase.steps) for phase in phases]


class _Table:
    """A private copy of a table, and the buffer into which each step's columns are copied."""

    def __init__(self, raw: Raw) -> None:
        assert isinstance(raw, RawTensor) and isinstance(raw.data, memoryview)
        self.dtype = raw.dtype
        self.rows, self.columns = raw.shape[:2]
        self.data = memoryview(bytearray(raw.data))
        self.cell_bytes = self.data.nbytes // self.rows // self.columns
        self.buffer = memoryview(bytearray(self.data.nbytes))


class _Step:
    """The fields of Step in runtime/loop/script_loop.pxi."""

    def __init__(self, session: NativeSession, binding: int, phase: Phase) -> None:
        self.phase = phase
        self.session = session.handle
        self.run_options = session.run_options
        self.binding = binding
        self.yields_token = phase.yields_token
        self.is_first_token = False
        self.pick_column = _NO_PICK
        self.next_column = _NO_PICK  # Where the token that it yields belongs.
        self.copies: list[tuple[int, int, int, int, int]] = []
        self.inputs: list[tuple[bytes, int]] = []
        self.outputs: list[tuple[bytes, int, int]] = []


class _Unit:
    """The fields of Unit in runtime/loop/script_loop.pxi."""

    def __init__(self, steps: list[int], tokens: bytes = b"", first_number: int = 0) -> None:
        self.steps = steps
        self.tokens = tokens
        self.first_number = first_number


class ScriptRun:
    """A Script, ready to be run by one caller. With `shows_results`, results are brought to the CPU.

    With `only_prompt`, that data set is its only unit.
    """

    def __init__(
        self,
        sessions: list[NativeSession],
        options: SessionOptions,
        data_sets: list[dict[str, Raw]],
        script: Script,
        shows_results: bool = False,
        only_prompt: int | None = None,
    ) -> None:
        self.state_shapes: list[dict[str, list[int]]] = []
        self._api = sessions[0].api
        self._sessions = sessions
        self._data_sets = data_sets
        self._script = script
        self._slots: list[tuple[int, bool]] = []
        self._slot_by_name: dict[tuple[str, int], int] = {}
        self._tables: dict[str, _Table] = {}
        self._carried = {slot for phase in (*script.setup, *script.phases) for slot in phase.writes.values()}
        self._memories = [self._memory_by_output(session, options) for session in sessions]
        self._bindings = [self._create_binding(index, options) for index in range(len(sessions))]
        # A stream's caller takes each result. A generation's takes only a few logits, unless it picks on the CPU.
        is_stream = not any(phase.yields_token for phase in script.phases)
        self._wants_results = shows_results or script.greedy or (is_stream and not options.io_binding)

        self._steps: list[_Step] = []
        self._step_by_place: dict[tuple[int, ...], dict[int, int]] = {}
        self._units = list(self._all_units(only_prompt))
        setup = self._unit_steps(script.setup, _own_spans(script.setup), 0)
        fence = create_fence(sessions[0], options, list(self._memories[0].values()))
        self.script_loop = ScriptLoop(
            self._api, self._slots, self._steps, self._units, script.restarts, self._token_table(), fence
        )
        for index in setup:
            self.script_loop.step(index)

    def _memory_by_output(self, session: NativeSession, options: SessionOptions) -> dict[str, int]:
        return dict(zip([port.name for port in session.outputs], output_memories(session, options), strict=True))

    def _create_binding(self, model: int, options: SessionOptions) -> int:
        """0 where every output lies in the CPU's memory anyway."""
        is_on_cpu = all(memory_name_of(self._api, memory) == "Cpu" for memory in self._memories[model].values())
        if is_on_cpu and not options.io_binding:
            return 0
        return self._api.call_for_pointer("CreateIoBinding", self._sessions[model].handle)

    def _new_slot(self, value: int, in_place: bool = False) -> int:
        self._slots.append((value, in_place))
        return len(self._slots) - 1

    def _slot(self, name: str, data_set: int = 0) -> int:
        """A slot that steps write is shared by all the data sets. So is one that a prompt has no value for."""
        is_left_out = self._script.spans and name not in self._data_sets[data_set]
        key = name, 0 if name in self._carried or is_left_out else data_set
        if key not in self._slot_by_name:
            raw = self._data_sets[key[1]].get(name)
            self._slot_by_name[key] = self._new_slot(0 if raw is None else create_value(self._api, raw, borrow=True))
        return self._slot_by_name[key]

    def _allocate_in_place(self, phase: Phase) -> None:
        for output, name in phase.writes.items():
            if name in self._script.in_place and (name, 0) not in self._slot_by_name:
                buffer = self._script.in_place[name]
                memory = self._memories[phase.model][output]
                value = create_tensor_in(self._sessions[phase.model], memory, buffer.dtype, buffer.shape)
                self._slot_by_name[name, 0] = self._new_slot(value, in_place=True)

    def _table(self, name: str) -> _Table:
        if name not in self._tables:
            self._tables[name] = _Table(self._data_sets[0][name])
        return self._tables[name]

    def _add_window(self, step: _Step, name: str, window: Window, first: int, end: int) -> None:
        """The step's new tokens are at the positions from `first` to before `end`."""
        spans = {"new": (first, end), "all": (0, end), "first": (first, first + 1), "last": (end - 1, end)}
        first, end = spans[window.span]
        table = self._table(window.table)
        row_bytes = (end - first) * table.cell_bytes
        shape = tuple(end - first if size < 0 else size for size in window.shape)
        tensor = RawTensor(table.dtype, shape, table.buffer[: table.rows * row_bytes])
        step.inputs.append((encoded(name), self._new_slot(create_value(self._api, tensor, borrow=True))))
        source = _address(table.data) + first * table.cell_bytes
        step.copies.append((source, _address(table.buffer), table.rows, table.columns * table.cell_bytes, row_bytes))

    def _outputs_of(self, phase: Phase) -> list[tuple[bytes, int, int]]:
        memories = self._memories[phase.model]
        results = [
            (
                encoded(name),
                self._slot(_RESULT + label),
                self._api.cpu_memory if self._wants_results else memories[name],
            )
            for name, label in phase.results.items()
        ]
        return results + [(encoded(name), self._slot(slot), memories[name]) for name, slot in phase.writes.items()]

    def _phase_steps(self, phase: Phase, span: PhaseSpan, data_set: int, has_token: bool) -> Iterator[int]:
        """Data sets share a step that is at the same place and reads the same slots, to save memory."""
        start, width, count = span
        self._allocate_in_place(phase)
        reads = [(encoded(name), self._slot(slot, data_set)) for name, slot in phase.reads.items()]
        outputs = self._outputs_of(phase)
        places = self._step_by_place.setdefault((id(phase), width, *(slot for _, slot in reads)), {})
        for number in range(count):
            first = start + number * width
            if first not in places:
                step = _Step(self._sessions[phase.model], self._bindings[phase.model], phase)
                step.inputs += reads
                step.outputs = outputs
                for name, window in phase.windows.items():
                    self._add_window(step, name, window, first, first + width)
                if phase.yields_token:
                    step.is_first_token = not has_token
                    step.next_column = first + width
                    step.pick_column = step.next_column if self._script.greedy else _NO_PICK
                places[first] = len(self._steps)
                self._steps.append(step)
            yield places[first]

    def _unit_steps(self, phases: list[Phase], spans: list[PhaseSpan], data_set: int) -> list[int]:
        steps: list[int] = []
        has_token = False
        for phase, span in zip(phases, spans, strict=True):
            steps += self._phase_steps(phase, span, data_set, has_token)
            has_token |= phase.yields_token
        return steps

    def _prompt_unit(self, data_set: int) -> _Unit:
        """Its later tokens are numbered by the length of their context."""
        script = self._script
        spans = script.spans[data_set]
        tokens = self._data_sets[data_set].get(script.token_table or "")
        content = bytes(tokens.data) if isinstance(tokens, RawTensor) and isinstance(tokens.data, memoryview) else b""
        prompt_length, _, _ = spans[-1]
        return _Unit(self._unit_steps(script.phases, spans, data_set), content, prompt_length - 1)

    def _all_units(self, only_prompt: int | None) -> Iterator[_Unit]:
        script = self._script
        if script.spans:
            return map(self._prompt_unit, range(len(script.spans)) if only_prompt is None else [only_prompt])
        spans = _own_spans(script.phases)
        return (_Unit(self._unit_steps(script.phases, spans, data_set)) for data_set in range(len(self._data_sets)))

    def _token_marks(self) -> bytes:
        marks = bytearray(self._script.vocabulary)
        for mark, tokens in (_NEVER, self._script.suppressed), (_NOT_FIRST, self._script.suppressed_first):
            for token in tokens:
                marks[token] |= mark
        return bytes(marks)

    def _token_table(self) -> tuple[int | bytes, ...] | None:
        """The fields of TokenTable in runtime/loop/script_loop.pxi."""
        script = self._script
        if not script.token_table or not (script.greedy or script.spans):
            return None
        table = self._table(script.token_table)
        last_phase = script.phases[-1]
        (logits,) = [port for port in self._sessions[last_phase.model].outputs if port.name in last_phase.results]
        if script.greedy and logits.dtype not in ("float32", "float16", "bfloat16"):
            raise RuntimeFailure(f"--greedy needs logits of 16 or 32 bits, and '{logits.name}' holds {logits.dtype}.")
        layout = _address(table.data), table.rows, table.columns, table.cell_bytes
        return *layout, script.vocabulary, bits(logits.dtype) // 8, self._token_marks()

    def _first_unit(self) -> list[_Step]:
        return [self._steps[index] for index in self._units[0].steps]

    def _token_places(self) -> tuple[memoryview, list[list[int]]]:
        """The table of tokens, and for each step that yields some, their places in it."""
        table = self._table(self._script.token_table or "")
        tokens = table.data.cast("q") if table.dtype == "int64" else table.data.cast("i")
        columns = [step.next_column for step in self._first_unit() if step.yields_token]
        return tokens, [[row * table.columns + column for row in range(table.rows)] for column in columns]

    def picked_tokens(self) -> list[int]:
        """What the last greedy generation made of its first row. Empty if there are several units."""
        if not self._script.greedy or len(self._units) > 1:
            return []
        tokens, places = self._token_places()
        return [tokens[places_of_step[0]] for places_of_step in places]

    def answer(self, end_tokens: list[int]) -> list[int]:
        """Runs the first unit until its first row gives an end token, which is the last of the answer."""
        tokens, _ = self._token_places()
        answer: list[int] = []
        self.script_loop.begin_unit(0)
        for index in self._units[0].steps:
            self.script_loop.step(index)
            if self._steps[index].yields_token:
                answer.append(tokens[self._steps[index].next_column])
                if answer[-1] in end_tokens:
                    break
        self.script_loop.release_outputs()
        return answer

    def dictate(self, tokens_by_step: list[list[int]]) -> None:
        """Replaces the tokens that follow the prompt, once the unit has begun."""
        tokens, places = self._token_places()
        for places_of_step, tokens_of_step in zip(places, tokens_by_step, strict=False):
            for place, token in zip(places_of_step, tokens_of_step, strict=True):
                tokens[place] = token

    def state_memory_names(self) -> list[str]:
        """Where the carried values now lie. Empty on the CPU without IO binding."""
        values = (
            [self.script_loop.value(self._slot(name)) for name in sorted(self._carried)] if any(self._bindings) else []
        )
        memories = [self._api.call_for_pointer("GetTensorMemoryInfo", value) for value in values if value]
        return [memory_name_of(self._api, memory) for memory in memories]

    def _state_shapes(self) -> dict[str, list[int]]:
        shapes = {}
        for name in self._carried:
            if value := self.script_loop.value(self._slot(name)):
                _, shapes[name] = type_and_shape(self._api, value)
        return shapes

    def _result(self, label: str, last_position_only: bool) -> Raw:
        value = self.script_loop.value(self._slot(_RESULT + label))
        if not last_position_only:
            return read_value(self._api, value)
        logits = read_value(self._api, value, borrow=True)
        assert isinstance(logits, RawTensor) and isinstance(logits.data, memoryview)
        data = logits.data.cast("B")
        rows = logits.shape[0]
        position_bytes = logits.shape[-1] * bits(logits.dtype) // 8
        row_ends = [(row + 1) * (len(data) // rows) for row in range(rows)]
        last_logits = b"".join(data[end - position_bytes : end] for end in row_ends)
        return RawTensor(logits.dtype, (rows, logits.shape[-1]), memoryview(last_logits))

    def results(self, count: int, all_positions: bool) -> Iterator[dict[str, Raw]]:
        """Runs the first so many steps that give results, and notes the shapes of the state after each."""
        order = [index for unit in self._units for index in unit.steps]
        index = 0
        while len(self.state_shapes) < count and (index < len(order) or not self._script.restarts):
            phase = self._steps[order[index % len(order)]].phase
            self.script_loop.step(order[index % len(order)])
            index += 1
            if phase.results:
                last_position_only = phase.yields_token and not all_positions
                self.state_shapes.append(self._state_shapes())
                yield {label: self._result(label, last_position_only) for label in phase.results.values()}
        self.script_loop.release_outputs()
