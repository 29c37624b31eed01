"""Node times on a device. The runtime's profiler times the launch of a kernel there, and not its work.

On CUDA the profiled process makes every launch wait for its kernel. Each node then also holds the cost of that wait,
which a model of tiny nodes shows, and which is taken off. On other devices no node times can be had.
"""

from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from ortperf.analysis.rounds import run_count
from ortperf.runtime.providers import device_memory_name
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.measurement import NodeTime, Replicate

# The node times must add up to the computing within these factors, or they are not believed.
_LEAST_COVERAGE = 0.7  # Before the waits are taken off.
_MOST_COVERAGE = 1.3  # After that.
_COPY_OPERATORS = ("MemcpyToHost", "MemcpyFromHost")


def is_launched(node: NodeTime) -> bool:
    """Whether it runs on a device that works on after the call has returned."""
    return bool(device_memory_name(node.provider))


def _wait_ns(rounds: Sequence[Replicate]) -> float | None:
    times_ns = [node.total_ns / node.calls for replicate in rounds for node in replicate.nodes if is_launched(node)]
    return median(times_ns) if times_ns else None


def device_times(
    nodes: Sequence[NodeTime], profiled: Sequence[Replicate], tiny_nodes: Sequence[Replicate], case: CaseSummary
) -> list[NodeTime] | None:
    """The slowest first. None if the profile holds only launch times."""
    wait_ns = _wait_ns(tiny_nodes)
    compute = (case.device.compute_s if case.device else None) or case.latency_s.median
    if wait_ns is None or compute is None:
        return None
    corrected = [
        replace(node, total_ns=max(0, round(node.total_ns - wait_ns * node.calls))) if is_launched(node) else node
        for node in nodes
    ]
    compute_ns = compute.value * 1e9 * run_count(profiled)
    if sum(node.total_ns for node in nodes) < _LEAST_COVERAGE * compute_ns:
        return None
    if sum(node.total_ns for node in corrected) > _MOST_COVERAGE * compute_ns:
        return None
    return sorted(corrected, key=lambda node: -node.total_ns)


def nodes_forcing_copies(last_first: Sequence[NodeTime]) -> list[NodeTime]:
    """The nodes on the CPU that run just after a copy from the device, or just before a copy back to it."""
    in_order = list(reversed(last_first))
    forcing = {}
    for place, copy in enumerate(in_order):
        if copy.op_type in _COPY_OPERATORS:
            neighbours = in_order[place + 1 :] if copy.op_type == _COPY_OPERATORS[0] else reversed(in_order[:place])
            if node := next((node for node in neighbours if node.provider == "cpu"), None):
                forcing[node.name, node.op_type] = node
    return list(forcing.values())
