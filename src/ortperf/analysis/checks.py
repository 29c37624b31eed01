"""The Checks that any study may need: that it ran, that outputs hold, and that a ratio is within its limit.

Each function starts from what was asked for, and finds what was shown. Where nothing was, the Check is undecided.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ortperf.analysis.outputs.agreement import compared_differences, cosine_shortfall, place_text
from ortperf.analysis.parts import Analysis
from ortperf.analysis.rounds import has_checked_all, inspected, set_name
from ortperf.analysis.timing.precision import LONGEST_ADVICE_S
from ortperf.schema import figures
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.checks import Check, GateOutcome, GateResult
from ortperf.schema.comparison import Comparison
from ortperf.schema.measurement import Difference, Replicate
from ortperf.schema.plan import Case
from ortperf.units import given_percent, in_words, some_of

VERBS: dict[GateOutcome, str] = {"pass": "meets", "fail": "misses", "undecided": "is not shown to meet"}

_LABELS_LISTED = 8
_ROUNDING = 1e-9  # A loss of exactly the limit is within it.
_RATIO_REASONS: dict[GateOutcome, str] = {
    "pass": "shown to be within",
    "fail": "shown to be beyond",
    "undecided": "not shown to be within or beyond",
}


def ending_checks(analysis: Analysis) -> Iterator[Check]:
    """Whether the study got to its end."""
    study = analysis.plan.study
    for error in study.errors:
        yield Check(kind="runs", outcome="error", asked="the command ends", message=error)
    if not study.interrupted and not study.unfinished:
        return
    message = "interrupted." if study.interrupted else "this was saved while it was still running."
    planned_and_run = zip(analysis.plan.cases, analysis.replicates, strict=True)
    if labels := [case.label for case, replicates in planned_and_run if case.is_main and not replicates]:
        more = [f"{len(labels) - _LABELS_LISTED} more"] if len(labels) > _LABELS_LISTED else []
        message += f" Not run: {in_words([*labels[:_LABELS_LISTED], *more])}."
    yield Check(kind="runs", outcome="incomplete", asked="the command ends", message=message)


def cases_that_must_run(analysis: Analysis, allows_failures: bool) -> list[int]:
    """A study that tries many settings expects some to fail, but not all."""
    indexes = analysis.plan.main_cases() or list(range(len(analysis.cases)))
    has_some_result = any(analysis.cases[index].status == "ok" for index in indexes)
    return [] if allows_failures and has_some_result else indexes


def failure_checks(analysis: Analysis, indexes: Iterable[int]) -> Iterator[Check]:
    """For those of these Cases that failed. One that an early end kept from running has not failed."""
    study = analysis.plan.study
    has_ended_early = study.interrupted or study.unfinished
    for index in indexes:
        case = analysis.cases[index]
        if case.error and (analysis.replicates[index] or not has_ended_early):
            message = f"{case.label or 'the model'} failed: {case.error.splitlines()[0]}"
            yield Check(kind="runs", outcome="error", case=index, asked="it runs", measured="no", message=message)


def _tolerance_text(case: Case) -> str:
    return f"atol {case.tolerance.atol or 0:g} and rtol {case.tolerance.rtol or 0:g}"


def _coverage(case: CaseSummary, checked: int | None) -> str:
    return some_of(checked or 0, case.all_sets, "data set")


def _excess(differences: dict[str, Difference], planned: Case, case: CaseSummary, checked: Replicate) -> str | None:
    """Where outputs are beyond their tolerance, if they are."""
    exceeded = {name: difference for name, difference in differences.items() if difference.exceeded}
    if not exceeded:
        return None
    name = max(exceeded, key=lambda name: exceeded[name].sets_exceeded)
    place = place_text(name, set_name(planned.workload, checked, exceeded[name].data_set))
    if case.all_sets == 1 or not (planned.workload.is_one_run or planned.workload.has_prompts):
        return f"a difference in {place}"
    return f"a difference in {_coverage(case, exceeded[name].sets_exceeded or 1)}, such as {place}"


class _OutputChecks:
    """Those of one Case that did not fail."""

    def __init__(self, analysis: Analysis, index: int) -> None:
        self._plan = analysis.plan
        self._index = index
        self._planned = analysis.plan.cases[index]
        self._case = analysis.cases[index]
        self._checked = inspected(analysis.replicates[index])
        self._comparison = analysis.comparison_of(index)
        self._base = analysis.cases[self._comparison.base] if self._comparison else None
        base_rounds = analysis.replicates[self._comparison.base] if self._comparison else []
        self._check_error = self._checked.check_error or (inspected(base_rounds).check_error if base_rounds else None)
        self._is_base = any(comparison.base == index for comparison in analysis.comparisons)

    def _check(self, asked: str, outcome: GateOutcome, measured: str, advice: str = "") -> Check:
        message = f"{self._case.label} {VERBS[outcome]} {asked}, with {measured}. {advice}".strip()
        return Check(kind="outputs", outcome=outcome, case=self._index, asked=asked, measured=measured, message=message)

    def _unfinished(self, asked: str, sets_checked: int | None) -> Check:
        measured = f"{_coverage(self._case, sets_checked)} checked"
        if error := self._check_error:
            message = f"the outputs of {self._case.label} could not be checked: {error.splitlines()[0]}"
            return Check(
                kind="outputs", outcome="error", case=self._index, asked=asked, measured=measured, message=message
            )
        return self._check(asked, "undecided", measured, "The rest were not checked.")

    def _against_expected(self) -> Check:
        asked = "the expected outputs"
        differences = {check.name: check.from_expected for check in self._checked.outputs if check.from_expected}
        if excess := _excess(differences, self._planned, self._case, self._checked):
            return self._check(asked, "fail", excess)
        is_enough = self._planned.is_sample_enough(self._checked.sets_checked)
        if not has_checked_all(self._planned.workload, self._checked) and not is_enough:
            return self._unfinished(asked, self._checked.sets_checked)
        return self._check(asked, "pass", f"{_coverage(self._case, self._checked.sets_checked)} checked")

    def _against_base(self, asked: str, comparison: Comparison, shortfall: str | None) -> Check:
        if shortfall:
            return self._check(asked, "fail", shortfall)
        if self._check_error:
            return self._unfinished(asked, comparison.sets_checked)
        if comparison.unchecked:
            return self._check(asked, "undecided", "outputs that cannot be compared", comparison.unchecked)
        if not comparison.checked_all and not self._planned.is_sample_enough(comparison.sets_checked):
            return self._unfinished(asked, comparison.sets_checked)
        return self._check(asked, "pass", f"{_coverage(self._case, comparison.sets_checked)} checked")

    def _beyond_tolerance(self, comparison: Comparison) -> str | None:
        if comparison.gives_non_finite:
            return comparison.output_mismatch
        differences = compared_differences(comparison, self._checked)
        return _excess(differences, self._planned, self._case, self._checked)

    def _compared(self, comparison: Comparison, base: CaseSummary) -> Iterator[Check]:
        planned = self._planned
        if self._plan.is_held_to_base(self._index):
            asked = f"{_tolerance_text(planned)} against {base.label}"
            yield self._against_base(asked, comparison, self._beyond_tolerance(comparison))
        if planned.min_cosine:
            asked = f"a cosine of {planned.min_cosine:g} against {base.label}"
            yield self._against_base(asked, comparison, cosine_shortfall(comparison, planned.min_cosine))
        if (
            self._plan.limits_outputs(self._index)
            or planned.max_loss is not None
            or not self._plan.has_gate(self._index)
        ):
            return
        # A limit on speed is no use on a model that gives NaN.
        if comparison.gives_non_finite:
            check = self._check("finite outputs", "fail", comparison.output_mismatch or "")
            yield replace(check, message=f"{self._case.label} gives {check.measured}, and {base.label} does not.")
        elif self._check_error:
            yield self._check("a search for NaN", "undecided", "a check that failed", comparison.unchecked or "")

    def _uncompared(self) -> Iterator[Check]:
        planned = self._planned
        advice = "Compare it with another model on the same inputs"
        if self._plan.is_held_to_base(self._index) and not planned.workload.expected_file:
            advice_on_data = f"{advice}, or give test data with expected outputs."
            yield self._check(_tolerance_text(planned), "undecided", "nothing to compare with", advice_on_data)
        if planned.min_cosine:
            yield self._check(
                f"a cosine of {planned.min_cosine:g}", "undecided", "nothing to compare with", f"{advice}."
            )

    def _loss_check(self, max_loss: float) -> Check:
        """The data set is the test, so the estimate decides."""
        base = f" against {self._base.label}" if self._base else ""
        asked = f"a loss of at most {given_percent(max_loss)}{base}"
        quality = self._case.quality
        if quality and quality.loss and quality.loss.value > max_loss + _ROUNDING:
            outcome: GateOutcome = "fail"
        elif self._check_error:
            return self._unfinished(asked, self._checked.sets_checked)
        elif quality and quality.loss and not quality.unjudged:
            outcome = "pass"
        else:
            advice = (quality and quality.unjudged) or (self._comparison and self._comparison.unchecked)
            advice = advice or (
                "No output could be judged." if self._base else "Give a second model on the same inputs."
            )
            measured = "only a part to compare" if quality and quality.loss else "nothing to compare"
            return replace(self._check(asked, "undecided", measured, advice), kind="quality")
        side = "within" if outcome == "pass" else "more than"
        inputs = " of generated inputs" if self._planned.workload.generated else ""
        verdict = f"That is {side} the limit of {given_percent(max_loss)}{base}."
        message = f"{self._case.label} {figures.loss_clause(quality)}{inputs}. {verdict}"
        measured = figures.with_interval(quality.loss, figures.share)
        return Check(kind="quality", outcome=outcome, case=self._index, asked=asked, measured=measured, message=message)

    def __iter__(self) -> Iterator[Check]:
        quality = self._planned.quality
        if quality and quality.max_loss is not None:
            yield self._loss_check(quality.max_loss)
        elif quality and quality.is_asked and self._check_error:
            yield self._unfinished("judged answers", self._checked.sets_checked)
        if self._planned.workload.expected_file:
            yield self._against_expected()
        if self._comparison and self._base:
            yield from self._compared(self._comparison, self._base)
        elif not self._is_base:
            yield from self._uncompared()


def output_checks(analysis: Analysis, indexes: Iterable[int]) -> Iterator[Check]:
    for index in indexes:
        if not analysis.cases[index].error and (
            analysis.cases[index].runs or inspected(analysis.replicates[index]).inspected
        ):
            yield from _OutputChecks(analysis, index)


def _speed_check(comparison: Comparison, limit: float, analysis: Analysis) -> Check:
    outcome = comparison.gate or "undecided"
    asked = f"+{given_percent(limit)} against {analysis.cases[comparison.base].label}"
    measured = figures.percent_change(comparison.ratio)
    if comparison.gate_reason:
        measured += f", but {comparison.gate_reason}"
    message = f"{analysis.cases[comparison.case].label} {VERBS[outcome]} the limit of {asked}, with {measured}."
    is_emulated = any(analysis.cases[index].is_emulated for index in (comparison.base, comparison.case))
    is_comparable = comparison.ratio is not None and not comparison.different_work and not is_emulated
    needs_time = outcome == "undecided" and is_comparable
    if comparison.different_work:
        message += " Give both the same inputs, with --inputs, --dim or --shape."
    elif needs_time:
        seconds = comparison.seconds_to_settle
        advice = f"try --max-time {seconds}" if seconds and seconds <= LONGEST_ADVICE_S else "raise --max-time"
        message += f" More time may settle it: {advice}." if comparison.paired else " Compare the models themselves."
    return Check(
        kind="speed",
        outcome=outcome,
        case=comparison.case,
        asked=f"under {asked}",
        measured=measured,
        message=message,
        needs_time=needs_time,
    )


def speed_checks(analysis: Analysis, indexes: Iterable[int]) -> Iterator[Check]:
    bases = {comparison.base for comparison in analysis.comparisons}
    for index in indexes:
        limit = analysis.plan.limit_of(index)
        if limit is None:
            continue
        if comparison := analysis.comparison_of(index):
            yield _speed_check(comparison, limit, analysis)
        elif index not in bases:
            asked = f"under +{given_percent(limit)}"
            message = f"{analysis.cases[index].label} has no partner, so it is not shown to be {asked}."
            yield Check(
                kind="speed", outcome="undecided", case=index, asked=asked, measured="no partner", message=message
            )


def overall_gate(analysis: Analysis, checks: list[Check]) -> GateResult | None:
    """What the Checks say of --fail-above, which a failed Case and differing outputs fail too."""
    plan = analysis.plan
    limits = [limit for index in range(len(plan.cases)) if (limit := plan.limit_of(index)) is not None]
    deciding = next((check for check in checks if check.kind in ("runs", "outputs", "quality", "speed")), None)
    if not limits or deciding is None:
        return None
    if deciding.outcome == "error":
        return GateResult(outcome="fail", cause="failed-case", reason="a case did not run")
    if deciding.outcome == "incomplete":
        return GateResult(outcome="undecided", cause="other-evidence", reason="the command did not get to its end")
    if deciding.kind in ("outputs", "quality") and deciding.outcome == "fail":
        return GateResult(outcome="fail", cause="outputs-differ", reason="outputs differ")
    if deciding.kind != "speed" and deciding.outcome == "undecided":
        return GateResult(outcome="undecided", cause="other-evidence", reason="the outputs were not all checked")
    comparison = analysis.comparison_of(deciding.case or 0)
    if comparison and comparison.gate_reason:
        return GateResult(outcome=deciding.outcome, cause="other-evidence", reason=comparison.gate_reason)
    own_limit = plan.limit_of(deciding.case or 0)
    limit = max(limits) if own_limit is None else own_limit
    reason = f"{_RATIO_REASONS[deciding.outcome]} the limit of +{given_percent(limit)}"
    return GateResult(outcome=deciding.outcome, cause="ratio", reason=reason)
