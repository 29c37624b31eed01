"""Where a comparison's time goes, and how narrow its interval is beside that of the last release.

RELEASED_PYTHON names a Python in which commit 0fe78fa is installed.
"""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median, stdev

import zoo

import ortperf
from benchmarks.bench_outputs import minilm_files, real_sentences
from benchmarks.harness import Figure, paired_ratio

PAIRS = int(os.environ.get("PAIRS", 5))
WHOLE_LIMIT = ("--threads", "1", "--max-time", "10", "--precision", "0.001%")


def _half_width(python: str, *words: object) -> float:
    command = [python, "-m", "ortperf", "compare", *map(str, words), *WHOLE_LIMIT, "--json", "-"]
    environment = {
        name: value for name, value in os.environ.items() if name != "PYTHONPATH" or python == sys.executable
    }
    done = subprocess.run(command, check=True, capture_output=True, env=environment)
    ratio = json.loads(done.stdout)["summary"]["comparisons"][0]["ratio"]
    return math.log(ratio["high"] / ratio["low"]) / 2


def _widths(folder: Path, released: str) -> Iterator[Figure]:
    slow, fast = (zoo.save(zoo.chain(layers), folder / f"{layers}.onnx") for layers in (200, 5))
    light = zoo.save(zoo.chain(12, rows="384"), folder / "light.onnx")
    text = folder / "sentences.txt"
    text.write_text("\n".join(real_sentences(200)))
    subjects = {
        "a chain of about 2 ms, with 13 MB of weights": (0.6, [slow, slow]),
        "a chain of about 2 ms, with 0.8 MB of weights": (0.6, [light, light]),
        "a chain of about 50 us": (0.8, [fast, fast]),
        "MiniLM and its int8 copy on sentences": (0.8, [*minilm_files(), "--inputs", text]),
    }
    for name, (most, words) in subjects.items():
        ratio = paired_ratio(
            lambda words=words: _half_width(sys.executable, *words),
            lambda words=words: _half_width(released, *words),
            PAIRS,
        )
        yield Figure(f"{name}: the interval's width in 10 s / the release's", ratio, most=most)


def _account(model: Path) -> Iterator[Figure]:
    start_s = time.perf_counter()
    result = ortperf.compare(model, model, threads=1, max_time=10, precision="0.001%")
    total_ns = 1e9 * (time.perf_counter() - start_s)
    ours, theirs = result.by_case()
    parts_ns = dict.fromkeys(("starting and loading", "warm-up", "samples", "discarded runs and switches", "ending"), 0)
    for pair in zip(ours, theirs, strict=True):
        blocks = [block for one in pair for block in one.blocks]
        begin_ns, end_ns = min(block.at_ns for block in blocks), max(block.at_ns + block.wall_ns for block in blocks)
        warmup_ns = sum(block.wall_ns for one in pair for block in one.warmup)
        samples_ns = sum(block.total_ns for block in blocks)
        spans = begin_ns - warmup_ns, warmup_ns, samples_ns, end_ns - begin_ns - samples_ns, pair[0].round_ns - end_ns
        parts_ns = {name: so_far + span for (name, so_far), span in zip(parts_ns.items(), spans, strict=True)}
    parts_ns["planning, checking and analysis"] = total_ns - sum(parts_ns.values())
    yield Figure("a chain of about 2 ms against itself for 10 s: rounds", len(ours))
    yield from (Figure(f"  % of the time in {name}", 100 * span / total_ns) for name, span in parts_ns.items())


def _forks(model: Path) -> Iterator[Figure]:
    """The spread of a round's ratio."""
    logs: dict[bool, list[float]] = {False: [], True: []}
    for seed in range(2):
        result = ortperf.compare(model, model, threads=1, max_time=10, precision="0.001%", seed=seed)
        for base, case in zip(*result.by_case(), strict=True):
            pairs = zip(base.blocks, case.blocks, strict=True)
            logs[case.is_forked].append(median(math.log(b.total_ns / b.count / a.total_ns * a.count) for a, b in pairs))
    for is_forked, name in (False, "fresh processes"), (True, "forks"):
        yield Figure(
            f"% that the ratio of a pair of {name} spreads, over {len(logs[is_forked])}", 100 * stdev(logs[is_forked])
        )


def _paired_over_alone(folder: Path) -> Iterator[Figure]:
    """The small model's 2 MB fit a cache, which the large one's 64 MB empty."""
    small = zoo.save(zoo.chain(2, 512, "1"), folder / "small.onnx")
    large = zoo.save(zoo.chain(4, 2048, "1"), folder / "large.onnx")
    for index, model in enumerate((small, large)):

        def alone(model: Path = model) -> float:
            return ortperf.run(model, threads=1, max_time=1).summary.cases[0].latency_s.median.value

        def compared(index: int = index) -> float:
            return ortperf.compare(small, large, threads=1, max_time=3).summary.cases[index].latency_s.median.value

        name = f"the {model.stem} one of a pair that share no cache: its latency / that alone"
        yield Figure(name, paired_ratio(compared, alone, 7), least=0.95, most=1.05)


def figures(folder: Path) -> Iterator[Figure]:
    model = zoo.save(zoo.chain(200), folder / "chain.onnx")
    yield from _account(model)
    yield from _forks(model)
    yield from _paired_over_alone(folder)
    if released := os.environ.get("RELEASED_PYTHON"):
        yield from _widths(folder, released)
