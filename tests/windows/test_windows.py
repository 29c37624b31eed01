"""ortperf as installed in a virtual environment on Windows. No test here depends on how long anything takes."""

import ctypes
import json
import subprocess
import sys

import decoders
import numpy as np
import psutil
import pytest
import zoo
from driving import finish, ortperf, perf_test, start, summary_of, wait_for

import ortperf as library
from ortperf import system
from ortperf.engine.runners.driver import Driver
from ortperf.errors import RuntimeFailure
from ortperf.schema.options import SessionOptions
from ortperf.worker import protocol

pytestmark = [pytest.mark.windows, pytest.mark.skipif(sys.platform != "win32", reason="needs 'make test-windows'")]

ACCESS_VIOLATION = 0xC0000005
FEW_RUNS = ("--runs", 2)


@pytest.fixture
def worker():
    with Driver.of_new_process(SessionOptions()) as process:
        process.wait_until_started()
        yield process


def end_with_code(pid, code):
    """Ends a process as Windows does after an exception that nothing handles."""
    terminate_access = 1
    kernel = ctypes.WinDLL("kernel32")
    handle = kernel.OpenProcess(terminate_access, False, pid)
    assert kernel.TerminateProcess(handle, ctypes.c_uint(code))
    kernel.CloseHandle(handle)


def test_this_is_a_virtual_environment():
    assert sys.prefix != sys.base_prefix
    assert library.__file__.startswith(sys.prefix)


def test_run(add):
    measured = json.loads(ortperf("run", add, *FEW_RUNS, "--json", "-").stdout)
    assert measured["summary"]["cases"][0]["runs"] == 2


def test_compare_checks_the_outputs(add, tmp_path):
    other = zoo.save(zoo.add(constant=2), tmp_path / "other.onnx")
    (comparison,) = summary_of("compare", add, other, *FEW_RUNS)["comparisons"]
    assert comparison["max_abs_error"] == pytest.approx(1)


def test_generate_gives_the_tokens_of_a_plain_loop(tmp_path):
    prompt = [7, 21, 4, 33, 9]
    model = zoo.save(decoders.cached(), tmp_path / "model.onnx")
    np.savez(tmp_path / "prompt.npz", input_ids=np.array([prompt]))
    words = ("--inputs", tmp_path / "prompt.npz", "--tokens", 6, "--greedy", "--runs", 2)
    generation = summary_of("generate", model, *words)["cases"][0]["generation"]
    assert generation["tokens"] == decoders.greedy_by_rereading(prompt, 6)
    assert generation["verified"]


@pytest.mark.parametrize("callers", [1, 4])
def test_the_drop_in_writes_a_row_for_every_run(add, tmp_path, callers):
    runs = 50_000
    results = tmp_path / "results.csv"
    shown = perf_test("-I", "-m", "times", "-r", runs, "-c", callers, add, results).stdout
    assert f"Total inference requests: {runs}" in shown
    rows = [line.split(",") for line in results.read_text().splitlines() if "," in line]
    assert len(rows) == runs
    assert all(float(row[1]) > 0 for row in rows)


def test_a_session(add):
    given = zoo.floats(10, 10)
    (result,) = library.Session(add).run(None, {"X": given})
    np.testing.assert_array_equal(result, given + 1)


def test_paths_outside_the_code_page(tmp_path, monkeypatch):
    folder = tmp_path / "模型 é ж"
    model = zoo.save(zoo.add(), folder / "加.onnx")
    monkeypatch.setenv("TMPDIR", str(folder))
    ortperf("run", model, *FEW_RUNS, "--json", folder / "结果.json")
    assert "加.onnx" in (folder / "结果.json").read_text(encoding="utf-8")
    assert "Total inference requests: 5" in perf_test("-I", "-r", 5, model, folder / "结果.csv").stdout
    assert (folder / "结果.csv").read_text(encoding="utf-8").startswith(folder.name)
    assert "Add" in ortperf("profile", model, "--runs", 5).stdout
    assert library.Session(model).run(None, {"X": zoo.floats(10, 10)})[0].shape == (10, 10)
    assert not list(folder.glob("ortperf-scratch-*"))


def test_a_runtime_that_crashes_is_explained(tmp_path):
    """The smallest integer divided by -1 overflows, and the processor traps."""
    graph = "(int64[4] a) => (int64[4] y) { y = Div(n, a) }"
    model = zoo.save(zoo.parse(graph, n=np.int64(np.iinfo(np.int64).min)), tmp_path / "m.onnx")
    said = ortperf("run", model, "--value", "a=-1", code=1).stderr
    assert "The worker crashed with" in said, said


def test_a_request_to_a_dead_worker_says_how_it_died(worker):
    end_with_code(worker.runner.process_ids[0], ACCESS_VIOLATION)
    wait_for(lambda: not psutil.pid_exists(worker.runner.process_ids[0]))
    worker.runner.set_suspended(True)
    with pytest.raises(RuntimeFailure, match=r"an access violation \(0xC0000005\).*another --runtime"):
        worker.ask(protocol.ListProviders())


def test_suspending_reaches_the_process_that_serves(worker):
    assert not psutil.Process(worker.runner.process_ids[0]).children()
    worker.runner.set_suspended(True)
    worker.runner.set_suspended(True)  # Windows counts suspensions, and one continuation must still do.
    worker.runner.set_suspended(False)
    assert "cpu" in worker.runner.submit(protocol.ListProviders(), 30)()
    worker.runner.set_suspended(True)
    with pytest.raises(RuntimeFailure):
        worker.runner.submit(protocol.ListProviders(), 1)()


def test_a_worker_is_kept_on_one_cpu(worker):
    cpu = system.allowed_cpus()[-1]
    worker.runner.keep_on(cpu)
    assert psutil.Process(worker.runner.process_ids[0]).cpu_affinity() == [cpu]


def test_a_suspended_worker_ends_with_its_parent():
    script = """if True:
        import os
        from ortperf.engine.runners.driver import Driver
        from ortperf.schema.options import SessionOptions
        worker = Driver.of_new_process(SessionOptions())
        worker.wait_until_started()
        worker.runner.set_suspended(True)
        print(worker.runner.process_ids[0], flush=True)
        os._exit(0)"""
    pid = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    try:
        assert wait_for(lambda: not psutil.pid_exists(pid), seconds=10)
    finally:
        if psutil.pid_exists(pid):
            end_with_code(pid, 1)


def test_a_reader_that_has_gone_is_no_error(add, tmp_path):
    process = start("run", add, *FEW_RUNS, "--json", tmp_path / "result.json")
    process.stdout.close()
    process.stdout = None
    assert "error" not in finish(process).stderr
    assert (tmp_path / "result.json").exists()
