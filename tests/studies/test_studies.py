"""Sweeps, tuning and load tests on the real runtime."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import zoo
from driving import codes, finish, ortperf, start, summary_of, wait_for

import ortperf as library
from ortperf.analysis.diagnoses.evidence import Evidence
from ortperf.analysis.diagnoses.open_loop import idle_penalty
from ortperf.analysis.timing.open_loop import meets_objective
from ortperf.engine.host import describe_machine
from ortperf.report.views import tune
from ortperf.schema.budgets import read_objective
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Block, Replicate


@pytest.mark.slow
def test_a_sweep_goes_on_past_a_failing_size(tmp_path):
    model = zoo.save(
        zoo.parse("(float[batch, n] x) => (float[batch, 2] y) { y = MatMul(x, w) }", w=zoo.floats(4, 2)),
        tmp_path / "m.onnx",
    )
    words = "--vary", "dim.batch=1,8", "--vary", "dim.n=4,5", "--runs", 2, "--json", "r.json", "--plot", "r.svg"
    assert "items/s" in ortperf("sweep", model, *words, cwd=tmp_path).stdout
    cases = library.Result.load(tmp_path / "r.json").summary.cases
    assert [(*case.settings.values(), case.status) for case in cases] == [
        (1, 4, "ok"),
        (1, 5, "failed"),
        (8, 4, "ok"),
        (8, 5, "failed"),
    ]
    assert cases[2].items_per_s.value == pytest.approx(8 * cases[2].throughput_per_s.value)
    assert "dim.batch" in (tmp_path / "r.svg").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "r.json", "r.svg"]
    ortperf("sweep", model, "--vary", "dim.n=5,6", code=1)


def test_too_many_combinations_are_refused(add):
    with pytest.raises(library.OrtperfError, match="10,201 combinations"):
        library.sweep(add, vary={"threads": range(101), "seed": range(101)})


@pytest.mark.slow
def test_resuming_after_a_kill_measures_nothing_twice(add, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    saved, journal = tmp_path / "r.json", tmp_path / "r.json.journal"
    words = "sweep", add, "--vary", "seed=1,2,3", "--runs", 50, "--json", saved
    process = start(*words)
    wait_for(lambda: saved.exists() and journal.read_bytes().count(b"\n") >= 3)
    process.kill()
    finish(process, -signal.SIGKILL)
    before = [json.loads(line)["load_ns"] for line in journal.read_bytes().split(b"\n")[1:3]]
    ortperf(*words, "--resume")
    result = library.Result.load(saved)
    assert [each.load_ns for each in result.replicates[:2]] == before
    assert [(case.runs, case.rounds) for case in result.summary.cases] == [(50, 5)] * 3
    assert "another file" in ortperf(*words, "--resume", "--threads", 1, code=1).stderr


@pytest.mark.slow
def test_tuning_finds_a_better_setting_and_prints_code_that_runs(tmp_path):
    """Unoptimised, the model multiplies its weights again on every run."""
    graph = zoo.parse(
        "(float[1, 400] x) => (float[1, 400] y) { c = MatMul(w, w) y = MatMul(x, c) }",
        w=zoo.floats(400, 400, scale=0.05),
    )
    model = zoo.save(graph, tmp_path / "it's.onnx")
    result = library.tune(
        model, opt_level="none", threads=1, provider="cpu", vary={"opt-level": ["none", "basic"]}, max_time=8
    )
    best = result.summary.cases[result.summary.best]
    assert (result.summary.best, best.settings["opt-level"], best.outputs) == (1, "basic", "match")
    assert "--opt-level basic" in result.to_markdown()
    assert "CPU time a run" in result.to_markdown()
    subprocess.run([sys.executable, "-c", tune.python_snippet(result.plan.cases[1])], check=True)


@pytest.mark.slow
def test_tuning_keeps_the_default_unless_it_is_beaten(tmp_path):
    graph = zoo.parse(
        "(float[1, 400] x) => (float[1, 400] y) { c = MatMul(w, w) y = MatMul(x, c) }",
        w=zoo.floats(400, 400, scale=0.05),
    )
    words = (
        "--vary",
        "opt-level=none",
        "--provider",
        "cpu",
        "--max-time",
        4,
        "--goal",
        "throughput",
        "--json",
        tmp_path / "r.json",
    )
    done = ortperf("tune", zoo.save(graph, tmp_path / "m.onnx"), *words, code=None)
    assert ("The default is fine" if done.returncode == 0 else "keep the default") in done.stdout
    assert library.Result.load(tmp_path / "r.json").summary.best == 0


@pytest.mark.slow
def test_latency_counts_from_when_a_request_was_due(add):
    result = library.load(add, rate=500, arrivals="even", duration=1, threads=1)
    served, closed = result.summary.cases
    assert (served.runs + served.queueing.unfinished, closed.label, closed.queueing) == (500, "back to back", None)
    assert served.latency_s.mean.value == pytest.approx(served.queueing.mean_waiting_s + served.queueing.mean_service_s)
    assert "generator was late" in result.to_markdown()

    for factor, expected in ((1, False), (3, True)):
        closed.latency_s.median = Estimate(value=served.queueing.service_s.value / factor)
        assert bool(idle_penalty(Evidence(result.plan, 0, result.by_case(), [served, closed]))) == expected


@pytest.mark.slow
def test_an_overloaded_test_ends_and_counts_what_is_left(tmp_path):
    summary = summary_of(
        "load", zoo.save(zoo.loop(5000), tmp_path / "m.onnx"), "--rate", 20_000, "--duration", 1, "--callers", 2
    )
    served = summary["cases"][0]
    assert "overloaded" in codes(summary)
    assert served["runs"] + served["queueing"]["unfinished"] == pytest.approx(20_000, rel=0.03)
    assert served["latency_s"]["median"]["value"] > 10 * served["queueing"]["mean_service_s"]


@pytest.mark.slow
def test_the_search_for_a_rate(chain, tmp_path):
    result = library.load(chain, slo="p90<5s", threads=1, max_time=10)
    assert result.summary.cases[result.summary.best].meets_slo
    assert result.summary.cases[-1].label == "back to back"
    result.plot(tmp_path / "load.svg")
    assert "requests finished" in (tmp_path / "load.svg").read_text()
    assert library.load(chain, slo="p99<1us", max_time=1).summary.best is None


def test_an_objective_that_is_just_missed_is_seldom_passed():
    chance, machine, objective = np.random.default_rng(0), describe_machine(), read_objective("p99<10ns")

    def rounds(slow_share):
        bursts = [np.where(chance.random(200) < slow_share, 20, 1).repeat(3).tolist() for _ in range(4)]
        blocks = [
            Block(count=600, total_ns=1, min_ns=1, max_ns=1, wall_ns=1, cpu_ns=1, samples_ns=each) for each in bursts
        ]
        return [Replicate(case=0, round=0, machine=machine, model_sha256="", blocks=[each]) for each in blocks]

    assert np.mean([meets_objective(rounds(0.0105), objective) is True for _ in range(400)]) < 0.03
    assert meets_objective(rounds(0), objective)


@pytest.mark.slow
def test_a_low_rate_is_honoured_or_refused(add):
    served = library.load(add, rate=0.5, arrivals="even", duration=2).summary.cases[0]
    assert (served.runs, served.rounds) == (1, 1)
    assert served.throughput_per_s.value <= 0.5
    assert "--duration 100" in ortperf("load", add, "--rate", 0.1, "--duration", 3, code=2).stderr
