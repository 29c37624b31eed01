"""An optimisation's candidates as points of speed against loss, and those that no other beats on both."""

import math
from typing import NamedTuple

from ortperf.schema.comparison import Comparison
from ortperf.schema.estimate import Estimate
from ortperf.schema.plan import Plan
from ortperf.schema.summary import Summary
from ortperf.units import given_percent

_NOTABLY_FASTER = 1.03
_WIDEST_INTERVAL = 10  # Bounds that are this many times apart say nothing.
_DIGITS_OF_LIMIT = 2
# Nobody should be invited to accept more than this, or a cosine that is further from 1.
_LOOSEST_LIMIT = 0.1


class Point(NamedTuple):
    case: int
    label: str
    speed: float  # Over the original's.
    interval: tuple[float, float]  # Both ends are the speed, if the runs were too few.
    loss: float


def speed_interval(ratio: Estimate) -> tuple[float, float] | None:
    """Above 1 is faster. None if the runs were too few."""
    if not ratio.low or not ratio.high or ratio.high > _WIDEST_INTERVAL * ratio.low:
        return None
    return 1 / ratio.high, 1 / ratio.low


class Front:
    """Where the user limits only the cosine, the loss is 1 minus that."""

    def __init__(self, plan: Plan, summary: Summary) -> None:
        self._plan = plan
        self._summary = summary
        self.best = summary.best or 0
        self.limit = next((case.max_loss for case in plan.cases if case.max_loss is not None), None)
        has_losses = any(case.quality for case in summary.cases)
        self.is_of_cosine = self.limit is None and (plan.study.min_cosine is not None or not has_losses)
        if self.is_of_cosine and plan.study.min_cosine is not None:
            self.limit = 1 - plan.study.min_cosine
        self.option = "--min-cosine" if self.is_of_cosine else "--max-loss"
        self.points = [Point(0, summary.cases[0].label, 1, (1, 1), 0)]
        for comparison in summary.comparisons:
            loss = self._loss(comparison)
            if comparison.ratio and loss is not None:
                label = summary.cases[comparison.case].label
                speed = 1 / comparison.ratio.value
                interval = speed_interval(comparison.ratio) or (speed, speed)
                self.points.append(Point(comparison.case, label, speed, interval, loss))

    def _loss(self, comparison: Comparison) -> float | None:
        case = self._summary.cases[comparison.case]
        measured = self._measured_loss(comparison)
        misses_limit = case.obstacle and self.limit is not None and (measured or 0) > self.limit
        if case.lossy or misses_limit:
            return measured
        return None if comparison.gives_non_finite else 0.0

    def _measured_loss(self, comparison: Comparison) -> float | None:
        case = self._summary.cases[comparison.case]
        if self.is_of_cosine:
            return None if comparison.cosine is None else max(0.0, 1 - comparison.cosine)
        return max(0.0, case.quality.loss.value) if case.quality and case.quality.loss else None

    def lacks_data(self, case: int) -> bool:
        recipe = self._plan.cases[case].recipe
        return bool(recipe and recipe.lowers_precision and self._plan.study.search.data_shortage)

    @property
    def unbeaten(self) -> list[Point]:
        """From the most accurate to the fastest. One that needs --allow is not among them."""
        allowed = set(self._plan.study.allow)
        found: list[Point] = []
        for point in sorted(self.points, key=lambda point: (point.loss, -point.speed)):
            recipe = self._plan.cases[point.case].recipe
            if (not recipe or allowed.issuperset(recipe.restrictions)) and (not found or point.speed > found[-1].speed):
                found.append(point)
        return found

    @property
    def beyond_limit(self) -> list[Point]:
        """Those that are faster than the best, and that a looser limit would let in."""
        best_speed = next((point.speed for point in self.points if point.case == self.best), 1)
        return [
            point
            for point in self.unbeaten
            if point.speed > _NOTABLY_FASTER * best_speed
            and self._summary.cases[point.case].obstacle
            and (self.limit is None or point.loss > self.limit)
            and point.loss <= _LOOSEST_LIMIT
            and not self.lacks_data(point.case)
        ]

    def limit_for(self, point: Point) -> str:
        """The tightest that it meets, rounded outwards."""
        step = 10 ** (math.floor(math.log10(point.loss)) + 1 - _DIGITS_OF_LIMIT) if point.loss else 1
        limit = math.ceil(point.loss / step) * step
        return f"{1 - limit:.8g}" if self.is_of_cosine else given_percent(limit)
