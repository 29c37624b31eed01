"""Calibration of comparisons on real runs, quiet and under load that comes and goes.

It takes about a quarter of an hour. TRIALS, NULL_SECONDS and POWER_TRIALS in the environment change that.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import scipy.stats
import zoo

import ortperf
from benchmarks.harness import Figure, paired_ratio

TRIALS, POWER_TRIALS = int(os.environ.get("TRIALS", 60)), int(os.environ.get("POWER_TRIALS", 20))
NULL_S = float(os.environ.get("NULL_SECONDS", 2.5))
LOAD = """
import random, sys, time
chance = random.Random(sys.argv[1])
while True:
    end = time.monotonic() + chance.expovariate(2)
    while time.monotonic() < end: pass
    time.sleep(chance.expovariate(2))
"""


@contextlib.contextmanager
def _neighbours(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", LOAD, str(seed)]) for seed in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _verdicts(base: Path, case: Path, trials: int, seconds: float) -> list[str]:
    results = (ortperf.compare(base, case, threads=1, seed=seed, max_time=seconds) for seed in range(trials))
    return [result.summary.comparisons[0].verdict for result in results]


def _one_after_the_other(model: Path) -> bool:
    """The usual method: time one, then the other, and test the pooled samples."""
    sides = [ortperf.run(model, threads=1, runs=100, max_time=0.2).replicates for _ in range(2)]
    samples = [
        [each for replicate in side for block in replicate.blocks for each in block.samples_ns] for side in sides
    ]
    return bool(scipy.stats.mannwhitneyu(*samples).pvalue < 0.05)


def figures(folder: Path) -> Iterator[Figure]:
    chains = {layers: zoo.save(zoo.chain(layers), folder / f"{layers}.onnx") for layers in (50, 51, 53, 100, 101)}
    for name, count in (("quiet", 0), ("loaded", 2)):
        with _neighbours(count):
            alarms = sum(each in ("faster", "slower") for each in _verdicts(chains[50], chains[50], TRIALS, NULL_S))
            yield Figure(
                f"{name}: called different from itself, of {TRIALS} trials of {NULL_S:g} s", alarms, most=TRIALS / 10
            )
            yield Figure(
                f"{name}: the same, one after the other, of 20",
                sum(_one_after_the_other(chains[50]) for _ in range(20)),
            )
            for base, case, least in ((50, 53, 0.95), (50, 51, 0.8), (100, 101, None)) if not count else ():
                found = _verdicts(chains[base], chains[case], POWER_TRIALS, 10).count("slower") / POWER_TRIALS
                yield Figure(
                    f"{name}: +{case / base - 1:.0%} found within 10 s, share of {POWER_TRIALS}",
                    found,
                    least=least,
                )
    wide = zoo.save(zoo.chain(8, 512, "64"), folder / "wide.onnx")

    def alone() -> float:
        return ortperf.run(wide, threads=2, duration=0.3).summary.cases[0].latency_s.median.value

    def compared() -> float:
        return max(
            case.latency_s.median.value for case in ortperf.compare(wide, wide, threads=2, duration=0.3).summary.cases
        )

    yield Figure(
        "two threads: the slower side's latency / its latency alone",
        paired_ratio(compared, alone, 11),
        least=0.95,
        most=1.05,
    )
