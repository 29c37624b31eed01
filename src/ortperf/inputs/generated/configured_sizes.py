"""The sizes that a model's metadata and configuration files prescribe for its free dimensions.

A limit, such as the longest sequence that a model takes, prescribes nothing.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ortperf.inputs.generated.dimension_roles import (
    AUDIO,
    CLIP,
    FEATURE_MAP,
    FEATURES,
    FRAME_CHUNK,
    FRAMES,
    IMAGE,
    SEQUENCE,
    SOUND_CHUNK,
    FreeAxis,
    Role,
    channel_count,
    is_encoder_name,
)
from ortperf.model import config
from ortperf.model.config import Settings, section, size_in
from ortperf.model.load import Model

_METADATA = "the metadata"
_IMAGE_METADATA = ("imgsz", "image_size", "img_size", "input_size")  # The first is Ultralytics'.
_CHUNK_METADATA = ("T", "window_size", "chunk_size")  # sherpa-onnx's frames or samples in a chunk, context included.
_WINDOW_SETTINGS = ("nb_max_frames", "n_samples", "chunk_length")  # A preprocessor with one pads to a fixed window.
_VISION_SECTIONS = ("vision_config", "encoder")
_WHOLE_NUMBER = re.compile(r"[1-9]\d{0,6}")


class Configured(NamedTuple):
    size: int
    reason: str
    is_guess: bool = False  # The configuration only says how large it is at least.


class _Sides(NamedTuple):
    height: int
    width: int
    reason: str
    is_shortest: bool = False  # Only the shorter side is prescribed, which is taken to be the height.


def _setting(entries: Settings, key: str, file: str) -> Iterator[Configured]:
    if size := size_in(entries, key):
        yield Configured(size, f"{key} in {file}")


def _metadata(model: Model, *keys: str) -> Iterator[Configured]:
    for key in keys:
        if _WHOLE_NUMBER.fullmatch(text := model.metadata.get(key, "").strip()):
            yield Configured(int(text), f"{key} in {_METADATA}")


def _sides(value: object, reason: str) -> Iterator[_Sides]:
    """One side for both, a list that ends in both, or an object with both; also any of the first two as text."""
    if isinstance(value, dict):
        value = [value.get("height"), value.get("width")]
    sizes = [int(number) for number in _WHOLE_NUMBER.findall(str(value))]
    if sizes:
        yield _Sides(sizes[-2:][0], sizes[-1], reason)


def _preprocessed_sides(settings: Settings) -> Iterator[_Sides]:
    """Padding comes last, and cropping before it."""
    for switch, key in (("do_pad", "pad_size"), ("do_center_crop", "crop_size")):
        if settings.get(switch):
            yield from _sides(settings.get(key), f"{key} in {config.PREPROCESSOR}")
    size = settings.get("size")
    shortest = section(settings, "size").get("shortest_edge")
    keeps_proportions = bool(shortest or settings.get("max_size") or settings.get("keep_aspect_ratio"))
    if settings.get("do_resize", True):
        for sides in _sides(shortest or size, f"size in {config.PREPROCESSOR}"):
            yield sides._replace(is_shortest=keeps_proportions and not settings.get("crop_pct"))


def _image_sides(model: Model, axis: FreeAxis, role: Role) -> Iterator[_Sides]:
    for key in _IMAGE_METADATA if role is IMAGE else ():
        yield from _sides(model.metadata.get(key), f"{key} in {_METADATA}")
    settings = model.config.model
    if "sample_size" in settings and settings.get("in_channels") == channel_count(axis):  # Of diffusers.
        yield from _sides(settings["sample_size"], f"sample_size in {config.MODEL}")
    if role is FEATURE_MAP:
        return
    yield from _preprocessed_sides(model.config.preprocessor)
    yield from _sides(section(settings, "pretrained_cfg").get("input_size"), f"input_size in {config.MODEL}")
    if not model.config.preprocessor:
        for entries in [settings, *(section(settings, key) for key in _VISION_SECTIONS)]:
            yield from _sides(entries.get("image_size"), f"image_size in {config.MODEL}")


def _image_side(model: Model, axis: FreeAxis, role: Role) -> Iterator[Configured]:
    for sides in _image_sides(model, axis, role):
        if axis.is_width and sides.is_shortest:
            yield Configured(sides.width, "as wide as high", is_guess=True)
        else:
            yield Configured(sides.width if axis.is_width else sides.height, sides.reason)


def _encoder_length(model: Model) -> Iterator[Configured]:
    """Only an encoder that always takes the same window of sound, or the same picture, gives a fixed length."""
    preprocessor = model.config.preprocessor
    if not preprocessor or any(key in preprocessor for key in _WINDOW_SETTINGS):
        yield from _setting(model.config.model, "max_source_positions", config.MODEL)
    encoder = section(model.config.model, "encoder")
    side = size_in(encoder, "image_size")
    patch = size_in(encoder, "patch_size")
    class_tokens = {"vit": 1, "beit": 1, "deit": 2}.get(str(encoder.get("model_type")))
    if side and patch and class_tokens:
        yield Configured((side // patch) ** 2 + class_tokens, f"the encoder's patches, from {config.MODEL}")


def _feature_count(model: Model, axis: FreeAxis) -> Iterator[Configured]:
    """A dimension may be named after a setting, such as hidden_size."""
    if axis.is_last and axis.is_in_cache:
        yield from _setting(section(model.config.genai, "decoder"), "head_size", config.GENAI)
        yield from _setting(model.config.model, "head_dim", config.MODEL)
    elif axis.name:
        yield from _metadata(model, axis.name)
        yield from _setting(model.config.model, axis.name, config.MODEL)
        yield from _setting(model.config.preprocessor, axis.name, config.PREPROCESSOR)


def _statements(model: Model, axis: FreeAxis, role: Role, has_state: bool) -> Iterator[Configured]:
    """The most trusted first. A file is read only once the statements before it have run out."""
    if role in (IMAGE, FEATURE_MAP):
        yield from _image_side(model, axis, role)
    elif role is CLIP:
        yield from _setting(model.config.model, "num_frames", config.MODEL)
    elif role is FEATURES:
        yield from _feature_count(model, axis)
    elif role is SEQUENCE and (is_encoder_name(axis.name) or is_encoder_name(axis.port.name)):
        yield from _encoder_length(model)
    elif has_state and role in (AUDIO, FRAMES, SOUND_CHUNK, FRAME_CHUNK):
        yield from _metadata(model, *_CHUNK_METADATA)
    elif role is AUDIO:
        yield from _setting(model.config.preprocessor, "n_samples", config.PREPROCESSOR)
    elif role is FRAMES:
        yield from _setting(model.config.preprocessor, "nb_max_frames", config.PREPROCESSOR)


def configured_size(model: Model, axis: FreeAxis, role: Role, has_state: bool) -> Configured | None:
    return next(_statements(model, axis, role, has_state), None)
