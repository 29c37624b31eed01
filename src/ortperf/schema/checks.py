"""What was asked for, and what was shown of it."""

from typing import Literal

from ortperf.schema.estimate import Estimate
from ortperf.schema.record import Record

GateOutcome = Literal["pass", "fail", "undecided"]

Outcome = Literal["pass", "fail", "undecided", "incomplete", "error"]
CheckKind = Literal[
    "runs",  # A Case loads and runs, and the study gets to its end.
    "outputs",  # They are within a tolerance or a cosine, and finite.
    "quality",  # The loss is within --max-loss.
    "speed",  # A ratio is within --fail-above.
    "budget",
    "objective",  # --slo.
    "search",  # A tuning or an optimisation has found its answer.
]
GateCause = Literal[
    "failed-case",
    "outputs-differ",
    "ratio",  # The main ratio of a comparison, against the limit.
    "other-evidence",  # The `gate_reason` of a comparison.
]


class GateResult(Record, kw_only=True):
    """The outcome of --fail-above for the whole study."""

    outcome: GateOutcome
    cause: GateCause
    reason: str


class BudgetResult(Record, kw_only=True):
    case: int
    budget: str  # As it was given.
    outcome: GateOutcome
    figure: Estimate | None = None


class Check(Record, kw_only=True):
    """One thing that was asked for, and what was shown of it."""

    kind: CheckKind
    outcome: Outcome
    case: int | None = None
    asked: str  # Such as "p99<20ms".
    measured: str = ""
    message: str  # All of that in words. If it is undecided, also what would decide it.
    needs_time: bool = False  # It is undecided, although it was measured: more time may settle it.
