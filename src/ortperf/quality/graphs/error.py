"""How far values are from their reference, as one number that can rank the nodes of any model."""

import math
from collections.abc import Sequence

import numpy as np

from ortperf.quality.graphs.subject import Values, paired_names
from ortperf.runtime.arrays import Array

TOTAL_ERROR = 10.0  # That of NaN, and the most that any error counts.
NOISE = 1e-5  # Float32 sums in another order differ by less.

_HUGE_MASK = -1e8  # A float32 sum with this loses the other term.
_SMALL_MASK = -10
_LEAST_SLICE_VALUES = 16
_SMALLEST_SLICE = 1e-4  # Of the whole tensor's size. A slice that is smaller is judged as if it had this size.


def rms(values: Array) -> float:
    return math.sqrt(np.mean(np.square(values, dtype=np.float64))) if values.size else 0.0


def difference(values: Array, reference: Array) -> Array:
    """Zero where the reference is not finite, since that error was made earlier, and where both hold a mask."""
    is_masked = (reference < _HUGE_MASK) & (values < _SMALL_MASK)
    return np.where(np.isfinite(reference) & ~is_masked, values - reference, 0).astype(reference.dtype)


def relative_size(error: Array, reference: Array) -> float:
    size = rms(error)
    if not size:
        return 0.0
    scale = rms(reference[np.isfinite(reference)])
    return min(size / scale, TOTAL_ERROR) if scale and math.isfinite(size) else TOTAL_ERROR


def _error_by_slices(error: Array, reference: Array, axis: int) -> float:
    """Each slice counts alike, so that scores are not lost beside pixels."""
    others = tuple(other for other in range(error.ndim) if other != axis)
    power = np.square(reference, dtype=np.float64).mean(others)
    floor = power.mean() * _SMALLEST_SLICE**2
    shares = np.square(error, dtype=np.float64).mean(others) / np.maximum(power, floor)
    return math.sqrt(np.minimum(shares, 1).mean())


def tensor_error(values: object, reference: object) -> float:
    if isinstance(values, list | dict) and isinstance(reference, list | dict):
        values, reference = _as_array(values), _as_array(reference)
    if not isinstance(values, np.ndarray) or not isinstance(reference, np.ndarray):
        return 0.0
    if values.shape != reference.shape:
        return 1.0
    if reference.dtype.kind != "f":
        return math.sqrt(np.mean(values != reference)) if reference.size else 0.0
    reference = reference.astype(np.promote_types(reference.dtype, np.float32), copy=False)
    error = difference(values, reference)
    whole = relative_size(error, reference)
    if not 0 < whole < 1:
        return whole
    finite = np.where(np.isfinite(reference), reference, 0)
    axes = [axis for axis, size in enumerate(error.shape) if 1 < size <= error.size / _LEAST_SLICE_VALUES]
    return max([whole, *(_error_by_slices(error, finite, axis) for axis in axes)])


def _as_array(value: object) -> Array:
    """The numbers of a sequence or a map, in one row."""
    if isinstance(value, dict):
        return np.array(list(value.values()))
    if isinstance(value, list):
        return np.concatenate([_as_array(part) for part in value]) if value else np.zeros(0)
    return np.ravel(np.asarray(value))


def output_error(outputs: Values, reference: Values) -> float:
    """Of the worst output."""
    names = paired_names(list(reference), list(outputs))
    return max((tensor_error(outputs[theirs], reference[ours]) for ours, theirs in names.items()), default=0.0)


def gap_between(answers: Sequence[Values], references: Sequence[Values]) -> float:
    return rms(np.array([output_error(*pair) for pair in zip(answers, references, strict=True)]))
