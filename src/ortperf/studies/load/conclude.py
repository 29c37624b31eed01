"""The highest rate that is shown to meet a load test's objective."""

from ortperf.analysis.objectives import are_shown_to_miss, most_productive_within_objective, objective_checks
from ortperf.analysis.parts import Analysis, analyse
from ortperf.analysis.summary import summarise, usual_checks
from ortperf.schema.checks import Check
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import BACK_TO_BACK
from ortperf.schema.summary import Summary


def _objective_checks(analysis: Analysis, best: int | None) -> list[Check]:
    objective = analysis.plan.study.objective
    if objective and best is None and are_shown_to_miss(objective, analysis, analysis.plan.with_role(BACK_TO_BACK)):
        advice = "Even with no queue a run is too slow: try 'ortperf optimize', or a looser objective."
        message = f"no rate meets {objective}. {advice}"
        return [Check(kind="objective", outcome="fail", asked=str(objective), message=message)]
    return objective_checks(analysis, best, advice="a lower --rate, more --processes or --callers")


def conclude(measurement: Measurement) -> Summary:
    analysis = analyse(measurement)
    best = most_productive_within_objective(analysis)
    checks = [*usual_checks(analysis), *_objective_checks(analysis, best)]
    return summarise(analysis, checks, judged=None if best is None else [best], best=best)
