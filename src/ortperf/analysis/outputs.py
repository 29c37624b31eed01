"""Compares a model's outputs with a reference, outside the timed region."""

from collections.abc import Iterable, Iterator

import numpy as np

from ortperf.runtime.arrays import Array, Value, dtype_name, read_arrays
from ortperf.runtime.elements import is_integer
from ortperf.schema.measurement import Difference, OutputCheck
from ortperf.schema.options import Tolerance
from ortperf.schema.plan import Case

_ROUNDING = Tolerance(atol=1e-4, rtol=1e-2)  # What the order of a parallel sum can change.


def tensors(value: Value, place: str = "") -> Iterator[tuple[str, Array]]:
    """Each tensor in a value, with its place in any sequence or map around it."""
    if isinstance(value, list):
        for index, part in enumerate(value):
            yield from tensors(part, f"{place}[{index}]")
    elif isinstance(value, dict):
        for key in sorted(value):
            yield f"{place}[{key!r}]", np.asarray(value[key])
    elif value is not None:
        yield place, value


def _outline(parts: list[tuple[str, Array]]) -> list[str]:
    return [
        f"{place}{' of ' if place else ''}{'text' if dtype_name(each) == 'string' else 'shape'} {list(each.shape)}"
        for place, each in parts
    ]


def _numbers(parts: list[tuple[str, Array]]) -> Array:
    wide = complex if any(each.dtype.kind == "c" for _, each in parts) else float
    return np.concatenate([each.astype(wide).reshape(-1) for _, each in parts])


def _element(parts: list[tuple[str, Array]], index: int) -> tuple[str, str]:
    """The place and the value of an element, counted over all the tensors."""
    for place, tensor in parts:
        if index < tensor.size:
            where, value = [int(each) for each in np.unravel_index(index, tensor.shape)], tensor.flat[index]
            return f"{place}{where if where or not place else ''}", repr(value) if isinstance(value, str) else str(
                value
            )
        index -= tensor.size
    raise IndexError(index)


def _finite(number: float) -> float | None:
    return float(number) if np.isfinite(number) else None


def difference(got: Value, wanted: Value, tolerance: Tolerance) -> Difference:
    """An element may differ by atol + rtol * |wanted|; an integer only by atol, and text not at all. NaN equals NaN."""
    ours, theirs = list(tensors(got)), list(tensors(wanted))
    if _outline(ours) != _outline(theirs):
        pairs = zip([*_outline(ours), "nothing"], [*_outline(theirs), "nothing"], strict=False)
        return Difference(mismatch=next(f"has {one}, not {other}" for one, other in pairs if one != other))
    found = Difference(elements=sum(tensor.size for _, tensor in ours))
    if not found.elements:
        return found
    dtype = dtype_name(theirs[0][1])
    if dtype == "string":
        excess = np.concatenate(
            [(one != other).reshape(-1) for (_, one), (_, other) in zip(ours, theirs, strict=True)]
        ).astype(float)
    else:
        with np.errstate(all="ignore"):
            one, other = _numbers(ours), _numbers(theirs)
            same = (one == other) | (np.isnan(one) & np.isnan(other))
            error = np.where(same, 0, np.nan_to_num(np.abs(one - other), nan=np.inf, posinf=np.inf))
            size = np.nan_to_num(np.abs(other), nan=0, posinf=0)
            excess = error - (tolerance.atol or 0) - (0 if is_integer(dtype) else tolerance.rtol or 0) * size
            found.max_abs = _finite(error.max())
            found.max_rel = _finite((error[size > 0] / size[size > 0]).max(initial=0))
            norms = np.sqrt((np.abs(one) ** 2).sum() * (np.abs(other) ** 2).sum())
            found.cosine = 1.0 if same.all() else _finite((one * other.conj()).real.sum() / norms)
    found.differing = int((excess > 0).sum())
    if found.differing:
        (place, value), (_, reference) = (_element(side, int(excess.argmax())) for side in (ours, theirs))
        found.worst = f"{place}: {value}, not {reference}"
    return found


def worst_difference(
    name: str, got: Iterable[dict[str, Value]], wanted: Iterable[dict[str, Value]], tolerance: Tolerance
) -> Difference | None:
    found = []
    for index, (ours, theirs) in enumerate(zip(got, wanted, strict=False)):
        if name in theirs:
            found.append(difference(ours[name], theirs[name], tolerance))
            found[-1].data_set = index
    return max(found, key=lambda each: (bool(each.mismatch), each.differing, each.max_abs or 0), default=None)


def check_outputs(case: Case, sets: list[dict[str, Value]], again: list[dict[str, Value]]) -> list[OutputCheck]:
    """`again` holds the outputs of another run, which show whether the model is random inside."""
    expected = read_arrays(case.workload.expected_file) if case.workload.expected_file else []
    checks = []
    for name in sets[0] if sets else ():
        check = OutputCheck(name=name, from_expected=worst_difference(name, sets, expected, case.tolerance))
        for _, tensor in (part for outputs in sets for part in tensors(outputs[name])):
            check.elements += tensor.size
            check.non_zero += int(np.count_nonzero(tensor))
            check.non_finite += int((~np.isfinite(tensor)).sum()) if "float" in dtype_name(tensor) else 0
        from_itself = worst_difference(name, sets, again, _ROUNDING)
        check.random = bool(from_itself and from_itself.exceeded)
        checks.append(check)
    return checks


def compare_outputs(
    checks: list[OutputCheck], ours: list[dict[str, Value]], theirs: list[dict[str, Value]], tolerance: Tolerance
) -> None:
    """Fills in `from_base`. Outputs go by name, or by position if they were only renamed."""
    if not ours or not theirs:
        return
    renamed = len(ours[0]) == len(theirs[0]) and not set(ours[0]) & set(theirs[0])
    by_name = {check.name: check for check in checks}
    for name, reference in zip(ours[0] if renamed else theirs[0], theirs[0], strict=True):
        if name not in by_name:
            checks.append(OutputCheck(name=name, from_base=Difference(mismatch="is missing", reference=reference)))
        elif found := worst_difference(name, ours, [{name: each[reference]} for each in theirs], tolerance):
            by_name[name].from_base, found.reference = found, reference


def describe(name: str, found: Difference, reference: str, case: Case) -> str:
    names = case.workload.set_names
    where = f" in {names[found.data_set]}" if found.data_set < len(names) and names[found.data_set] else ""
    if found.mismatch:
        return f"Output '{name}'{where} differs from {reference}: it {found.mismatch}."
    return (
        f"Output '{name}'{where} differs from {reference} in {found.differing:,} of {found.elements:,} elements "
        f"(atol {case.tolerance.atol or 0:g}, rtol {case.tolerance.rtol or 0:g}). The worst is {found.worst}."
    )
