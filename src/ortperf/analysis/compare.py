"""The comparisons that a study asked for, with their verdicts, output differences and findings."""

import math
from collections.abc import Iterator

from ortperf.analysis import ratios
from ortperf.analysis.outputs import describe
from ortperf.analysis.precision import seconds_to_reach
from ortperf.analysis.samples import timed
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.plan import Plan
from ortperf.schema.summary import Comparison, Finding, Summary
from ortperf.schema.units import margin, shape_text


def _seconds_to_settle(found: Comparison, limit: float | None, rounds: list[Replicate]) -> int | None:
    """If the ratio is what it now seems."""
    if found.ratio is None or not found.paired or (found.gate != "undecided" if limit else found.verdict != "unclear"):
        return None
    distance = abs(math.log(found.ratio.value))
    needed = abs(found.ratio.value - 1 - limit) if limit else max(distance, ratios.SAME_WITHIN - distance)
    return seconds_to_reach(max(needed, 0.002) * 0.7, found.ratio.half_width, rounds)


def _compare_outputs(plan: Plan, found: Comparison, base: Replicate, case: Replicate, summary: Summary) -> None:
    random = [each.name for each in base.outputs if each.random]
    differences = {each.name: each.from_base for each in case.outputs if each.from_base}
    steady = {name: each for name, each in differences.items() if each.reference not in random}
    if random:
        label, names = plan.cases[found.base].label, ", ".join(random[:4])
        summary.notes.append(f"{label} is random inside: {names} differs between its own runs, and is not compared.")
    elif not differences and plan.study.check_outputs:
        label = plan.cases[found.case].label
        summary.notes.append(f"The outputs of {label} were not checked, since its inputs are not the first case's.")
    if not steady:
        return
    measured = [each for each in steady.values() if each.elements]
    found.output_mismatch = next((f"'{name}' {each.mismatch}" for name, each in steady.items() if each.mismatch), None)
    if measured and all(each.max_abs is not None or not each.differing for each in measured):
        found.max_abs_error = max(each.max_abs or 0 for each in measured)
        found.max_rel_error = max(each.max_rel or 0 for each in measured)
        found.cosine = min((each.cosine for each in measured if each.cosine is not None), default=None)
    elif measured:
        found.output_mismatch = found.output_mismatch or "text, NaN or infinity differs"
    if plan.study.check_outputs:
        ours, theirs = summary.cases[found.case], summary.cases[found.base]
        ours.differences += [
            describe(name, each, "the first case's", plan.cases[found.case])
            for name, each in steady.items()
            if each.exceeded
        ]
        ours.outputs = "differ" if ours.differences else "match"
        theirs.outputs = "differ" if theirs.differences else "match"


def _input_differences(plan: Plan, base: int, case: int) -> Iterator[str]:
    sides = [
        {name: f"{info.dtype}{shape_text(info.shape)}" for name, info in plan.cases[index].workload.inputs.items()}
        for index in (base, case)
    ]
    for name in sides[0] | sides[1]:
        if sides[0].get(name) != sides[1].get(name):
            yield f"{name} is {sides[0].get(name, 'absent')} and {sides[1].get(name, 'absent')}"


def _unpaired(base: Replicate, case: Replicate) -> str:
    facts = [("runtime", base.runtime_version, case.runtime_version), ("threads", base.threads, case.threads)]
    facts += [
        (name.replace("_", " "), getattr(base.machine, name), getattr(case.machine, name))
        for name in base.machine.__struct_fields__
    ]
    differing = [
        name if isinstance(one, list) else f"{name} ({one} and {other})" for name, one, other in facts if one != other
    ]
    return (
        "These were measured at different times, and a machine's speed changes by more than the interval shows. "
        + (f"They also differ in {', '.join(differing)}. " if differing else "The machine and runtime look the same. ")
        + "To be sure, compare the models in one command."
    )


def add_comparisons(measurement: Measurement, summary: Summary) -> None:
    plan, by_case = measurement.plan, measurement.by_case()
    confidence, limit = ratios.confidence_for(len(plan.study.pairs)), plan.study.fail_above
    for base, case in plan.study.pairs:
        paired, sides = any(base in group and case in group for group in plan.groups), (by_case[base], by_case[case])
        failed = "failed" in (summary.cases[base].status, summary.cases[case].status)
        ratio = None if failed else ratios.latency_ratio(*sides, paired, confidence, plan.study.goal == "throughput")
        found = Comparison(base=base, case=case, ratio=ratio, verdict=ratios.verdict(ratio), paired=paired)
        found.gate = ratios.gate(ratio, limit) if limit else None
        summary.comparisons.append(found)
        if ratio is None:
            continue
        first = timed(sides[0])[0], timed(sides[1])[0]
        found.load_ratio, found.first_run_ratio, found.peak_rss_ratio = (
            ratios.figure_ratio(*sides, field, paired, confidence)
            for field in ("load_ns", "first_run_ns", "peak_rss_bytes")
        )
        found.seconds_to_settle = _seconds_to_settle(found, limit, timed(sides[1]))
        if differences := list(_input_differences(plan, base, case)):
            labels = f"{plan.cases[base].label} and {plan.cases[case].label}"
            summary.notes.append(f"The inputs of {labels} differ: {'; '.join(differences[:4])}.")
        if first[1].alone:
            summary.notes.append("The cases do not fit in memory together, so whole processes took turns.")
        if not paired:
            summary.findings.append(Finding(code="unpaired", message=_unpaired(*first)))
            continue
        _compare_outputs(plan, found, *first, summary)
        if found.seconds_to_settle and plan.study.kind == "compare":
            reached = f"is known to {margin(ratio.half_width)}" if ratio.half_width is not None else "has no interval"
            message = f"The ratio {reached}. About --max-time {found.seconds_to_settle} would probably settle it."
            summary.findings.append(Finding(code="imprecise", message=message, case=case))
