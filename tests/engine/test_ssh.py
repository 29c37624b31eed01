"""Measuring on a target, through a real sshd."""

import json
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

import decoders
import psutil
import pytest
import sshd
import zoo
from driving import codes, finish, gone, ortperf, start, summary_of, wait_for

import ortperf as library
from ortperf.engine.machines import ssh_connection
from ortperf.engine.watcher import Watcher
from ortperf.errors import OrtperfError

pytestmark = pytest.mark.slow


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    if not os.path.exists(sshd.PROGRAM):
        pytest.skip("sshd is not installed")
    with sshd.serving(tmp_path_factory.mktemp("sshd")) as serving:
        monkeypatch.setenv("ORTPERF_SSH", serving.client)
        yield serving


def stored(server):
    return list((server.cache / "cluster").glob("?" * 64))


def python_that(folder, preamble, name="python"):
    """A program that stands where the target's Python would."""
    script = folder / name
    script.write_text(f'#!/bin/sh\n{preamble}\nexec {shlex.quote(sys.executable)} "$@"\n')
    script.chmod(0o755)
    return script


def remote_processes(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def timing_remotely(server):
    """All the processes there, once a worker has been busy."""

    def is_busy(process):
        try:
            return "ortperf.worker" in " ".join(process.cmdline()) and process.cpu_times().user > 0.4
        except psutil.Error:
            return False

    return wait_for(lambda: any(map(is_busy, found := remote_processes(server))) and found)


class Sending(Watcher):
    def __init__(self):
        self.sizes = set()

    def sending(self, target, sent_bytes, all_bytes):
        self.sizes.add(all_bytes)


def test_a_run_describes_the_target_and_sends_its_files_once(server, chain, tmp_path):
    target = server.host + str(python_that(tmp_path, "echo Welcome; taskset -pc 0 $$"))
    first, second = Sending(), Sending()
    result = library.run(chain, target=target, runs=20, watcher=first)
    library.run(chain, target=target, runs=2, watcher=second)
    (case,) = result.summary.cases
    assert (case.runs, case.target.address, case.target.emulated, case.threads) == (20, target, False, 1)
    assert "1 usable CPU" in result.to_markdown()
    assert (first.sizes, second.sizes) == ({sum(file.stat().st_size for file in stored(server))}, set())
    assert (server.cache / "cluster").stat().st_mode & 0o777 == 0o700
    wait_for(lambda: not remote_processes(server), 5)


def test_a_comparison_there_takes_turns_and_checks_the_outputs(server, tmp_path):
    models = [zoo.save(zoo.add(constant=value), tmp_path / f"{value}.onnx") for value in (1, 2)]
    summary = summary_of("compare", *models, "--target", server.target, "--atol", 0.1, "--max-time", 2, code=4)
    assert summary["comparisons"][0]["paired"]


def test_a_profile_and_its_trace_come_back(server, chain, tmp_path):
    summary = summary_of("profile", chain, "--target", server.target, "--runs", 6, "--trace", tmp_path / "t.json")
    assert summary["cases"][0]["operators"]
    assert any(event["cat"] == "Node" for event in json.loads((tmp_path / "t.json").read_text()))


def test_a_generation_is_checked_and_timed_there(server, tmp_path, monkeypatch):
    model = zoo.save(decoders.cached(), tmp_path / "model/model.onnx")
    decoders.save_tokenizer(model.parent)
    (model.parent / "config.json").write_text('{"eos_token_id": 0}')
    (tmp_path / "p.txt").write_text("w7 w21\nw5\n")
    monkeypatch.setenv("ORTPERF_RUNTIME", "no runtime here")
    options = {"inputs": tmp_path / "p.txt", "until_end": True, "tokens": 4, "runs": 2}
    made = library.generate(model, target=server.target, **options).summary.cases[0].generation
    assert (made.verified, made.tokens) == (True, decoders.greedy_by_rereading([7, 21], 4))


def two_layers(path, scale):
    text = "(float[1, 64] x) => (float[1, 64] y) { [first] h = MatMul(x, a) t = Tanh(h) [second] y = MatMul(t, b) }"
    return zoo.save(zoo.parse(text, a=zoo.floats(64, 64, scale=0.1), b=scale * zoo.floats(64, 64, seed=1)), path)


ROWS = [{"x": zoo.floats(1, 64, seed=seed)} for seed in range(30)]


def test_answers_are_judged_there_and_the_culprit_is_named(server, tmp_path, monkeypatch):
    models = two_layers(tmp_path / "a.onnx", 1), two_layers(tmp_path / "b.onnx", -1)
    here = library.accuracy(*models, inputs=ROWS).summary.cases[1]
    monkeypatch.setenv("ORTPERF_RUNTIME", "no runtime here")
    there = library.accuracy(*models, inputs=ROWS, target=server.target).summary.cases[1]
    assert (there.quality.loss, there.culprits[0].node) == (here.quality.loss, "second")


def test_the_users_own_metric_runs_here(server, tmp_path):
    model = two_layers(tmp_path / "a.onnx", 1)
    result = library.accuracy(model, inputs=ROWS, target=server.target, metric=lambda outputs, *_: 0.25)
    assert result.summary.cases[0].quality.metrics["own_metric"].value == 0.25


@pytest.mark.parametrize("study", [library.accuracy, library.compare])
def test_the_outputs_of_two_targets_are_compared(server, tmp_path, study):
    models = two_layers(tmp_path / "a.onnx", 1), two_layers(tmp_path / "b.onnx", -1)
    limits = {"runs": 30} if study is library.compare else {}
    result = study(*models, inputs=ROWS, vary={"target": ["local", server.target]}, max_loss="1%", **limits)
    assert [case.target.address for case in result.summary.cases] == ["local", server.target] * 2
    assert {check.case: check.outcome for check in result.summary.checks} == {1: "pass", 2: "fail", 3: "fail"}
    assert [found.paired for found in result.summary.comparisons] == [False, True, False]
    assert "unpaired" not in codes(json.loads(result.to_json())["summary"])


def test_a_faster_model_is_found_for_the_target(server, tmp_path):
    text = "(float[64, 256] x) => (float[64, 256] y, float[64, 256] z) { y = Relu(x) h = MatMul(x, w) z = Tanh(h) }"
    model = zoo.save(zoo.parse(text, w=zoo.floats(256, 256)), tmp_path / "m.onnx")
    words = "--only-output", "y", "--remedy", "simplify", "--threads", 1, "--output", tmp_path / "faster.onnx"
    summary = summary_of("optimize", model, "--target", server.target, *words)
    assert {case["target"]["address"] for case in summary["cases"]} == {server.target}
    assert (tmp_path / "faster.onnx").stat().st_size < model.stat().st_size


def test_providers_tune_and_check_take_a_target(server, add, tmp_path):
    survey = json.loads(ortperf("providers", "--target", server.target, "--json", "-").stdout)
    assert (survey["target"], survey["providers"][0]["status"]) == (server.target, "loads")
    (tmp_path / "ortperf.toml").write_text(f'[[benchmark]]\nmodel = "{add.name}"\nruns = 5\n')
    for words in ["check", tmp_path / "ortperf.toml"], ["tune", add, "--max-time", 3]:
        summary = summary_of(*words, "--target", server.target, code=None)
        assert {(case["status"], case["target"]["address"]) for case in summary["cases"][:1]} == {("ok", server.target)}


def test_odd_names_stay_text(server, tmp_path):
    odd = "a b'c\"$(touch made)`touch made`;"
    python = python_that(tmp_path, "", name=odd)
    model = zoo.save(zoo.chain(2), tmp_path / odd[:5] / f"{odd}.onnx", save_as_external_data=True, location=f"{odd}.w")
    ortperf("run", model, "--target", f"{server.host}{python}", "--runs", 2, cwd=tmp_path)
    assert not (tmp_path / "made").exists()
    assert not (Path.home() / "made").exists()


def test_each_missing_part_is_named_with_its_cure(server, add, tmp_path):
    def error(target):
        return ortperf("run", add, "--target", target, code=1).stderr

    assert "has no Python at /no/python" in error(f"{server.host}/no/python")
    bare = python_that(tmp_path, 'unset PYTHONPATH; set -- -S "$@"')
    assert "has no ortperf" in error(f"{server.host}{bare}")
    shutil.copytree(Path(library.__file__).parent, tmp_path / "other/ortperf")
    other = python_that(tmp_path, f"export PYTHONPATH={tmp_path}/other")
    (tmp_path / "other/ortperf/version.py").write_text('VERSION = "9.9"')
    assert "different ortperf: 9.9" in error(f"{server.host}{other}")
    (tmp_path / "other/ortperf/engine/machines/ssh_node.py").unlink()
    assert "different ortperf" in error(f"{server.host}{other}")
    server.process.terminate()
    server.process.wait()
    assert "cannot be reached" in error(server.target)


def test_a_full_disk_is_named_and_keeps_no_part_of_the_file(server, tmp_path):
    model = zoo.save(zoo.chain(20), tmp_path / "m.onnx")
    limited = python_that(tmp_path, "ulimit -f 200")
    assert "disk is full" in ortperf("run", model, "--target", f"{server.host}{limited}", code=1).stderr
    assert not list((server.cache / "cluster").glob(".*"))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_nothing_runs_on_after_the_command_has_ended(server, chain, ending):
    command = start("run", chain, "--target", server.target, "--duration", 200)
    processes = timing_remotely(server)
    command.send_signal(ending)
    finish(command, code=None)
    wait_for(lambda: all(map(gone, processes)), 10)


def test_a_sweep_keeps_its_rounds_when_the_connection_is_lost_and_then_resumes(server, chain, tmp_path):
    saved = tmp_path / "s.json"
    words = "sweep", chain, "--vary", "threads=1,2", "--target", server.target, "--duration", 2, "--json", saved
    command = start(*words)
    wait_for(lambda: any("round_ns" in file.read_text() for file in tmp_path.glob("s.json*")))
    for process in psutil.Process(server.process.pid).children():
        for one in [*process.children(recursive=True), process]:
            if "sshd" in one.name():
                one.kill()
    done = finish(command, code=1)
    assert "was lost" in done.stdout + done.stderr
    kept = library.Result.load(saved).replicates
    ortperf(*words, "--resume")
    resumed = library.Result.load(saved)
    assert kept[0].blocks[0].total_ns in [one.blocks[0].total_ns for one in resumed.replicates]
    assert [case.rounds for case in resumed.summary.cases] == [5, 5]


def test_a_connection_that_falls_silent_counts_as_lost(server, chain, monkeypatch):
    class Freezing(Watcher):
        def round(self, half_width):
            for process in frozen:
                process.suspend()

        def begin(self, measurement):
            frozen.extend(remote_processes(server))

    frozen = []
    monkeypatch.setattr(ssh_connection, "HEARTBEAT_S", 0.3)
    try:
        with pytest.raises(OrtperfError, match="was lost") as raised:
            library.run(chain, target=server.target, runs=20, watcher=Freezing())
    finally:
        for process in frozen:
            process.resume()
    assert raised.value.result.summary.cases[0].rounds == 1
