"""The drop-in command against `ortperf run` and psutil, and its cost: on a tiny model, and for a million rows."""

import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
import zoo
from driving import BIN, finish, perf_test, start, summary_of

from benchmarks.harness import Figure, paired_ratio, wall_s
from ortperf import Result

PROGRAM = "onnxruntime_perf_test"
LATENCY_PAIRS = 101  # The machine can change speed between the two commands of a pair.


def _whole_command(folder: Path) -> Figure:
    model = zoo.save(zoo.add(), folder / "tiny" / "model.onnx")
    data = zoo.floats(10, 10)
    zoo.save_set(model.parent / "test_data_set_0", input_0=data, output_0=data + 1)
    ratio = paired_ratio(
        lambda: wall_s(BIN / PROGRAM, "-r100", model), lambda: wall_s(sys.executable, "-c", "import onnxruntime"), 21
    )
    return Figure("the whole command on a tiny model / importing onnxruntime", ratio, most=1)


def _watched_by_psutil(folder: Path) -> Iterator[Figure]:
    model = zoo.save(zoo.chain(8, 2048), folder / "large.onnx")
    process = start("-I", "-x1", "-t4", model, program=PROGRAM)
    watched = psutil.Process(process.pid)
    peak_bytes = 0
    for _ in range(2000):
        peak_bytes = max(peak_bytes, watched.memory_info().rss)
        time.sleep(0.001)
    cpu_percent = watched.cpu_percent(interval=1) / psutil.cpu_count(logical=False)
    shown = finish(process).stdout
    ratio = peak_bytes / int(re.search(r"Peak working set size: (\d+)", shown)[1])
    yield Figure("psutil's peak memory / the printed one", ratio, least=0.9, most=1.1)
    ratio = cpu_percent / int(re.search(r"Avg CPU usage: (\d+)", shown)[1])
    yield Figure("psutil's CPU use / the printed one", ratio, least=0.9, most=1.1)

    saved = folder / "held.json"
    process = start("-n", "--hold_ms_after_session_creation", 1000, "--json", saved, model, program=PROGRAM)
    next(line for line in process.stdout if line == "SESSION_READY\n")
    held_bytes = psutil.Process(process.pid).memory_info().rss
    finish(process)
    ratio = held_bytes / Result.load(saved).replicates[0].load_rss_bytes
    yield Figure("psutil's memory while the session is held / the saved one", ratio, least=0.9, most=1.1)


def figures(folder: Path) -> Iterator[Figure]:
    chain, add, rows = zoo.save(zoo.chain(10), folder / "c.onnx"), zoo.save(zoo.add(), folder / "a.onnx"), folder / "r"

    def drop_in() -> float:
        return float(re.search(r"P50 Latency: (\S+)", perf_test("-I", "-x1", "-r1000", chain).stdout)[1])

    def ours() -> float:
        return summary_of("run", chain, "--threads", 1, "--runs", 1000)["cases"][0]["latency_s"]["median"]["value"]

    ratio = paired_ratio(drop_in, ours, LATENCY_PAIRS)
    yield Figure("drop-in's P50 / ortperf run's median", ratio, least=0.95, most=1.05)
    yield _whole_command(folder)
    yield from _watched_by_psutil(folder)
    start_s = time.perf_counter()
    shown = perf_test("-I", "-x1", "-r1000000", add, rows).stdout
    extra_s = time.perf_counter() - start_s - float(re.search(r"Total inference time cost: (\S+)", shown)[1])
    yield Figure("-r 1000000: seconds beyond the inferences", extra_s, most=3)
    yield Figure("-r 1000000: millions of rows written", rows.read_text().count("\n") / 1e6, least=1, most=1)
