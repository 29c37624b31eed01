"""Against a real Dask scheduler and two worker processes, which share no folder with the client."""

import itertools
import json
import logging
import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest
import zoo
from distributed.client import AllExit
from driving import BIN, finish, gone, ortperf, start, wait_for

import ortperf as library
from ortperf.engine.machines.dask import Cluster
from ortperf.runtime.libraries import find_library

pytestmark = pytest.mark.slow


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

    def begin(*masks, nanny=False, protocol="tcp"):
        file = tmp_path / "scheduler.json"
        spawn("scheduler", "--port", "0", "--protocol", protocol, "--scheduler-file", file)
        address = json.loads(wait_for(lambda: file.exists() and file.read_text()))["address"]
        for index, mask in enumerate(masks):
            spawn(
                "worker",
                address,
                "--nanny" if nanny else "--no-nanny",
                "--nthreads",
                "2",
                cpus=mask,
                ORTPERF_CACHE=str(tmp_path / f"cache{index}"),
            )
        if len(masks) > 1:
            with Cluster(address) as connected:
                connected._client.wait_for_workers(len(masks), timeout=60)
        return address, processes[1:]

    yield begin
    for process in processes:
        for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []:
            child.kill()
        process.kill()
        process.wait()


def test_a_result_that_dask_loses_prints_no_traceback(cluster, caplog):
    address, _ = cluster(None)
    with Cluster(address):
        assert not logging.getLogger("distributed.client").isEnabledFor(logging.WARNING)
        for error in (AllExit(), ValueError()):
            logging.getLogger("asyncio").error("Task exception was never retrieved", exc_info=error)
    assert [record.exc_info[0] for record in caplog.records if record.name == "asyncio"] == [ValueError]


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


def _measuring_process(dask_worker):
    def find():
        for process in psutil.Process(dask_worker.pid).children(recursive=True):
            if not gone(process) and "ortperf.worker.server" in " ".join(process.cmdline()):
                return process
        return None

    return wait_for(find)


def test_a_nannys_settings_do_not_reach_the_model_and_ctrl_c_stops_the_round(cluster, chain):
    address, (nanny,) = cluster(None, nanny=True)
    process = start("sweep", chain, "--duration", 500, "--cluster", address)
    worker = _measuring_process(nanny)
    assert "MALLOC_TRIM_THRESHOLD_" in worker.parent().environ()
    assert not {"MALLOC_TRIM_THRESHOLD_", "OMP_NUM_THREADS"} & set(worker.environ())
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    wait_for(lambda: gone(worker), seconds=20)


def test_tls_and_a_runtime_that_travels_with_its_siblings(cluster, add, tmp_path, monkeypatch):
    key = tmp_path / "both.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", "-keyout", "-"]
    key.write_bytes(subprocess.check_output(request, stderr=subprocess.DEVNULL))
    assert "certificates" in ortperf("sweep", add, "--cluster", "tls://127.0.0.1:1", code=2).stderr
    for name in ("CA_FILE", "CLIENT__CERT", "SCHEDULER__CERT", "WORKER__CERT"):
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{name}", str(key))
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION", "True")
    address, _ = cluster(None, protocol="tls")
    assert "tls://" in ortperf("sweep", add, "--cluster", address.replace("tls", "tcp"), code=2).stderr

    (tmp_path / "runtime").mkdir()
    shutil.copy(find_library(), tmp_path / "runtime")
    (tmp_path / "runtime" / "libsibling.so.1").write_text("needed")
    ortperf("sweep", add, "--runs", 1, "--runtime", tmp_path / "runtime", "--cluster", address)
    (sibling,) = tmp_path.glob("cache0/cluster/*/libsibling.so.1")
    assert list(sibling.parent.glob("libonnxruntime.so*"))
