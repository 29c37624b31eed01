"""One of the several Measurements that a study makes on the way to its answer."""

from functools import cached_property

from ortperf.analysis.summary import conclude
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary


class Step(Measurement, kw_only=True, dict=True):
    @cached_property
    def summary(self) -> Summary:
        return conclude(self)

    @property
    def failed(self) -> bool:
        return self.summary.has_failed

    @classmethod
    def of(cls, measurement: Measurement) -> "Step":
        return cls(plan=measurement.plan, replicates=measurement.replicates)
