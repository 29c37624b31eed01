"""What each free dimension is for, and so the size that people really use. The graph counts for more than names do."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ortperf.inputs.generated.encoded import encoding_of
from ortperf.model.graph import Graph, Node, Use
from ortperf.model.shapes.axes import axis_origins
from ortperf.model.shapes.layer_rules import CONVOLUTION_WEIGHTS, RECURRENT_LAYERS
from ortperf.runtime.ports import Dimension, Port, is_float


class Role(NamedTuple):
    text: str
    usual: int
    others: tuple[int, ...] = ()  # What to try when the usual size does not fit.
    is_fixed: bool = False  # The graph allows no other size.


PAST = Role("a cache", 128, (32, 8, 0))
NEW_TOKENS = Role("new tokens on a cache", 1)
BATCH = Role("a batch", 1, (2,))
CHANNELS = Role("channels", 3, (1, 4))
AUDIO = Role("a second of audio at 16 kHz", 16000, (512, 1024, 16384, 48000, 480000))
IMAGE = Role("an image", 224, (256, 384, 512, 640, 128, 64, 32, 28, 299, 518, 1024))
FEATURE_MAP = Role("a feature map", 64, (32, 56, 128, 14, 7))
FRAMES = Role("frames", 300, (3000, 128, 1024))
CLIP = Role("a clip or volume", 16, (8, 32, 64))
SEQUENCE = Role("a sequence", 128, (77, 64, 32, 16, 8, 256, 512))
FEATURES = Role("features", 64, (768, 128, 1))
PATCHES = Role("the patches of an image", 256, (1024, 196, 64))
ITEMS = Role("items", 1, (128, 2))
SOUND_CHUNK = Role("a chunk of sound, since the model carries state", 512, (576, 256, 1024, 160, 480, 1536, 16000))
FRAME_CHUNK = Role("a chunk of frames, since the model carries state", 10, (16, 32, 1, 64, 128))
CHUNK_ROLES = {AUDIO: SOUND_CHUNK, FRAMES: FRAME_CHUNK, SEQUENCE: FRAME_CHUNK}
# Where inputs that share a dimension disagree, the earlier role wins.
PRECEDENCE = (
    PAST,
    NEW_TOKENS,
    CHANNELS,
    AUDIO,
    IMAGE,
    FEATURE_MAP,
    FRAMES,
    CLIP,
    PATCHES,
    BATCH,
    SEQUENCE,
    FEATURES,
    ITEMS,
    SOUND_CHUNK,
    FRAME_CHUNK,
)

# The names of a first axis that counts the parts of one item.
_NOT_A_BATCH = r"seq|len|time|token|step|node|edge|point|patch|box|anchor|roi|atom|frame|^[tl]$|height|^h$"

_GREY = 1
_RGB = 3
_RGBA = 4
_AUDIO_CHANNELS = (1, 2)

# What may stand between an input and the first layer, besides the operators that only move values about.
_PREPROCESSING = (
    "Add", "Sub", "Mul", "Div", "Clip", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Resize",
    "BatchNormalization", "InstanceNormalization", "LayerNormalization",
)  # fmt: skip
_FILTERS = (*CONVOLUTION_WEIGHTS, "STFT", "DFT")
# After one of these, a layer's channels need not be the input's.
_RESHAPERS = ("Reshape", "Unsqueeze", "Squeeze", "Concat", "Gather", "Slice", "Split", "Flatten", "Expand")
# The inputs at which each fused attention reads its cache.
_CACHE_INPUTS = {
    "GroupQueryAttention": (3, 4),
    "MultiHeadAttention": (6, 7),
    "Attention": (4, 5),
    "SparseAttention": (3, 4),
}
_RECURRENT_STATE_INPUTS = (5, 6)


class FreeAxis(NamedTuple):
    """One free axis of an input."""

    graph: Graph
    port: Port
    number: int

    @property
    def shape(self) -> tuple[Dimension, ...]:
        return self.port.shape or ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_last(self) -> bool:
        return self.number == self.rank - 1

    @property
    def name(self) -> str:
        return str(self.shape[self.number] or "").lower()

    @property
    def is_width(self) -> bool:
        """Of an image: the last axis that does not hold the channels."""
        return self.number == max(number for number in range(self.rank) if number != _channel_axis(self))

    @property
    def is_in_cache(self) -> bool:
        """Whether its input is an attention cache."""
        return is_attention_cache(self.graph, self.port.name) or any(
            _cache_length(self._replace(number=number))
            for number, size in enumerate(self.shape)
            if not isinstance(size, int)
        )

    def is_named(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.name))

    def input_is_named(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.port.name.lower()))

    def uses(self) -> list[Use]:
        return self.graph.uses(self.port.name)

    def first_filter(self) -> Use | None:
        return _first_filter(self.graph, self.port.name)


def is_encoder_name(name: str) -> bool:
    """Whether an input or a dimension belongs to the encoder's side of an encoder and decoder."""
    return bool(re.search(r"(?<![a-z])(enc|cross|src)", name.lower()))


def is_attention_cache(graph: Graph, name: str) -> bool:
    """Whether a fused attention reads an input as its cache, just as it is."""
    return any(
        use.position in _CACHE_INPUTS.get(use.node.op, ()) and use.passes_only("Identity", "Cast") and not _is_bias(use)
        for use in graph.uses(name)
    )


def _is_bias(use: Use) -> bool:
    """The runtime's Attention has a bias where the standard's has the cache of values."""
    return use.place == ("Attention", 5) and use.node.is_runtime_operator


def is_recurrent_state(graph: Graph, name: str) -> bool:
    return any(use.node.op in RECURRENT_LAYERS and use.position in _RECURRENT_STATE_INPUTS for use in graph.uses(name))


def feeds_rotary_embedding(graph: Graph, name: str) -> bool:
    """Whether a value becomes the angle of a rotary embedding, as positions do."""
    if graph.is_read_at(name, ("RotaryEmbedding", 1), ("RotaryEmbedding", 3)):
        return True
    return any(use.node.op in ("Sin", "Cos") for use in graph.uses(name, through=("MatMul", "Mul", "Einsum")))


def _first_filter(graph: Graph, name: str) -> Use | None:
    """The nearest convolution or Fourier transform that takes an input as its data."""
    for use in graph.uses(name, through=_PREPROCESSING):
        if use.position == 0 and use.node.op in _FILTERS:
            return use
    return None


def _weight_shape(graph: Graph, node: Node) -> tuple[int, ...] | None:
    if node.op not in CONVOLUTION_WEIGHTS:
        return None
    return graph.constant(node.input(CONVOLUTION_WEIGHTS[node.op])).shape


def channel_axis(graph: Graph, port: Port) -> int | None:
    """Which axis of an image or a signal holds the channels. None if the graph adds that axis itself."""
    return _channel_axis(FreeAxis(graph, port, 0))


def is_filtered(graph: Graph, name: str) -> bool:
    """Whether an input is the data of a convolution or a Fourier transform."""
    return _first_filter(graph, name) is not None


def _channel_axis(axis: FreeAxis) -> int | None:
    """The axis that reaches the first convolution's channels. Failing that the second, unless the shape says no."""
    if first_filter := axis.first_filter():
        origins = axis_origins(axis.graph, first_filter, axis.rank)
        weights = _weight_shape(axis.graph, first_filter.node)
        if origins and weights and len(origins) == len(weights):
            return origins[1]
        order = next((node.get("perm") for node in first_filter.path if node.op == "Transpose"), None)
        if order and len(order) == axis.rank:
            return int(order[1])
    if _is_single_image(axis):
        return axis.shape.index(_RGB)
    last = axis.shape[-1]
    if isinstance(last, str):
        ends_in_channels = bool(re.fullmatch(r"c|.*channels?", last.lower()))
    else:
        ends_in_channels = last in (_GREY, _RGB, _RGBA)
    if ends_in_channels and axis.rank > 3 and axis.shape[1] not in (_GREY, _RGB):
        return axis.rank - 1
    return 1


def channel_count(axis: FreeAxis) -> int | None:
    """The input's channels, as declared or as the first convolution's weights have them."""
    channel_axis = _channel_axis(axis)
    declared = 1 if channel_axis is None else axis.shape[channel_axis]
    if isinstance(declared, int):
        return declared
    first_filter = axis.first_filter()
    if first_filter is None or first_filter.passes_any(*_RESHAPERS):
        return None
    node = first_filter.node
    weights = _weight_shape(axis.graph, node)
    if not weights:
        return None
    return weights[0] if node.op == "ConvTranspose" else weights[1] * int(node.get("group", 1))


def _is_appended_along(axis: FreeAxis, use: Use) -> bool:
    """Whether this use is a Concat that appends something to the input along this axis."""
    rank = axis.rank - sum(node.op in ("Gather", "Squeeze") for node in use.path)  # Each removes a leading axis.
    if use.place != ("Concat", 0) or rank <= 2:
        return False
    joined_axis: int = use.node.get("axis", 0) % rank
    return rank - joined_axis == axis.rank - axis.number


def _returns_longer_copy(graph: Graph, concat: Node) -> bool:
    """Whether a Concat appends something that the model computed, and its result is an output of the model."""
    if concat.input(1) in graph.main.inputs:
        return False
    results = {concat.outputs[0]}
    for use in graph.uses(concat.outputs[0]):
        if use.node.op in ("Identity", "Cast", "Concat", "Unsqueeze"):
            results.update(use.node.outputs)
    return not results.isdisjoint(graph.main.outputs)


def _is_used_as_cache(axis: FreeAxis, use: Use) -> bool:
    if not use.passes_only("Identity", "Cast", "Gather", "Split", "Squeeze"):
        return False
    if use.position in _CACHE_INPUTS.get(use.node.op, ()):
        return axis.number == axis.rank - 2
    if axis.number == 0 or not _is_appended_along(axis, use):
        return False
    if _returns_longer_copy(axis.graph, use.node) or axis.input_is_named("past|cache"):
        return True
    # The usual layout of a cache is [batch, heads, length, features]. An image has that rank too.
    return axis.rank == 4 and axis.number == 2 and not axis.first_filter()


def _cache_length(axis: FreeAxis) -> Role | None:
    """The length of an attention cache: new entries are appended along it, or its name says so."""
    if axis.rank < 3 or not is_float(axis.port.dtype):
        return None
    if any(_is_used_as_cache(axis, use) for use in axis.uses()):
        return PAST
    if axis.is_named(r"^(past|cache)") and not is_encoder_name(axis.name):
        return PAST
    return None


def _cache_heads(axis: FreeAxis) -> Role | None:
    """The heads of a cache, and the size of one. With three heads, a cache would pass for a colour image."""
    return FEATURES if axis.rank == 4 and axis.number in (1, 3) and axis.is_in_cache else None


def _recurrent_layer_axis(axis: FreeAxis) -> Role | None:
    """The data or the state of a recurrent layer. Both have the batch second, and the data has time first."""
    for use in axis.uses():
        if use.node.op not in RECURRENT_LAYERS or use.node.get("layout"):
            continue
        origins = axis_origins(axis.graph, use, axis.rank)
        if not origins or len(origins) != 3 or axis.number not in origins:
            continue
        if use.position == 0 and use.passes_only("Identity", "Cast", "Transpose", "Unsqueeze", "Squeeze"):
            return (SEQUENCE, BATCH, FEATURES)[origins.index(axis.number)]
        if use.position in _RECURRENT_STATE_INPUTS:
            return (ITEMS, BATCH, FEATURES)[origins.index(axis.number)]
    return None


def _encoded_file_length(axis: FreeAxis) -> Role | None:
    encoding = encoding_of(axis.graph, axis.port.name) if axis.is_last and axis.port.dtype == "uint8" else None
    return Role(encoding.description, len(encoding.example()), is_fixed=True) if encoding else None


def _right_matrix_axis(axis: FreeAxis) -> Role | None:
    """The right side of a matrix product, whose rows are features and not a batch."""
    is_right_side = any(use.place in (("MatMul", 1), ("Gemm", 1)) and not use.path for use in axis.uses())
    return FEATURES if is_right_side and axis.rank == 2 else None


def _waveform_length(axis: FreeAxis) -> Role | None:
    """The samples of mono or stereo sound: the last axis of an input that is filtered, or is named as audio."""
    holds_samples = is_float(axis.port.dtype) or axis.port.dtype == "int16"
    if not axis.is_last or axis.rank > 3 or not holds_samples:
        return None
    first_filter = axis.first_filter()
    if axis.rank < 3:
        is_audio = first_filter is not None or axis.input_is_named("audio|wav|pcm|speech|signal")
    elif first_filter is None:
        is_audio = False
    else:
        has_audio_channels = _channel_axis(axis) is not None and channel_count(axis) in _AUDIO_CHANNELS
        is_audio = first_filter.node.op not in CONVOLUTION_WEIGHTS or has_audio_channels
    return AUDIO if is_audio else None


def _is_single_image(axis: FreeAxis) -> bool:
    """Whether the input is one colour image with no batch axis: [3, height, width] or [height, width, 3]."""
    shape = axis.shape
    if axis.rank != 3 or _RGB not in (shape[0], shape[2]):
        return False
    if any(isinstance(size, int) and size != _RGB for size in shape):
        return False
    if axis.port.dtype == "uint8" or shape[0] == _RGB:
        return True
    first_filter = axis.first_filter()
    return first_filter is not None and first_filter.passes_any("Unsqueeze")


def _has_image_layout(axis: FreeAxis) -> bool:
    """Whether a filter, the axis's name or the input's shape shows channels and spatial axes."""
    if axis.first_filter() or axis.is_named("height|width|channel|^[hwc]$"):
        return True
    return axis.rank > 3 and axis.shape[1] in (None, _GREY, _RGB) and not axis.is_named("seq|len|head|token")


def _image_axis(axis: FreeAxis) -> Role | None:
    """The channels or a spatial axis of an image, a feature map, a spectrogram or a video."""
    if _is_single_image(axis):
        return IMAGE
    may_be_batch = axis.number == 0 and not axis.is_named("^h$|height")
    if axis.rank < 3 or may_be_batch or not _has_image_layout(axis):
        return None
    channels = channel_count(axis)
    channel_axis = _channel_axis(axis)
    if axis.number == channel_axis and not axis.is_named("height|width|^[hw]$"):
        return Role("the channels of the first convolution", channels, is_fixed=True) if channels else CHANNELS
    if axis.rank < 5 and axis.is_named("time|frame|^t$"):
        return FRAMES
    if axis.rank == 3:
        is_grey_image = channel_axis is None and not any(isinstance(size, int) for size in axis.shape[1:])
        return IMAGE if is_grey_image or axis.is_named("height|width") else FRAMES
    spatial_axes = [number for number in range(1, axis.rank) if number != channel_axis]
    if axis.number not in spatial_axes[-2:]:
        return CLIP
    return FEATURE_MAP if channels and channels > _RGB else IMAGE


def _unbatched_image_height(axis: FreeAxis) -> Role | None:
    """The first axis of a single image of bytes, which would otherwise be taken for a batch."""
    if axis.rank == 3 and axis.number == 0 and axis.port.dtype == "uint8":
        return _image_axis(axis)
    return None


def _batch_axis(axis: FreeAxis) -> Role | None:
    """An axis that is named as the batch, or a first axis that is not named as something else."""
    if axis.is_named(r"^(batch|bs?$|bsz)|batch(_?size)?$"):
        return BATCH
    if axis.number > 0 or axis.is_named(_NOT_A_BATCH):
        return None
    return BATCH if axis.rank > 1 else ITEMS


def _default_role(axis: FreeAxis) -> Role:
    """The last axis of floats holds features, and anything else is a sequence, unless a name says otherwise."""
    if axis.is_named(r"head"):
        return FEATURES
    if axis.is_named(r"patches$"):
        return PATCHES
    if axis.is_named(r"frames?$"):
        return FRAMES
    if axis.is_named(r"seq|len|time|token|^[tls]$") or axis.input_is_named("mask"):
        return SEQUENCE
    return FEATURES if axis.is_last and axis.rank > 1 and is_float(axis.port.dtype) else SEQUENCE


# The first rule that recognises an axis decides.
_RULES: tuple[Callable[[FreeAxis], Role | None], ...] = (
    _encoded_file_length,
    _cache_length,
    _cache_heads,
    _recurrent_layer_axis,
    _right_matrix_axis,
    _waveform_length,
    _unbatched_image_height,
    _batch_axis,
    _image_axis,
)


def role_of(graph: Graph, port: Port, axis_number: int) -> Role:
    axis = FreeAxis(graph, port, axis_number)
    for rule in _RULES:
        if role := rule(axis):
            return role
    return _default_role(axis)


def stronger(one: Role, other: Role) -> Role:
    """The role that wins. One that is not in PRECEDENCE has its size from the weights, and so beats all that are."""
    return min(one, other, key=lambda role: PRECEDENCE.index(role) if role in PRECEDENCE else -1)


def guessed_rank(graph: Graph, port: Port) -> int:
    """The rank for an input that declares no shape at all."""
    if first_filter := _first_filter(graph, port.name):
        weights = _weight_shape(graph, first_filter.node)
        return len(weights) if weights else 2  # A Fourier transform takes [batch, samples].
    return 2 if graph.is_read_at(port.name, ("MatMul", 0), ("Gemm", 0), ("Gather", 1)) else 1
