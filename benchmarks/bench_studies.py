"""The tuner against an exhaustive sweep, and the cost of a sweep as it grows."""

import time
from collections.abc import Iterator
from pathlib import Path

import zoo
from driving import BIN

import ortperf
from benchmarks.harness import Figure, peak_bytes
from ortperf.planning.context import Context
from ortperf.studies.catalog import COMPARE
from ortperf.studies.request import read_options

SWITCH = [False, True]
# The tuner's whole space on the CPU of a two-core machine.
SPACE = {"threads": [1, 2], "opt-level": ["all", "extended", "basic"]} | dict.fromkeys(
    ("flush-denormals", "no-spin", "parallel", "no-arena", "no-memory-pattern"), SWITCH
)


def _paired(*settings: dict[str, object]) -> ortperf.Result:
    """A comparison of MiniLM under two whole settings, which --vary cannot express."""
    with Context(read_options(COMPARE, {"precision": 0.01, "max_time": 25}), [zoo.MINILM]) as context:
        cases = []
        for index, setting in enumerate(settings):
            options = read_options(COMPARE, {key.replace("-", "_"): value for key, value in setting.items()})
            cases.append(context.preparer.case(context.models[0], options, str(index)))
        context.study.pairs = [(0, 1)]
        return ortperf.Result.of(context.measure(context.plan(cases, interleaved=True)))


def figures(folder: Path) -> Iterator[Figure]:
    start_s = time.perf_counter()
    tuned = ortperf.tune(zoo.MINILM, max_time=60).summary
    yield Figure("MiniLM: seconds that tuning took with --max-time 60", time.perf_counter() - start_s)
    swept = ortperf.sweep(zoo.MINILM, vary=SPACE, max_time=0.1).summary.cases
    best = min(swept, key=lambda case: case.latency_s.median.value)
    ratio = _paired(best.settings, tuned.cases[tuned.best].settings).summary.comparisons[0].ratio
    yield Figure(f"MiniLM: the tuner's choice / the best of {len(swept)} swept", ratio.value)
    yield Figure("  the low end of that interval", ratio.low, most=1.03)

    poor = ortperf.tune(
        zoo.save(zoo.parse("(float[1, 8] x) => (float[1, 8] y) { y = Neg(x) }"), folder / "p.onnx"),
        goal="throughput",
        max_time=12,
    ).summary
    yield Figure(
        "a tiny model's throughput, tuned / default", 1 / poor.comparisons[0].ratio.value if poor.best else 1, least=1.1
    )

    add, costs = zoo.save(zoo.add(), folder / "add.onnx"), []
    for count in (20, 200):
        start_s, seeds = time.perf_counter(), ",".join(map(str, range(count)))
        peak = peak_bytes(
            BIN / "ortperf",
            "sweep",
            add,
            "--vary",
            f"seed={seeds}",
            "--max-time",
            0.1,
            "--precision",
            "50%",
            "--json",
            folder / f"{count}.json",
        )
        costs.append((time.perf_counter() - start_s, peak))
    yield Figure("a sweep of 200 / one of 20: time", costs[1][0] / costs[0][0], most=11)
    yield Figure("a sweep of 200 / one of 20: peak memory", costs[1][1] / costs[0][1], most=1.25)
