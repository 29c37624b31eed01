"""Estimates and settings as short texts."""

from collections.abc import Callable

from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import CaseSummary, Estimate, Summary
from ortperf.units import margin, plural, shape_range_text, shape_text

Unit = Callable[[float], str]
_INPUTS_LISTED = 6
_COMMIT_DIGITS = 10


def value(estimate: Estimate | None, unit: Unit) -> str:
    return "-" if estimate is None else unit(estimate.value)


def interval(estimate: Estimate | None, unit: Unit) -> str:
    if estimate is None or estimate.low is None or estimate.high is None:
        return ""
    if estimate.high > 1000 * estimate.low > 0:
        return "too wide to use"
    return f"{unit(estimate.low)} to {unit(estimate.high)}"


def with_error(estimate: Estimate | None, unit: Unit) -> str:
    width = estimate.half_width if estimate else None
    return value(estimate, unit) + ("" if width is None else f" {margin(width)}")


def _input_shape(case: CaseSummary, name: str) -> str:
    if name in case.shape_ranges:
        return shape_range_text(case.shape_ranges[name].smallest, case.shape_ranges[name].largest)
    return shape_text(case.inputs[name].shape)


def inputs(case: CaseSummary) -> str:
    texts = [f"{name} {info.dtype}{_input_shape(case, name)}" for name, info in case.inputs.items()]
    more = f"; and {len(texts) - _INPUTS_LISTED} more" if len(texts) > _INPUTS_LISTED else ""
    return "; ".join(texts[:_INPUTS_LISTED]) + more or "none"


def _data_sets(case: CaseSummary) -> str:
    """Empty for a single data set."""
    sets = case.data_sets
    if sets.count == 1:
        return ""
    if sets.timed is None:
        return f"{sets.count:,} sets"
    return (
        f"all {sets.count:,} sets timed" if sets.timed == sets.count else f"{sets.timed:,} of {sets.count:,} sets timed"
    )


def dateline(summary: Summary) -> str:
    """When the study began, and at which commit."""
    date = (summary.date or "")[: len("2000-01-01T00:00")].replace("T", " ")
    commit = f", at commit {summary.commit[:_COMMIT_DIGITS]}" if summary.commit else ""
    return f"{date} UTC{commit}" if date else ""


def setting_facts(measurement: Measurement, summary: Summary) -> list[tuple[str, str]]:
    """What all the Cases have in common."""
    same_nodes = len({str(case.nodes_by_provider) for case in summary.cases}) == 1
    machines = [each.machine for each in measurement.replicates]
    found = {
        "Data": [_data_sets(case) for case in summary.cases if case.status == "ok"],
        "Inputs": [inputs(case) for case in summary.cases if case.status == "ok"],
        "Runtime": [
            f"ONNX Runtime {case.runtime_version}, {plural(case.threads, 'thread')}"
            + (f", {planned.traffic.callers} callers" if planned.traffic.callers > 1 else "")
            + "".join(
                f", {plural(count, 'node')} on {name}" for name, count in case.nodes_by_provider.items() if same_nodes
            )
            for planned, case in zip(measurement.plan.cases, summary.cases, strict=False)
            if case.runtime_version and case.threads
        ],
        "Machine": [f"{each.cpu}, {plural(each.usable_cpus, 'usable CPU')}, {each.system}" for each in machines],
    }
    return [(name, texts[0]) for name, texts in found.items() if len(set(texts)) == 1 and texts[0]]
