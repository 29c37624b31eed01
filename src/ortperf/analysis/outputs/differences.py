"""Compares a model's outputs with a reference. It works in chunks, so memory does not grow with an output's size."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ortperf.analysis.outputs.scales import worst_scale
from ortperf.runtime.arrays import Array, Value, dtype_name
from ortperf.runtime.ports import is_float, is_integer
from ortperf.schema.measurement import Difference
from ortperf.schema.options import Tolerance
from ortperf.schema.plan import Case, JoinedOutput

ROUNDING = Tolerance(atol=1e-4, rtol=1e-2)  # What the order of a parallel sum can change.
SAME_COSINE = 0.99999  # Reordered float arithmetic stays above this.

_NEGLIGIBLE = 1e-6  # Outputs that are this near to each other have the same scale, however near to 0 they are.
_CHUNK_ELEMENTS = 1 << 16  # Small enough that the temporary arrays stay in the processor's cache.
_MOST_SCORE_AXES = 3  # Batch, sequence and class. With more, it is not clear which axis holds the classes.


class Part(NamedTuple):
    """One tensor in an output. A map is a tensor of its values, and so is a sequence of maps with the same keys."""

    place: str  # Within any sequence around it, such as '[2]'.
    tensor: Array
    keys: list[Any] | None = None  # For maps, the labels of the last axis.

    @property
    def outline(self) -> str:
        """What two parts must share for their elements to be compared."""
        prefix = f"{self.place} of " if self.place else ""
        if self.keys is not None:
            maps = "a map" if self.tensor.ndim == 1 else f"{len(self.tensor):,} maps"
            return f"{prefix}{maps} with the keys {self.keys}"
        return f"{prefix}{'text' if dtype_name(self.tensor) == 'string' else 'shape'} {list(self.tensor.shape)}"

    def element(self, flat_index: int) -> tuple[str, str]:
        """The place and the value of one element, as text."""
        index = [int(position) for position in np.unravel_index(flat_index, self.tensor.shape)]
        if self.keys is not None:
            place = "".join(f"[{label!r}]" for label in (*index[:-1], self.keys[index[-1]]))
        else:
            place = str(index) if index or not self.place else ""
        value = self.tensor.flat[flat_index]
        return self.place + place, repr(str(value)) if isinstance(value, str) else str(value)


def _are_like_maps(items: list[Any]) -> bool:
    return bool(items) and all(isinstance(item, dict) and item.keys() == items[0].keys() for item in items)


def _parts(value: Value, place: str = "") -> Iterator[Part]:
    if isinstance(value, dict):
        keys = sorted(value)
        yield Part(place, np.array([value[key] for key in keys]), keys)
    elif isinstance(value, list) and _are_like_maps(value):
        keys = sorted(value[0])
        yield Part(place, np.array([[row[key] for key in keys] for row in value]), keys)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _parts(item, f"{place}[{index}]")
    elif value is not None:
        yield Part(place, value)


def _chunks(tensor: Array) -> Iterator[Array]:
    flat = tensor.reshape(-1)
    return (flat[start : start + _CHUNK_ELEMENTS] for start in range(0, flat.size, _CHUNK_ELEMENTS))


def pieces_of(value: Value) -> Iterator[Array]:
    """All the elements of an output, in flat pieces that are small enough to work on."""
    return (chunk for part in _parts(value) for chunk in _chunks(part.tensor))


def _integer_errors(ours: Array, theirs: Array) -> Array:
    """Subtracts before converting, since a float cannot tell 2**60 from 2**60 + 1."""
    ours, theirs = (side if side.dtype.kind in "iu" else side.astype(np.int64) for side in (ours, theirs))
    wrapped = ours.astype(np.uint64) - theirs.astype(np.uint64)
    return np.where(ours >= theirs, wrapped, -wrapped).astype(float)


def _float_errors(ours: Array, theirs: Array) -> Array:
    """NaN equals NaN, and is infinitely far from anything else."""
    errors: Array = np.abs(ours - theirs)
    if not np.isfinite(errors).all():
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        errors = np.where(same, 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))
    return errors


def _inner_product(one: Array, other: Array) -> float:
    # einsum, since a matrix product would leave BLAS threads spinning beside the next round.
    return float(np.einsum("i,i->", one, other.conj()).real)


def _finite_or_none(number: float) -> float | None:
    return number if math.isfinite(number) else None


class _ErrorSums:
    """The running totals of one output's comparison in one data set."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self.has_numbers = False
        self._has_floats = False
        self.max_abs = 0.0
        self.max_rel = 0.0
        self.largest_value = 0.0
        self.has_new_non_finite = False
        self._product = 0.0
        self._our_squares = 0.0
        self._their_squares = 0.0

    def excess(self, ours: Array, theirs: Array) -> Array:
        """Adds a chunk, and returns how far each element is beyond the tolerance."""
        if dtype_name(theirs) == "string":
            return np.asarray(ours != theirs, float)
        wide = complex if "c" in (ours.dtype.kind, theirs.dtype.kind) else float
        wide_ours = ours.astype(wide)
        wide_theirs = theirs.astype(wide)
        wants_integers = is_integer(dtype_name(theirs))
        if wants_integers and is_integer(dtype_name(ours)):
            errors = _integer_errors(ours, theirs)
        else:
            errors = _float_errors(wide_ours, wide_theirs)
        sizes = np.abs(wide_theirs)
        is_finite = np.isfinite(sizes)
        if not (is_finite.all() and np.isfinite(errors).all()):
            self.has_new_non_finite |= bool((is_finite & ~np.isfinite(wide_ours)).any())
            sizes[~is_finite] = 0
            are_alike = ~is_finite & (errors == 0)  # Such as a mask's -inf, which must not hide the other elements.
            wide_ours[are_alike] = wide_theirs[are_alike] = 0
        self.has_numbers = True
        self._has_floats |= is_float(dtype_name(theirs))
        self.max_abs = max(self.max_abs, float(errors.max()))
        self.max_rel = max(self.max_rel, float(np.max(errors / sizes, where=sizes > 0, initial=0)))
        self.largest_value = max(self.largest_value, float(sizes.max()))
        self._product += _inner_product(wide_ours, wide_theirs)
        self._our_squares += _inner_product(wide_ours, wide_ours)
        self._their_squares += _inner_product(wide_theirs, wide_theirs)
        rtol = 0 if wants_integers else self._tolerance.rtol or 0
        return np.asarray(errors - (self._tolerance.atol or 0) - rtol * sizes)

    @property
    def cosine(self) -> float | None:
        if self.max_abs == 0:
            return 1.0
        norms = math.sqrt(self._our_squares * self._their_squares)
        if norms:
            return _finite_or_none(self._product / norms)
        # One side is all zeros. For floats, that is as unlike as can be. For integers it may be just one other label.
        return 0.0 if self._has_floats and self.max_abs > (ROUNDING.atol or 0) else None

    @property
    def squares(self) -> tuple[float, float]:
        """The sums of the squared errors, and of the squared reference. Both are 0 unless they are finite."""
        error = self._our_squares + self._their_squares - 2 * self._product
        return (max(0.0, error), self._their_squares) if math.isfinite(error) else (0.0, 0.0)

    @property
    def scale(self) -> float | None:
        """Our length over theirs, which a cosine does not see. A length of 0 counts as a tiny one."""
        if self.max_abs <= _NEGLIGIBLE:
            return 1.0
        ours, theirs = (max(math.sqrt(squares), _NEGLIGIBLE) for squares in (self._our_squares, self._their_squares))
        return _finite_or_none(ours / theirs)


def _mismatch(ours: list[Part], theirs: list[Part]) -> str | None:
    our_outlines = [part.outline for part in ours]
    their_outlines = [part.outline for part in theirs]
    for one, other in zip([*our_outlines, "nothing"], [*their_outlines, "nothing"], strict=False):
        if one != other:
            return f"has {one:.100}, not {other:.100}"
    return None


def _top_classes(part: Part) -> Array | None:
    """For each row of scores, where its highest one is."""
    shape = list(part.tensor.shape)
    while len(shape) > 2 and shape[-1] == 1:  # As a classifier that ends in pooling leaves them.
        shape.pop()
    if not is_float(dtype_name(part.tensor)) or not 0 < len(shape) <= _MOST_SCORE_AXES or shape[-1] < 2:
        return None
    rows = part.tensor.reshape(-1, shape[-1])
    step = max(1, _CHUNK_ELEMENTS // shape[-1])  # argmax copies a read-only array.
    tops = [rows[start : start + step].argmax(axis=1) for start in range(0, len(rows), step)]
    return np.concatenate(tops) if tops else None


def _count_top_classes(found: Difference, ours: Part, theirs: Part) -> None:
    our_tops = _top_classes(ours)
    their_tops = _top_classes(theirs)
    if our_tops is not None and their_tops is not None:
        found.score_rows += len(our_tops)
        found.same_top_class += int((our_tops == their_tops).sum())


def _add_sums(found: Difference, sums: _ErrorSums, scales: list[float | None]) -> None:
    found.max_abs = _finite_or_none(sums.max_abs)
    found.max_rel = _finite_or_none(sums.max_rel)
    found.max_scaled = _finite_or_none(sums.max_abs / sums.largest_value) if sums.largest_value else None
    found.cosine = sums.cosine
    found.scale = max(filter(None, [sums.scale, *scales]), key=lambda scale: abs(math.log(scale)), default=None)
    found.sets_non_finite = int(sums.has_new_non_finite)
    found.squared_error, found.squared_size = sums.squares
    is_alike = (found.cosine or 0) >= SAME_COSINE and abs((found.scale or 0) - 1) <= math.sqrt(2 * (1 - SAME_COSINE))
    found.is_rounding = is_alike or sums.max_abs <= _NEGLIGIBLE


def difference(
    got: Value,
    wanted: Value,
    tolerance: Tolerance,
    holds_scores: bool = False,
    batch: int | None = None,
    joined: JoinedOutput | None = None,
) -> Difference:
    """An element may differ by atol + rtol * |wanted|; an integer only by atol, and text not at all."""
    ours = list(_parts(got))
    theirs = list(_parts(wanted))
    found = Difference(mismatch=_mismatch(ours, theirs))
    if found.mismatch:
        return found
    sums = _ErrorSums(tolerance)
    worst_excess = 0.0
    for our_part, their_part in zip(ours, theirs, strict=True):
        found.elements += our_part.tensor.size
        for number, chunks in enumerate(zip(_chunks(our_part.tensor), _chunks(their_part.tensor), strict=True)):
            with np.errstate(all="ignore"):
                excess = sums.excess(*chunks)
            found.differing += int(np.count_nonzero(excess > 0))
            if excess.max() > worst_excess:
                worst_excess = excess.max()
                flat_index = number * _CHUNK_ELEMENTS + int(excess.argmax())
                place, value = our_part.element(flat_index)
                found.worst = f"{place}: {value}, not {their_part.element(flat_index)[1]}"
        if holds_scores:
            _count_top_classes(found, our_part, their_part)
    if sums.has_numbers:
        pairs = zip(ours, theirs, strict=True) if sums.max_abs > _NEGLIGIBLE else ()
        _add_sums(found, sums, [worst_scale(one.tensor, other.tensor, batch, joined) for one, other in pairs])
    else:
        found.is_text = bool(found.elements)
        found.is_rounding = not found.differing
    return found


def describe(name: str, found: Difference, reference: str, case: Case, set_name: str) -> str:
    """A sentence on an output that is beyond its tolerance."""
    subject = f"Output '{name}' in {set_name}" if set_name else f"Output '{name}'"
    others = f" It differs in {found.sets_exceeded:,} data sets." if found.sets_exceeded > 1 else ""
    if found.mismatch:
        return f"{subject} differs from {reference}: it {found.mismatch}.{others}"
    return (
        f"{subject} differs from {reference} in {found.differing:,} of {found.elements:,} elements "
        f"(atol {case.tolerance.atol or 0:g}, rtol {case.tolerance.rtol or 0:g}). The worst is {found.worst}.{others}"
    )
