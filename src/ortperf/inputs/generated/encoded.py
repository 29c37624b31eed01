"""Small valid files, for the models that decode a picture or a recording themselves."""

import io
import struct
import wave
import zlib
from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from ortperf.model.graph import Graph

_IMAGE_SIDE = 224
_SAMPLE_RATE = 16000
_TONE_HZ = 440
_TONE_AMPLITUDE = 8000
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_RGB = 2  # Its colour type.


def _png_chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


@cache
def _png() -> bytes:
    """Every row is the same ramp of colours. It is written here so that Pillow stays an extra."""
    ramp = np.arange(_IMAGE_SIDE, dtype=np.uint8)
    row = b"\0" + np.stack([ramp, ramp[::-1], ramp // 2], axis=1).tobytes()  # The first byte says "not filtered".
    header = struct.pack(">IIBBBBB", _IMAGE_SIDE, _IMAGE_SIDE, 8, _PNG_RGB, 0, 0, 0)
    chunks = {b"IHDR": header, b"IDAT": zlib.compress(row * _IMAGE_SIDE), b"IEND": b""}
    return _PNG_SIGNATURE + b"".join(_png_chunk(kind, content) for kind, content in chunks.items())


@cache
def _wav() -> bytes:
    samples = _TONE_AMPLITUDE * np.sin(2 * np.pi * _TONE_HZ * np.arange(_SAMPLE_RATE) / _SAMPLE_RATE)
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, _SAMPLE_RATE, len(samples), "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return content.getvalue()


class Encoding(NamedTuple):
    medium: Literal["images", "sound"]
    description: str
    example: Callable[[], bytes]


# By the operator of onnxruntime-extensions that decodes it.
_ENCODINGS = {
    "DecodeImage": Encoding("images", f"a PNG file of {_IMAGE_SIDE}x{_IMAGE_SIDE} pixels", _png),
    "AudioDecoder": Encoding("sound", "a WAV file of one second", _wav),
}


def encoding_of(graph: Graph, name: str) -> Encoding | None:
    """None for an input that holds no whole file."""
    decoders = [use.node.op for use in graph.uses(name) if use.position == 0 and use.node.op in _ENCODINGS]
    return _ENCODINGS[decoders[0]] if decoders else None
