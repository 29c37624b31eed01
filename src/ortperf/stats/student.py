"""Student's t distribution. SciPy has it, but takes a second to import; the tests check this against it."""

import math
from functools import cache

import numpy as np


def _central_probability(angle: float, degrees: int) -> float:
    """P(|T| < sqrt(degrees) * tan(angle)), from the finite series that whole degrees of freedom have."""
    odd = degrees % 2
    steps = np.arange(1 + odd, degrees - 1, 2)
    series = 1 + float(np.cumprod(steps / (steps + 1) * math.cos(angle) ** 2).sum())
    if not odd:
        return math.sin(angle) * series
    return 2 / math.pi * (angle + (math.sin(angle) * math.cos(angle) * series if degrees > 1 else 0))


@cache
def critical_value(degrees: int, confidence: float = 0.95) -> float:
    """How many standard errors a two-sided interval reaches out."""
    low, high = 0.0, math.pi / 2
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if _central_probability(middle, degrees) < confidence else (low, middle)
    return math.sqrt(degrees) * math.tan(low)
