"""Joins the steps of an optimisation into one Measurement."""

from msgspec.structs import replace

from ortperf.analysis.parts import Analysis, analyse
from ortperf.planning.context import Context
from ortperf.planning.step import Step
from ortperf.schema.measurement import Measurement
from ortperf.studies.optimize.candidates import Pair


def as_copy_of_original(original: Pair) -> Pair:
    """Every step measures the original again, beside its candidates."""
    timed, judged = (replace(case, role="unchanged", helps=0) for case in original)
    return Pair(timed, timed if original.timed is original.judged else judged)


class Record:
    """The original and its candidates come first, and then the Cases that only helped to judge them."""

    def __init__(self, context: Context, diagnosis: Step) -> None:
        self.diagnosis = diagnosis
        self._context = context
        self._steps: list[Step] = []

    @property
    def has_screening(self) -> bool:
        return bool(self._steps)

    def add(self, step: Step) -> None:
        """One that was stopped before its first round has nothing to add."""
        if step.replicates:
            self._steps.append(step)

    def measurement(self) -> Measurement:
        if not self._steps:
            return self._context.merge([self.diagnosis])
        helpers = self.diagnosis.only_cases(range(1, len(self.diagnosis.plan.cases)))
        merged = self._context.merge([*self._steps, helpers])
        order = sorted(range(len(merged.plan.cases)), key=lambda index: merged.plan.cases[index].helps is not None)
        pairs = []
        first = 0
        for step in self._steps:
            pairs += [(order.index(first + base), order.index(first + case)) for base, case in step.plan.study.pairs]
            first += len(step.plan.cases)
        self._context.study.pairs = pairs
        return merged.only_cases(order)

    def analysis(self) -> Analysis:
        return analyse(self.measurement())
