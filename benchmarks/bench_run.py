"""The timed loop against plain C, start-up times, and memory over a long run."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import zoo
from driving import BIN, busy_worker, finish, start
from msgspec.structs import replace

import ortperf
from benchmarks.harness import Figure, paired_ratio, peak_bytes, wall_s
from ortperf.engine.runners.driver import Driver
from ortperf.engine.time_budget import TimeBudget
from ortperf.planning.preparation import Preparer
from ortperf.runtime.libraries import installed_library
from ortperf.runtime.slots import SLOTS
from ortperf.studies.catalog import RUN
from ortperf.studies.request import read_options


def _loop(folder: Path, model: Path) -> Iterator[Figure]:
    source, program = Path(__file__).with_name("plain_loop.c"), folder / "plain_loop"
    slots = [f"-D{name}={slot[0]}" for name, slot in SLOTS.items()]
    subprocess.run(["cc", "-O2", "-std=gnu11", *slots, source, "-o", program, "-ldl"], check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, feed = onnxruntime.InferenceSession(model, options), {"X": np.ones((10, 10), np.float32)}

    def plain() -> float:
        return int(subprocess.check_output([program, installed_library(), model, "5000"])) / 1e9

    def ours() -> float:
        return ortperf.run(model, threads=1, runs=5000, max_time=0.5).summary.cases[0].latency_s.median.value

    def python() -> float:
        times = []
        for _ in range(5000):
            start_s = time.perf_counter()
            session.run(None, feed)
            times.append(time.perf_counter() - start_s)
        return median(times)

    yield Figure("10x10 Add: reported median / plain C", paired_ratio(ours, plain, 41), most=1.05)
    yield Figure("10x10 Add: Python loop / plain C", paired_ratio(python, plain, 21))


def _start(folder: Path, model: Path) -> Iterator[Figure]:
    options = read_options(RUN, {"threads": 1})
    preparer = Preparer(folder, TimeBudget(options.stopping))
    case = preparer.case(preparer.model(model, options.session), options, "add")

    def ready() -> float:
        start_s = time.perf_counter()
        worker = Driver.of_new_process(case.session)
        worker.wait_until_started()
        worker.load([case.model.path], replace(case.session, threads=1))
        worker.feed(case, [0])
        took_s = time.perf_counter() - start_s
        worker.runner.close()
        return took_s

    def importing() -> float:
        return wall_s(sys.executable, "-c", "import onnxruntime")

    helping = paired_ratio(lambda: wall_s(BIN / "ortperf", "--help"), importing, 15)
    yield Figure("ortperf --help / import onnxruntime", helping, most=1.0)
    yield Figure("worker ready to time / import onnxruntime", paired_ratio(ready, importing, 15), most=0.7)
    process = start("run", model, "--duration", 100, "--json", folder / "cut.json")
    busy_worker(process, 2)
    start_s = time.perf_counter()
    process.send_signal(2)
    finish(process, 130)
    yield Figure("seconds from Ctrl-C to exit, result saved", time.perf_counter() - start_s, most=1)


def figures(folder: Path) -> Iterator[Figure]:
    model = zoo.save(zoo.add(), folder / "add.onnx")
    yield from _loop(folder, model)
    yield from _start(folder, model)
    minilm = BIN / "ortperf", "run", zoo.MINILM, "--dim", "sequence_length=128"
    wall_s(*minilm, "--runs", 1)
    yield Figure("seconds to answer for MiniLM, cached", wall_s(*minilm), most=12)
    parent, worker = [], []
    for seconds in (1, 10):
        saved = folder / f"{seconds}.json"
        parent.append(peak_bytes(BIN / "ortperf", "run", model, "--threads", 1, "--duration", seconds, "--json", saved))
        worker.append(ortperf.Result.load(saved).summary.cases[0].peak_rss_bytes.value)
    yield Figure("peak memory at 10 s / at 1 s, parent", parent[1] / parent[0], most=1.2)
    yield Figure("peak memory at 10 s / at 1 s, worker", worker[1] / worker[0], most=1.2)
