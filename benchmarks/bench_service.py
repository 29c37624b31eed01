"""A suite that must find one slowed model, a queue near capacity, and one of generations."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import decoders
import numpy as np
import zoo

import ortperf
from benchmarks.harness import Figure

LAYERS = {"first": 40, "second": 50, "third": 60}
UTILISATION = 0.9
SIMULATED_REQUESTS = 2_000_000


def _suite(folder: Path) -> Iterator[Figure]:
    for name, layers in LAYERS.items():
        zoo.save(zoo.chain(layers), folder / f"{name}.onnx")
    entries = [f'[[benchmark]]\nmodel = "{name}.onnx"\nbudgets = ["p90<1s"]\nfail_above = "5%"\n' for name in LAYERS]
    (folder / "ortperf.toml").write_text("".join(entries))
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=B", "-c", "user.email=b@example.com", "commit", "-m", "All"],
    ):
        subprocess.run(["git", "-C", folder, *words], check=True, capture_output=True)
    zoo.save(zoo.chain(round(1.2 * LAYERS["second"])), folder / "second.onnx")
    start_s = time.perf_counter()
    result = ortperf.check(folder / "ortperf.toml", against="HEAD")
    yield Figure("three models, one 20% slower: seconds", time.perf_counter() - start_s, most=60)
    is_found = result.exit_code == 3 and "Over a limit: second." in result.to_markdown()
    yield Figure("  it exits 3, and names that one", is_found, least=1)


def _simulated_waits_s(services: np.ndarray, rate: float) -> np.ndarray:
    totals = np.cumsum(np.roll(services, 1) - np.random.default_rng(0).exponential(1 / rate, len(services)))
    return totals - np.minimum.accumulate(np.minimum(totals, 0))


def _services_s(result: ortperf.Result) -> np.ndarray:
    """Repeated in their own order, so that slow stretches stay."""
    blocks = [block for replicate in result.by_case()[0] for block in replicate.blocks]
    return np.resize(np.concatenate([block.queue.service_ns for block in blocks]) / 1e9, SIMULATED_REQUESTS)


def _near_capacity(folder: Path) -> Iterator[Figure]:
    right_or_flagged = []
    for layers in (30, 1000):
        model = zoo.save(zoo.chain(layers), folder / "served.onnx")
        for seed in range(3):
            mean_s = ortperf.run(model, threads=1, duration=0.5).summary.cases[0].latency_s.mean.value
            result = ortperf.load(model, rate=UTILISATION / mean_s, threads=1, seed=seed)
            services_s = _services_s(result)
            simulated_s = np.quantile(services_s + _simulated_waits_s(services_s, UTILISATION / mean_s), 0.9)
            ratio = result.summary.cases[0].latency_s.p90.value / simulated_s
            is_flagged = any(finding.code in ("near-capacity", "overloaded") for finding in result.summary.findings)
            right_or_flagged.append(is_flagged or abs(ratio - 1) <= 0.25)
            yield Figure(f"  {layers} layers at 90%: p90 / a simulation's{', flagged' * is_flagged}", ratio)
    yield Figure("near capacity: right within 25%, or flagged, of 6", sum(right_or_flagged), least=6)


def _first_token(folder: Path) -> Figure:
    model = zoo.save(decoders.cached(extra_work=40), folder / "decoder.onnx")
    options = {"prompt": 20, "tokens": 20, "threads": 1}
    alone = ortperf.generate(model, duration=1, **options).summary.cases[0]
    rate = 0.5 * alone.throughput_per_s.value
    result = ortperf.generate(model, rate=rate, duration=30, **options)
    simulated_s = np.quantile(_simulated_waits_s(_services_s(result), rate), 0.9) + alone.generation.first_token_s.value
    ratio = result.summary.cases[0].generation.first_token_p90_s.value / simulated_s
    return Figure("generations at half of capacity: the first token's p90 / a simulation's", ratio, 1.25, 0.75)


def figures(folder: Path) -> Iterator[Figure]:
    yield from _suite(folder)
    yield from _near_capacity(folder)
    yield _first_token(folder)
