"""Calibration of comparisons on real runs, quiet and under load that comes and goes.

It takes about 25 minutes. TRIALS, NULL_SECONDS and POWER_TRIALS in the environment change that.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.stats
import zoo

import ortperf
from benchmarks.harness import MACHINE_STATES, NULL_TRIALS, POWER_TRIALS, Figure, machine, paired_ratio
from ortperf.analysis.timing.ratios import PROCESS_ALLOWANCE
from ortperf.schema.comparison import Comparison

NULL_S = float(os.environ.get("NULL_SECONDS", 2))
SINGLE_ROUND_S = 0.15  # Timed on each side: so long that the allowance, and not the cycles, sets the interval.
ROUNDS_OF_A_DURATION = 5


def _comparisons(base: Path, case: Path, trials: int, **options: object) -> list[Comparison]:
    return [ortperf.compare(base, case, seed=seed, **options).summary.comparisons[0] for seed in range(trials)]


def _count(comparisons: list[Comparison], *verdicts: str) -> int:
    return sum(found.verdict in verdicts for found in comparisons)


def single_rounds(model: Path | str, rounds: int, seconds: float) -> list[Comparison]:
    """A model against itself with default threads, each round judged as if it were the only one."""
    comparisons = []
    for seed in range(rounds // ROUNDS_OF_A_DURATION):
        whole = ortperf.compare(model, model, seed=seed, duration=seconds * ROUNDS_OF_A_DURATION)
        for number in range(ROUNDS_OF_A_DURATION):
            replicates = [replicate for replicate in whole.replicates if replicate.round == number]
            comparisons.append(ortperf.Result(plan=whole.plan, replicates=replicates).summary.comparisons[0])
    return comparisons


def round_spread(name: str, rounds: list[Comparison], state: str) -> Figure:
    """Under load most of it is the noise of the cycles, which the interval has already."""
    spread = np.sqrt(np.mean(np.log([found.ratio.value for found in rounds]) ** 2))
    most = 100 * PROCESS_ALLOWANCE if state == "quiet" else None
    return Figure(f"{state}: {name}, % that one round's ratio spreads, over {len(rounds)}", 100 * spread, most)


def _is_different_one_after_the_other(model: Path) -> bool:
    """The usual method: time one, then the other, and test the pooled samples."""
    sides = [ortperf.run(model, threads=1, runs=100, max_time=0.2).replicates for _ in range(2)]
    samples = [[sample for one in side for block in one.blocks for sample in block.samples_ns] for side in sides]
    return bool(scipy.stats.mannwhitneyu(*samples).pvalue < 0.05)


def _false_alarms(folder: Path, state: str) -> Iterator[Figure]:
    model = zoo.save(zoo.chain(50), folder / "null.onnx")
    any_rows = zoo.save(zoo.chain(50, rows="rows"), folder / "rows.onnx")
    sets = zoo.save_npz_sets(folder / "sets", [{"h0": zoo.floats(rows, 128)} for rows in range(1, 41)])
    trials = {
        "one thread": lambda: _comparisons(model, model, NULL_TRIALS, threads=1, max_time=NULL_S),
        "40 data sets": lambda: _comparisons(any_rows, any_rows, NULL_TRIALS, inputs=sets, threads=1, max_time=NULL_S),
        "default threads": lambda: _comparisons(model, model, NULL_TRIALS, max_time=NULL_S),
        "a single round": lambda: single_rounds(model, NULL_TRIALS, SINGLE_ROUND_S),
    }
    for name, run_trials in trials.items():
        found = run_trials()
        alarms = _count(found, "faster", "slower")
        yield Figure(f"{state}, {name}: called different from itself, of {len(found)}", alarms, most=len(found) / 10)
        if name == "a single round":
            yield round_spread("a chain", found, state)
        else:
            yield Figure("  called the same", _count(found, "same"))
    alarms = sum(_is_different_one_after_the_other(model) for _ in range(20))
    yield Figure(f"{state}: called different when timed one after the other, of 20", alarms)


def _small_difference(folder: Path, state: str) -> Figure:
    base, case = (zoo.save(zoo.chain(count), folder / f"{count}.onnx") for count in (100, 101))
    found = _count(_comparisons(base, case, POWER_TRIALS, threads=1, max_time=10), "slower")
    least = 0.9 * POWER_TRIALS if state == "quiet" else None
    return Figure(f"{state}: +1% found within 10 s, of {POWER_TRIALS}", found, least=least)


def _paired_over_alone(model: Path, threads: int) -> float:
    def alone() -> float:
        return ortperf.run(model, threads=threads, duration=0.3).summary.cases[0].latency_s.median.value

    def compared() -> float:
        cases = ortperf.compare(model, model, threads=threads, duration=0.3).summary.cases
        return max(case.latency_s.median.value for case in cases)

    return paired_ratio(compared, alone, 11)


def figures(folder: Path) -> Iterator[Figure]:
    for state in MACHINE_STATES:
        with machine(state):
            yield _small_difference(folder, state)
            yield from _false_alarms(folder, state)
    wide = zoo.save(zoo.chain(8, 512, "64"), folder / "wide.onnx")
    ratio = _paired_over_alone(wide, threads=2)
    yield Figure("two threads: the slower side's latency / its latency alone", ratio, least=0.95, most=1.05)
