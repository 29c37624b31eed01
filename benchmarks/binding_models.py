"""Small models on which a binding's own cost matters, each with its inputs."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
import zoo

_ML = ', "ai.onnx.ml": 3'


class Subject(NamedTuple):
    name: str
    model: onnx.ModelProto
    feed: dict[str, object]


def _strings(count: int) -> Subject:
    model = zoo.parse("(string[n] x) => (string[n] y) { y = Identity(x) }")
    return Subject(f"{count} strings", model, {"x": np.array([f"word number {n}" for n in range(count)], object)})


def _sequence(count: int) -> Subject:
    model = zoo.parse("(seq(float[4]) x) => (seq(float[4]) y) { y = Identity(x) }")
    return Subject(f"a sequence of {count} tensors", model, {"x": [zoo.floats(4, seed=n) for n in range(count)]})


def split(count: int) -> Subject:
    model = zoo.parse(f"(float[{count}, 4] x) => (seq(float[1, 4]) y) {{ y = SplitToSequence(x) }}")
    return Subject(f"a tensor split into a sequence of {count}", model, {"x": zoo.floats(count, 4)})


def _zipmap(rows: int) -> Subject:
    text = "(float[n, 3] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1, 2]>(x) }"
    return Subject(f"ZipMap with {rows:,} rows", zoo.parse(text, domains=_ML), {"x": zoo.floats(rows, 3)})


def _map() -> Subject:
    vocabulary = [f"key{n}" for n in range(20)]
    words = ", ".join(f'"{word}"' for word in vocabulary)
    body = f"y = ai.onnx.ml.DictVectorizer<string_vocabulary=[{words}]>(x)"
    model = zoo.parse(f"(map(string, float) x) => (float[1, 20] y) {{ {body} }}", domains=_ML)
    return Subject("a map of 20 entries", model, {"x": dict.fromkeys(vocabulary, 0.5)})


def _many_ports(count: int) -> Subject:
    numbers = range(count)
    inputs = ", ".join(f"float[4] x{n}" for n in numbers)
    outputs = ", ".join(f"float[4] y{n}" for n in numbers)
    body = " ".join(f"y{n} = Neg(x{n})" for n in numbers)
    model = zoo.parse(f"({inputs}) => ({outputs}) {{ {body} }}")
    return Subject(f"{count} inputs and {count} outputs", model, {f"x{n}": zoo.floats(4) for n in numbers})


def _optional() -> Subject:
    model = zoo.parse("(optional(float[4]) x) => (optional(float[4]) y) { y = Identity(x) }")
    return Subject("an optional", model, {"x": zoo.floats(4)})


def _packed() -> Subject:
    model = zoo.parse("(int4[5] x) => (int4[5] y) { y = Transpose(x) }", opset=21, ir=10)
    return Subject("4-bit integers", model, {"x": np.arange(5).astype(ml_dtypes.int4)})


def timed_subjects() -> list[Subject]:
    return [_strings(200), _sequence(50), _zipmap(1000), _many_ports(60)]


def one_of_each_kind() -> list[Subject]:
    """Small enough for a million calls."""
    return [_many_ports(2), _strings(3), _sequence(3), _zipmap(3), _map(), _optional(), _packed()]
