"""The drop-in command against `ortperf run`, and its cost for a million rows."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

import zoo
from driving import perf_test, summary_of

from benchmarks.harness import Figure, paired_ratio


def figures(folder: Path) -> Iterator[Figure]:
    chain, add, rows = zoo.save(zoo.chain(10), folder / "c.onnx"), zoo.save(zoo.add(), folder / "a.onnx"), folder / "r"

    def drop_in() -> float:
        return float(re.search(r"P50 Latency: (\S+)", perf_test("-I", "-x1", "-r1000", chain).stdout)[1])

    def ours() -> float:
        return summary_of("run", chain, "--threads", 1, "--runs", 1000)["cases"][0]["latency_s"]["median"]["value"]

    yield Figure("drop-in's P50 / ortperf run's median", paired_ratio(drop_in, ours, 15), least=0.95, most=1.05)
    start_s = time.perf_counter()
    shown = perf_test("-I", "-x1", "-r1000000", add, rows).stdout
    extra_s = time.perf_counter() - start_s - float(re.search(r"Total inference time cost: (\S+)", shown)[1])
    yield Figure("-r 1000000: seconds beyond the inferences", extra_s, most=3)
    yield Figure("-r 1000000: millions of rows written", rows.read_text().count("\n") / 1e6, least=1, most=1)
