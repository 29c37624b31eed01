"""What is decided about a study as a whole: its fastest and slowest Case, and the winner of a tuning."""

from ortperf.analysis import searches
from ortperf.analysis.timing.open_loop import meets_objective
from ortperf.analysis.timing.ratios import SAME_WITHIN, is_shown_below
from ortperf.analysis.timing.rounds import inspected, timed_rounds
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan
from ortperf.schema.summary import CaseSummary, Check, Summary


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
    is_checked = not inspected(measurement.by_case()[challenger]).check_error if ratio else True
    can_use_challenger = _is_usable(summary.cases[challenger]) and is_checked and not changes_outputs
    if can_use_challenger and (is_shown_below(ratio, 1 - SAME_WITHIN) or not can_use_default):
        summary.best = challenger
        summary.best_reason = "challenger-faster" if is_shown_below(ratio, 1) else "default-unusable"
    elif can_use_default:
        summary.best = default
        summary.best_reason = "challenger-differs" if changes_outputs else "challenger-not-better"
    else:
        summary.best = None


def tuning_check(measurement: Measurement, summary: Summary) -> Check:
    plan = measurement.plan
    challenger = plan.index_of("challenger")
    if challenger is None:
        return searches.search_check("undecided", None, "nothing was confirmed, since the search ended early.")
    if summary.best == challenger:
        return searches.search_check("pass", challenger, f"{summary.cases[challenger].label} is the best setting.")
    comparison = summary.comparison_of(challenger)
    case = summary.cases[challenger]
    is_contender = _is_usable(case) and case.outputs != "differ" and case.label != summary.cases[0].label
    if comparison and is_contender and searches.may_still_win(comparison.ratio):
        return searches.unconfirmed(plan, case.label, comparison, timed_rounds(measurement.by_case()[challenger]))
    if plan.study.untried:
        return searches.untried(plan, "setting")
    return searches.search_check("pass", summary.best, "no setting is clearly better than the default.")
