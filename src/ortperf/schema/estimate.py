"""A figure with its interval."""

from ortperf.schema.record import Record


class Estimate(Record, kw_only=True):
    """A value with its 95% interval, where there is one."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def half_width(self) -> float | None:
        """Relative to the value."""
        if self.low is None or self.high is None or self.value == 0:
            return None
        return (self.high - self.low) / 2 / self.value

    def negated(self) -> "Estimate":
        low, high = (None if bound is None else -bound for bound in (self.high, self.low))
        return Estimate(value=-self.value, low=low, high=high)

    def times(self, factor: float) -> "Estimate":
        low, high = (None if bound is None else factor * bound for bound in (self.low, self.high))
        return Estimate(value=factor * self.value, low=low, high=high)
