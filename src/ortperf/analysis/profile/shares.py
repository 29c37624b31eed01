"""Where a profiled Case's time went, and what the profile's helper Cases show."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ortperf.analysis.profile.device_times import device_times, is_launched
from ortperf.analysis.rounds import all_blocks, run_count
from ortperf.analysis.timing.ratios import PairedRatios
from ortperf.schema.case_summary import CaseSummary, ModuleShare, NodeShare, OperatorShare, PeakNode
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import NodeTime, Replicate
from ortperf.schema.plan import Plan, Role

REFERENCE_SIDE = 1024  # Of the square matrices in the reference MatMul.
BANDWIDTH_SHAPE = (4096, 8192)  # Of the weights that one row is multiplied by. At 134 MB, few caches hold them.

_SLOWEST_NODES = 50
_MOST_EVENTS_SHARE = 0.9
_PEAK_NODES = 10
_NOTABLE_RISE_BYTES = 1_000_000
_MODULE_DEPTHS = (3, 4, 5)  # How many parts of a node's name may make up its module, in the order of preference.
_LARGEST_MODULE_SHARE = 0.8  # A module with more of the time says too little, so a greater depth is tried.
_MOST_UNMERGED_MODULES = 8  # With more, numbered layers are merged.
_LAYER_NUMBER = re.compile(r"(?<=[./_])\d+(?=[/.]|$)")
# What the runtime puts before and after the name of a node that it has fused.
_RUNTIME_ADDITIONS = re.compile(r"^(fused )+|/\w*Fusion(/.*)?$")
_FLOAT_PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "FusedGemm")
_SHORTEST_WELL_TIMED_S = 100e-6  # The profiler's clock counts microseconds.


class _Grouping(NamedTuple):
    """How the names of nodes are cut down to modules."""

    depth: int
    merges_layers: bool

    def module_of(self, node_name: str) -> str:
        """The start of a name such as /encoder/layer.0/attention/self/MatMul."""
        own_name = _RUNTIME_ADDITIONS.sub("", node_name)
        parts = [part for part in own_name.split("/") if part]
        parents = parts[:-1]
        if not parents:
            return "(no module)"
        path = "/" + "/".join(parents[: self.depth])
        return _LAYER_NUMBER.sub("*", path) if self.merges_layers else path

    def module_times_ns(self, nodes: Sequence[NodeTime]) -> Counter[str]:
        times_ns: Counter[str] = Counter()
        for node in nodes:
            times_ns[self.module_of(node.name)] += node.total_ns
        return times_ns


def _total_ns(nodes: Sequence[NodeTime]) -> int:
    return sum(node.total_ns for node in nodes)


def _choose_grouping(nodes: Sequence[NodeTime]) -> _Grouping:
    """The least depth that splits the time up. Many numbered layers merge, unless only their numbers split it."""
    usual_depth = _MODULE_DEPTHS[0]
    unmerged = _Grouping(usual_depth, merges_layers=False)
    merges_layers = len(unmerged.module_times_ns(nodes)) > _MOST_UNMERGED_MODULES
    by_depth = [_Grouping(depth, merges_layers) for depth in _MODULE_DEPTHS]
    for grouping in [*by_depth, unmerged]:
        if max(grouping.module_times_ns(nodes).values()) < _LARGEST_MODULE_SHARE * _total_ns(nodes):
            return grouping
    return _Grouping(usual_depth, merges_layers)


def _node_totals(rounds: Sequence[Replicate]) -> list[NodeTime]:
    """Each node's totals over all the rounds, the slowest node first."""
    totals: dict[tuple[str, str], NodeTime] = {}
    for replicate in rounds:
        for node in replicate.nodes:
            nothing = replace(node, total_ns=0, calls=0, operations=0, moved_bytes=0, tensor_bytes=0)
            total = totals.setdefault((node.name, node.op_type), nothing)
            total.total_ns += node.total_ns
            total.calls += node.calls
            total.operations += node.operations
            total.moved_bytes += node.moved_bytes
            total.tensor_bytes += node.tensor_bytes
            total.is_serial &= node.is_serial
    return sorted(totals.values(), key=lambda node: -node.total_ns)


def _without_loop_overhead(nodes: list[NodeTime], overhead: Estimate | None, rounds: list[Replicate]) -> list[NodeTime]:
    """The profiler's cost goes with its events. Where nearly all are in loops, those get what the others leave."""
    looped = [node for node in nodes if node.is_in_loop]
    has_most_events = sum(node.calls for node in looped) > _MOST_EVENTS_SHARE * sum(node.calls for node in nodes)
    if not overhead or overhead.value <= 1 or not has_most_events or not (looped_ns := _total_ns(looped)):
        return nodes
    unprofiled_ns = sum(block.total_ns for block in all_blocks(rounds)) / overhead.value
    factor = min(1, max(0, unprofiled_ns - (_total_ns(nodes) - looped_ns)) / looped_ns)
    scaled = [replace(node, total_ns=round(factor * node.total_ns)) if node.is_in_loop else node for node in nodes]
    return sorted(scaled, key=lambda node: -node.total_ns)


def _share(part_ns: int, total_ns: int, parts: int) -> float:
    """The parts share equally if all were too quick for the profiler's clock."""
    return part_ns / total_ns if total_ns else 1 / parts


def _flop_per_s(nodes: Sequence[NodeTime]) -> float | None:
    """Of those nodes whose operations were counted."""
    counted = [node for node in nodes if node.operations]
    counted_ns = _total_ns(counted)
    return sum(node.operations for node in counted) / counted_ns * 1e9 if counted_ns else None


def _operator_shares(nodes: Sequence[NodeTime], runs: int) -> list[OperatorShare]:
    total_ns = _total_ns(nodes)
    by_type = defaultdict(list)
    for node in nodes:
        by_type[node.op_type].append(node)
    operators = [
        OperatorShare(
            op_type=op_type,
            share=_share(_total_ns(members), total_ns, len(by_type)),
            seconds_per_run=_total_ns(members) / runs / 1e9,
            nodes=len(members),
            flop_per_s=_flop_per_s(members),
        )
        for op_type, members in by_type.items()
    ]
    return sorted(operators, key=lambda operator: -operator.share)


def _module_shares(nodes: Sequence[NodeTime], runs: int, grouping: _Grouping) -> list[ModuleShare]:
    total_ns = _total_ns(nodes)
    times_ns = grouping.module_times_ns(nodes)
    return [
        ModuleShare(name=name, share=_share(time_ns, total_ns, len(times_ns)), seconds_per_run=time_ns / runs / 1e9)
        for name, time_ns in times_ns.most_common()
    ]


def _slowest_nodes(nodes: Sequence[NodeTime], runs: int) -> list[NodeShare]:
    total_ns = _total_ns(nodes)
    return [
        NodeShare(
            name=node.name,
            op_type=node.op_type,
            provider=node.provider,
            inputs=node.inputs,
            outputs=node.outputs,
            share=_share(node.total_ns, total_ns, len(nodes)),
            seconds_per_run=node.total_ns / runs / 1e9,
            flop_per_s=_flop_per_s([node]),
            bytes_per_s=max(node.moved_bytes, node.tensor_bytes) / node.total_ns * 1e9 if node.total_ns else None,
            is_serial=node.is_serial,
        )
        for node in nodes[:_SLOWEST_NODES]
    ]


def _peak_nodes(nodes: Sequence[NodeTime]) -> list[PeakNode]:
    rising = sorted(nodes, key=lambda node: -node.peak_rise_bytes)[:_PEAK_NODES]
    return [
        PeakNode(name=node.name, op_type=node.op_type, added_bytes=node.peak_rise_bytes)
        for node in rising
        if node.peak_rise_bytes >= _NOTABLE_RISE_BYTES
    ]


def _add_limits(case: CaseSummary, nodes: Sequence[NodeTime]) -> None:
    """A product is limited by whichever takes longer at its ceiling: its arithmetic, or moving its bytes."""
    if not case.reference_flop_per_s or not case.reference_bytes_per_s:
        return
    for shown, node in zip(case.slowest_nodes, nodes, strict=False):
        if node.moved_bytes and node.total_ns:
            arithmetic_s = node.operations / case.reference_flop_per_s
            memory_s = node.moved_bytes / case.reference_bytes_per_s
            shown.limited_by = "arithmetic" if arithmetic_s >= memory_s else "memory"
            shown.ceiling_share = max(arithmetic_s, memory_s) / (node.total_ns / 1e9)


def _float_product_speeds(case: CaseSummary) -> list[float]:
    """These use the reference's own kernel. If they beat it, the machine was slow while the reference was timed."""
    return [
        node.flop_per_s
        for node in case.slowest_nodes
        if node.flop_per_s
        and node.op_type in _FLOAT_PRODUCTS
        and node.provider == "cpu"
        and node.seconds_per_run >= _SHORTEST_WELL_TIMED_S
    ]


def _add_helper_results(case: CaseSummary, helpers: dict[Role, CaseSummary]) -> None:
    """A Case fails if its profiled twin does."""
    if helpers["profiled"].error:
        case.status = "failed"
        case.error = case.error or helpers["profiled"].error
    # A ceiling is the best that the machine can do, so it comes from the fastest run.
    reference_s = helpers["reference"].latency_s.min if "reference" in helpers else None
    if reference_s and case.operators:
        case.reference_flop_per_s = max([2 * REFERENCE_SIDE**3 / reference_s.value, *_float_product_speeds(case)])
    reading_s = helpers["bandwidth"].latency_s.min if "bandwidth" in helpers else None
    if reading_s and case.operators:
        case.reference_bytes_per_s = 4 * math.prod(BANDWIDTH_SHAPE) / reading_s.value


def with_profiles(plan: Plan, replicates: list[list[Replicate]], cases: list[CaseSummary]) -> list[CaseSummary]:
    """The Cases, each main one with what its helpers found."""
    found = list(cases)
    grouping = None  # All Cases use that of the first, so that their modules can be compared.
    for index in plan.main_cases():
        helpers = {helper.role: place for place, helper in enumerate(plan.cases) if helper.helps == index}
        if "profiled" not in helpers:
            continue
        case = found[index] = replace(cases[index])
        profiled_rounds = [replicate for replicate in replicates[helpers["profiled"]] if replicate.nodes]
        nodes = _node_totals(profiled_rounds)
        if any(map(is_launched, nodes)):
            tiny_rounds = replicates[helpers["tiny-nodes"]] if "tiny-nodes" in helpers else []
            nodes = device_times(nodes, profiled_rounds, tiny_rounds, case) or []
        elif nodes and plan.take_turns(index, helpers["profiled"]):
            case.profile_overhead = PairedRatios(replicates[index], profiled_rounds, same_data=True).latency()
            nodes = _without_loop_overhead(nodes, case.profile_overhead, profiled_rounds)
        if nodes:
            runs = run_count(profiled_rounds)
            grouping = grouping or _choose_grouping(nodes)
            case.operators = _operator_shares(nodes, runs)
            case.modules = _module_shares(nodes, runs, grouping)
            case.slowest_nodes = _slowest_nodes(nodes, runs)
            # An untimed setup raises the peak memory before the nodes that are profiled can.
            case.peak_nodes = [] if plan.cases[index].workload.has_untimed_setup else _peak_nodes(nodes)
        _add_helper_results(case, {role: cases[place] for role, place in helpers.items()})
        _add_limits(case, nodes)
    return found
