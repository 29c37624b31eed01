"""A waveform. The ear does not hear a shift of phase, so its spectrogram is compared."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ortperf.quality.tasks.interface import Figure, Incomparable, Score, Scorer, Term, is_flat
from ortperf.runtime.arrays import Array
from ortperf.schema.quality import LOSS, Label, Task

_WINDOW_SAMPLES = 1024
_HOPS_IN_WINDOW = 4
_RELATIVE_ERROR = Figure("root", least=0)


def _read(task: Task, row: Any, inputs: Mapping[str, Array]) -> Array:
    return np.atleast_1d(np.squeeze(np.asarray(row, np.float32)))


def _magnitudes(wave: Array) -> Array:
    """It is padded, so that its first and last samples count as much as the others."""
    window = max(_HOPS_IN_WINDOW, min(_WINDOW_SAMPLES, wave.shape[-1]))
    padded = np.pad(wave, [(0, 0)] * (wave.ndim - 1) + [(window, window)])
    frames = sliding_window_view(padded, window, axis=-1)[..., :: window // _HOPS_IN_WINDOW, :]
    return np.abs(np.fft.rfft(frames * np.hanning(window)))


def _score(task: Task, wave: Array, reference: Array | None, label: Label | None) -> Score:
    if reference is None:
        return Score()
    if wave.shape != reference.shape:
        raise Incomparable(f"has {wave.size:,} samples, and the first case's has {reference.size:,}")
    now, before = _magnitudes(wave), _magnitudes(reference)
    error = float(np.square(now - before).sum())
    term = Term(error, float(np.square(before).sum()) or error, _RELATIVE_ERROR)  # Noise in place of silence is 100%.
    relative_error = (error / term.weight) ** 0.5 if error else 0
    terms = {"relative_error": term, LOSS: term}
    return Score(terms, relative_error, f"{relative_error:.1%} off", is_flat=is_flat(wave, reference))


SCORER = Scorer(_read, _score, nothing_to_compare="is silent in every example")
