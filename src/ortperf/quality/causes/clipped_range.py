"""Real values lie outside the range that calibration chose."""

import numpy as np

from ortperf.quality.causes.evidence import Diagnosis, Rounded, Suspicion
from ortperf.units import percent

_CURE = "Calibrate again on real inputs, prepared exactly as they are in use, or with a method that keeps the extremes."


def suspect(seen: Rounded) -> Suspicion | None:
    grid = seen.grid
    excess = np.clip(seen.values, grid.low, grid.high) - seen.values
    is_outside = np.abs(excess) > grid.step
    if not is_outside.any():
        return None
    evidence = (
        f"{seen.subject} was calibrated for {grid.low:.3g} to {grid.high:.3g}, but {percent(float(is_outside.mean()))} "
        f"of its values lie outside that. They run from {seen.values.min():.3g} to {seen.values.max():.3g}."
    )
    return Suspicion(Diagnosis("clipped-range", seen.node, evidence, _CURE), seen.tensor, excess * is_outside)
