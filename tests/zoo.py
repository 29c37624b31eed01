"""Small models, written in ONNX's text syntax. The benchmarks use them too."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
MINILM_INT8 = "hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def parse(text, opset=18, ir=9, domains="", **weights):
    """`text` is a graph without its name. The opset and IR version are old enough for every supported runtime."""
    model = onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["": {opset}{domains}]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    return model


def save(model, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **options)
    return path


def floats(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def add(shape="10, 10", constant=1):
    return parse(f"(float[{shape}] X) => (float[{shape}] Y) {{ Y = Add(X, one) }}", one=np.float32(constant))


def chain(layers, width=128, rows="16"):
    """Equal MatMul+Tanh layers, so that time is proportional to their number."""
    body = " ".join(f"m{n} = MatMul(h{n}, w{n}) h{n + 1} = Tanh(m{n})" for n in range(layers))
    weights = {f"w{n}": floats(width, width, seed=n, scale=width**-0.5) for n in range(layers)}
    return parse(f"(float[{rows}, {width}] h0) => (float[{rows}, {width}] h{layers}) {{ {body} }}", **weights)


def loop(count):
    return parse(
        """(float[4] x) => (float[4] y) {
          y = Loop(count, yes, x) <body = b (int64 i, bool go, float[4] v) => (bool more, float[4] w) {
            more = Identity(go)
            w = Sin(v) }> }""",
        count=np.int64(count),
        yes=np.bool_(True),
    )


def looping(trips="trips = Identity(n)", **constants):
    """Its work is in proportion to `trips`, which is computed from the input n."""
    body = """b (int64 i, bool go, float[32, 128] v) => (bool on, float[32, 128] w) {
        on = Identity(go) u = MatMul(v, W) w = Tanh(u) }"""
    text = f"(float[32, 128] x, int64 n) => (float[32, 128] y) {{ {trips} y = Loop(trips, , x) <body = {body}> }}"
    return parse(text, W=floats(128, 128, scale=0.09), **constants)


def save_npz_sets(folder, sets):
    """A file for each dict of arrays, named 0000.npz and so on."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for index, arrays in enumerate(sets):
        np.savez(Path(folder, f"{index:04}.npz"), **arrays)
    return folder


def save_trip_sets(folder, trip_counts):
    """Data sets for `looping`."""
    return save_npz_sets(
        folder, [{"x": floats(32, 128, seed=at), "n": np.int64(n)} for at, n in enumerate(trip_counts)]
    )


def save_set(folder, **files):
    """Each keyword is a file's stem. Its value is an array, a list of them, or a pair of a name and either."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for stem, entry in files.items():
        name, value = entry if isinstance(entry, tuple) else (None, entry)
        message = (numpy_helper.from_list if isinstance(value, list) else numpy_helper.from_array)(value, name)
        Path(folder, f"{stem}.pb").write_bytes(message.SerializeToString())


def scaled(factor, width=4):
    return parse(f"(float[1, {width}] x) => (float[1, {width}] y) {{ y = Mul(x, factor) }}", factor=np.float32(factor))


def wrong_above(threshold, wrong):
    """Gives its input, or `wrong` for an element above the threshold."""
    text = "(float[1, 4] x) => (float[1, 4] y) { is_high = Greater(x, threshold) y = Where(is_high, wrong, x) }"
    return parse(text, threshold=np.float32(threshold), wrong=np.float32(wrong))


def save_rows(path, count, high_row=None):
    """A table of four numbers below 1. One row may hold a 9."""
    rows = np.random.default_rng(0).random((count, 4)).round(3) * 0.9 + 0.05
    if high_row is not None:
        rows[high_row, 0] = 9
    np.savetxt(path, rows, fmt="%.3f", delimiter=",")
    return path
