"""What measuring over ssh changes, on an sshd at 127.0.0.1."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import sshd
import zoo

import ortperf
from benchmarks.bench_outputs import minilm_files
from benchmarks.harness import Figure, paired_ratio, wall_s

PAIRS = 9


def _median_s(model: object, target: str) -> float:
    return ortperf.run(model, target=target, threads=1, duration=1).summary.cases[0].latency_s.median.value


def figures(folder: Path) -> Iterator[Figure]:
    minilm = minilm_files()[0]
    with sshd.serving(folder) as server, patch.dict(os.environ, ORTPERF_SSH=server.client):
        for name, model in ("MiniLM", minilm), ("a chain of 50 us", zoo.save(zoo.chain(5), folder / "chain.onnx")):
            ratio = paired_ratio(partial(_median_s, model, server.target), partial(_median_s, model, "local"), PAIRS)
            yield Figure(f"{name}: the median over ssh / here", ratio, least=0.95, most=1.05)
        command = sys.executable, "-m", "ortperf", "run", minilm, "--runs", 50, "--target"
        added_s = median(wall_s(*command, server.target) - wall_s(*command, "local") for _ in range(5))
        yield Figure("a second run of MiniLM: seconds that ssh adds", added_s, most=2)
