"""Against a real Dask scheduler and two worker processes, which share no folder with the client."""

import itertools
import json
import os
import subprocess
import time

import psutil
import pytest
import zoo
from driving import BIN, finish, ortperf, start, wait_for

import ortperf as library
from ortperf.engine.cluster import Cluster


@pytest.fixture
def cluster(tmp_path):
    """Gives a function that starts it, with the CPUs that each worker may use."""
    processes = []

    def spawn(*words, cpus=None, **environment):
        options = {"preexec_fn": lambda: os.sched_setaffinity(0, cpus)} if cpus else {}
        command = [BIN / "dask", *words, "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        processes.append(
            subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.DEVNULL, cwd="/", **options)
        )

    def begin(*masks):
        file = tmp_path / "scheduler.json"
        spawn("scheduler", "--port", "0", "--scheduler-file", file)
        address = json.loads(wait_for(lambda: file.exists() and file.read_text()))["address"]
        for index, mask in enumerate(masks):
            spawn(
                "worker",
                address,
                "--no-nanny",
                "--nthreads",
                "2",
                cpus=mask,
                ORTPERF_CACHE=str(tmp_path / f"cache{index}"),
            )
        with Cluster(address) as connected:
            connected._client.wait_for_workers(len(masks), timeout=60)
        return address, processes[1:]

    yield begin
    for process in processes:
        process.kill()
        process.wait()


def test_a_lost_workers_round_runs_again_and_rounds_never_overlap(cluster, tmp_path):
    address, workers = cluster(None, None)
    model = zoo.save(zoo.chain(2), tmp_path / "m" / "m.onnx", save_as_external_data=True, location="w.bin")
    process = start("sweep", model, "--vary", "threads=1,2", "--duration", 1, "--cluster", address, "--json", "-")
    for turn in itertools.count():
        busy = wait_for(lambda: [worker for worker in workers if psutil.Process(worker.pid).children()])
        assert len(busy) == 1 or not all(psutil.Process(worker.pid).children() for worker in workers)
        if turn == 30:
            busy[0].kill()
            break
        time.sleep(0.03)
    cases = json.loads(finish(process).stdout)["summary"]["cases"]
    assert [(case["status"], case["rounds"]) for case in cases] == [("ok", 5), ("ok", 5)]

    stored = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache*/cluster/*")}
    assert library.compare(model, model, runs=4, atol=0, cluster=address).summary.cases[1].outputs == "match"
    assert stored == {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache*/cluster/*")}
    assert library.tune(model, max_time=3, cluster=address).summary.best is not None


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two kinds of machine")
def test_unlike_machines_are_never_pooled(cluster, add):
    address, _ = cluster(None, {min(os.sched_getaffinity(0))})
    pooled = library.sweep(add, vary="seed=1,2", runs=4, cluster=address)
    assert len({replicate.machine.allowed_cpus for replicate in pooled.replicates}) == 1
    result = library.sweep(add, vary="machine=all", runs=3, cluster=address)
    kinds = [{replicate.machine.allowed_cpus for replicate in replicates} for replicates in result.by_case()]
    assert sorted(map(tuple, kinds)) == [(1,), (len(os.sched_getaffinity(0)),)]


def test_machines_need_a_cluster(add):
    assert "--cluster" in ortperf("sweep", add, "--vary", "machine=all", code=2).stderr
