"""The first step of a generation or a stream, as a single run that can be searched."""

from collections.abc import Sequence

import numpy as np

from ortperf.quality.graphs.network import Unsearchable
from ortperf.quality.graphs.subject import Values
from ortperf.runtime.arrays import Array, numpy_dtype
from ortperf.schema.script import Phase, Script, Window


def first_phase(script: Script) -> Phase:
    if script.setup or script.is_chain:
        raise Unsearchable("it runs several models. Compare them one at a time")
    return script.phases[0]


def _columns(table: Array, window: Window, phase: Phase) -> Array:
    first, end = phase.start, phase.start + phase.width
    spans = {"new": (first, end), "all": (0, end), "first": (first, first + 1), "last": (end - 1, end)}
    return table[:, slice(*spans[window.span])].reshape(window.shape)


def first_step_feeds(script: Script, sets: Sequence[Values]) -> list[Values]:
    """One for each data set. All begin with the first state."""
    phase = first_phase(script)
    state = {slot: sets[0][slot] for slot in phase.writes.values() if slot in sets[0]}
    state |= {slot: np.zeros(buffer.shape, numpy_dtype(buffer.dtype)) for slot, buffer in script.in_place.items()}
    windows = {name: _columns(sets[0][window.table], window, phase) for name, window in phase.windows.items()}
    return [windows | {name: (slots | state)[slot] for name, slot in phase.reads.items()} for slots in sets]
