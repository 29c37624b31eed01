"""What the rules of one Case look at."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ortperf.analysis.rounds import inspected, timed_rounds
from ortperf.analysis.timing.data_sets import relative_latencies
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Plan, Role
from ortperf.schema.summary import CaseSummary
from ortperf.stats.intervals import Floats


class Evidence:
    """For a Case that ran. `replicates` and `cases` are those of the whole Plan."""

    def __init__(self, plan: Plan, index: int, replicates: list[list[Replicate]], cases: list[CaseSummary]) -> None:
        self.plan = plan
        self.index = index
        self.all_cases = cases
        self.case = plan.cases[index]
        self.traits = self.case.model.traits
        self.summary = cases[index]
        self.rounds = timed_rounds(replicates[index])
        self.inspected = inspected(self.rounds or replicates[index])
        self._replicates = replicates

    def rounds_of_helper(self, role: Role) -> list[Replicate]:
        """Empty if the Case has no such helper."""
        return [one for helper in self.plan.helpers_of(self.index, role) for one in self._replicates[helper]]

    @cached_property
    def relative_latencies(self) -> list[Floats]:
        """For each round. Rounds time different data sets, which must not pass for a change in the machine."""
        return relative_latencies(self.case.workload, self.rounds)

    @cached_property
    def round_medians(self) -> list[float]:
        return [float(np.median(latencies)) for latencies in self.relative_latencies]

    @property
    def is_on_cpu(self) -> bool:
        return self.case.session.provider == "cpu"

    def share_of(self, *op_types: str) -> float | None:
        """Of the node time. None without a profile."""
        operators = self.summary.operators
        return sum(operator.share for operator in operators if operator.op_type in op_types) if operators else None

    def count_of(self, *op_types: str) -> int:
        """The nodes that ran, after the runtime's fusions."""
        return sum(operator.nodes for operator in self.summary.operators if operator.op_type in op_types)


Rule = Callable[[Evidence], str | None]
