"""Reads an ONNX file without its weights, by copying its protobuf wire format and leaving out large tensor data."""

from typing import BinaryIO

from ortperf.schema import limits

_SMALL_BYTES = 4096  # Anything this small is copied whole: shapes, axes and other operands that analysis reads.
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5

# For each kind of message, the fields that can hold tensors, by number.
_HOLDERS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "dropped", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": dict.fromkeys((4, 5, 7, 9, 10, 11), "dropped"),
}


class Malformed(Exception):
    """The bytes are not protobuf."""


class Truncated(Malformed):
    """The file ends inside a field."""


def _read_varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            raise Truncated
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise Malformed


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def skeleton(file: BinaryIO, end: int, kind: str = "model", depth: int = 0) -> bytes:
    """The message that runs from the file's position to `end`."""
    if depth > limits.NESTING:
        raise Malformed(f"its graphs nest deeper than {limits.NESTING} messages")
    parts = []
    while file.tell() < end:
        tag = _read_varint(file)
        field, wire_type = tag >> 3, tag & 7
        if wire_type == _VARINT:
            parts += [_varint(tag), _varint(_read_varint(file))]
        elif wire_type in (_FIXED_64, _FIXED_32):
            parts += [_varint(tag), file.read(8 if wire_type == _FIXED_64 else 4)]
        elif wire_type == _DELIMITED and field:
            length = _read_varint(file)
            stop, inner = file.tell() + length, _HOLDERS[kind].get(field) if length > _SMALL_BYTES else None
            if stop > end:
                raise Malformed if depth else Truncated
            if inner == "dropped":
                file.seek(stop)
                continue
            body = skeleton(file, stop, inner, depth + 1) if inner else file.read(length)
            parts += [_varint(tag), _varint(len(body)), body]
        else:
            raise Malformed
    return b"".join(parts)
