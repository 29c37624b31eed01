"""The parts of a Summary that are the same whichever study asked: figures, comparisons, findings and notes."""

from typing import NamedTuple

from msgspec.structs import replace

from ortperf.analysis.diagnoses.selection import Needs, case_findings, comparison_findings
from ortperf.analysis.identity import case_keys
from ortperf.analysis.notes import case_notes, comparison_notes
from ortperf.analysis.outputs.agreement import with_output_states
from ortperf.analysis.profile.shares import with_profiles
from ortperf.analysis.quality import quality_of
from ortperf.analysis.rounds import inspected, timed_rounds
from ortperf.analysis.timing.cases import summarise_case
from ortperf.analysis.timing.chain import stages_of
from ortperf.analysis.timing.comparisons import compare
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.comparison import Comparison
from ortperf.schema.findings import Finding
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.plan import Plan

_ALL_NEEDS = Needs()


class Analysis(NamedTuple):
    plan: Plan
    replicates: list[list[Replicate]]  # By Case.
    cases: list[CaseSummary]  # One for each Case of the Plan, helpers too.
    comparisons: list[Comparison]
    findings: list[Finding]
    notes: list[str]

    def rounds(self, case: int) -> list[Replicate]:
        return timed_rounds(self.replicates[case])

    def comparison_of(self, case: int) -> Comparison | None:
        return next((comparison for comparison in self.comparisons if comparison.case == case), None)

    def has_finding(self, case: int, *codes: str) -> bool:
        return any(finding.case == case and finding.code in codes for finding in self.findings)


def _with_quality(plan: Plan, index: int, replicates: list[list[Replicate]], case: CaseSummary) -> CaseSummary:
    if plan.cases[index].quality is None or not replicates[index]:
        return case
    checked = inspected(replicates[index])
    bases = [base for base, other in plan.study.pairs if other == index and replicates[base]]
    quality = quality_of(plan.cases[index], checked, inspected(replicates[bases[0]]) if bases else None)
    return replace(case, quality=quality, culprits=checked.explanation.culprits if checked.explanation else [])


def _cases(plan: Plan, replicates: list[list[Replicate]]) -> list[CaseSummary]:
    """Each from its own rounds, and from those of its helpers."""
    if not plan.cases:  # A recording has Cases only where a model was swapped.
        return []
    own = [
        summarise_case(case, key, of_case, plan.objective_of(case))
        for case, key, of_case in zip(plan.cases, case_keys(plan.cases), replicates, strict=True)
    ]
    staged = [replace(case, stages=stages_of(plan, index, replicates, own)) for index, case in enumerate(own)]
    judged = [_with_quality(plan, index, replicates, case) for index, case in enumerate(staged)]
    return with_profiles(plan, replicates, judged)


def analyse(measurement: Measurement, needs: Needs = _ALL_NEEDS) -> Analysis:
    plan = measurement.plan
    replicates = measurement.by_case()
    cases = _cases(plan, replicates)
    comparisons = [compare(plan, pair, replicates, cases) for pair in plan.study.pairs]
    return Analysis(
        plan=plan,
        replicates=replicates,
        cases=with_output_states(plan, replicates, cases, comparisons),
        comparisons=comparisons,
        findings=[
            *case_findings(plan, replicates, cases, needs),
            *comparison_findings(plan, replicates, comparisons, needs),
        ],
        notes=[*case_notes(plan, replicates, cases), *comparison_notes(plan, replicates, cases, comparisons)],
    )
