"""One Case against its base: the ratios, their verdicts, and the gate of --fail-above."""

import math
from typing import NamedTuple

from ortperf.analysis.identity import varied_inputs
from ortperf.analysis.outputs.agreement import add_errors_seen_apart, add_output_errors
from ortperf.analysis.rounds import finished_rounds, inspected, rounds_of_part, timed_rounds
from ortperf.analysis.timing import ratios
from ortperf.analysis.timing.pairs import SetPairs
from ortperf.analysis.timing.precision import seconds_to_reach
from ortperf.analysis.timing.ratios import PairedRatios, UnpairedRatios
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.comparison import Comparison, MetricRatio, SetToBlame, Verdict
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Replicate
from ortperf.schema.metrics import METRICS, PART_RATIOS, Metric
from ortperf.schema.plan import Case, Plan, Workload
from ortperf.units import shape_text

_LEAST_BLAME_SHARE = 0.25  # A set to blame has this share of the added time,
_BLAME_FACTOR = 1.25  # and its own ratio is this many times that of the other sets.
_FINEST_MARGIN = 0.002  # A ratio right at a threshold would take for ever to settle.
_SETTLING_SHARE = 0.7  # The interval must be narrower than the distance to the threshold, since the estimate moves too.
_INPUTS_LISTED = 4
_OPPOSITE_VERDICTS: dict[Verdict, Verdict] = {"faster": "slower", "slower": "faster"}


def input_differences(base: Workload, case: Workload) -> str:
    """Such as 'x is float32[8] and float32[64]'. Empty if there are none."""
    base_types, case_types = (
        {name: f"{info.dtype}{shape_text(info.shape)}" for name, info in side.inputs.items()} for side in (base, case)
    )
    differences = [
        f"{name} is {base_types.get(name, 'absent')} and {case_types.get(name, 'absent')}"
        for name in base_types | case_types
        if base_types.get(name) != case_types.get(name)
    ]
    return "; ".join(differences[:_INPUTS_LISTED])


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
        return input_differences(base.workload, case.workload)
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
    return ratio.times(base.workload.batch / case.workload.batch)


def _ratio_of(metric: Metric, source: PairedRatios | UnpairedRatios, goal: str) -> Estimate | None:
    if metric.is_once_a_round:
        return source.once_a_round(lambda replicate: replicate.reading(metric.source[0]))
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


def _margin_to_settle(found: Comparison, ratio: Estimate, limit: float | None) -> float | None:
    """The half-width at which the answer would be clear, assuming today's estimate. None if time will not help."""
    if not found.paired or found.different_work:
        return None
    if limit is not None:
        return abs(ratio.value - 1 - limit) if ratios.gate(ratio, limit) == found.gate == "undecided" else None
    distance = abs(math.log(ratio.value))
    return max(distance, ratios.SAME_WITHIN - distance) if ratios.verdict(ratio) == "unclear" else None


class Unsettled(NamedTuple):
    subject: str
    ratio: Estimate
    wanted_half_width: float


def unsettled_ratio(found: Comparison, limit: float | None) -> Unsettled | None:
    """The first deciding ratio that more time would settle. Generations are decided by their parts."""
    part_ratios = {f"The {metric.label}'s ratio": metric.ratio_in(found) for metric in PART_RATIOS}
    deciding = part_ratios if any(part_ratios.values()) else {"The ratio": found.ratio}
    for subject, ratio in deciding.items():
        if ratio and (margin := _margin_to_settle(found, ratio, limit)) is not None:
            return Unsettled(subject, ratio, _SETTLING_SHARE * max(margin, _FINEST_MARGIN))
    return None


def compare(
    plan: Plan, pair: tuple[int, int], replicates: list[list[Replicate]], cases: list[CaseSummary]
) -> Comparison:
    """It has no ratio if either Case failed, or was not timed."""
    limit = plan.limit_of(pair[1])
    found = Comparison(
        base=pair[0],
        case=pair[1],
        ratio=None,
        verdict="unclear",
        paired=plan.take_turns(*pair),
        gate=None if limit is None else "undecided",
    )
    base, case = (timed_rounds(replicates[index]) for index in pair)
    if any(cases[index].status != "ok" for index in pair):
        return found
    if base and case:
        _add_ratios(found, plan, base, case)
    found.different_work = different_work(plan.cases[found.base], plan.cases[found.case])
    checked = [inspected(finished_rounds(replicates[index])) for index in pair]
    if plan.share_outputs(*pair):
        add_output_errors(found, plan, *checked)
    else:
        add_errors_seen_apart(found, plan, *checked)
    if limit is not None and any(cases[index].is_emulated for index in pair):
        found.gate_reason = "that is under emulation"
        return found
    if limit is not None and found.ratio:
        _decide_gate(found, limit)
    if unsettled := unsettled_ratio(found, limit):
        reached = unsettled.ratio.half_width
        found.seconds_to_settle = seconds_to_reach(unsettled.wanted_half_width, reached, case, plan.stopping)
    return found
