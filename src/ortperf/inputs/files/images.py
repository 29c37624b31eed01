"""Pictures for a model: sized, laid out and normalised as the model or its preprocessor says."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ortperf.errors import InputError
from ortperf.inputs.files.file_checks import check_file
from ortperf.inputs.files.image_steps import Steps, steps_of
from ortperf.inputs.files.sampling import read_pages
from ortperf.inputs.files.target import Items, Target
from ortperf.inputs.files.test_data import DataSet
from ortperf.inputs.generated.dimension_roles import channel_axis
from ortperf.runtime.arrays import Array, numpy_dtype
from ortperf.runtime.ports import Port, is_float
from ortperf.units import in_words, plural

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # Pillow's names, by the number of channels.
_RGB = 3
_LEAST_SIDE = 5  # More than any picture has channels.
_LETTERBOX_GREY = "#727272"  # Ultralytics pads with 114.


class _Layout(NamedTuple):
    """The axes of an input that takes pictures."""

    port: Port
    batch: int | None
    channels: int | None  # None for grey pictures that have no such axis.
    height: int
    width: int


def _layout_of(port: Port, target: Target) -> _Layout | None:
    shape = target.shape(port)
    if port.kind != "tensor" or len(shape) not in (3, 4) or not (is_float(port.dtype) or "int" in port.dtype):
        return None
    declared = Port(port.name, port.dtype, tuple(shape))
    channels = channel_axis(target.generator.graph, declared)
    if channels is not None and shape[channels] not in _MODES:
        is_square = shape[1] == shape[2]
        if len(shape) == 4 or not (_RGB in (shape[0], shape[2]) or is_square):
            return None
        channels = shape.index(_RGB) if _RGB in shape else None  # One picture in colour, or a batch of grey ones.
    others = [axis for axis in range(len(shape)) if axis != channels]
    if len(others) > 3 or min(shape[axis] for axis in others[-2:]) < _LEAST_SIDE:
        return None
    return _Layout(port, others[0] if len(others) == 3 else None, channels, others[-2], others[-1])


def _in_bytes(image: Image.Image, is_16_bit: bool) -> Image.Image:
    """Pillow would clip deeper values, and not scale them. Raises ValueError where the scale is not known."""
    if not is_16_bit and image.mode not in ("I", "F"):
        return image
    values = np.asarray(image)
    if is_16_bit:
        return Image.fromarray((values >> 8).astype(np.uint8))
    if image.mode == "I" or not 0 <= values.min() <= values.max() <= 1:
        span = f"{values.min():g} to {values.max():g}"
        raise ValueError(f"its 32-bit values, from {span}, have no known white. Save it with 8 or 16 bits, or as .npy")
    return Image.fromarray(np.round(255 * values).astype(np.uint8))


def _on_background(image: Image.Image) -> Image.Image:
    """On white, unless nothing would then be seen."""
    layer = image.convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer)
    is_blank = np.asarray(on_white).min() == np.iinfo(np.uint8).max
    return Image.alpha_composite(Image.new("RGBA", layer.size, "black"), layer) if is_blank else on_white


def _open(path: Path, mode: str) -> Image.Image:
    """Upright and opaque, as a viewer shows it."""
    check_file(path)
    try:
        with Image.open(path) as stored:
            is_16_bit = stored.mode.startswith("I;16") or (stored.mode == "I" and stored.format in ("PPM", "PNG"))
            image = _in_bytes(ImageOps.exif_transpose(stored) or stored, is_16_bit)
            return (_on_background(image) if image.has_transparency_data and mode != "RGBA" else image).convert(mode)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as a picture: {error}.") from None


def _with_shortest_side(image: Image.Image, shortest: float, longest: int | None) -> tuple[int, int]:
    """The width and height that keep a picture's proportions."""
    short, long = sorted(image.size)
    if longest and shortest * long / short > longest:
        shortest = longest * short / long
    sides = max(1, round(shortest)), int(shortest * long / short)
    return sides if image.width <= image.height else sides[::-1]


def _cropped(image: Image.Image, steps: Steps, width: int, height: int) -> Image.Image:
    """The middle of the picture, after it was resized to a little more than is needed."""
    if steps.keeps_proportions:
        image = image.resize(_with_shortest_side(image, int(max(width, height) * steps.margin), None), steps.filter)
    else:
        image = image.resize((round(width * steps.margin), round(height * steps.margin)), steps.filter)
    left = (image.width - width) // 2
    top = (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


class _Preparer:
    def __init__(self, layout: _Layout, target: Target) -> None:
        self._layout = layout
        self._shape = target.shape(layout.port)
        self._size = self._shape[layout.width], self._shape[layout.height]
        self._channel_count = 1 if layout.channels is None else self._shape[layout.channels]
        self.steps = steps_of(target.model, self._channel_count)
        # Where the preprocessor keeps each picture's proportions and the model takes any size, the sizes differ.
        self.sizes_differ = self.steps.shortest_side is not None and target.is_open(layout.port, layout.width)

    def _resized(self, image: Image.Image) -> Image.Image:
        steps = self.steps
        if self.sizes_differ and steps.shortest_side:
            return image.resize(_with_shortest_side(image, steps.shortest_side, steps.longest_side), steps.filter)
        if steps.letterbox:
            return ImageOps.pad(image, self._size, steps.filter, _LETTERBOX_GREY)
        return _cropped(image, steps, *self._size)

    def _scaled(self, pixels: Array) -> Array:
        """An input of integers takes the bytes as they are."""
        if self.steps.reverses_channels:
            pixels = pixels[..., ::-1]
        dtype = self._layout.port.dtype
        if not is_float(dtype):
            return pixels.astype(np.int16) - 128 if dtype == "int8" else pixels
        scaled: Array = (pixels * self.steps.scale - self.steps.mean) / self.steps.deviation
        return scaled

    def _laid_out(self, pixels: Array) -> Array:
        layout = self._layout
        axes = [layout.batch, layout.height, layout.width, layout.channels]
        lacking = tuple(position for position, axis in enumerate(axes) if axis is None)
        order = np.argsort([axis for axis in axes if axis is not None])
        return np.ascontiguousarray(
            pixels[np.newaxis].squeeze(lacking).transpose(order), numpy_dtype(layout.port.dtype)
        )

    def read(self, path: Path) -> list[DataSet]:
        image = self._resized(_open(path, _MODES[self._channel_count]))
        pixels = self._laid_out(self._scaled(np.atleast_3d(np.asarray(image))))
        return [DataSet(path.name, {self._layout.port.name: pixels}, {}, [path], [])]

    def note(self, count: int) -> str:
        width, height = self._size
        size = f"a shortest side of {self.steps.shortest_side}" if self.sizes_differ else f"{height}x{width}"
        resized = f"Resized {plural(count, 'picture')} to {size}"
        if not is_float(self._layout.port.dtype) and not self.steps.unfollowed:
            return f"{resized}, as bytes."
        if unfollowed := self.steps.unfollowed:
            return (
                f"{resized}. ortperf does not follow {in_words(unfollowed)} in "
                f"{self.steps.source}, so your program may feed other sizes or values. 'ortperf record' gets its own."
            )
        if self.steps.source:
            return f"{resized}, and scaled the values, as {self.steps.source} says."
        return f"{resized}, and scaled the values to 0..1, since no preprocessor_config.json says how."


def image_items(files: list[Path], target: Target, least: int) -> Iterator[Items]:
    """A page at a time. `least` is the number of items that a page must have."""
    layout = next(filter(None, (_layout_of(port, target) for port in target.ports)), None)
    if layout is None:
        raise target.refusal("pictures", "an image")
    preparer = _Preparer(layout, target)
    for sets, share, notes, *_ in read_pages(files, preparer.read, target.options.seed, least):
        items = Items(sets, [*notes, preparer.note(len(sets))], share=share)
        if layout.batch is not None:
            items.batch_axes = {layout.port.name: layout.batch}
        if not preparer.sizes_differ:
            keys = (target.key(layout.port, axis) for axis in (layout.height, layout.width))
            items.resized_keys = [key for key in keys if key]
        yield items
