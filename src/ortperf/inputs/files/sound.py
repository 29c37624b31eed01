"""Recordings for a model that takes samples: whole, or cut into chunks where it takes a certain length.

Whisper takes a spectrogram of each.
"""

import contextlib
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from ortperf.errors import InputError, UsageError
from ortperf.inputs.files.file_checks import check_file
from ortperf.inputs.files.log_mel import MelSettings, log_mel, mel_settings
from ortperf.inputs.files.sampling import read_pages
from ortperf.inputs.files.target import Items, Target
from ortperf.inputs.files.test_data import DataSet
from ortperf.inputs.generated.dimension_roles import AUDIO, SOUND_CHUNK, is_filtered
from ortperf.model import config
from ortperf.model.config import size_in
from ortperf.runtime.arrays import Array, numpy_dtype
from ortperf.runtime.ports import Port, is_float
from ortperf.schema import limits
from ortperf.schema.quality import Example
from ortperf.units import plural

_RATE_NAME = re.compile(r"sr|fs|sampl(e|ing)_?rate", re.IGNORECASE)
_SOUND_NAME = re.compile(r"audio|wav|pcm|speech|signal|samples|input_values", re.IGNORECASE)
_LEAST_SAMPLES = 128  # A shorter fixed axis more likely holds features.
_MOST_CHANNELS = 2
_VARIANCE_FLOOR = 1e-7  # As in transformers, so that silence is not divided by zero.


class _Rate(NamedTuple):
    hertz: int
    source: str


def _takes_samples(port: Port, target: Target) -> bool:
    """The shape is [samples], [batch, samples] or [batch, channels, samples]."""
    shape = target.shape(port)
    if port.kind != "tensor" or not 0 < len(shape) <= 3 or not (is_float(port.dtype) or port.dtype == "int16"):
        return False
    if key := target.key(port, -1):
        return target.generator.dimensions.roles[key] in (AUDIO, SOUND_CHUNK)
    has_few_channels = len(shape) < 3 or shape[1] <= _MOST_CHANNELS
    is_signal = is_filtered(target.generator.graph, port.name) or (len(shape) < 3 and _SOUND_NAME.search(port.name))
    return shape[-1] >= _LEAST_SAMPLES and has_few_channels and bool(is_signal)


def _rate_port(target: Target) -> Port | None:
    return next((port for port in target.model.inputs if _RATE_NAME.fullmatch(port.name)), None)


def _rate_of_port(target: Target) -> _Rate | None:
    """The one that the user gave the model's input for it, or that the graph tests that input for."""
    if port := _rate_port(target):
        recipe = target.generator.user_recipes.get(port.name, target.choice.recipes[port.name])
        if recipe.kind == "repeat" and recipe.items[0] > 1:
            return _Rate(int(recipe.items[0]), f"its input '{port.name}', which --value sets")
    return None


def _model_rate(target: Target) -> _Rate | None:
    if rate := _rate_of_port(target):
        return rate
    for key, text in target.model.metadata.items():
        if _RATE_NAME.fullmatch(key) and text.isdecimal():
            return _Rate(int(text), "its metadata")
    settings = target.model.config
    for entries, file in ((settings.preprocessor, config.PREPROCESSOR), (settings.model, config.MODEL)):
        if hertz := size_in(entries, "sampling_rate"):
            return _Rate(hertz, file)
    return None


def _require_rate(path: Path, hertz: int, wanted: _Rate, owner: str) -> None:
    if hertz != wanted.hertz:
        raise InputError(
            f"{path} has a sample rate of {hertz} Hz, and {owner} {wanted.hertz} Hz ({wanted.source}). "
            f"Resample it, such as with: ffmpeg -i IN -ar {wanted.hertz} OUT.wav"
        )


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    check_file(path)
    try:
        with soundfile.SoundFile(path) as file:
            if not file.frames:
                raise InputError(f"{path} holds no sound.")
            yield file
    except soundfile.SoundFileError as error:
        raise InputError(f"{path} cannot be read as sound: {error}") from None


class _Preparer:
    def __init__(self, port: Port, target: Target) -> None:
        self._port = port
        self._target = target
        self._shape = target.shape(port)
        self._is_port_set = _rate_of_port(target) is not None
        self._rate = _model_rate(target)
        self._is_rate_stated = self._rate is not None
        self.is_chunked = target.generator.dimensions.has_state or not target.is_open(port, -1)
        self._step = 0  # The samples that one chunk advances.

    def _check_rate(self, path: Path, hertz: int) -> None:
        """Where the model states none, all files must have the rate of the first."""
        self._rate = self._rate or _Rate(hertz, path.name)
        _require_rate(path, hertz, self._rate, "the model takes" if self._is_rate_stated else "another recording has")

    def _chunk_step(self, hertz: int) -> int:
        length = self._shape[-1]
        hop_s = self._target.sequence.hop
        step = max(1, round(hop_s * hertz)) if hop_s else length
        if step > length:
            raise UsageError(f"--hop is {step} samples, and a chunk has only {length}. Set its length with --shape.")
        return step

    def _read_samples(self, path: Path) -> tuple[Array, list[str]]:
        """A row for each channel that the model takes, and a note if the end is left out."""
        with _opened(path) as file:
            self._check_rate(path, file.samplerate)
            self._step = self._chunk_step(file.samplerate) if self.is_chunked else 0
            samples = file.read(self._step * limits.ITEMS or -1, "float32", always_2d=True).T
            kept_s, whole_s = samples.shape[1] / file.samplerate, file.frames / file.samplerate
        channel_count = self._shape[1] if len(self._shape) == 3 else 1
        if len(samples) != channel_count:
            samples = samples.mean(axis=0, keepdims=True).repeat(channel_count, axis=0)
        note = (
            f"Only the first {kept_s:,.0f} s of the {whole_s:,.0f} s of {path.name} are used: {limits.ITEMS:,} chunks."
        )
        return np.asarray(samples), [note] if self._step and kept_s < whole_s else []

    def _chunks(self, samples: Array) -> list[Array]:
        """Where chunks overlap, silence comes before the first. An end that fills no chunk is dropped."""
        length = self._shape[-1]
        padding = (length - self._step, max(0, self._step - samples.shape[1]))
        padded = np.pad(samples, [(0, 0), padding])
        return [padded[:, start : start + length] for start in range(0, padded.shape[1] - length + 1, self._step)]

    def _values(self, samples: Array) -> dict[str, Array]:
        if self._port.dtype == "int16":
            samples = (samples * 2**15).clip(-(2**15), 2**15 - 1)
        elif self._target.model.config.preprocessor.get("do_normalize"):
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + _VARIANCE_FLOOR)
        shape = [1, *samples.shape][-len(self._shape) :]
        values = {self._port.name: samples.astype(numpy_dtype(self._port.dtype)).reshape(shape)}
        rate_port = _rate_port(self._target)
        if rate_port and self._rate and not self._is_port_set:
            values[rate_port.name] = np.full(self._target.shape(rate_port), self._rate.hertz, rate_port.dtype)
        return values

    def read(self, path: Path) -> list[DataSet]:
        samples, notes = self._read_samples(path)
        if not self.is_chunked:
            return [DataSet(path.name, dict(self._values(samples)), {}, [path], [])]
        return [
            DataSet(f"{path.name}, chunk {number}", dict(self._values(chunk)), {}, [path], notes if number == 1 else [])
            for number, chunk in enumerate(self._chunks(samples), start=1)
        ]

    def note(self, sets: list[DataSet]) -> str:
        assert self._rate
        note = f"Read {plural(len({data_set.files[0] for data_set in sets}), 'recording')} at {self._rate.hertz} Hz"
        if self.is_chunked:
            note += f", as {plural(len(sets), 'chunk')} of {self._shape[-1]} samples that start {self._step} apart"
        return f"{note}." if self._is_rate_stated else f"{note}. The model does not say which rate it takes."


def _spectrogram_sets(path: Path, port: Port, settings: MelSettings, has_labels: bool) -> list[DataSet]:
    """A recording that is longer than the model's window gives a data set for each window."""
    sets = []
    with _opened(path) as file:
        _require_rate(path, file.samplerate, _Rate(settings.hertz, "its feature settings"), "the model takes")
        is_long = file.frames > settings.window_samples
        if is_long and has_labels:
            raise InputError(
                f"{path} is longer than the {settings.window_s} s that the model hears at once, so its label cannot "
                "be matched. Cut it, and its transcript, into pieces."
            )
        for number, block in enumerate(file.blocks(settings.window_samples, dtype="float32", always_2d=True), start=1):
            name = f"{path.name}, window {number}" if is_long else path.name
            features = log_mel(block.mean(axis=1), settings)[None].astype(numpy_dtype(port.dtype))
            example = Example(name, audio_s=len(block) / settings.hertz)
            sets.append(DataSet(name, {port.name: features}, {}, [path], [], (example,)))
    return sets


def _spectrogram_items(files: list[Path], target: Target, least: int, settings: MelSettings) -> Iterator[Items]:
    port = next((port for port in target.ports if is_float(port.dtype) and len(port.shape or ()) == 3), None)
    if port is None or (port.shape and isinstance(port.shape[1], int) and port.shape[1] != settings.bands):
        raise target.refusal("sound", f"a spectrogram of {settings.bands} bands")
    read = partial(_spectrogram_sets, port=port, settings=settings, has_labels=bool(target.labels.file))
    for sets, share, notes, *_ in read_pages(files, read, target.options.seed, least):
        recordings = plural(len({data_set.files[0] for data_set in sets}), "recording")
        note = f"Read {recordings}, as log-mel spectrograms of {plural(len(sets), 'window')} of {settings.window_s} s."
        yield Items(sets, [*notes, note], {port.name: 0}, share=share)


def sound_items(files: list[Path], target: Target, least: int) -> Iterator[Items]:
    """A page at a time. `least` is the number of items that a page must have."""
    if settings := mel_settings(target.model.config):
        yield from _spectrogram_items(files, target, least, settings)
        return
    port = next((port for port in target.ports if _takes_samples(port, target)), None)
    if port is None:
        raise target.refusal("sound", "samples, rather than features such as a spectrogram")
    preparer = _Preparer(port, target)
    for sets, share, notes, *_ in read_pages(files, preparer.read, target.options.seed, least):
        items = Items(sets, [*notes, preparer.note(sets)], share=share)
        if len(target.shape(port)) > 1:
            items.batch_axes = {port.name: 0}
        if preparer.is_chunked and (key := target.key(port, -1)):
            items.resized_keys = [key]
        yield items
