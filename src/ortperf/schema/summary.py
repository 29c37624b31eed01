"""The figures and conclusions that are derived from a Measurement: the second half of a result file."""

from typing import Literal

from ortperf.schema.case_summary import (
    CaseSummary,
)
from ortperf.schema.checks import BudgetResult, Check, GateResult, Outcome
from ortperf.schema.comparison import Comparison
from ortperf.schema.findings import Finding
from ortperf.schema.record import Record
from ortperf.schema.recording import Recording

TuningReason = Literal[
    "challenger-faster",
    "default-unusable",  # It failed, or does not meet the objective.
    "challenger-differs",  # In its outputs.
    "challenger-not-better",
]


class SettingEffect(Record, kw_only=True):
    key: str
    factor: float  # The slowest median over the fastest, where only this setting differs.


class Summary(Record, kw_only=True):
    cases: list[CaseSummary]
    outcome: Outcome | None = None  # Of the whole command. None if nothing was asked, and nothing went wrong.
    checks: list[Check] = []  # What the outcome rests on, the worst first.
    comparisons: list[Comparison] = []
    gate: GateResult | None = None
    budgets: list[BudgetResult] = []
    best: int | None = None  # The Case to use, in a tuning, an optimisation or a load test with an objective.
    confirmation: Comparison | None = None  # In an optimisation: the last candidate that was measured again.
    best_reason: TuningReason | None = None  # In a tuning.
    fastest: int | None = None  # By median latency, where two main Cases or more have one.
    slowest: int | None = None
    as_fast: list[int] = []  # In a sweep: the other Cases whose intervals overlap that of the fastest.
    most_productive: int | None = None  # In a sweep: by items a second, or else runs.
    as_productive: list[int] = []  # In a sweep: the other Cases whose intervals overlap that of the most productive.
    largest_effect: SettingEffect | None = None  # In a sweep of several settings.
    batching_gain: float | None = None  # In a sweep: items a second at the best batch, over those at the smallest.
    batching_gain_high: float | None = None  # The most that the intervals allow it to be.
    lateness_p99_s: float | None = None  # The highest of the Cases that ran at a rate.
    recording: Recording | None = None
    findings: list[Finding] = []
    notes: list[str] = []
    date: str | None = None  # When the study began, in ISO 8601.
    commit: str | None = None  # Of the git repository that holds the models.

    @property
    def search(self) -> Check | None:
        """Whether a tuning or an optimisation has found its answer."""
        return next((check for check in self.checks if check.kind == "search"), None)

    @property
    def has_failed(self) -> bool:
        """Whether a Case that had to run did not, or the study could not get to its end."""
        return any(check.outcome == "error" and check.kind != "outputs" for check in self.checks)

    def comparison_of(self, case: int) -> Comparison | None:
        """The comparison of a Case with its base. None for a base, and for a Case with no partner."""
        return next((comparison for comparison in self.comparisons if comparison.case == case), None)
