"""What is decided about a study as a whole: its gate, its fastest and slowest Case, and the winner of a tuning."""

from ortperf.analysis.load import meets_objective
from ortperf.analysis.ratios import SAME_WITHIN, is_shown_below
from ortperf.analysis.rounds import timed_rounds
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan
from ortperf.schema.summary import CaseSummary, GateOutcome, GateResult, Summary
from ortperf.units import given_percent

_RATIO_REASONS: dict[GateOutcome, str] = {
    "pass": "shown to be within",
    "fail": "shown to be beyond",
    "undecided": "not shown to be within or beyond",
}


def _gate_by_ratio(outcome: GateOutcome, limit: float) -> GateResult:
    reason = f"{_RATIO_REASONS[outcome]} the limit of +{given_percent(limit)}"
    return GateResult(outcome=outcome, cause="ratio", reason=reason)


def overall_gate(summary: Summary, limit: float) -> GateResult:
    """A failed Case or differing outputs fail the gate. Otherwise the comparison with the worst outcome decides."""
    if any(case.status == "failed" for case in summary.cases):
        return GateResult(outcome="fail", cause="failed-case", reason="a case did not run")
    if any(case.outputs == "differ" for case in summary.cases):
        return GateResult(outcome="fail", cause="outputs-differ", reason="outputs differ")
    worst_first: list[GateOutcome] = ["fail", "undecided"]
    for outcome in worst_first:
        deciding = next((comparison for comparison in summary.comparisons if comparison.gate == outcome), None)
        if deciding and deciding.gate_reason:
            return GateResult(outcome=outcome, cause="other-evidence", reason=deciding.gate_reason)
        if deciding:
            return _gate_by_ratio(outcome, limit)
    return _gate_by_ratio("pass", limit)


def find_fastest_and_slowest(plan: Plan, summary: Summary) -> None:
    """Ranks the main Cases that did not fail by their medians. Equal medians are ranked by label."""
    ranks = {
        index: (case.latency_s.median.value, case.label)
        for index, case in enumerate(summary.cases)
        if plan.cases[index].is_main and case.status == "ok" and case.latency_s.median
    }
    if len(ranks) > 1:
        summary.fastest = min(ranks, key=ranks.__getitem__)
        summary.slowest = max(ranks, key=ranks.__getitem__)


def _is_usable(case: CaseSummary) -> bool:
    return case.status == "ok" and case.meets_slo is not False


def choose_tuned_setting(measurement: Measurement, summary: Summary) -> None:
    """Sets `summary.best`, if the Plan has a default and a challenger.

    Only this confirmation counts: the best of many noisy trials always looks better than it is.
    """
    plan = measurement.plan
    default = plan.index_of("default")
    challenger = plan.index_of("challenger")
    if default is None or challenger is None:
        return
    if objective := plan.study.objective:
        by_case = measurement.by_case()
        for index in (default, challenger):
            if summary.cases[index].status == "ok":
                summary.cases[index].meets_slo = meets_objective(timed_rounds(by_case[index]), objective)

    comparison = summary.comparison_of(challenger)
    ratio = comparison.ratio if comparison else None
    changes_outputs = summary.cases[challenger].outputs == "differ"
    can_use_default = _is_usable(summary.cases[default])
    can_use_challenger = _is_usable(summary.cases[challenger]) and not changes_outputs
    if can_use_challenger and (is_shown_below(ratio, 1 - SAME_WITHIN) or not can_use_default):
        summary.best = challenger
        summary.best_reason = "challenger-faster" if is_shown_below(ratio, 1) else "default-unusable"
    elif can_use_default:
        summary.best = default
        summary.best_reason = "challenger-differs" if changes_outputs else "challenger-not-better"
    else:
        summary.best = None
