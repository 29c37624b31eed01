"""What `optimize` gains on MiniLM, and on the slow models in ORTPERF_CORPUS beside the cure that is known for each."""

import os
import runpy
import time
from collections.abc import Iterator
from pathlib import Path

import zoo

import ortperf
from benchmarks.bench_workloads import save_sentences
from benchmarks.harness import Figure

# The script's case, its slow model, the cured one, and the options that show the difference.
CURES = [
    ("fp16", "att16", "att32", {}),
    ("dynamic_int8_conv", "cnn_dynamic", "cnn_static", {}),
    ("qdq_int8", "res_s8", "res_u8", {}),
    ("weights_as_inputs", "listed", "unlisted", {}),
    ("zipmap", "zipmap", "nozipmap", {"dims": {"batch": 1000}}),
    ("int4", "int4_level0", "int4_level4", {"dims": {"sequence": 1}}),
    ("attention", "unfused", "fused", {"dims": {"sequence": 2048}}),
    ("weight_only_int8", "weight_only", "mlp_dynamic", {}),
]


def _share_of_gain(slow: Path, cured: Path, options: dict[str, object]) -> Figure:
    """A gain is the time that a run saves."""
    output = slow.with_name(f"{slow.stem}-optimised.onnx")
    summary = ortperf.optimize(slow, output=output, min_cosine=0.99, allow="drop-zipmap", threads=1, **options).summary
    if not summary.best:
        return Figure(f"{slow.stem}: nothing won", 0, least=0.8)
    ours, known = ortperf.compare(slow, output, cured, threads=1, max_time=6, **options).summary.comparisons
    share = (1 - ours.ratio.value) / (1 - known.ratio.value)
    return Figure(f"{slow.stem}: the gain of {summary.cases[summary.best].remedy} / the cure's", share, least=0.8)


def _minilm(folder: Path) -> Iterator[Figure]:
    sentences = save_sentences(folder)
    for min_cosine in (0.99, 0.95):
        start_s = time.perf_counter()
        summary = ortperf.optimize(zoo.MINILM, inputs=sentences, min_cosine=min_cosine).summary
        yield Figure(f"MiniLM with a cosine of {min_cosine}: seconds", time.perf_counter() - start_s, most=120)
        speed = 1 / summary.confirmation.ratio.value if summary.best else 1
        yield Figure(f"  times as fast, with {summary.cases[summary.best].remedy}", speed, least=1.1)


def figures(folder: Path) -> Iterator[Figure]:
    yield from _minilm(folder)
    if corpus := os.environ.get("ORTPERF_CORPUS"):
        cases = runpy.run_path(f"{corpus}/cases/slow_models.py")["CASES"]
        for case, slow, cured, options in CURES:
            cases[case](folder)
            yield _share_of_gain(folder / f"{slow}.onnx", folder / f"{cured}.onnx", options)
