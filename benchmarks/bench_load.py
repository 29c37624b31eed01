"""The open loop against MLPerf LoadGen and against queueing theory."""

import contextlib
import json
import queue
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import mlperf_loadgen as loadgen
import zoo
from driving import busy_worker, finish, start

import ortperf
from benchmarks.harness import Figure

SECONDS, STALL_S = 2, 0.2


def _loadgen(model: Path, rate: float, folder: Path, seed: int) -> tuple[float, ...]:
    """p50 and p90 in the Server scenario, with one thread serving a queue."""
    call, waiting = ortperf.Session(model, threads=1).bind([zoo.floats(256, 256)]), queue.SimpleQueue()
    call()

    def serve() -> None:
        while (query := waiting.get()) is not None:
            call()
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(query, 0, 0)])

    settings = loadgen.TestSettings()
    settings.scenario, settings.mode = loadgen.TestScenario.Server, loadgen.TestMode.PerformanceOnly
    settings.server_target_qps, settings.server_target_latency_ns, settings.schedule_rng_seed = rate, 10**9, seed
    settings.min_duration_ms, settings.min_query_count = SECONDS * 1000, 10
    system = loadgen.ConstructSUT(lambda queries: [waiting.put(each.id) for each in queries] and None, lambda: None)
    library, thread = loadgen.ConstructQSL(1, 1, lambda _: None, lambda _: None), threading.Thread(target=serve)
    thread.start()
    with contextlib.chdir(folder):
        loadgen.StartTest(system, library, settings)
    waiting.put(None)
    thread.join()
    loadgen.DestroyQSL(library)
    loadgen.DestroySUT(system)
    text = (folder / "mlperf_log_summary.txt").read_text()
    return tuple(
        int(re.search(rf"{level}.00 percentile latency \(ns\)\s*: (\d+)", text)[1]) / 1e9 for level in (50, 90)
    )


def figures(folder: Path) -> Iterator[Figure]:
    model = zoo.save(zoo.chain(6, 256, "256"), folder / "m.onnx")
    ratios = []
    for seed in range(25):
        rate = ortperf.run(model, threads=1, runs=20, max_time=0.1).summary.cases[0].throughput_per_s.value / 2
        theirs = _loadgen(model, rate, folder, seed)
        ours = ortperf.sweep(model, rate=rate, threads=1, duration=SECONDS, seed=seed).summary.cases[0].latency_s
        ratios.append((ours.median.value / theirs[0], ours.p90.value / theirs[1]))
    for name, values in zip(("p50", "p90"), zip(*ratios, strict=True), strict=True):
        yield Figure(f"half of capacity: our {name} / LoadGen's", median(values), least=0.9, most=1.1)

    # A stall delays each request that falls in it by what is left of it, so a share q waits over STALL_S - q * the
    # length.
    add = zoo.save(zoo.add(), folder / "add.onnx")
    process = start("sweep", add, "--rate", 10_000, "--threads", 1, "--duration", 5, "--json", "-")
    worker = busy_worker(process, 0.4)
    worker.suspend()
    time.sleep(STALL_S)
    worker.resume()
    p99_s = json.loads(finish(process).stdout)["summary"]["cases"][0]["latency_s"]["p99"]["value"]
    yield Figure(
        "a 200 ms stall in 5 s: p99 / the 150 ms that theory gives", p99_s / (STALL_S - 0.01 * 5), least=0.9, most=1.1
    )
    late_s = ortperf.sweep(add, rate=10_000, threads=1, duration=3).summary.cases[0].queueing.lateness_p99_s
    yield Figure("microseconds that the generator is late at p99, at 10,000 a second", late_s * 1e6, most=50)
