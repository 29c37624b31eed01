"""What `optimize` gains on the slow models in ORTPERF_CORPUS, beside the cure that is known for each."""

import os
import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zoo

import ortperf
from benchmarks.harness import Figure

DATA_SETS = 24


class Cure(NamedTuple):
    case: str
    slow: str
    cured: str
    sizes: dict[str, int] = {}
    needs_data: bool = False  # The cure lowers the precision.
    options: dict[str, object] = {}


CURES = [
    Cure("fp16", "att16", "att32"),
    Cure("dynamic_int8_conv", "cnn_dynamic", "cnn_static", needs_data=True),
    Cure("qdq_int8", "res_s8", "res_u8"),
    Cure("weights_as_inputs", "listed", "unlisted"),
    Cure("zipmap", "zipmap", "nozipmap", {"batch": 1000}, options={"allow": "drop-zipmap"}),
    Cure("int4", "int4_level0", "int4_level4", {"sequence": 1}, needs_data=True),
    Cure("attention", "unfused", "fused", {"sequence": 2048}),
    Cure("weight_only_int8", "weight_only", "mlp_dynamic", needs_data=True),
    Cure("slow_stft", "stft", "cured", {"samples": 16000}),
    Cure("branches_not_quantised", "int8", "cured", needs_data=True),
    Cure("unused_output", "both", "cured", options={"only_outputs": "embedding"}),
    Cure("float_zero_points", "float_zero", "cured"),
    Cure("depthwise_conv1d", "conv1d", "cured"),
    Cure("folding_fills_memory", "expanded", "cured"),
    Cure("slow_einsum", "einsum", "cured"),
]


def _save_data(model: Path, cure: Cure) -> Path:
    (case,) = ortperf.run(model, dims=cure.sizes, runs=1).summary.cases
    rng = np.random.default_rng(0)
    sets = [
        {name: rng.random(info.shape).astype(info.dtype) for name, info in case.inputs.items()}
        for _ in range(DATA_SETS)
    ]
    return zoo.save_npz_sets(model.with_name("sets"), sets)


def _share_of_gain(name: str, remedy: str, ours: float, known: float) -> Figure:
    """A gain is the time that a run saves. Both ratios are against the slow model."""
    return Figure(f"{name}: the gain of {remedy} / the cure's", (1 - ours) / (1 - known), least=0.8)


def _cured(folder: Path, cure: Cure) -> Figure:
    slow, output = folder / f"{cure.slow}.onnx", folder / "ours.onnx"
    inputs = {"inputs": _save_data(slow, cure)} if cure.needs_data else {"dims": cure.sizes}
    summary = ortperf.optimize(slow, output=output, min_cosine=0.99, threads=1, **inputs, **cure.options).summary
    if not summary.best:
        return Figure(f"{cure.case}: nothing won", 0, least=0.8)
    compared = ortperf.compare(slow, output, folder / f"{cure.cured}.onnx", threads=1, max_time=8, **inputs)
    ours, known = (comparison.ratio.value for comparison in compared.summary.comparisons)
    return _share_of_gain(cure.case, summary.cases[summary.best].remedy, ours, known)


def _first_token(folder: Path) -> Figure:
    models = [folder / f"{name}.onnx" for name in ("full", "ours", "cured")]
    options = {"prompt": 512, "tokens": 8, "threads": 1}
    summary = ortperf.optimize(models[0], output=models[1], allow="last-logits", **options).summary
    comparisons = ortperf.generate(*models, **options).summary.comparisons
    ours, known = (comparison.metrics["first_token_s"].ratio.value for comparison in comparisons)
    return _share_of_gain("logits_for_whole_prompt", summary.cases[summary.best].remedy, ours, known)


def _detector(folder: Path) -> Iterator[Figure]:
    options = {"inputs": folder / "data", "threads": 1}
    summary = ortperf.optimize(folder / "float.onnx", max_loss="5%", output=folder / "ours.onnx", **options).summary
    yield Figure("detector_scores at a loss of 5%: times as fast", 1 / summary.confirmation.ratio.value, least=1.02)
    quality = ortperf.accuracy(folder / "float.onnx", folder / "ours.onnx", **options).summary.cases[1].quality
    yield Figure("  detections kept", quality.metrics["detections_kept"].value, least=0.95)


def figures(folder: Path) -> Iterator[Figure]:
    if not (corpus := os.environ.get("ORTPERF_CORPUS")):
        return
    scripts = [runpy.run_path(f"{corpus}/cases/{name}.py") for name in ("slow_models", "traps", "wrong_outputs")]
    builders = {name: build for script in scripts for name, build in script["CASES"].items()}

    def built(case: str) -> Path:
        (folder / case).mkdir()
        builders[case](folder / case)
        return folder / case

    yield from _detector(built("detector_scores"))
    yield _first_token(built("logits_for_whole_prompt"))
    for cure in CURES:
        yield _cured(built(cure.case), cure)
