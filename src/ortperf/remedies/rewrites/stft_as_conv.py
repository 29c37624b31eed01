"""Computes the STFT of a real signal as a strided convolution with the Fourier basis."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ortperf.remedies.rules import constant, rewritten, rule_for, stored


def _as_strided_conv(op: Any, stft: ir.Node) -> Any:
    signal, *others = (*stft.inputs, None, None)[:4]
    hop, window, length = map(constant, others)
    is_fixed = all(constant(value) is not None for value in others if value)
    if not signal or not is_fixed or not signal.dtype or not signal.shape or signal.shape[2:] not in ((), (1,)):
        return None
    size = len(window) if window is not None else int(length.item())
    bins = size // 2 + 1 if stft.attributes.get_int("onesided", 1) else size
    angles = 2 * np.pi * np.outer(np.arange(bins), np.arange(size)) / size
    basis = np.stack([np.cos(angles), -np.sin(angles)], axis=1) * (1 if window is None else window)
    weights = stored(op, basis.reshape(2 * bins, 1, size), signal.dtype.numpy())
    spectra = op.Conv(op.Reshape(signal, stored(op, [0, 1, -1])), weights, strides=[int(hop.item())])
    return op.Reshape(op.Transpose(spectra, perm=[0, 2, 1]), stored(op, [0, 0, bins, 2]))


def stft_as_conv(model: onnx.ModelProto) -> onnx.ModelProto:
    return rewritten(model, [rule_for("STFT", _as_strided_conv)])
