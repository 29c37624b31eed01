"""The time and the memory that reading a large table takes."""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import zoo

from benchmarks.harness import Figure, paired_ratio, peak_bytes
from ortperf.inputs.source import gather
from ortperf.model.load import read_model
from ortperf.schema.options import InputOptions

WIDE = 10_000, 784
LONG = 1_000_000, 3


def _model(folder: Path, width: int) -> Path:
    return zoo.save(zoo.add(f"batch, {width}"), folder / f"{width}.onnx")


def _seconds(work: Callable[[], object]) -> Callable[[], float]:
    def timed() -> float:
        start_s = time.perf_counter()
        work()
        return time.perf_counter() - start_s

    return timed


def figures(folder: Path) -> Iterator[Figure]:
    random = np.random.default_rng(0)
    table = folder / "table.csv"
    np.savetxt(table, 10 * random.random(LONG), "%.3f", ",", header="a,b,c", comments="")
    command = sys.executable, "-m", "ortperf", "run", _model(folder, LONG[1]), "--inputs", table, "--runs", 100
    yield Figure("a million rows: the peak memory of 'run', in MB", peak_bytes(*command) / 1e6, most=200)
    model = read_model("model", _model(folder, WIDE[1]))
    ours = _seconds(lambda: next(gather(model, InputOptions(inputs=str(table)))))
    for kind, form in ("decimals", "%.4f"), ("whole numbers", "%d"):
        np.savetxt(table, 256 * random.random(WIDE), form, ",")
        ratio = paired_ratio(ours, _seconds(lambda: np.loadtxt(table, delimiter=",")), 5)
        yield Figure(f"10,000 by 784 {kind}: the time to make data sets / numpy.loadtxt's", ratio, most=3)
