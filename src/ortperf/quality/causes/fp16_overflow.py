"""A tensor that the case holds in float16 passes that type's largest value.

The CPU provider computes most float16 nodes in float32, so its outputs hide this. The base's own values show it.
"""

import math
from collections.abc import Iterator

import numpy as np

from ortperf.model.proto import all_tensors, pb
from ortperf.quality.causes.evidence import Diagnosis
from ortperf.quality.graphs.matching import match
from ortperf.quality.graphs.network import Network, described, integer_attribute
from ortperf.quality.graphs.probes import layouts, peaks
from ortperf.quality.graphs.subject import Subject

_LARGEST = float(np.finfo(np.float16).max)
_CURE = "Keep this node in float32, with those after it until the values are small again (node_block_list)."


def _is_cast_to_half(node: pb.NodeProto) -> bool:
    return node.op_type == "Cast" and integer_attribute(node, "to") == pb.TensorProto.FLOAT16


def _uses_half(network: Network) -> bool:
    is_stored = any(tensor.data_type == pb.TensorProto.FLOAT16 for tensor in all_tensors(network.proto))
    return is_stored or any(map(_is_cast_to_half, network.nodes))


def _has_large_constant(base: Network, node: pb.NodeProto) -> bool:
    """Such as a mask's, which converters replace with one that fits."""
    values = (base.value(name) for name in map(base.origin, node.input) if name in base.stored)
    return node.op_type == "ConstantOfShape" or any(
        value is not None and value.dtype.kind == "f" and np.abs(value).max(initial=0) > _LARGEST for value in values
    )


def _half_tensors(base: Subject, case: Subject, names: set[str]) -> set[str]:
    """Those of the base's tensors that the case holds in float16, or casts to it."""
    twins = {segment.tensor: segment.twin.source for segment in match(base, case, sets=1) if segment.tensor in names}
    found = layouts(case, set(twins.values()), case.feeds[:1]) if twins else {}
    return {
        name
        for name, twin in twins.items()
        if found[twin].dtype == np.float16 or any(map(_is_cast_to_half, case.network.readers(twin)))
    }


def find(base: Subject, case: Subject) -> Iterator[Diagnosis]:
    """Only the nodes where an overflow begins."""
    if not _uses_half(case.outline):
        return
    network = base.network
    found = layouts(base, network.computed(), base.feeds[:1])
    wide = [name for name, one in found.items() if one.dtype in (np.float32, np.float64) and one.size_bytes(1)]
    large = {name: peak for name, peak in peaks(base, wide, base.feeds).items() if peak > _LARGEST} if wide else {}
    half = _half_tensors(base, case, set(large)) if large else set()
    settled: set[str] = set()
    for name, peak in large.items():
        node = network.producers[name]
        if math.isinf(peak) or not settled.isdisjoint(node.input) or _has_large_constant(network, node):
            settled.add(name)
        elif name in half:
            settled.add(name)
            evidence = (
                f"The output of {described(node)} reaches {peak:.3g} in {base.label}, and float16 ends at "
                f"{_LARGEST:,.0f}. It becomes infinite where float16 is really used, as on a GPU. A CPU may hide that."
            )
            yield Diagnosis("fp16-overflow", node, evidence, _CURE)
