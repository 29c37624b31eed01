"""How a candidate stands against the user's limits on its answers."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ortperf.analysis.budgets import judge_budget
from ortperf.analysis.outputs.agreement import cosine_shortfall
from ortperf.analysis.parts import Analysis
from ortperf.schema.budgets import Budget
from ortperf.schema.comparison import Comparison
from ortperf.schema.plan import Case, Study
from ortperf.units import given_percent

_BEYOND = 2.0  # For a limit that is only met or missed.
_ROUNDING = 1e-9  # A loss of exactly the limit is within it.
_FLOAT_NOISE = 1e-5  # A smaller loss that the order of float arithmetic can account for counts as none.


class Use(NamedTuple):
    share: float  # Of the limit. Above 1, it is missed.
    complaint: str  # What is said then.


def _quality_budgets(case: Case) -> list[Budget]:
    return [budget for budget in case.budgets if budget.metric.holder == "quality"]


def has_limit(case: Case, study: Study) -> bool:
    """Whether the user has said how far the answers may move. A tolerance only rules out."""
    return case.max_loss is not None or study.min_cosine is not None or bool(_quality_budgets(case))


def _share(value: float, limit: float) -> float:
    if value <= _ROUNDING:
        return 0.0
    return (value - _ROUNDING) / limit if limit else math.inf


def uses_of_limits(analysis: Analysis, comparison: Comparison) -> Iterator[Use]:
    """For those that could be measured."""
    planned = analysis.plan.cases[comparison.case]
    quality = analysis.cases[comparison.case].quality
    min_cosine = analysis.plan.study.min_cosine
    if planned.max_loss is not None and quality and quality.loss:
        loss = 0 if comparison.is_rounding and quality.loss.value < _FLOAT_NOISE else quality.loss.value
        yield Use(_share(loss, planned.max_loss), f"it loses over {given_percent(planned.max_loss)}")
    if min_cosine is not None and comparison.cosine is not None:
        yield Use(_share(1 - comparison.cosine, 1 - min_cosine), f"its cosine is below {min_cosine:g}")
    if min_cosine is not None and cosine_shortfall(comparison, min_cosine) and not comparison.output_mismatch:
        is_scale = comparison.cosine is None or comparison.cosine >= min_cosine
        yield Use(_BEYOND * is_scale, "it changes the scale of an output")
    if min_cosine is not None and comparison.mismatch_is_text:
        yield Use(_BEYOND, "it changes a text, which --min-cosine does not allow")
    for budget in _quality_budgets(planned):
        if judge_budget(budget, analysis, comparison.case).outcome == "fail":
            yield Use(_BEYOND, f"it misses {budget.text}")


def missed_limit(analysis: Analysis, comparison: Comparison) -> str | None:
    """The complaint about the first limit that is missed, if one is."""
    return next((use.complaint for use in uses_of_limits(analysis, comparison) if use.share > 1), None)


def why_unmeasured(analysis: Analysis, comparison: Comparison) -> str | None:
    """Why some limit could not be held against the candidate, if one could not."""
    planned = analysis.plan.cases[comparison.case]
    quality = analysis.cases[comparison.case].quality
    if comparison.unchecked:
        return comparison.unchecked
    if planned.max_loss is not None and not (quality and quality.loss and not quality.unjudged):
        return (quality and quality.unjudged) or "No output could be judged."
    if analysis.plan.study.min_cosine is not None and comparison.output_mismatch:
        return f"{comparison.output_mismatch}. Give --max-loss in place of --min-cosine."
    for budget in _quality_budgets(planned):
        if judge_budget(budget, analysis, comparison.case).outcome == "undecided":
            return f"It has no figure for {budget.text}. See --labels and --task."
    return None


def used_share(analysis: Analysis, comparison: Comparison) -> float:
    """Of the tightest limit."""
    case = analysis.cases[comparison.case]
    if case.error or comparison.gives_non_finite or why_unmeasured(analysis, comparison):
        return math.inf
    return max([_BEYOND * bool(case.differences), *(use.share for use in uses_of_limits(analysis, comparison))])
