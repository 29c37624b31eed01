"""Findings about whether the work that was timed is the model's real work."""

from ortperf.analysis.trust import Check, Evidence
from ortperf.schema.units import duration

_ADVICE = "See 'ortperf inputs', and give real data with --inputs or --value."
_ELEMENTS_TO_JUDGE_ZEROS = 16  # A few outputs may well be zero by chance.
_NEW_SHAPE_RATIO = 1.25
_NEW_SHAPE_COST_S = 50e-6  # A new shape always costs a few microseconds of planning, which nobody need act on.


def degenerate_input(seen: Evidence) -> str | None:
    doubts = list(seen.case.workload.doubts)
    outputs = seen.inspected.outputs
    has_enough = sum(output.elements for output in outputs) >= _ELEMENTS_TO_JUDGE_ZEROS
    if outputs and not outputs[0].elements:
        doubts.append(
            f"The output '{outputs[0].name}' is empty, so the model may have skipped its real work. {_ADVICE}"
        )
    elif has_enough and not any(output.non_zero for output in outputs):
        doubts.append(f"Every output is all zeros, so the model may have skipped its real work. {_ADVICE}")
    return " ".join(doubts) or None


def non_finite_output(seen: Evidence) -> str | None:
    for output in seen.inspected.outputs:
        if output.non_finite:
            return (
                f"The output '{output.name}' has {output.non_finite:,} NaN or infinite values of {output.elements:,}, "
                f"so the inputs may not be valid. {_ADVICE}"
            )
    return None


def cpu_fallback(seen: Evidence) -> str | None:
    counts = seen.inspected.nodes_by_provider
    provider = seen.case.session.provider
    on_cpu = counts.get("cpu", 0)
    total = sum(counts.values())
    if not on_cpu or (provider == "cpu" and on_cpu == total):
        return None
    if on_cpu == total:
        return f"The provider '{provider}' took none of the {total} nodes, so this is a CPU timing. Check its options."
    return f"{on_cpu} of {total} nodes ran on the CPU, not the provider. 'ortperf profile' shows which, and their cost."


def sets_not_covered(seen: Evidence) -> str | None:
    sets = seen.summary.data_sets
    sentences = []
    if sets.timed is not None and sets.timed < sets.count:
        sentences.append(
            f"{sets.timed:,} of {sets.count:,} data sets were timed, drawn evenly from all of them. "
            f"A slow set among the rest would be missed: --runs {sets.count} times every one."
        )
    is_check_wanted = seen.plan.requires_check(seen.inspected.case)
    checked = seen.summary.sets_checked
    if is_check_wanted and checked is not None and checked < sets.count and not seen.inspected.check_error:
        sentences.append(
            f"The outputs of {checked:,} of {sets.count:,} data sets were checked in the time allowed. "
            "With --runs or --duration, all are."
        )
    return " ".join(sentences) or None


def new_shape(seen: Evidence) -> str | None:
    ratio = seen.summary.new_shape_ratio
    median = seen.summary.latency_s.median
    if ratio is None or median is None or ratio.value < _NEW_SHAPE_RATIO or (ratio.low or 0) <= 1:
        return None
    cost_s = (ratio.value - 1) * median.value
    if cost_s < _NEW_SHAPE_COST_S:
        return None
    return (
        f"The first run of a shape takes {ratio.value:.1f} times as long as its later ones, about {duration(cost_s)} "
        "more. The latency here leaves those runs out. If your traffic keeps bringing new shapes, pad it to a few "
        "sizes, and run each of those once at start-up."
    )


CHECKS: dict[str, Check] = {
    "degenerate-input": degenerate_input,
    "non-finite-output": non_finite_output,
    "cpu-fallback": cpu_fallback,
    "sets-not-covered": sets_not_covered,
    "new-shape": new_shape,
}
