"""Where a profiled Case's time went, and what the profile's helper Cases show."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from ortperf.analysis.ratios import PairedRatios
from ortperf.analysis.samples import run_count
from ortperf.schema.measurement import Measurement, NodeTime, Replicate
from ortperf.schema.summary import CaseSummary, Finding, ModuleShare, NodeShare, OperatorShare, Summary
from ortperf.units import duration, percent

REFERENCE_SIDE = 1024
_SLOWEST_NODES = 50
_FEW_MODULES = 8
_OVERHEAD, _DENORMALS, _COPIES = 0.15, 0.9, 0.03


def _totals(rounds: Sequence[Replicate]) -> list[NodeTime]:
    nodes: dict[tuple[str, str], NodeTime] = {}
    for node in (node for each in rounds for node in each.nodes):
        total = nodes.setdefault((node.name, node.op_type), replace(node, total_ns=0, calls=0, operations=0))
        total.total_ns, total.calls, total.operations = (
            total.total_ns + node.total_ns,
            total.calls + node.calls,
            total.operations + node.operations,
        )
    return sorted(nodes.values(), key=lambda node: -node.total_ns)


def _module(name: str, depth: int, merge_repeats: bool) -> str:
    """The start of a name such as /encoder/layer.0/attention/self/MatMul."""
    parts = [part for part in name.split("/") if part][:-1][:depth]
    path = "/" + "/".join(parts) if parts else "(no module)"
    return re.sub(r"(?<=[./_])\d+(?=[/.]|$)", "*", path) if merge_repeats else path


def _module_times(nodes: list[NodeTime], depth: int, merge_repeats: bool) -> Counter[str]:
    times = Counter[str]()
    for node in nodes:
        times[_module(node.name, depth, merge_repeats)] += node.total_ns
    return times


def _grouping(nodes: list[NodeTime]) -> tuple[int, bool]:
    """Three levels, or as many more as it takes to split the time; numbered layers merge if there are many."""
    merge, total = len(_module_times(nodes, 3, False)) > _FEW_MODULES, sum(node.total_ns for node in nodes)
    return next(
        (depth for depth in (3, 4, 5) if max(_module_times(nodes, depth, merge).values(), default=0) < 0.8 * total), 3
    ), merge


def _fill(case: CaseSummary, nodes: list[NodeTime], runs: int, grouping: tuple[int, bool]) -> None:
    total_ns = sum(node.total_ns for node in nodes)

    def share(part_ns: int, count: int) -> float:
        return part_ns / total_ns if total_ns else 1 / count

    def speed(members: list[NodeTime]) -> float | None:
        counted_ns = sum(node.total_ns for node in members if node.operations)
        return sum(node.operations for node in members) / counted_ns * 1e9 if counted_ns else None

    by_type: dict[str, list[NodeTime]] = {}
    for node in nodes:
        by_type.setdefault(node.op_type, []).append(node)
    for op_type, members in by_type.items():
        time_ns = sum(node.total_ns for node in members)
        case.operators.append(
            OperatorShare(
                op_type=op_type,
                share=share(time_ns, len(by_type)),
                seconds_per_run=time_ns / runs / 1e9,
                nodes=len(members),
                flop_per_s=speed(members),
            )
        )
    case.operators.sort(key=lambda each: -each.share)
    modules = _module_times(nodes, *grouping).most_common()
    case.modules = [
        ModuleShare(name=name, share=share(time_ns, len(modules)), seconds_per_run=time_ns / runs / 1e9)
        for name, time_ns in modules
    ]
    case.slowest_nodes = [
        NodeShare(
            name=node.name,
            op_type=node.op_type,
            provider=node.provider,
            inputs=node.inputs,
            outputs=node.outputs,
            share=share(node.total_ns, len(nodes)),
            seconds_per_run=node.total_ns / runs / 1e9,
            flop_per_s=speed([node]),
        )
        for node in nodes[:_SLOWEST_NODES]
    ]


def _findings(case: CaseSummary, helpers: dict[str, list[Replicate]]) -> dict[str, str]:
    found = {}
    if case.profile_overhead and case.profile_overhead.value > 1 + _OVERHEAD:
        found["profile-overhead"] = (
            f"Profiling made a run {percent(case.profile_overhead.value - 1)} "
            f"slower, so small nodes look larger than they "
            "are. Read the shares as a guide, and take the latency from 'ortperf run'."
        )
    flushing = PairedRatios(helpers.get("unflushed", []), helpers.get("flushed", []), same_data=True).latency()
    if flushing and flushing.high and flushing.high < _DENORMALS:
        found["denormals"] = (
            f"Flushing denormals made a run {1 / flushing.value:.2f}x faster in a paired test, so values near 1e-38 or "
            "below are slowing it. Try --flush-denormals, or set such weights to zero."
        )
    copies = [each for each in case.operators if each.op_type.startswith("Memcpy")]
    if (lost := sum(each.share for each in copies)) > _COPIES:
        on_cpu = ", ".join(
            list(dict.fromkeys(node.op_type for node in case.slowest_nodes if node.provider == "cpu"))[:5]
        )
        found["cpu-fallback"] = (
            f"Copies between providers take {percent(lost)} of the time, "
            f"{duration(sum(each.seconds_per_run for each in copies))} "
            f"a run, which may include waiting for the device. On the CPU: "
            f"{on_cpu or 'small nodes'}. Try to replace those."
        )
    return found


def add_profiles(measurement: Measurement, summary: Summary) -> None:
    """The helper Cases come last in the Plan, and are left out of the Summary."""
    plan, by_case, grouping = measurement.plan, measurement.by_case(), None
    for index in (index for index, case in enumerate(plan.cases) if case.helps is None):
        places = {case.stage: at for at, case in enumerate(plan.cases) if case.helps == index}
        case, helpers = summary.cases[index], {stage: by_case[at] for stage, at in places.items()}
        if "profiled" in places and (error := summary.cases[places["profiled"]].error):
            case.status, case.error = "failed", case.error or error
        if not (rounds := [each for each in helpers.get("profiled", ()) if each.nodes]):
            continue
        nodes = _totals(rounds)
        grouping = grouping or _grouping(nodes)
        _fill(case, nodes, run_count(rounds), grouping)
        case.profile_overhead = PairedRatios(by_case[index], rounds, same_data=True).latency()
        if "reference" in places and (median := summary.cases[places["reference"]].latency_s.median):
            case.reference_flop_per_s = 2 * REFERENCE_SIDE**3 / median.value
        summary.findings += [
            Finding(code=code, message=text, case=index) for code, text in _findings(case, helpers).items()
        ]
    summary.cases = [each for each, case in zip(summary.cases, plan.cases, strict=True) if case.helps is None]
