"""What each free dimension is for, and so the size that people really use. The graph speaks first, then names."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ortperf.model.graph import Flow, Node
from ortperf.model.layer_rules import WEIGHT_PORTS
from ortperf.runtime.ports import Port, is_float


class Role(NamedTuple):
    text: str
    usual: int
    others: tuple[int, ...] = ()  # What to try when the usual size does not fit.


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
ITEMS = Role("items", 1, (128, 2))
# Where inputs that share a dimension disagree, the earlier role wins.
PRECEDENCE = (PAST, NEW_TOKENS, CHANNELS, AUDIO, IMAGE, FEATURE_MAP, FRAMES, CLIP, BATCH, SEQUENCE, FEATURES, ITEMS)

_BEFORE_A_LAYER = (
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Clip",
    "QuantizeLinear",
    "DequantizeLinear",
    "DynamicQuantizeLinear",
    "Resize",
    "BatchNormalization",
    "InstanceNormalization",
    "LayerNormalization",
)
_RESHAPERS = ("Transpose", "Reshape", "Unsqueeze", "Squeeze", "Concat", "Gather", "Slice", "Split", "Flatten", "Expand")
_CACHE_PORTS = {
    "GroupQueryAttention": (3, 4),
    "MultiHeadAttention": (6, 7),
    "Attention": (4, 5),
    "SparseAttention": (3, 4),
}


class Axis(NamedTuple):
    flow: Flow
    port: Port
    axis: int
    rank: int
    name: str  # The dimension's own, in lower case.

    def named(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.name))


def of_encoder(name: str) -> bool:
    return bool(re.search(r"(?<![a-z])(enc|cross|src)", name.lower()))


def is_rotated(flow: Flow, name: str) -> bool:
    """Whether a value becomes the angle of a rotary embedding, as positions do."""
    direct = {(use.node.op, use.port) for use in flow.uses(name)} & {("RotaryEmbedding", 1), ("RotaryEmbedding", 3)}
    return bool(direct) or any(use.node.op in ("Sin", "Cos") for use in flow.uses(name, ("MatMul", "Mul", "Einsum")))


def first_convolution(flow: Flow, name: str) -> tuple[Node, tuple[Node, ...]] | None:
    uses = flow.uses(name, _BEFORE_A_LAYER)
    return next(
        ((use.node, use.path) for use in uses if use.port == 0 and use.node.op in (*WEIGHT_PORTS, "STFT", "DFT")), None
    )


def _channel_axis(at: Axis) -> int:
    shape, found = at.port.shape or (), first_convolution(at.flow, at.port.name)
    turns = [node.get("perm") for node in (found[1] if found else ()) if node.op == "Transpose"]
    if turns and turns[0] and len(turns[0]) == at.rank:
        return int(turns[0][1])
    last = shape[-1] in (1, 3, 4) or (isinstance(shape[-1], str) and re.fullmatch(r"c|.*channels?", shape[-1].lower()))
    return at.rank - 1 if last and shape[1] not in (1, 3) and at.rank > 3 else 1


def _channels(at: Axis) -> int | None:
    """As declared, or as the first convolution's weights have them."""
    declared, found = (at.port.shape or ())[_channel_axis(at)], first_convolution(at.flow, at.port.name)
    if isinstance(declared, int) or not found or any(node.op in _RESHAPERS[1:] for node in found[1]):
        return declared if isinstance(declared, int) else None
    weights = at.flow.constant(found[0].input(WEIGHT_PORTS.get(found[0].op, 9))).shape
    return (
        (weights[0] if found[0].op == "ConvTranspose" else weights[1] * found[0].get("group", 1)) if weights else None
    )


def _cache(at: Axis) -> Role | None:
    """The axis along which something is appended to an input."""
    if at.rank < 3 or not is_float(at.port.dtype):
        return None
    for use in at.flow.uses(at.port.name):
        plain = all(node.op in ("Identity", "Cast", "Gather", "Split", "Squeeze") for node in use.path)
        rank = at.rank - sum(node.op in ("Gather", "Squeeze") for node in use.path)
        if plain and use.port in _CACHE_PORTS.get(use.node.op, ()) and at.axis == at.rank - 2:
            return PAST
        if (
            plain
            and (use.node.op, use.port) == ("Concat", 0)
            and rank > 2
            and use.node.get("axis", 0) % rank - rank == at.axis - at.rank
        ):
            onward = [
                use.node.outputs[0],
                *(
                    name
                    for each in at.flow.uses(use.node.outputs[0])
                    if each.node.op in ("Identity", "Cast", "Concat", "Unsqueeze")
                    for name in each.node.outputs
                ),
            ]
            appended_to = use.node.input(1) not in at.flow.main.inputs and set(onward) & set(at.flow.main.outputs)
            hinted = re.search("past|cache", at.port.name.lower())
            if at.axis and (
                appended_to
                or hinted
                or (at.rank == 4 and at.axis == 2 and not first_convolution(at.flow, at.port.name))
            ):
                return PAST
    return PAST if at.named(r"^(past|cache)") and not of_encoder(at.name) else None


def _recurrence(at: Axis) -> Role | None:
    """A recurrent layer takes time first, and its state has the batch second."""
    for use in at.flow.uses(at.port.name):
        if use.node.op in ("LSTM", "GRU", "RNN") and not use.node.get("layout") and at.rank == 3:
            if use.port == 0 and not use.path:
                return (SEQUENCE, BATCH, FEATURES)[at.axis]
            if use.port in (5, 6) and all(node.op == "Slice" for node in use.path):
                return (ITEMS, BATCH, FEATURES)[at.axis]
    return None


def _right_matrix(at: Axis) -> Role | None:
    """The rows of a product's right side are not a batch."""
    is_right = any(
        (use.node.op, use.port) in (("MatMul", 1), ("Gemm", 1)) and not use.path for use in at.flow.uses(at.port.name)
    )
    return FEATURES if is_right and at.rank == 2 else None


def _waveform(at: Axis) -> Role | None:
    if at.axis != at.rank - 1 or at.rank > 3 or not (is_float(at.port.dtype) or at.port.dtype == "int16"):
        return None
    found = first_convolution(at.flow, at.port.name)
    if found and (at.rank < 3 or found[0].op not in WEIGHT_PORTS or _channels(at) in (1, 2)):
        return AUDIO
    return AUDIO if at.rank < 3 and re.search(r"audio|wav|pcm|speech|signal", at.port.name.lower()) else None


def _leading(at: Axis) -> Role | None:
    if at.named(r"^(batch|bs?$|bsz)|batch(_?size)?$"):
        return BATCH
    if at.axis or at.named(r"seq|len|time|token|step|node|edge|point|^[tl]$|height|^h$"):
        return None
    return BATCH if at.rank > 1 else ITEMS


def _picture(at: Axis) -> Role | None:
    shape, found = at.port.shape or (), first_convolution(at.flow, at.port.name)
    if (
        at.rank == 3
        and (shape[0] == 3 or shape[2] == 3)
        and all(not isinstance(size, int) or size == 3 for size in shape)
        and (at.port.dtype == "uint8" or shape[0] == 3 or (found and any(node.op == "Unsqueeze" for node in found[1])))
    ):
        return IMAGE
    if (
        at.rank < 3
        or (at.axis == 0 and not at.named("^h$|height"))
        or not (
            found
            or (
                (at.rank > 3 and not at.named("seq|len|head|token") and shape[1] in (None, 1, 3))
                or at.named("height|width|channel|^[hwc]$")
            )
        )
    ):
        return None
    channels = _channels(at)
    if at.axis == _channel_axis(at) and not at.named("height|width|^[hw]$"):
        return Role("the channels of the first convolution", channels) if channels else CHANNELS
    if at.rank == 3:
        return IMAGE if at.named("height|width") else FRAMES
    spatial = [axis for axis in range(1, at.rank) if axis != _channel_axis(at)]
    return CLIP if at.axis not in spatial[-2:] else FEATURE_MAP if (channels or 3) > 3 else IMAGE


def _anything_else(at: Axis) -> Role:
    if at.named(r"head"):
        return FEATURES
    if at.named(r"frames?$"):
        return FRAMES
    last_of_floats = (
        at.axis == at.rank - 1 and at.rank > 1 and is_float(at.port.dtype) and "mask" not in at.port.name.lower()
    )
    return FEATURES if last_of_floats and not at.named(r"seq|len|time|token|^[tls]$") else SEQUENCE


def _picture_without_batch(at: Axis) -> Role | None:
    return _picture(at) if at.rank == 3 and at.axis == 0 and at.port.dtype == "uint8" else None


_RULES: tuple[Callable[[Axis], Role | None], ...] = (
    _cache,
    _recurrence,
    _right_matrix,
    _waveform,
    _picture_without_batch,
    _leading,
    _picture,
)


def role_of(flow: Flow, port: Port, axis: int) -> Role:
    shape = port.shape or ()
    at = Axis(flow, port, axis, len(shape), str(shape[axis] or "").lower())
    return next(filter(None, (rule(at) for rule in _RULES)), None) or _anything_else(at)


def stronger(one: Role, other: Role) -> Role:
    return min(one, other, key=lambda role: PRECEDENCE.index(role) if role in PRECEDENCE else -1)


def guessed_shape(flow: Flow, port: Port) -> tuple[int | None, ...]:
    """For an input that declares no shape at all."""
    if found := first_convolution(flow, port.name):
        return (None,) * len(flow.constant(found[0].input(WEIGHT_PORTS.get(found[0].op, 9))).shape or "BL")
    uses = {(use.node.op, use.port) for use in flow.uses(port.name)}
    return (None, None) if uses & {("MatMul", 0), ("Gemm", 0), ("Gather", 1)} else (None,)
