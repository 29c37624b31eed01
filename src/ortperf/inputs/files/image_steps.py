"""How a model wants its pictures prepared, as transformers, timm and Ultralytics record that."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL.Image import Resampling

from ortperf.errors import InputError
from ortperf.model import config
from ortperf.model.config import Settings, section, size_in
from ortperf.model.load import Model
from ortperf.runtime.arrays import Array

_BYTE_SCALE = 1 / 255
_LEAST_UNCROPPED_SIDE = 384  # From this size on, a preprocessor with crop_pct only stretches.
_SQUARE_PREPROCESSORS = ("deit", "beit")  # To these a lone number means both sides, and to others the shortest.


# These do no more than their settings say.
_PLAIN_PREPROCESSORS = re.compile(
    "(vit|clip|chineseclip|deit|beit|bit|blip|siglip|convnext|mobilenetv[12]|mobilevit|segformer|poolformer|"
    "(conditional|deformable|rt)?detr)(imageprocessor|featureextractor)"
)
_FOLLOWED_SETTINGS = re.compile(
    "do_(resize|rescale|normalize|center_crop|convert_rgb|flip_channel_order)|(crop_|max_)?size|crop_pct|resample|"
    "rescale_factor|image_(mean|std)"
)
_SETTINGS_OF_NO_EFFECT = re.compile(
    "_.*|.*_(type|class|version)|(data_)?format|default_to_square|.*(labels|annotations)|auto_map|ocr_.*|apply_ocr"
)


class Steps(NamedTuple):
    source: str = ""  # The file that describes them. Empty if none does.
    filter: Resampling = Resampling.BILINEAR
    margin: float = 1.0  # The resized picture's size over the size that is cropped from it.
    keeps_proportions: bool = False
    letterbox: bool = False
    shortest_side: int | None = None  # Set where nothing is cropped, so that each picture gets a size of its own.
    longest_side: int | None = None
    reverses_channels: bool = False
    scale: float = _BYTE_SCALE
    mean: Array | float = 0.0
    deviation: Array | float = 1.0
    unfollowed: Sequence[str] = ()  # What the file asks for besides.


def _by_channel(values: object, channel_count: int) -> Array:
    numbers = np.atleast_1d(np.asarray(values, float))
    return numbers if len(numbers) == channel_count else numbers.mean(keepdims=True)


def _side(value: object) -> int | None:
    """Of a size that is a number, or an object with a height or a shortest edge."""
    entries = value if isinstance(value, dict) else {"height": value}
    return size_in(entries, "shortest_edge") or size_in(entries, "height")


def _processor_name(settings: Settings) -> str:
    return str(settings.get("image_processor_type") or settings.get("feature_extractor_type") or "")


def _unfollowed(settings: Settings) -> list[str]:
    """Settings that are turned on and not known here, or else a processor that has steps of its own."""
    processor = _processor_name(settings)
    names = [
        name
        for name, value in settings.items()
        if value and not _FOLLOWED_SETTINGS.fullmatch(name) and not _SETTINGS_OF_NO_EFFECT.fullmatch(name)
    ]
    if "detr" in processor.lower() and not settings.get("pad_size"):  # It only pads a batch to its largest picture.
        names = [name for name in names if name != "do_pad"]
    if settings.get("size") and _side(settings["size"]) is None:
        names.append("size")
    is_plain = not processor or _PLAIN_PREPROCESSORS.match(processor.lower())
    return names or ([] if is_plain else [f"any steps of {processor}'s own"])


def _with_resizing(steps: Steps, settings: Settings) -> Steps:
    size = settings.get("size")
    side = _side(size)
    kind = _processor_name(settings).lower()
    names_shortest = "shortest_edge" in section(settings, "size")
    if side is None or not settings.get("do_resize", True):
        return steps
    if settings.get("do_center_crop") and (cropped_side := _side(settings.get("crop_size"))):
        is_shortest = names_shortest or (isinstance(size, int) and not kind.startswith(_SQUARE_PREPROCESSORS))
        resized_side = int(side / float(settings.get("crop_pct") or 1))
        # The quarter keeps rounding from taking a pixel off the side, when the margin is multiplied out again.
        return steps._replace(margin=(resized_side + 0.25) / cropped_side, keeps_proportions=is_shortest)
    if settings.get("crop_pct"):
        is_cropped = side < _LEAST_UNCROPPED_SIDE
        return steps._replace(margin=1 / settings["crop_pct"], keeps_proportions=True) if is_cropped else steps
    if names_shortest or settings.get("max_size"):
        longest = size_in(section(settings, "size"), "longest_edge") or size_in(settings, "max_size")
        return steps._replace(shortest_side=side, longest_side=longest)
    return steps


def _transformers_steps(settings: Settings, source: str, channel_count: int) -> Steps:
    steps = Steps(
        source,
        filter=Resampling(settings.get("resample", Resampling.BILINEAR)),
        reverses_channels=bool(settings.get("do_flip_channel_order")),
        scale=float(settings.get("rescale_factor", _BYTE_SCALE)) if settings.get("do_rescale", True) else 1.0,
        unfollowed=_unfollowed(settings),
    )
    if settings.get("do_normalize", True) and settings.get("image_mean") is not None:
        steps = steps._replace(
            mean=_by_channel(settings["image_mean"], channel_count),
            deviation=_by_channel(settings.get("image_std", 1), channel_count),
        )
    return _with_resizing(steps, settings)


def _timm_steps(settings: Settings, source: str, channel_count: int) -> Steps:
    return Steps(
        source,
        filter=Resampling.BICUBIC if settings.get("interpolation") == "bicubic" else Resampling.BILINEAR,
        margin=1 / float(settings.get("crop_pct") or 1),
        keeps_proportions=settings.get("crop_mode") != "squash",
        mean=_by_channel(settings.get("mean", 0), channel_count),
        deviation=_by_channel(settings.get("std", 1), channel_count),
    )


def steps_of(model: Model, channel_count: int) -> Steps:
    if "imgsz" in model.metadata:
        return Steps("the model's metadata", letterbox=True)
    source = config.PREPROCESSOR if model.config.preprocessor else config.MODEL
    try:
        if model.config.preprocessor:
            return _transformers_steps(model.config.preprocessor, model.config.name_of(source), channel_count)
        if settings := section(model.config.model, "pretrained_cfg"):
            return _timm_steps(settings, source, channel_count)
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise InputError(
            f"{model.config.path(source)} has a setting for pictures that is not valid: {error}."
        ) from None
    return Steps()
