"""Values of very different size share one scale, so the small ones are rounded away."""

from collections.abc import Iterator

import numpy as np

from ortperf.model.proto import pb
from ortperf.quality.causes.evidence import Diagnosis, Rounded, Suspicion
from ortperf.quality.graphs.error import relative_size
from ortperf.quality.graphs.matching import node_in_base
from ortperf.quality.graphs.network import CONVERSIONS, Network, described
from ortperf.runtime.arrays import Array

_CARRIERS = (*CONVERSIONS, "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")
_PROBABILITIES = ("Sigmoid", "Softmax", "QLinearSigmoid", "QLinearSoftmax")
_COARSE_PROBABILITY_STEP = 0.25
_COARSE_LOGIT_STEP = 16.0  # Two logits that are one step apart then differ by a factor of nine million.
_SIZE_RATIO = 20
_LOST = 0.1  # The relative rounding error from which small values count as spoilt.
_LEAST_SMALL_SHARE = 0.02

_JOIN_CURE = "Leave this node and those after it in float (nodes_to_exclude), or give each part an output of its own."
_EXTREME_CURE = "If the large values are a mask, use a small one such as -30. Otherwise leave this node in float."


def _step_of_join(case: Network, node: pb.NodeProto) -> float | None:
    if node.op_type == "QLinearConcat":
        return case.scalar(node.input[0])
    readers = case.readers(node.output[0]) if node.op_type == "Concat" else []
    is_quantised = readers and all(reader.op_type == "QuantizeLinear" for reader in readers)
    return case.scalar(readers[0].input[1]) if is_quantised else None


def _coarse_join(base: Network | None, case: Network, node: pb.NodeProto) -> Diagnosis | None:
    step = _step_of_join(case, node)
    if step is None or step < _COARSE_PROBABILITY_STEP:
        return None
    for part in (case.producers.get(case.origin(name, _CARRIERS)) for name in node.input):
        if part and part.op_type in _PROBABILITIES:
            join = node_in_base(base, node)
            evidence = (
                f"{described(join)} puts the scores of {described(node_in_base(base, part))}, which lie between 0 and "
                f"1, under one scale with larger values. They are rounded to multiples of {step:.3g}."
            )
            return Diagnosis("shared-scale", join, evidence, _JOIN_CURE)
    return None


def _coarse_logits(base: Network | None, case: Network, node: pb.NodeProto) -> Diagnosis | None:
    if node.op_type not in ("Softmax", "QLinearSoftmax"):
        return None
    reader = node if node.op_type == "QLinearSoftmax" else case.producers.get(node.input[0])
    if reader is None or reader.op_type not in ("QLinearSoftmax", "DequantizeLinear"):
        return None
    step = case.scalar(reader.input[1])
    if step is None or step < _COARSE_LOGIT_STEP:
        return None
    source = node_in_base(base, case.producers.get(case.origin(node.input[0], _CARRIERS), node))
    evidence = (
        f"The output of {described(source)} is rounded to multiples of {step:.3g} before a Softmax, so ordinary "
        "scores become equal. They share a scale with far larger values."
    )
    return Diagnosis("shared-scale", source, evidence, _EXTREME_CURE)


def from_file(base: Network | None, case: Network) -> Iterator[Diagnosis]:
    for node in case.nodes:
        if found := _coarse_join(base, case, node) or _coarse_logits(base, case, node):
            yield found


def _suspect_group(seen: Rounded, small: Array, cure: str) -> Suspicion | None:
    values = seen.values[small]
    peak = float(np.abs(seen.values).max())
    small_peak = float(np.abs(values).max(initial=0))
    if not small_peak or small_peak * _SIZE_RATIO > peak:
        return None
    if relative_size(seen.grid.rounding_error(values), values) < _LOST:
        return None
    evidence = (
        f"{seen.subject} holds values up to {small_peak:.3g} and others up to {peak:.3g} under one scale, "
        f"so all are rounded to multiples of {seen.grid.step:.3g}."
    )
    error = np.where(small, seen.grid.rounding_error(seen.values), 0)
    return Suspicion(Diagnosis("shared-scale", seen.node, evidence, cure), seen.tensor, error)


def suspect_join(seen: Rounded) -> Suspicion | None:
    """The small parts of a Concat."""
    sizes = np.abs(seen.values)
    small = [part for part in seen.parts if sizes[part].max(initial=0) * _SIZE_RATIO <= sizes.max()]
    return _suspect_group(seen, np.logical_or.reduce(small), _JOIN_CURE) if small else None


def suspect_extremes(seen: Rounded) -> Suspicion | None:
    """Two groups of values with nothing between them, as a mask leaves."""
    sizes = np.abs(seen.values)
    small = sizes < sizes.max() / 2
    is_enough = np.count_nonzero(seen.values[small]) >= _LEAST_SMALL_SHARE * sizes.size
    return _suspect_group(seen, small, _EXTREME_CURE) if is_enough else None
