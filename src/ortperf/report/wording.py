"""Estimates and settings as short texts."""

from collections.abc import Callable

from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import CaseSummary, Estimate, Summary
from ortperf.schema.units import margin, plural, shape_text

Unit = Callable[[float], str]
_INPUTS_LISTED = 6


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


def inputs(case: CaseSummary) -> str:
    texts = [f"{name} {info.dtype}{shape_text(info.shape)}" for name, info in case.inputs.items()]
    more = f"; and {len(texts) - _INPUTS_LISTED} more" if len(texts) > _INPUTS_LISTED else ""
    return "; ".join(texts[:_INPUTS_LISTED]) + more or "none"


def setting_facts(measurement: Measurement, summary: Summary) -> list[tuple[str, str]]:
    """What all the Cases have in common."""
    same_nodes = len({str(case.nodes_by_provider) for case in summary.cases}) == 1
    machines = [each.machine for each in measurement.replicates]
    found = {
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
