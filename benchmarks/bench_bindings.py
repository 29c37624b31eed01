"""`ortperf.Session` against the other bindings. onnx-extended gets an environment with the runtime that it bundles.

ORTPERF_CORPUS in the environment names a folder whose models/ are timed too.
"""

import contextlib
import json
import os
import subprocess
import sys
import timeit
import venv
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import psutil
import zoo
from driving import ortperf as command

import ortperf
from benchmarks.binding_models import Subject, one_of_each_kind, split, timed_subjects
from benchmarks.harness import Figure, paired_ratio

OURS = "ortperf.run_1_1", "ortperf.run", "ortperf.bind"
TURN_S = 0.005
TURN_PAIRS = 41
SESSION_PAIRS = 5  # One pair of sessions now and then gives a ratio far from that of the others.
REPEATS_OF_THE_COMMAND = 5  # Where the buffers lie differs by process, and moves a ratio by a few percent.
TABULAR_MODEL = "sklearn_onehot_forest"


def _relative_times(printed: str) -> dict[tuple[str, int | None], float]:
    return {(row["name"], row["dim"]): row["relative"] for row in json.loads(printed)}


def _beside_extended() -> dict[tuple[str, int | None], float]:
    root = Path(__file__).parent.parent
    home = root / ".tools" / "extended"
    if not (home / "ready").exists():
        venv.create(home, with_pip=True)
        packages = "onnx-extended==0.5.0", "onnxruntime==1.23.2", "click", "msgspec", "platformdirs", "psutil", "rich"
        subprocess.run([home / "bin/pip", "install", "-q", *packages], check=True, capture_output=True)
        (home / "ready").touch()
    words = [home / "bin/python", "-m", "ortperf", "bindings", "--json", "-"]
    return _relative_times(subprocess.run(words, cwd=root / "src", check=True, capture_output=True, text=True).stdout)


def _ratio_of_new_sessions(model: Path, feed: dict[str, object]) -> float:
    """Both are called as InferenceSession.run is, on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    official = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    ours = ortperf.Session(model, threads=1)
    our_timer = timeit.Timer(lambda: ours.run(None, feed))
    official_timer = timeit.Timer(lambda: official.run(None, feed))
    calls = max(1, round(TURN_S / min(official_timer.repeat(5, number=1))))
    return paired_ratio(lambda: our_timer.timeit(calls), lambda: official_timer.timeit(calls), TURN_PAIRS)


def _over_official(model: Path, feed: dict[str, object]) -> float:
    return median(_ratio_of_new_sessions(model, feed) for _ in range(SESSION_PAIRS))


def _kinds_of_value(folder: Path) -> Iterator[Figure]:
    for subject in timed_subjects():
        ratio = _over_official(zoo.save(subject.model, folder / "subject.onnx"), subject.feed)
        yield Figure(f"{subject.name}: run / InferenceSession.run", ratio, most=0.8)
    subject = split(40)
    ratio = _over_official(zoo.save(subject.model, folder / "subject.onnx"), subject.feed)
    yield Figure(f"{subject.name}: run / InferenceSession.run", ratio, most=1)


def _generated_feed(model: Path, folder: Path) -> dict[str, object]:
    saved = folder / f"{model.stem}.npz"
    command("inputs", model, "--save", saved)
    with np.load(saved) as arrays:
        return {name: array.astype(object) if array.dtype.kind == "U" else array for name, array in arrays.items()}


def _corpus_models(corpus: Path, folder: Path) -> Iterator[Figure]:
    for model in sorted(corpus.glob("models/*.onnx")):
        ratio = _over_official(model, _generated_feed(model, folder))
        yield Figure(f"{model.stem}: run / InferenceSession.run", ratio, most=0.8 if model.stem == TABULAR_MODEL else 1)


def _growth_mb(subject: Subject) -> float:
    session = ortperf.Session(subject.model, threads=1)
    wrong = dict.fromkeys(subject.feed, object())
    feeds = [subject.feed] * 9 + [wrong]

    def resident_bytes_after(calls: int) -> int:
        for call in range(calls):
            with contextlib.suppress(ortperf.OrtperfError):
                session.run(feeds[call % len(feeds)])
        return psutil.Process().memory_info().rss

    before = resident_bytes_after(1000)
    return (resident_bytes_after(1_000_000) - before) / 1e6


def _small_tensors() -> Iterator[Figure]:
    runs = [_relative_times(command("bindings", "--json", "-").stdout) for _ in range(REPEATS_OF_THE_COMMAND)]

    def ratio(name: str, reference: str, dim: int) -> float:
        return median(times[name, dim] / times[reference, dim] for times in runs)

    for name, most in zip(OURS, (0.45, 0.5, None), strict=True):
        yield Figure(f"10x10: {name} / InferenceSession.run", ratio(name, "InferenceSession.run", 10), most)
    yield Figure("10x10: ortperf.bind / native loop", ratio("ortperf.bind", "native loop", 10), most=1.08)
    slowest = max(ratio(name, "InferenceSession.run", 1000) for name in OURS)
    yield Figure("1000x1000: our slowest / InferenceSession.run", slowest, most=1.03)


def _minilm() -> Figure:
    times = _relative_times(command("bindings", zoo.MINILM, "--json", "-", "--max-time", 20).stdout)
    slowest = max(times[name, None] for name in OURS if (name, None) in times)
    return Figure("MiniLM: our slowest / InferenceSession.run", slowest / times["InferenceSession.run", None], 1.03)


def figures(folder: Path) -> Iterator[Figure]:
    yield from _small_tensors()
    yield from _kinds_of_value(folder)
    if corpus := os.environ.get("ORTPERF_CORPUS"):
        yield from _corpus_models(Path(corpus), folder)
    yield _minilm()
    if sys.platform == "linux":
        times = _beside_extended()
        for call in ("run", "run_1_1"):
            ratio = times[f"ortperf.{call}", 10] / times[f"onnx_extended.{call}", 10]
            yield Figure(f"10x10, runtime 1.23.2: {call} / onnx-extended's", ratio, most=0.8)
    for subject in one_of_each_kind():
        yield Figure(f"{subject.name}: MB of growth over a million calls, a tenth failing", _growth_mb(subject), most=1)
