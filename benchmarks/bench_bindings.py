"""`ortperf.Session` against the other bindings. onnx-extended gets an environment with the runtime that it bundles."""

import contextlib
import json
import subprocess
import sys
import venv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import zoo
from driving import ortperf as command

import ortperf
from benchmarks.harness import Figure

OURS = "ortperf.run_1_1", "ortperf.run", "ortperf.bind"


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


def _growth_mb() -> float:
    session = ortperf.Session(
        zoo.parse("(int64[n] i) => (float[n] y) { y = Gather(t, i) }", t=zoo.floats(2)), threads=1
    )
    feeds = [np.zeros(3, int)] * 6 + [np.zeros(4, int), np.zeros(6, int)[::2], np.array([7]), np.zeros(3)]

    def calls(count: int) -> int:
        for run in range(count):
            with contextlib.suppress(ortperf.OrtperfError):
                session.run([feeds[run % 10]])
        return psutil.Process().memory_info().rss

    before = calls(1000)
    return (calls(1_000_000) - before) / 1e6


def figures(folder: Path) -> Iterator[Figure]:
    add = _relative_times(command("bindings", "--json", "-").stdout)
    minilm = _relative_times(command("bindings", zoo.MINILM, "--json", "-", "--max-time", 20).stdout)
    for name, most in zip(OURS, (0.45, 0.5, None), strict=True):
        yield Figure(f"10x10: {name} / InferenceSession.run", add[name, 10] / add["InferenceSession.run", 10], most)
    yield Figure("10x10: ortperf.bind / native loop", add["ortperf.bind", 10] / add["native loop", 10], most=1.15)
    for title, times, dim in (("1000x1000", add, 1000), ("MiniLM", minilm, None)):
        slowest = max(times[name, dim] for name in OURS if (name, dim) in times)
        yield Figure(
            f"{title}: our slowest / InferenceSession.run", slowest / times["InferenceSession.run", dim], most=1.03
        )
    if sys.platform == "linux":
        times = _beside_extended()
        for call in ("run", "run_1_1"):
            ratio = times[f"ortperf.{call}", 10] / times[f"onnx_extended.{call}", 10]
            yield Figure(f"10x10, runtime 1.23.2: {call} / onnx-extended's", ratio, most=0.8)
    yield Figure("MB of growth over a million calls, a fifth of them failing", _growth_mb(), most=1)
