"""What the rules of one Case look at."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ortperf.analysis.rounds import inspected, timed_rounds
from ortperf.analysis.timing.data_sets import relative_latencies
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Case, Plan, Role
from ortperf.stats.intervals import Floats

ONLY_ZEROS = "only zeros"
_ELEMENTS_TO_JUDGE_ZEROS = 16  # A few outputs may well be zero by chance.


def _flaw_of(checked: Replicate) -> str | None:
    """How the outputs are plainly broken, if they are."""
    if any(output.non_finite for output in checked.outputs):
        return "NaN or infinity"
    has_enough = sum(output.elements for output in checked.outputs) >= _ELEMENTS_TO_JUDGE_ZEROS
    return ONLY_ZEROS if has_enough and not any(output.non_zero for output in checked.outputs) else None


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
        self.flaw = _flaw_of(self.inspected)
        self._replicates = replicates

    @cached_property
    def sound_twin(self) -> Case | None:
        """If the outputs are plainly broken: a Case whose outputs are not, on the same inputs."""
        for case, replicates in zip(self.plan.cases, self._replicates, strict=True) if self.flaw else ():
            checked = inspected(replicates) if replicates else None
            has_same_runs = checked and checked.outputs and checked.sets_checked == self.inspected.sets_checked
            if checked and has_same_runs and not _flaw_of(checked) and case.has_data_of(self.case):
                return case
        return None

    @property
    def is_runtime_at_fault(self) -> bool:
        """Whether the same files give sound outputs with other settings."""
        return self.sound_twin is not None and self.sound_twin.digests == self.case.digests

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
