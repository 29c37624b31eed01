"""Whether an output keeps its size in each example and in each part. A cosine over all of it does not see that."""

import numpy as np

from ortperf.runtime.arrays import Array
from ortperf.schema.plan import JoinedOutput

# Rounding changes the length of a tiny piece by any factor. So an example counts as at least this share of a typical
# one, and a part as at least this RMS, or this share of the whole's RMS if that is less.
_LEAST_EXAMPLE = 0.1
_LEAST_PART = 1e-3


def _mean_squares(values: Array, examples: int, joined: JoinedOutput) -> Array:
    """By example, and then by part."""
    grid = values.reshape(examples, joined.repeats, sum(joined.sizes), -1)
    sums = np.einsum("abcd,abcd->ac", grid, grid, dtype=float)
    starts = np.cumsum([0, *joined.sizes[:-1]])
    return np.asarray(np.add.reduceat(sums, starts, axis=1) / joined.sizes / grid[0, :, 0].size)


def worst_scale(ours: Array, theirs: Array, batch: int | None, joined: JoinedOutput | None) -> float | None:
    """Our length over theirs, where that is furthest from 1. None if the output is all one piece."""
    examples = batch if batch and theirs.shape[:1] == (batch,) else 1
    if joined and (not joined.repeats or theirs.size % (examples * joined.repeats * max(1, sum(joined.sizes)))):
        joined = None
    if (examples == 1 and not joined) or theirs.dtype.kind not in "fiu" or ours.dtype.kind not in "fiu":
        return None
    joined = joined or JoinedOutput(repeats=1, sizes=[1])
    with np.errstate(all="ignore"):
        now, before = (_mean_squares(side, examples, joined) for side in (ours, theirs))
        floor = _LEAST_EXAMPLE**2 * np.median(before, axis=0) + _LEAST_PART**2 * min(1, before.max())
        logs = np.log((now + floor) / (before + floor)) / 2
    logs = logs[np.isfinite(logs)]
    return float(np.exp(logs[np.abs(logs).argmax()])) if logs.size else None
