import json
import math
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import zoo
from driving import codes, finish, gone, ortperf, start, summary_of, wait_for
from fakes import MS, World

import ortperf as library
from ortperf import system
from ortperf.analysis.timing.ratios import gate, verdict
from ortperf.analysis.timing.samples import estimate
from ortperf.schema.estimate import Estimate
from ortperf.stats.intervals import paired_ratio


def machine(seed, **factors):
    """Other load comes and goes twice a second, and makes everything up to 60% slower."""

    def latency(worker):
        load = 1 + 0.6 * (math.sin(worker.world.now / 8e7 + seed) > 0)
        return 2 * MS * factors.get(worker.label, 1) * load * (1 + worker.world.rng.gamma(2, 0.02))

    return World(latency, seed, process_spread=0.01)


@pytest.mark.slow
def test_a_model_is_not_called_different_from_itself():
    verdicts = [machine(seed).compare(seed=seed, max_time=2).summary.comparisons[0].verdict for seed in range(300)]
    assert verdicts.count("faster") + verdicts.count("slower") <= 0.08 * len(verdicts)


@pytest.mark.slow
def test_several_comparisons_share_one_error_rate():
    results = [machine(seed).compare("abcde", seed=seed, runs=40).summary.comparisons for seed in range(100)]
    assert sum(any(each.verdict in ("faster", "slower") for each in found) for found in results) <= 8


def test_a_real_difference_is_found():
    found = [machine(seed, b=1.06).compare(seed=seed, max_time=3).summary.comparisons[0] for seed in range(20)]
    assert all(each.verdict == "slower" for each in found)
    assert np.mean([each.ratio.value for each in found]) == pytest.approx(1.06, abs=0.005)


@pytest.mark.parametrize("name", ["quiet", "loaded"])
def test_calibration_on_recorded_rounds(name):
    """Log ratios of a model against itself from real runs, in order, cut into comparisons of eight rounds."""
    logs = np.array(json.loads((Path(__file__).parents[1] / "fixtures/self-comparison.json").read_text())[name])
    windows = [logs[at : at + 8] for at in range(0, len(logs) - 7, 2)]
    assert np.mean([verdict(estimate(paired_ratio(each))) in ("faster", "slower") for each in windows]) <= 0.1
    assert verdict(estimate(paired_ratio(logs + math.log(1.06)))) == "slower"


def test_turns_are_balanced_and_start_orders_vary():
    world = World(lambda worker: MS)
    result = world.compare(runs=160)
    assert len({label for name, label, _ in world.events[:200] if name == "start"}) == 2
    for base, case in zip(*result.by_case(), strict=True):
        firsts = [one.at_ns < other.at_ns for one, other in zip(base.blocks, case.blocks, strict=True)]
        assert len(firsts) >= 6
        assert all(first != second for first, second in zip(firsts[::2], firsts[1::2], strict=False))
    assert {next(label for name, label, at in world.events if (name, at) == ("load", round)) for round in range(5)} == {
        "a",
        "b",
    }


def test_cases_that_do_not_fit_together_take_turns_whole(monkeypatch):
    monkeypatch.setattr(system, "available_memory_bytes", lambda: 1)
    world = World(lambda worker: MS * (2 if worker.label == "b" else 1))
    summary = world.compare(runs=20).summary
    labels = "".join(label for _, label, at in world.events if at == 0)
    assert labels.count("ab") + labels.count("ba") == 1
    assert summary.comparisons[0].ratio.value == pytest.approx(2)
    assert "whole processes" in summary.notes[0]


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [
        (1.002, 1.008, "same pass"),
        (1.005, 1.02, "slower pass"),
        (0.9, 1.05, "unclear undecided"),
        (1.04, 1.2, "slower fail"),
        (None, None, "unclear undecided"),
    ],
)
def test_verdicts_and_the_gate(low, high, words):
    ratio = Estimate(value=1, low=low, high=high)
    assert [verdict(ratio), gate(ratio, 0.03)] == words.split()


def test_the_gates_exit_codes():
    assert [machine(0, b=factor).compare(limit=0.03, max_time=10).exit_code for factor in (1, 1.2)] == [0, 3]
    at_the_limit = [machine(seed, b=1.03).compare(limit=0.03, max_time=1) for seed in range(10)]
    undecided = [result for result in at_the_limit if result.exit_code == 5]
    assert len(undecided) >= 8
    assert all(result.summary.comparisons[0].seconds_to_settle > 1 for result in undecided)
    assert World(lambda worker: None if worker.label == "b" else MS).compare(limit=0.03).exit_code == 1


def test_speed_and_drift_in_one_table(tmp_path):
    quick = zoo.save(zoo.parse("(float[4] x) => (float[4] y) { y = Sin(x) }"), tmp_path / "quick.onnx")
    slow = zoo.save(zoo.loop(300), tmp_path / "slow.onnx")
    shown = ortperf("compare", quick, slow, "--runs", 50, "--threads", 1, "--fail-above", "3%", code=3).stdout
    assert all(part in shown for part in ("x slower (", "cosine", "load time", "first run", "peak memory", "file size"))
    assert (
        "'y' differs from the first case's"
        in ortperf("compare", quick, slow, "--runs", 2, "--atol", 0.01, "--fail-above", "3%", code=4).stderr
    )


def test_a_random_model_is_recognised(tmp_path):
    model = zoo.save(zoo.parse("(float[40] x) => (float[40] y) { y = RandomNormalLike(x) }"), tmp_path / "m.onnx")
    result = library.compare(model, model, runs=2, atol=1e-6)
    assert result.exit_code == 5
    assert "random inside" in result.summary.notes[0]


def test_models_with_different_limits_share_the_inputs_that_both_take(tmp_path):
    text = "({}) => (float[N, S] y) {{ y = Gather(t, a) }}"
    table = zoo.floats(900)
    first = zoo.save(zoo.parse(text.format("int64[N, S] a"), t=table), tmp_path / "a.onnx")
    second = zoo.save(zoo.parse(text.format("int32[N, S] a, float[N] extra"), t=table[:60]), tmp_path / "b.onnx")
    summary = library.compare(first, second, runs=2, atol=0, dims={"N": 3}).summary
    assert [case.outputs for case in summary.cases] == ["match", "match"]
    assert any("extra is absent" in note for note in summary.notes)


def test_varied_settings_come_in_order(add):
    summary = summary_of("compare", add, "--vary", "threads=1,2", "--vary", "no-spin=false,true", "--runs", 1)
    assert [tuple(case["settings"].values()) for case in summary["cases"]] == [
        (1, False),
        (1, True),
        (2, False),
        (2, True),
    ]
    assert [(each["base"], each["case"], each["verdict"]) for each in summary["comparisons"]] == [
        (0, index, "unclear") for index in (1, 2, 3)
    ]
    assert "Did you mean 'threads'" in ortperf("compare", add, "--vary", "thread=1,2", code=2).stderr


def test_saved_results_are_unpaired(add, tmp_path):
    for threads in (1, 2):
        library.run(add, runs=5, threads=threads).save(tmp_path / f"{threads}.json")
    summary = summary_of("compare", tmp_path / "1.json", tmp_path / "2.json")
    assert "unpaired" in codes(summary)
    assert "threads (1 and 2)" in summary["findings"][-1]["message"]
    ortperf("compare", tmp_path / "1.json", tmp_path / "2.json", "--json", tmp_path / "1.json", code=1)


def test_idle_workers_are_suspended_and_die_with_the_parent(chain, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    process = start("compare", chain, chain, chain, "--duration", 100)
    parent = psutil.Process(process.pid)
    wait_for(lambda: sum(each.status() == psutil.STATUS_STOPPED for each in parent.children()) >= 2)
    workers = parent.children()
    process.kill()
    finish(process, -signal.SIGKILL)
    assert wait_for(lambda: all(map(gone, workers)), 5)


@pytest.mark.slow
def test_two_runtimes(add):
    summary = library.compare(add, vary="runtime=onnxruntime==1.20.1,onnxruntime==1.24.4", runs=10).summary
    assert [case.runtime_version for case in summary.cases] == ["1.20.1", "1.24.4"]
    assert summary.comparisons[0].load_ratio.low > 0


def test_a_saved_profile_is_compared_without_its_helpers():
    saved = Path(__file__).parents[1] / "fixtures/format-1-profile.json"
    assert len(library.compare(saved, saved).summary.cases) == 2
