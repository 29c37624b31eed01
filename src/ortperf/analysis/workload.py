"""Findings about whether the work that was timed is the model's real work."""

from collections.abc import Callable

from ortperf.analysis.trust import Evidence

_ADVICE = "See 'ortperf inputs', and give real data with --inputs or --value."


def degenerate_input(seen: Evidence) -> str | None:
    doubts, outputs = list(seen.case.workload.doubts), seen.rounds[0].outputs
    if outputs and not outputs[0].elements:
        doubts.append(
            f"The output '{outputs[0].name}' is empty, so the model may have skipped its real work. {_ADVICE}"
        )
    elif sum(each.elements for each in outputs) >= 16 and not any(each.non_zero for each in outputs):
        doubts.append(f"Every output is all zeros, so the model may have skipped its real work. {_ADVICE}")
    return " ".join(doubts) or None


def non_finite_output(seen: Evidence) -> str | None:
    for output in seen.rounds[0].outputs:
        if output.non_finite:
            return (
                f"The output '{output.name}' has {output.non_finite:,} NaN or infinite values of {output.elements:,}, "
                f"so the inputs may not be valid. {_ADVICE}"
            )
    return None


def cpu_fallback(seen: Evidence) -> str | None:
    counts, provider = seen.rounds[0].nodes_by_provider, seen.case.session.provider
    on_cpu, total = counts.get("cpu", 0), sum(counts.values())
    if not on_cpu or (provider == "cpu" and on_cpu == total):
        return None
    if on_cpu == total:
        return f"The provider '{provider}' took none of the {total} nodes, so this is a CPU timing. Check its options."
    return f"{on_cpu} of {total} nodes ran on the CPU, not the provider. 'ortperf profile' shows which, and their cost."


CHECKS: dict[str, Callable[[Evidence], str | None]] = {
    "degenerate-input": degenerate_input,
    "non-finite-output": non_finite_output,
    "cpu-fallback": cpu_fallback,
}
