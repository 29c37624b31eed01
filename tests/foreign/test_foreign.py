"""Providers that no wheel has, Qualcomm's simulator, and Arm. Each is a target with only ortperf's base install."""

import json
import os
import subprocess

import decoders
import numpy as np
import pytest
import sshd
import zoo
from roots import ARM, X86

import ortperf

pytestmark = pytest.mark.foreign

DEBIANS_RUNTIME = "/usr/lib/x86_64-linux-gnu/libonnxruntime.so.1.21"
ROWS = [{"x": zoo.floats(1, 8, 16, 16, seed=seed)} for seed in range(4)]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with sshd.serving(tmp_path_factory.mktemp("sshd")) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORTPERF_SSH", server.client)
        yield server.host


@pytest.fixture
def network(tmp_path):
    text = "(float[1, 8, 16, 16] x) => (float[1, 8, 14, 14] y) { c = Conv(x, w) y = Relu(c) }"
    return zoo.save(zoo.parse(text, opset=13, w=zoo.floats(8, 8, 3, 3, scale=0.1)), tmp_path / "network.onnx")


def run_inside(system, *words):
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": ""}
    return subprocess.run([system.python, *map(str, words)], capture_output=True, text=True, env=variables)


def codes(summary):
    return {finding.code for finding in summary.findings}


@pytest.mark.parametrize("provider", ["dnnl", "xnnpack"])
def test_a_provider_takes_the_nodes_and_gives_the_cpus_outputs(host, network, provider):
    options = {"target": f"{host}{X86.python}", "runtime": DEBIANS_RUNTIME, "inputs": ROWS, "threads": 1}
    summary = ortperf.compare(network, vary={"provider": ["cpu", provider]}, runs=40, atol=1e-4, **options).summary
    assert (summary.outcome, summary.cases[1].runs) == ("pass", 40)
    assert summary.cases[1].nodes_by_provider[provider] >= 1
    assert "emulated" not in codes(summary)


def test_qnn_needs_no_options_is_right_and_passes_no_speed_budget(host, network):
    options = {"target": f"{host}{X86.python}", "inputs": ROWS, "budgets": ["median<100s"]}
    summary = ortperf.compare(network, vary={"provider": ["cpu", "qnn"]}, runs=8, atol=0.02, **options).summary
    assert list(summary.cases[1].nodes_by_provider) == ["qnn"]
    assert {(check.kind, check.outcome) for check in summary.checks if check.case == 1} == {
        ("outputs", "pass"),
        ("budget", "undecided"),
    }
    assert [case.target.emulated for case in summary.cases] == [False, True]


def test_ortperf_itself_runs_on_arm_and_knows_that_it_is_emulated(network):
    words = "-m", "ortperf", "run", network, "--runs", 4, "--budget", "median<100s", "--json", "-"
    done = run_inside(ARM, *words)
    assert done.returncode == 5, done.stderr
    target = json.loads(done.stdout)["summary"]["cases"][0]["target"]
    assert (target["architecture"], target["emulated"]) == ("aarch64", True)


def test_arm_gives_this_machines_answers(host, network):
    result = ortperf.accuracy(network, inputs=ROWS, vary={"target": ["local", f"{host}{ARM.python}"]}, atol=1e-4)
    assert result.summary.outcome == "pass"
    assert [case.target.architecture for case in result.summary.cases] == ["x86_64", "aarch64"]


def test_the_native_loop_generates_on_arm(host, tmp_path):
    model = zoo.save(decoders.cached(), tmp_path / "m.onnx")
    options = {"inputs": {"input_ids": np.array([[7, 21, 4]])}, "tokens": 6, "greedy": True, "runs": 1}
    summary = ortperf.generate(model, target=f"{host}{ARM.python}", **options).summary
    assert summary.cases[0].generation.tokens == decoders.greedy_by_rereading([7, 21, 4], 6)
    assert "emulated" in codes(summary)
