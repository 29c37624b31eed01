"""The comparisons that a study asked for: their ratios, verdicts, gates and findings."""

import math
from collections.abc import Iterator
from operator import attrgetter

from ortperf.analysis.identity import changed_conditions, varied_inputs
from ortperf.analysis.outputs.agreement import add_output_errors
from ortperf.analysis.timing import ratios
from ortperf.analysis.timing.pairs import SetPairs
from ortperf.analysis.timing.precision import seconds_to_reach, time_advice
from ortperf.analysis.timing.ratios import PairedRatios, UnpairedRatios
from ortperf.analysis.timing.rounds import inspected, rounds_of_part, timed_rounds
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.metrics import METRICS, PART_RATIOS, Metric
from ortperf.schema.plan import Case, Plan, Workload
from ortperf.schema.summary import Comparison, Estimate, Finding, MetricRatio, SetToBlame, Summary, Verdict
from ortperf.units import precision_text, shape_text

_TAIL_GAP = 1.1  # The ratio of the mean or of p90 must be shown to be this far from the main ratio to be worth a word.
_LEAST_BLAME_SHARE = 0.25  # A set to blame has this share of the added time,
_BLAME_FACTOR = 1.25  # and its own ratio is this many times that of the other sets.
_FINEST_MARGIN = 0.002  # A ratio right at a threshold would take for ever to settle.
_SETTLING_SHARE = 0.7  # The interval must be narrower than the distance to the threshold, since the estimate moves too.
_INPUTS_LISTED = 4
_OPPOSITE_VERDICTS: dict[Verdict, Verdict] = {"faster": "slower", "slower": "faster"}


def _input_differences(base: Workload, case: Workload) -> Iterator[str]:
    """Such as 'x is float32[8] and float32[64]'."""
    base_types, case_types = (
        {name: f"{info.dtype}{shape_text(info.shape)}" for name, info in side.inputs.items()} for side in (base, case)
    )
    for name in base_types | case_types:
        if base_types.get(name) != case_types.get(name):
            yield f"{name} is {base_types.get(name, 'absent')} and {case_types.get(name, 'absent')}"


def _have_like_shapes(base: Workload, case: Workload) -> bool:
    """An input that only one side has is no other work, and nor is one that was only renamed."""
    shared = base.inputs.keys() & case.inputs.keys()
    if any(base.inputs[name].shape != case.inputs[name].shape for name in shared):
        return False
    base_rest, case_rest = (
        sorted(info.shape for name, info in side.inputs.items() if name not in shared) for side in (base, case)
    )
    return not base_rest or not case_rest or base_rest == case_rest


def different_work(base: Case, case: Case) -> str | None:
    """How the inputs of two Cases differ, if that makes their work differ and the user did not vary them."""
    if varied_inputs(base.settings) != varied_inputs(case.settings):
        return None
    if not _have_like_shapes(base.workload, case.workload):
        return "; ".join(list(_input_differences(base.workload, case.workload))[:_INPUTS_LISTED])
    both_generated = not any([*base.workload.set_names, *case.workload.set_names])
    if case.has_data_of(base) or (both_generated and base.input_options.values == case.input_options.values):
        return None
    return "the values differ"


def _set_to_blame(by_set: SetPairs, workload: Workload) -> SetToBlame | None:
    base_s = by_set.base_s
    case_s = by_set.case_s
    added_s = case_s - base_s
    if len(added_s) < 2 or added_s.sum() <= 0:
        return None
    worst = int(added_s.argmax())
    share = float(added_s[worst] / added_s.clip(0).sum())
    others_ratio = (case_s.sum() - case_s[worst]) / (base_s.sum() - base_s[worst])
    if share < _LEAST_BLAME_SHARE or case_s[worst] / base_s[worst] < _BLAME_FACTOR * max(1, others_ratio):
        return None
    name = workload.set_name(int(by_set.data_sets[worst]))
    return SetToBlame(name=name, base_s=float(base_s[worst]), case_s=float(case_s[worst]), share=share)


def _for_each_item(ratio: Estimate | None, base: Case, case: Case) -> Estimate | None:
    """A tuning for throughput may change the batch, and then it is the items that count."""
    if ratio is None or not base.workload.batch or not case.workload.batch:
        return ratio
    factor = base.workload.batch / case.workload.batch
    low, high = (None if bound is None else factor * bound for bound in (ratio.low, ratio.high))
    return Estimate(value=factor * ratio.value, low=low, high=high)


def _ratio_of(metric: Metric, source: PairedRatios | UnpairedRatios, goal: str) -> Estimate | None:
    if metric.is_once_a_round:
        return source.once_a_round(attrgetter(metric.source[0]))
    # Each figure of the timed runs is paired in a way of its own.
    main_ratio = source.time_per_finished_run if goal == "throughput" else source.latency
    return {"median": main_ratio, "mean": source.mean, "p90": source.p90}[metric.name]()


def _metric_verdict(metric: Metric, ratio: Estimate | None) -> Verdict:
    """'faster' stands for better, whichever direction that is."""
    verdict = ratios.verdict(ratio)
    return verdict if metric.better == "lower" else _OPPOSITE_VERDICTS.get(verdict, verdict)


def _add_ratios(found: Comparison, plan: Plan, base: list[Replicate], case: list[Replicate]) -> None:
    same_data = plan.cases[found.case].has_data_of(plan.cases[found.base])
    confidence = ratios.confidence_for(len(plan.study.pairs))
    found.confidence = confidence
    ratios_class = PairedRatios if found.paired else UnpairedRatios
    source = ratios_class(base, case, same_data, confidence)
    for metric in METRICS.values():
        if metric.ratio_field is None:
            continue
        if metric.part:
            sides = rounds_of_part(base, metric.part), rounds_of_part(case, metric.part)
            if not all(sides):
                continue
            ratio = ratios_class(*sides, same_data, confidence).latency()
        else:
            ratio = _ratio_of(metric, source, plan.study.goal)
            if metric.ratio_field == "ratio" and plan.study.goal == "throughput":
                ratio = _for_each_item(ratio, plan.cases[found.base], plan.cases[found.case])
        if metric.ratio_field == "metrics":
            found.metrics[metric.name] = MetricRatio(ratio=ratio, verdict=_metric_verdict(metric, ratio))
        else:
            setattr(found, metric.ratio_field, ratio)
    found.verdict = ratios.verdict(found.ratio)
    if by_set := source.by_set():
        found.sets_compared = len(by_set.data_sets)
        if found.verdict == "slower":
            found.set_to_blame = _set_to_blame(by_set, plan.cases[found.base].workload)


def _gate_parts(found: Comparison, limit: float) -> None:
    """Both the first token and the later ones must be within the limit."""
    outcomes = {
        metric.label: ratios.gate(metric.ratio_in(found), limit)
        for metric in PART_RATIOS
        if metric.name in found.metrics
    }
    found.gate = "pass"
    for label, outcome in outcomes.items():
        if outcome == "fail" or (outcome == "undecided" and found.gate == "pass"):
            found.gate = outcome
            found.gate_reason = (
                f"the {label} is {'shown to be beyond it' if outcome == 'fail' else 'not shown to be within it'}"
            )


def _decide_gate(found: Comparison, limit: float) -> None:
    """The main ratio can pass or fail the gate. Everything else can only keep it from passing."""
    found.gate = ratios.gate(found.ratio, limit)
    mean = METRICS["mean"].ratio_in(found)
    if any(metric.name in found.metrics for metric in PART_RATIOS):
        _gate_parts(found, limit)
    if found.different_work:
        found.gate = "undecided"
        found.gate_reason = "the two sides did different work"
    elif found.gate != "fail" and ratios.gate(mean, limit) == "fail":
        found.gate = "fail"
        found.gate_reason = "the mean is shown to be beyond it"
    elif found.gate == "pass" and mean and mean.value > 1 + limit and ratios.verdict(mean) == "slower":
        found.gate = "undecided"
        found.gate_reason = "the mean is slower, and seems to be beyond it"


def _is_apart(tail: Estimate | None, main: Estimate) -> bool:
    if tail is None or tail.low is None or tail.high is None or main.low is None or main.high is None:
        return False
    return tail.low > max(_TAIL_GAP * main.value, main.high) or tail.high < min(main.value / _TAIL_GAP, main.low)


def _tail_differs(found: Comparison, main: Estimate) -> str | None:
    latency_ratios = {name: entry.ratio for name, entry in found.metrics.items() if METRICS[name].is_latency}
    apart = {name: ratio for name, ratio in latency_ratios.items() if ratio and _is_apart(ratio, main)}
    if not apart:
        return None
    figures = " and ".join(f"{ratio.value:.2f} for the {name}" for name, ratio in apart.items())
    worse = any(ratio.value > main.value for ratio in apart.values())
    return (
        f"The ratio is {main.value:.2f}, but {figures}: its slowest runs compare {'worse' if worse else 'better'} "
        "than its typical ones. Decide by the figure that your service is held to."
    )


def _margin_to_settle(found: Comparison, ratio: Estimate, limit: float | None) -> float | None:
    """The half-width at which the answer would be clear, assuming today's estimate. None if time will not help."""
    if not found.paired or found.different_work:
        return None
    if limit:
        return abs(ratio.value - 1 - limit) if ratios.gate(ratio, limit) == found.gate == "undecided" else None
    distance = abs(math.log(ratio.value))
    return max(distance, ratios.SAME_WITHIN - distance) if ratios.verdict(ratio) == "unclear" else None


def _imprecise(found: Comparison, subject: str, ratio: Estimate, plan: Plan, rounds: list[Replicate]) -> str | None:
    """Also sets `seconds_to_settle`."""
    wanted = _margin_to_settle(found, ratio, plan.limit_of(found.case))
    if wanted is None:
        return None
    wanted = _SETTLING_SHARE * max(wanted, _FINEST_MARGIN)
    found.seconds_to_settle = seconds_to_reach(wanted, ratio.half_width, rounds, plan.stopping)
    advice = time_advice(found.seconds_to_settle, ratio.half_width, rounds, plan.stopping)
    return f"{subject} {precision_text(ratio.half_width, len(rounds))}, which does not settle it. {advice}"


def _unpaired(base: Replicate, case: Replicate) -> str:
    changes = changed_conditions(base.conditions, case.conditions)
    likeness = f"They also differ in {', '.join(changes)}." if changes else "The machine and runtime look the same."
    return (
        "These were measured at different times, and a machine's speed changes by more than the interval shows. "
        f"{likeness} To be sure, compare the models in one command."
    )


def _notes(found: Comparison, base: Case, case: Case, first_round: Replicate) -> Iterator[str]:
    labels = f"{base.label} and {case.label}"
    if found.different_work:
        yield (
            f"{labels} did different work, so their ratio says little about the models: {found.different_work}. "
            "Give both the same inputs, with --inputs, --dim or --shape."
        )
    elif differences := list(_input_differences(base.workload, case.workload)):
        yield f"The inputs of {labels} differ: {'; '.join(differences[:_INPUTS_LISTED])}."
    if first_round.alone:
        yield "The cases do not fit in memory together, so whole processes took turns."


def _add_findings(
    summary: Summary, found: Comparison, plan: Plan, base: list[Replicate], case: list[Replicate]
) -> None:
    assert found.ratio
    part_ratios = {f"The {metric.label}'s ratio": metric.ratio_in(found) for metric in PART_RATIOS}
    deciding = {subject: ratio for subject, ratio in part_ratios.items() if ratio} or {"The ratio": found.ratio}
    imprecise = next(filter(None, (_imprecise(found, *entry, plan, case) for entry in deciding.items())), None)
    if not found.paired:
        summary.findings.append(Finding(code="unpaired", message=_unpaired(base[0], case[0])))
    # A tuning answers with a choice and a profile with its shares. Neither needs a settled ratio.
    is_ratio_the_answer = plan.cases[found.case].role == "measured" and plan.index_of("profiled") is None
    if imprecise and is_ratio_the_answer:
        summary.findings.append(Finding(code="imprecise", message=imprecise, case=found.case))
    planned = plan.cases[found.case]
    if plan.study.goal == "latency" and (message := _tail_differs(found, found.ratio)):
        subject = found.case if planned.helps is None else planned.helps  # The Summary has no helpers.
        summary.findings.append(Finding(code="tail-differs", message=message, case=subject))


def _compare(summary: Summary, found: Comparison, plan: Plan, base: list[Replicate], case: list[Replicate]) -> None:
    """Fills in a comparison of two Cases that did not fail."""
    _add_ratios(found, plan, base, case)
    if found.ratio is None:
        return
    base_case = plan.cases[found.base]
    other_case = plan.cases[found.case]
    found.different_work = different_work(base_case, other_case)
    summary.notes += _notes(found, base_case, other_case, case[0])
    if found.paired:
        add_output_errors(summary, found, plan, inspected(base), inspected(case))
    else:
        found.unchecked = "The two were not measured together."
    if limit := plan.limit_of(found.case):
        _decide_gate(found, limit)
    _add_findings(summary, found, plan, base, case)


def add_comparisons(measurement: Measurement, summary: Summary) -> None:
    plan = measurement.plan
    by_case = measurement.by_case()
    partnered = {index for pair in plan.study.pairs for index in pair}
    lonely = [case.label for index, case in enumerate(plan.cases) if case.is_main and index not in partnered]
    if partnered and lonely and plan.study.kind != "check":
        summary.notes.append(f"These cases have no partner, and are not compared: {'; '.join(lonely)}.")
    for base, case in plan.study.pairs:
        found = Comparison(
            base=base,
            case=case,
            ratio=None,
            verdict="unclear",
            paired=any(base in group and case in group for group in plan.groups),
            gate="undecided" if plan.limit_of(case) else None,
        )
        summary.comparisons.append(found)
        if summary.cases[base].status == summary.cases[case].status == "ok":
            _compare(summary, found, plan, timed_rounds(by_case[base]), timed_rounds(by_case[case]))
