"""One scale serves channels of very different size, so the small channels get few steps."""

import math

import numpy as np

from ortperf.model.proto import pb
from ortperf.quality.causes.evidence import Diagnosis, Rounded, Suspicion
from ortperf.quality.graphs.error import relative_size, rms
from ortperf.quality.graphs.matching import Segment
from ortperf.quality.graphs.network import Network, described, integer_attribute
from ortperf.runtime.arrays import Array

_SIZE_RATIO = 16  # A channel that is this much smaller than the largest has lost four bits.
_MASK_RATIO = 100_000  # Values that are this much larger than the rest were put there as a mask.
_FEW_STEPS = 256 // _SIZE_RATIO
_LEAST_CHANNEL_VALUES = 4
_PICTURE_RANK = 4
_UNEXPLAINED_RATIO = 3  # An error this many times the weights' rounding comes from something else.
_ROUNDING_RMS = 1 / math.sqrt(12)  # In steps.
_BYTE_TYPES = (pb.TensorProto.INT8, pb.TensorProto.UINT8)

_WEIGHT_CURE = "Quantise the weights with a scale for each channel (per_channel=True)."
_ACTIVATION_CURE = "Move the difference into the weights before quantising (SmoothQuant), or leave this node in float."


def _by_channel(values: Array, axis: int) -> Array:
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


def _only_in(channels: Array, error: Array, axis: int) -> Array:
    return np.moveaxis(np.where(channels, np.moveaxis(error, axis, -1), 0), -1, axis)


def _small_channels(peaks: Array) -> Array:
    return np.asarray((peaks > 0) & (peaks * _SIZE_RATIO < peaks.max()))


def _integer_weight(case: Network, segment: Segment, shape: tuple[int, ...]) -> Array | None:
    """The case's copy of a weight. The quantiser transposes that of a Gemm when it makes a MatMul of it."""
    for name in (name for node in segment.case_nodes for name in node.input if name in case.stored):
        tensor = case.stored[name]
        if tensor.data_type in _BYTE_TYPES and tuple(tensor.dims) in (shape, shape[::-1]):
            value = case.value(name)
            is_gemm_kept = any("Gemm" in node.op_type for node in segment.case_nodes)
            is_transposed = integer_attribute(segment.main_node, "transB") and not is_gemm_kept
            return value.T if value is not None and is_transposed else value
    return None


def suspect_weights(base: Network, case: Network, segment: Segment, reference: Array, error: Array) -> Suspicion | None:
    node = segment.main_node
    if len(segment.layers) != 1 or node.op_type not in ("Conv", "MatMul", "Gemm") or node.input[1] not in base.stored:
        return None
    integers = _integer_weight(case, segment, tuple(base.stored[node.input[1]].dims))
    weight = None if integers is None else base.value(node.input[1])
    if weight is None or integers is None or weight.shape != integers.shape:
        return None
    weight_axis = 0 if node.op_type == "Conv" or integer_attribute(node, "transB") else -1
    output_axis = 1 if node.op_type == "Conv" else -1
    channels = _by_channel(weight, weight_axis)
    if error.ndim < 2 or error.shape[output_axis] != len(channels) or channels.shape[1] < _LEAST_CHANNEL_VALUES:
        return None
    peaks = np.abs(channels).max(axis=1)
    steps = np.ptp(_by_channel(integers, weight_axis).astype(np.int16), axis=1)
    small = _small_channels(peaks) & (steps <= _FEW_STEPS)
    if not small.any():
        return None
    step = float(np.ptp(weight)) / max(1, int(np.ptp(integers.astype(np.int16))))
    expected = step * _ROUNDING_RMS / rms(channels[small])
    found = relative_size(_by_channel(error, output_axis)[small], _by_channel(reference, output_axis)[small])
    if found > _UNEXPLAINED_RATIO * expected:
        return None
    evidence = (
        f"The weights of {described(node)} have one scale, but {small.sum():,} of its {len(small):,} channels are "
        f"about {peaks.max() / np.median(peaks[small]):,.0f} times smaller than the largest."
    )
    diagnosis = Diagnosis("uneven-channels", node, evidence, _WEIGHT_CURE)
    return Suspicion(diagnosis, segment.tensor, _only_in(small, error, output_axis))


def suspect_activation(seen: Rounded) -> Suspicion | None:
    if seen.values.ndim < 2:
        return None
    is_picture = seen.values.ndim == _PICTURE_RANK or seen.node.op_type == "Conv"
    axis = 1 if is_picture else -1
    channels = np.abs(_by_channel(seen.values, axis))
    if channels.shape[1] < _LEAST_CHANNEL_VALUES:
        return None
    peaks = channels.max(axis=1)
    small = _small_channels(peaks)
    if small.sum() * 2 < np.count_nonzero(peaks) or not small.any():
        return None
    ratio = peaks.max() / np.median(peaks[small])
    if ratio > _MASK_RATIO:
        return None
    evidence = (
        f"{seen.subject} has one scale, but {small.sum():,} of its {len(small):,} channels are about "
        f"{ratio:,.0f} times smaller than the largest."
    )
    error = _only_in(small, seen.grid.rounding_error(seen.values), axis)
    return Suspicion(Diagnosis("uneven-channels", seen.node, evidence, _ACTIVATION_CURE), seen.tensor, error)
