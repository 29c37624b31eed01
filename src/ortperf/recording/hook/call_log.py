"""One process's record of its sessions. It is on disk at every moment, so that even a kill loses nothing.

`counts` is a mapped file of slots, each a count and a total of nanoseconds. Each line of `slots.jsonl` says what a slot
counts, or holds a note.
"""

from __future__ import annotations

import itertools
import json
import mmap
import os
import threading
from time import perf_counter_ns
from typing import Any

from numpy import ndarray

from .input_sample import InputSample
from .input_values import shape_of, write_inputs

COUNTS_FILE = "counts"
SLOTS_FILE = "slots.jsonl"
BUSY_SLOT = 0  # The time in which at least one call or load was under way.
SAMPLING_SLOT = 1

_SLOTS = 16_384
_SLOT_BYTES = 16
_MOST_SHAPES_OF_MODEL = 500
_MOST_NOTES = 20


def _claim_folder(parent: str) -> str:
    """Processes are numbered as they come, so that a program samples the same calls each time."""
    for number in itertools.count():
        folder = os.path.join(parent, f"process-{number}")
        try:
            os.mkdir(folder)
        except FileExistsError:
            continue
        return folder
    raise AssertionError


class _Model:
    def __init__(self, load_slot: int, other_shapes_slot: int, sample: InputSample) -> None:
        self.load_slot = load_slot
        self.other_shapes_slot = other_shapes_slot
        self.slots_by_shapes: dict[tuple[Any, ...], int] = {}
        self.sample = sample
        self.calls_begun = 0


class Call:
    """A call that is under way. If it is sampled, its inputs are in the draft, since it may change them."""

    __slots__ = ("draft", "model", "name", "slot", "start_ns", "ticket")

    def __init__(self, model: _Model, slot: int, ticket: float) -> None:
        self.model = model
        self.slot = slot
        self.ticket = ticket
        self.draft = self.name = ""
        self.start_ns = 0


class CallLog:
    """A model is known by its description, which is JSON."""

    def __init__(self, parent: str, settings: dict[str, Any]) -> None:
        self._folder = _claim_folder(parent)
        self._settings = settings
        with open(os.path.join(self._folder, COUNTS_FILE), "w+b") as file:
            file.write(bytes(_SLOTS * _SLOT_BYTES))  # A hole in it would crash the program when the disk is full.
            file.flush()
            self._counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self._slots_used = SAMPLING_SLOT + 1
        self._models: dict[str, _Model] = {}
        self._notes: set[str] = set()
        self._lock = threading.RLock()  # A signal's handler may call a model too.
        self._under_way = 0
        self._last_event_ns = 0

    def _append(self, **line: Any) -> None:
        """The file is not held open, since a program may close all descriptors and reuse their numbers."""
        with open(os.path.join(self._folder, SLOTS_FILE), "a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def note(self, text: str) -> None:
        with self._lock:
            if text not in self._notes and len(self._notes) < _MOST_NOTES:
                self._notes.add(text)
                self._append(note=text)

    def _new_slot(self, **meaning: Any) -> int:
        if self._slots_used == _SLOTS:
            raise OverflowError("there are too many models and shapes")
        self._append(slot=self._slots_used, **meaning)
        self._slots_used += 1
        return self._slots_used - 1

    def _add(self, slot: int, took_ns: int) -> None:
        self._counts[2 * slot] += 1
        self._counts[2 * slot + 1] += took_ns

    def _model(self, description: str) -> _Model:
        if description not in self._models:
            load_slot = self._new_slot(model=description)
            folder = os.path.join(self._folder, f"samples-{load_slot}")
            os.mkdir(folder)
            seed = f"{self._settings['seed']}/{os.path.basename(self._folder)}/{len(self._models)}"
            sample = InputSample(folder, seed, self._settings["most_calls"], self._settings["most_bytes"])
            self._models[description] = _Model(load_slot, self._new_slot(calls_of=load_slot), sample)
        return self._models[description]

    def _slot_of(self, model: _Model, shapes: tuple[Any, ...]) -> int:
        if len(model.slots_by_shapes) >= _MOST_SHAPES_OF_MODEL:
            return model.other_shapes_slot
        names, *sizes = shapes
        by_name = {name: sizes[place] for place, name in enumerate(names)}
        model.slots_by_shapes[shapes] = self._new_slot(calls_of=model.load_slot, shapes=by_name)
        return model.slots_by_shapes[shapes]

    def count_work(self, change: int) -> int:
        """Notes that some work begins (1) or ends (-1), and returns the time."""
        with self._lock:
            now_ns = perf_counter_ns()
            if self._under_way:
                self._counts[2 * BUSY_SLOT + 1] += now_ns - self._last_event_ns
            self._last_event_ns = now_ns
            self._under_way += change
        return now_ns

    def add_load(self, description: str, took_ns: int) -> None:
        with self._lock:
            self._add(self._model(description).load_slot, took_ns)

    def add_sampling(self, start_ns: int) -> None:
        with self._lock:
            self._add(SAMPLING_SLOT, perf_counter_ns() - start_ns)

    def begin(self, description: str, inputs: dict[str, Any]) -> Call:
        shapes = (tuple(inputs), *[one.shape if type(one) is ndarray else shape_of(one) for one in inputs.values()])
        with self._lock:
            model = self._models.get(description) or self._model(description)
            call = Call(model, model.slots_by_shapes.get(shapes) or self._slot_of(model, shapes), model.sample.draw())
            model.calls_begun += 1
            number = model.calls_begun
        if call.ticket < model.sample.highest_ticket:
            self._draft(call, number, inputs)
        call.start_ns = self.count_work(1)
        return call

    def _draft(self, call: Call, number: int, inputs: dict[str, Any]) -> None:
        start_ns = perf_counter_ns()
        draft = os.path.join(self._folder, f"draft-{call.model.load_slot}-{number}")
        try:
            call.name = f"{number}{write_inputs(draft, inputs)}"
            call.draft = draft
        except Exception as error:
            call.model.sample.highest_ticket = call.ticket  # Or every later call would fail, slowly, in the same way.
            self.note(f"The inputs of a call could not be kept: {getattr(error, 'strerror', None) or error}.")
        self.add_sampling(start_ns)

    def end(self, call: Call, has_run: bool) -> None:
        """A call that raised is not counted."""
        with self._lock:
            end_ns = self.count_work(-1)
            if has_run:
                self._add(call.slot, end_ns - call.start_ns)
            if call.draft and has_run:
                call.model.sample.add(call.ticket, call.draft, call.name)
                self.add_sampling(end_ns)
            elif call.draft:
                os.remove(call.draft)
