"""Finds the old versions that are broken, so that a repair is not held to them."""

from ortperf.analysis.rounds import inspected
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.studies.result import Result


def _gives_nan_alone(result: Result, by_case: list[list[Replicate]], old: int, new: int) -> bool:
    """A masked class or an ignored output spoils no answer. And the answers that remain may still show a loss."""
    if not by_case[old] or not by_case[new] or result.summary.cases[new].error:
        return False
    old_outputs, new_outputs = (inspected(by_case[index]).outputs for index in (old, new))
    is_repaired = bool(new_outputs) and not any(output.non_finite for output in new_outputs)
    quality = result.summary.cases[new].quality
    is_judged = quality is not None and not quality.unjudged
    checks = [check for check in result.summary.checks if check.case == new]
    loses_too_much = any(check.kind == "quality" and check.outcome == "fail" for check in checks)
    return is_repaired and any(output.non_finite for output in old_outputs) and not (is_judged or loses_too_much)


def broken_pairs(result: Result) -> dict[tuple[int, int], str]:
    """What is wrong with each old version, if the new one does not share the fault."""
    by_case = result.by_case()
    causes = {}
    for old, new in result.plan.study.pairs:
        if error := next(filter(None, (replicate.error for replicate in by_case[old])), None):
            causes[old, new] = error
        elif _gives_nan_alone(result, by_case, old, new):
            causes[old, new] = "it gives NaN or infinity."
    return causes


def without_old_versions(result: Result, pairs: list[tuple[int, int]], standing: str) -> Measurement:
    """The new Case of each of these pairs stays, without the limits that need its partner."""
    for _, new in pairs:
        case = result.plan.cases[new]
        case.old_version = "broken"
        case.standing = standing
        case.fail_above = case.min_cosine = None
        case.check_outputs = False
        case.budgets = [budget for budget in case.budgets if not budget.metric.is_against_base]
        if case.quality:
            case.quality.max_loss = None
    dropped = {old for old, _ in pairs}
    kept = [index for index in range(len(result.plan.cases)) if index not in dropped]
    measurement = result.only_cases(kept)
    remaining = [pair for pair in result.plan.study.pairs if pair not in pairs]
    measurement.plan.study.pairs = [(kept.index(old), kept.index(new)) for old, new in remaining]
    return measurement
