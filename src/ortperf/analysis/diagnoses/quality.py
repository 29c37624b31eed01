"""Findings about a Case's answers."""

import math
from collections.abc import Iterator

from ortperf.analysis.diagnoses.evidence import Evidence
from ortperf.analysis.quality import answers_differ
from ortperf.schema import figures
from ortperf.schema.case_summary import CaseSummary, Quality
from ortperf.schema.estimate import Estimate
from ortperf.schema.findings import FindingCode
from ortperf.schema.plan import Case
from ortperf.units import figure, given_percent, plural

_MOST_ADVISED = 1_000_000
_ADVICE_MARGIN = 1.2


def _limits(planned: Case, case: CaseSummary) -> Iterator[tuple[str, float, Estimate]]:
    if planned.quality and planned.quality.max_loss is not None and case.quality and case.quality.loss:
        yield f"the limit of {given_percent(planned.quality.max_loss)}", planned.quality.max_loss, case.quality.loss
    for budget in planned.budgets:
        if budget.metric.holder == "quality" and (estimate := budget.metric.of(case)):
            yield budget.text, budget.limit, estimate


def few_examples(planned: Case, case: CaseSummary, quality: Quality, judged_share: float = 1.0) -> str | None:
    """Only `judged_share` of any more data would count."""
    for name, limit, estimate in () if quality.unjudged else _limits(planned, case):
        if estimate.low is None or estimate.high is None or not estimate.low < limit < estimate.high:
            continue
        reach = estimate.high - estimate.value if limit >= estimate.value else estimate.value - estimate.low
        distance = abs(limit - estimate.value)
        growth = reach / distance if distance else math.inf
        # Without any event, an interval narrows with the count, and otherwise with its root.
        needed = _ADVICE_MARGIN * quality.examples / judged_share * (growth if estimate.value in (0, 1) else growth**2)
        advice = (
            f"About {figure(math.ceil(needed), 2)} would settle it."
            if needed <= _MOST_ADVISED
            else "It is too near the limit for more to settle it."
        )
        more = " --examples uses more of yours." if quality.of > quality.examples else ""
        return (
            f"On {plural(quality.examples, 'example')} the interval includes {name}, so other data like yours may "
            f"fall on the other side of it. {advice}{more}"
        )
    return None


def messages(seen: Evidence) -> Iterator[tuple[FindingCode, str]]:
    planned, case, checked = seen.case, seen.summary, seen.inspected
    if seen.sound_twin and seen.is_runtime_at_fault:
        yield (
            "broken-output",
            f"{planned.label} computes this model wrongly: it gives {seen.flaw}, and {seen.sound_twin.label} "
            "does not, from the same file and inputs.",
        )
    for cause in checked.explanation.causes if checked.explanation else ():
        yield cause.code, cause.message
    quality = case.quality
    if quality is None:
        return
    if answers_differ(quality):
        yield "answers-differ", f"It {figures.loss_clause(quality)}."
    for scores in checked.scores:
        if scores.collapse:
            yield "collapsed-output", f"'{scores.output}' {scores.collapse}."
        if scores.only_class is not None:
            yield (
                "few-examples",
                (
                    f"The first case gives the class {scores.only_class!r} for every example, "
                    "so agreement proves little. "
                    "Give data of several classes, or --task values."
                ),
            )
    if message := few_examples(planned, case, quality):
        yield "few-examples", message
