"""The log-mel spectrogram that Whisper hears, with the settings that lie beside a model."""

from typing import NamedTuple

import numpy as np

from ortperf.model.config import AUDIO_PROCESSOR, Config, Settings, section, size_in
from ortperf.runtime.arrays import Array

# Slaney's mel scale is linear up to a knee, and logarithmic above it.
_KNEE_HZ = 1000
_KNEE_MELS = 15
_MELS_PER_LOG = 27 / np.log(6.4)
_HIGHEST_HZ = 8000
_LEAST_POWER = 1e-10
_DECADES_KEPT = 8  # Below the loudest.
_SCALE_DECADES = 4


class MelSettings(NamedTuple):
    """The defaults are Whisper's."""

    bands: int = 80
    frame_samples: int = 400
    hop_samples: int = 160
    window_s: int = 30
    hertz: int = 16_000

    @property
    def window_samples(self) -> int:
        return self.window_s * self.hertz


def _from(entries: Settings, *keys: str) -> MelSettings:
    return MelSettings(*(size_in(entries, key) or usual for key, usual in zip(keys, MelSettings(), strict=True)))


def mel_settings(config: Config) -> MelSettings | None:
    """From transformers' file or onnxruntime-genai's. None for a model that takes other features."""
    if config.preprocessor.get("feature_extractor_type") == "WhisperFeatureExtractor":
        return _from(config.preprocessor, "feature_size", "n_fft", "hop_length", "chunk_length", "sampling_rate")
    steps = section(config.read(AUDIO_PROCESSOR), "feature_extraction").get("sequence")
    for step in steps if isinstance(steps, list) else ():
        operation = section(step, "operation") if isinstance(step, dict) else {}
        if operation.get("type") == "LogMelSpectrum":
            return _from(section(operation, "attrs"), "n_mel", "n_fft", "hop_length", "chunk_size", "sampling_rate")
    return None


def _filters(settings: MelSettings) -> Array:
    """A triangle of equal area for each band, over the frequencies of a frame."""
    mels = np.linspace(0, _KNEE_MELS + np.log(_HIGHEST_HZ / _KNEE_HZ) * _MELS_PER_LOG, settings.bands + 2)
    corners_hz = _KNEE_HZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp((mels - _KNEE_MELS) / _MELS_PER_LOG))
    frequencies_hz = np.fft.rfftfreq(settings.frame_samples, 1 / settings.hertz)
    triangles = (corners_hz[band : band + 3] for band in range(settings.bands))
    return np.array([np.interp(frequencies_hz, corners, [0, 2 / np.ptp(corners), 0]) for corners in triangles])


def log_mel(samples: Array, settings: MelSettings) -> Array:
    """Of at most one window, which silence fills up. A row for each band."""
    padded = np.pad(samples.astype(float), (0, settings.window_samples - len(samples)))
    centred = np.pad(padded, settings.frame_samples // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(centred, settings.frame_samples)[:: settings.hop_samples][:-1]
    taper = np.hanning(settings.frame_samples + 1)[:-1]
    power = np.abs(np.fft.rfft(frames * taper)) ** 2
    decades = np.log10(np.maximum(_filters(settings) @ power.T, _LEAST_POWER))
    return np.asarray(np.maximum(decades, decades.max() - _DECADES_KEPT) / _SCALE_DECADES + 1, np.float32)
