"""Nodes that take much of the time, and use little of what the processor can do."""

import math
import re
from collections import defaultdict

from ortperf.analysis.diagnoses.evidence import Evidence, Rule
from ortperf.analysis.diagnoses.wording import cure, stake
from ortperf.schema.case_summary import CaseSummary, NodeShare
from ortperf.schema.findings import FindingCode
from ortperf.units import figure, percent, plural

SLOW_SHARE = 0.25

_FAR_BELOW = 0.15  # Of the ceiling, for a node whose arithmetic is counted.
_FAR_BELOW_MEMORY = 0.02  # For any other node. A sine or an exponential is well above this.
_SLOW_EINSUM = 0.25
_SHORTEST_WELL_TIMED_S = 100e-6
_SHORTEST_WORTH_SHARING_S = 500e-6
# These do much work for each element, which a trace does not show, or have a finding of their own.
_UNCOUNTED = re.compile(
    r"Attention|LSTM|GRU|RNN|Tree|SVM|Classifier|Regressor|MoE|Search|Loop|Scan|If|Einsum|ZipMap|ConvInteger"
    r"|String|Vectorizer|Tokenizer|NonMaxSuppression|TopK|Memcpy|DequantizeLinear"
)


def _alike_groups(case: CaseSummary, least_s: float) -> list[tuple[float, list[NodeShare]]]:
    """Layers that repeat count together. Only the groups with much of the time, each with its share."""
    groups = defaultdict(list)
    for node in case.slowest_nodes:
        if node.provider == "cpu" and node.seconds_per_run >= least_s:
            groups[repr((node.op_type, node.inputs, node.outputs))].append(node)
    shares = [(sum(node.share for node in nodes), nodes) for nodes in groups.values()]
    return sorted((group for group in shares if group[0] >= SLOW_SHARE), key=lambda group: -group[0])


def _named(nodes: list[NodeShare]) -> str:
    others = f", like {plural(len(nodes) - 1, 'other node')}," if len(nodes) > 1 else ""
    return f"{nodes[0].op_type} '{nodes[0].name}'{others}"


def _einsum_flop_per_s(node: NodeShare, equation: str) -> float | None:
    operands = equation.replace(" ", "").partition("->")[0].split(",")
    if len(operands) != 2 or list(map(len, operands)) != list(map(len, node.inputs)):
        return None
    sizes = dict(zip("".join(operands), [*node.inputs[0], *node.inputs[1]], strict=True))
    return 2 * math.prod(sizes.values()) / node.seconds_per_run


def slow_einsum(seen: Evidence) -> str | None:
    ceiling = seen.summary.reference_flop_per_s
    for share, nodes in _alike_groups(seen.summary, _SHORTEST_WELL_TIMED_S):
        equation = seen.traits.einsums.get(nodes[0].name, "")
        speed = _einsum_flop_per_s(nodes[0], equation)
        if ceiling and speed and speed < _SLOW_EINSUM * ceiling:
            return (
                f"{_named(nodes)} computes {equation} at {figure(speed / 1e9)} GFLOP/s, where a MatMul reaches "
                f"{figure(ceiling / 1e9)}."
                + stake("That takes", share)
                + cure("Write it as Transposes and a MatMul", "einsum-as-matmul")
            )
    return None


def _kernel_cure(seen: Evidence, node: NodeShare) -> str:
    if node.op_type == "STFT":
        return cure("A strided convolution with the Fourier basis is faster", "stft-as-conv")
    if node.op_type == "MatMulNBits" and seen.traits.float_zero_layers:
        return cure("Its zero points are floats, for which there is no fast kernel. Pack them", "pack-zero-points")
    if "Conv" in node.op_type and node.inputs and len(node.inputs[0]) == 3:
        return cure("Two-dimensional convolutions of height 1 have faster kernels", "conv-2d")
    return " Try other attributes or another operator for it, or another runtime."


def slow_kernel(seen: Evidence) -> str | None:
    case = seen.summary
    if not case.reference_flop_per_s or not case.reference_bytes_per_s:
        return None
    for share, nodes in _alike_groups(case, _SHORTEST_WELL_TIMED_S):
        node = nodes[-1]  # The fastest of them.
        if _UNCOUNTED.search(node.op_type) or not node.bytes_per_s:
            continue
        of_arithmetic = (node.flop_per_s or 0) / case.reference_flop_per_s
        of_memory = node.bytes_per_s / case.reference_bytes_per_s
        if max(of_arithmetic, of_memory) < (_FAR_BELOW if node.flop_per_s else _FAR_BELOW_MEMORY):
            arithmetic = f"{percent(of_arithmetic)} of this machine's arithmetic and " if node.flop_per_s else ""
            return (
                f"{_named(nodes)} reaches only {arithmetic}{percent(of_memory)} of the speed of memory."
                + stake("That takes", share)
                + _kernel_cure(seen, node)
            )
    return None


def one_thread_node(seen: Evidence) -> str | None:
    for share, nodes in _alike_groups(seen.summary, _SHORTEST_WORTH_SHARING_S):
        if all(node.is_serial for node in nodes) and nodes[0].op_type not in ("Loop", "Scan", "If"):
            return (
                f"{_named(nodes)} runs on one of the {seen.summary.threads} threads."
                + stake("That takes", share)
                + " More threads gain little. For throughput, use --threads 1 and several --callers."
            )
    return None


RULES: dict[FindingCode, Rule] = {
    "slow-einsum": slow_einsum,
    "slow-kernel": slow_kernel,
    "one-thread-node": one_thread_node,
}
