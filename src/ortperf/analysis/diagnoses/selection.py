"""Chooses the rules that suit each Case and each comparison, and gathers their findings."""

from collections.abc import Iterator
from typing import NamedTuple

from ortperf.analysis.diagnoses import comparisons, model, open_loop, profile, quality, timing
from ortperf.analysis.diagnoses.evidence import Evidence, Rule
from ortperf.analysis.rounds import timed_rounds
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.comparison import Comparison
from ortperf.schema.findings import Finding, FindingCode
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Plan

_TOLD_IN_OPENING = ("answers-differ", "broken-output")
_UNTIMED_CODES = ("training-mode", "degenerate-input", "non-finite-output")
_UNTIMED_RULES = {code: rule for code, rule in (model.RULES | timing.RULES).items() if code in _UNTIMED_CODES}


class Needs(NamedTuple):
    """What a study's answer rests on. A shortfall in anything else is no finding."""

    precise_medians: bool = True
    steady_rounds: bool = True
    settled_ratios: bool = True


def _timing_rules(seen: Evidence, needs: Needs) -> dict[FindingCode, Rule]:
    rules = dict(timing.RULES)
    left_out: list[FindingCode] = []
    if seen.case.traffic.rate or not needs.steady_rounds:  # Queueing scatters rounds, whatever the machine does.
        rules["noisy-machine"] = timing.busy_machine
        left_out += ["drift"]
    if seen.case.workload.generation:  # Its tail is that of its tokens.
        left_out += ["few-samples"]
    if seen.plan.study.objective or not needs.precise_medians:
        left_out += ["few-samples", "imprecise"]
    pairs = seen.plan.study.pairs
    if any(seen.index in pair for pair in pairs):
        # A comparison answers with its ratio, which pairing protects from what troubles a lone Case's median.
        left_out += ["few-samples", "imprecise", "drift"]
        first_base, _ = pairs[0]
        if seen.index != first_base and seen.case.session.target == seen.plan.cases[first_base].session.target:
            # One finding about a machine is enough.
            left_out += ["noisy-machine"]
    return {code: rule for code, rule in rules.items() if code not in left_out}


def _findings(seen: Evidence, rules: dict[FindingCode, Rule]) -> Iterator[Finding]:
    for code, rule in rules.items():
        if message := rule(seen):
            minor = code == "imprecise" and timing.is_precise_enough_to_read(seen)
            yield Finding(code=code, message=message, case=seen.index, minor=minor)


def _with_faulty_kernel(seen: Evidence, subjects: list[Evidence]) -> Evidence:
    """A search is recorded with the Case that is compared, although its base may be the broken one."""
    broken = (one for one in (seen, *subjects) if one.is_runtime_at_fault and one.case.has_data_of(seen.case))
    return next(broken, seen)


def case_findings(
    plan: Plan, replicates: list[list[Replicate]], cases: list[CaseSummary], needs: Needs
) -> Iterator[Finding]:
    """Those about answers and models come first. The troubles of a helper or a candidate are not the user's."""
    subjects = [
        Evidence(plan, index, replicates, cases)
        for index, case in enumerate(plan.cases)
        if case.is_main and not case.recipe and (cases[index].rounds or cases[index].sets_checked)
    ]
    for seen in subjects:
        about_answers = list(quality.messages(seen))
        for code, message in about_answers:
            blamed = _with_faulty_kernel(seen, subjects) if code == "faulty-kernel" else seen
            yield Finding(code=code, message=message, case=blamed.index, minor=code in _TOLD_IN_OPENING)
        rules = model.RULES if seen.rounds else _UNTIMED_RULES
        yield from _findings(seen, {code: rule for code, rule in rules.items() if code not in dict(about_answers)})
    for seen in subjects:
        for rules in (_timing_rules(seen, needs), open_loop.RULES, profile.RULES) if seen.rounds else ():
            yield from _findings(seen, rules)


def comparison_findings(
    plan: Plan, replicates: list[list[Replicate]], all_comparisons: list[Comparison], needs: Needs
) -> Iterator[Finding]:
    for found in all_comparisons:
        if found.ratio is None:
            continue
        base, case = (timed_rounds(replicates[index]) for index in (found.base, found.case))
        helped = plan.cases[found.case].helps
        subject = found.case if helped is None else helped
        if not found.paired and not plan.share_outputs(found.base, found.case):  # Two targets cannot take turns.
            yield Finding(code="unpaired", message=comparisons.unpaired(base[0], case[0]))
        if needs.settled_ratios and (message := comparisons.imprecise(found, plan, case)):
            yield Finding(code="imprecise", message=message, case=subject)
        if plan.study.goal == "latency" and (message := comparisons.tail_differs(found, found.ratio)):
            yield Finding(code="tail-differs", message=message, case=subject)
