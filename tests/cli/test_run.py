"""`ortperf run` on the real runtime."""

import csv
import io
import json
import os
import pty
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import zoo
from driving import BIN, busy_worker, codes, finish, gone, ortperf, start, summary_of, wait_for

import ortperf as library
from ortperf import system
from ortperf.engine import host

ONE_CPU = {"preexec_fn": lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})}


def test_the_answer_fits_one_screen_and_every_format_is_saved(add, tmp_path):
    files = {name: tmp_path / f"out.{name}" for name in ("json", "csv", "markdown")}
    shown = ortperf("run", add, "--runs", 7000, *(word for name in files for word in (f"--{name}", files[name]))).stdout
    assert len(shown.splitlines()) <= 24
    for expected in (
        "median",
        "p99.9",
        "throughput",
        "load time",
        "first run",
        "busy cores",
        "at peak",
        "float32[10, 10]",
    ):
        assert expected in shown
    case = json.loads(files["json"].read_text())["summary"]["cases"][0]
    values = [case["latency_s"][name]["value"] for name in ("min", "median", "p75", "p90", "p95", "p99", "p999", "max")]
    assert values == sorted(values)
    assert case["runs"] == 7000
    assert float(next(csv.DictReader(io.StringIO(files["csv"].read_text())))["median_s"]) == values[1]
    assert ortperf("show", files["json"]).stdout == shown
    assert ortperf("show", files["json"], "--markdown", "-").stdout == files["markdown"].read_text()


def test_a_terminal_gets_a_progress_display(add):
    main, child = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(
        [BIN / "ortperf", "run", add, "--duration", "0.6"],
        stdout=subprocess.PIPE,
        stderr=child,
        env=environment,
        check=True,
    )
    assert b"s left" in os.read(main, 65536)


def test_three_runs_claim_no_tail(add):
    summary = library.run(add, runs=3).summary
    assert summary.cases[0].latency_s.median.value > 0
    assert summary.cases[0].latency_s.p99 is None
    assert "662" in next(each.message for each in summary.findings if each.code == "few-samples")


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs a CPU to leave out")
def test_threads_follow_the_affinity_mask(chain):
    confined = summary_of("run", chain, "--runs", 5, **ONE_CPU)
    assert confined["cases"][0]["threads"] == 1
    assert "affinity mask" in confined["notes"][0]
    assert "oversubscribed" not in codes(confined)
    assert "oversubscribed" in codes(summary_of("run", chain, "--runs", 5, "--threads", 2, **ONE_CPU))


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/a/b",
            "sys/fs/cgroup/a/cpu.max": "100000 100000",
            "sys/fs/cgroup/a/b/cpu.max": "max 100000",
        },
        {
            "proc/self/cgroup": "3:cpu,cpuacct:/docker/x",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000\n",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "50000\n",
        },
    ],
)
def test_threads_follow_a_cpu_quota(files, tmp_path, monkeypatch, chain):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    quota = system.cpu_quota_cores(str(tmp_path))
    monkeypatch.setattr(system, "cpu_quota_cores", lambda: quota)
    assert host.describe_machine().usable_cpus == 1
    assert library.run(chain, runs=1).summary.cases[0].threads == 1


@pytest.mark.slow
def test_a_busy_neighbour_is_reported(chain):
    process = start("run", chain, "--duration", 3, "--threads", 1, "--json", "-", **ONE_CPU)
    busy_worker(process, 0.3)
    neighbour = subprocess.Popen([sys.executable, "-c", "while True: pass"], **ONE_CPU)
    try:
        summary = json.loads(finish(process).stdout)["summary"]
    finally:
        neighbour.kill()
        neighbour.wait()
    assert summary["cases"][0]["status"] == "ok"
    assert codes(summary) & {"noisy-machine", "drift"}


@pytest.mark.slow
def test_memory_is_the_workers_own(tmp_path):
    model = zoo.parse(
        "(float[1] x) => (float[1] y) { big = Expand(x, size) s = ReduceMax(big) t = Mul(w, s) y = ReduceMax(t) }",
        size=np.array([50_000_000]),
        w=zoo.floats(25_000_000),
    )
    ballast = np.ones(1_000_000_000, np.uint8)
    case = library.run(zoo.save(model, tmp_path / "big.onnx"), runs=1, max_time=0.1).summary.cases[0]
    start_mb, load_mb, peak_mb = (
        each.value / 1e6 for each in (case.start_rss_bytes, case.load_rss_bytes, case.peak_rss_bytes)
    )
    assert start_mb < 70
    assert 95 < load_mb - start_mb < 250
    assert peak_mb - start_mb > 290
    assert peak_mb < ballast.nbytes / 1e6


def test_callers_overlap(tmp_path):
    result = library.run(zoo.save(zoo.loop(20_000), tmp_path / "m.onnx"), runs=16, callers=4, threads=1)
    blocks = [block for each in result.replicates for block in each.blocks]
    assert sum(block.count for block in blocks) == 16
    assert sum(block.total_ns for block in blocks) > 1.5 * sum(block.wall_ns for block in blocks)


def test_long_runs_are_thinned_with_exact_totals(add):
    result = library.run(add, runs=600_000, threads=1)
    assert result.summary.cases[0].runs == 600_000
    assert 10_000 < sum(len(block.samples_ns) for each in result.replicates for block in each.blocks) <= 60_000


def test_sizes_and_settings_are_recorded(tmp_path):
    model = zoo.save(zoo.add("n, m"), tmp_path / "m.onnx")
    result = library.run(model, runs=1, dims={"n": 3, "m": 7}, fix_dims=True, no_spin=True, opt_level="basic")
    assert result.summary.cases[0].inputs["X"].shape == [3, 7]
    assert result.plan.cases[0].session.fixed_dims == {"n": 3, "m": 7}
    flags = " ".join(result.plan.study.command[3:])
    assert flags == "--dim n=3 --dim m=7 --fix-dims --opt-level basic --no-spin --runs 1"
    assert library.run(model, runs=1, shapes={"X": "2x5"}).to_dataframe()["runs"][0] == 1


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--runs 0", "between 1"),
        ("--precision 2", "2%"),
        ("--runs 1 --duration 1", "one of them"),
        ("--dim nope=1", "nope"),
        ("--threads x", "whole number"),
    ],
)
def test_wrong_usage_exits_2(add, words, said):
    assert said in ortperf("run", add, *words.split(), code=2).stderr


def test_the_worker_imports_little():
    code = "import sys, ortperf.worker.server; print(*sys.modules)"
    home = os.path.dirname(os.path.dirname(library.__file__))
    loaded = subprocess.check_output([sys.executable, "-S", "-c", code], env={"PYTHONPATH": home}, text=True).split()
    assert not {"numpy", "onnxruntime", "msgspec", "typing", "re", "enum", "threading"} & set(loaded)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV])
def test_a_dead_worker_is_a_clear_error(chain, number):
    process = start("run", chain, "--duration", 100)
    busy_worker(process).send_signal(number)
    assert f"killed by {number.name}" in finish(process, 1).stderr


def test_an_endless_loop_times_out(tmp_path):
    model = zoo.save(zoo.loop(2**62), tmp_path / "m.onnx")
    with pytest.raises(library.MeasurementError, match=r"timeout of 0\.5 s") as caught:
        library.run(model, timeout=0.5)
    assert caught.value.result.summary.cases[0].status == "failed"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_what_was_measured(chain, tmp_path, number):
    process = start("run", chain, "--duration", 100, "--threads", 1, "--json", tmp_path / "r.json")
    worker = busy_worker(process, 1.0)
    process.send_signal(number)
    sent = time.monotonic()
    assert "Median" in finish(process, 130).stdout
    assert time.monotonic() - sent < 10, "it did not stop"
    assert library.Result.load(tmp_path / "r.json").summary.cases[0].runs > 0
    assert gone(worker)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_its_parent(tmp_path, number):
    process = start("run", zoo.save(zoo.loop(2**62), tmp_path / "m.onnx"), env=os.environ | {"TMPDIR": str(tmp_path)})
    worker = busy_worker(process, 0.3)
    process.send_signal(number)
    finish(process, 130 if number == signal.SIGINT else -number)
    assert wait_for(lambda: gone(worker), 5)


@pytest.mark.slow
def test_minilm_from_the_hub():
    case = summary_of("run", zoo.MINILM, "--dim", "sequence_length=128", "--runs", 10)["cases"][0]
    assert case["inputs"]["input_ids"]["shape"] == [1, 128]
    assert case["runs"] == 10


def test_a_flag_without_its_value_is_refused(add):
    assert "requires an argument" in ortperf("run", add, "--threads", code=2).stderr
