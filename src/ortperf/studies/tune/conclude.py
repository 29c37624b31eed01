"""Which setting a tuning recommends. Only its confirmation counts: the best of many trials looks better than it is."""

from ortperf.analysis import checks, searches
from ortperf.analysis.diagnoses.selection import Needs
from ortperf.analysis.objectives import objective_checks
from ortperf.analysis.parts import Analysis, analyse
from ortperf.analysis.rounds import inspected
from ortperf.analysis.summary import summarise
from ortperf.analysis.timing.ratios import SAME_WITHIN, is_shown_below
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.checks import Check
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary, TuningReason

# The roles of the two sides of the confirmation.
DEFAULT = "default"
CHALLENGER = "challenger"


def _is_usable(case: CaseSummary) -> bool:
    return case.status == "ok" and case.meets_slo is not False


def _choice(analysis: Analysis) -> tuple[int | None, TuningReason | None]:
    default = analysis.plan.index_of(DEFAULT)
    challenger = analysis.plan.index_of(CHALLENGER)
    if default is None or challenger is None:
        return None, None
    comparison = analysis.comparison_of(challenger)
    ratio = comparison.ratio if comparison else None
    changes_outputs = analysis.cases[challenger].outputs == "differ"
    can_use_default = _is_usable(analysis.cases[default])
    is_checked = not inspected(analysis.replicates[challenger]).check_error if ratio else True
    can_use_challenger = _is_usable(analysis.cases[challenger]) and is_checked and not changes_outputs
    if can_use_challenger and (is_shown_below(ratio, 1 - SAME_WITHIN) or not can_use_default):
        return challenger, "challenger-faster" if is_shown_below(ratio, 1) else "default-unusable"
    if can_use_default:
        return default, "challenger-differs" if changes_outputs else "challenger-not-better"
    return None, None


def _search_check(analysis: Analysis, best: int | None) -> Check:
    plan = analysis.plan
    challenger = plan.index_of(CHALLENGER)
    if challenger is None:
        return searches.search_check("undecided", None, "nothing was confirmed, since the search ended early.")
    case = analysis.cases[challenger]
    if best == challenger:
        return searches.search_check("pass", challenger, f"{case.label} is the best setting.")
    comparison = analysis.comparison_of(challenger)
    is_other_setting = comparison and case.settings != analysis.cases[comparison.base].settings
    may_win = is_other_setting and _is_usable(case) and case.outputs != "differ"
    if comparison and may_win and searches.may_still_win(comparison.ratio):
        return searches.unconfirmed(plan, case.label, comparison, analysis.rounds(challenger))
    if plan.study.untried:
        return searches.untried(plan, "setting")
    return searches.search_check("pass", best, "no setting is clearly better than the default.")


def conclude(measurement: Measurement) -> Summary:
    analysis = analyse(measurement, Needs(settled_ratios=False))
    plan = analysis.plan
    best, reason = _choice(analysis)
    # The default tolerance only rules a setting out. One that the user gave must be shown to hold.
    limits_outputs = plan.study.check_outputs or plan.cases[0].workload.expected_file
    study_checks = [
        *checks.failure_checks(analysis, checks.cases_that_must_run(analysis, allows_failures=True)),
        *checks.output_checks(analysis, [best] if limits_outputs and best is not None else []),
        *objective_checks(analysis, best),
        _search_check(analysis, best),
    ]
    return summarise(analysis, study_checks, judged=[best or 0], best=best, best_reason=reason)
