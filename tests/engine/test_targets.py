"""Addresses, messages, emulation and throttling, none of which needs another machine."""

import io
import os
import pickle
import shlex

import numpy as np
import pytest
from driving import ortperf
from fakes import MS, World
from msgspec.structs import replace

import ortperf as library
from ortperf.engine import processor
from ortperf.engine.host import describe_machine
from ortperf.engine.machines.ssh_connection import ssh_command
from ortperf.engine.machines.ssh_messages import read_message, write_message
from ortperf.errors import UsageError
from ortperf.schema.target import ssh_address


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("ssh://board", ("board", None, "python3")),
        ("ssh://pi@board.local:2222/", ("pi@board.local", 2222, "python3")),
        ("ssh://me@work.example@[::1]:22/my env/$(python)", ("me@work.example@::1", 22, "/my env/$(python)")),
    ],
)
def test_an_address_has_a_user_a_port_and_a_python(target, expected, monkeypatch):
    monkeypatch.setenv("ORTPERF_SSH", "ssh -i 'my key'")
    assert ssh_address(target) == expected
    command = ssh_command(ssh_address(target))
    assert (command[:3], command[-3:-1]) == (["ssh", "-i", "my key"], ["--", expected[0]])
    assert shlex.split(command[-1])[0] == expected[2]


@pytest.mark.parametrize(
    "target", ["ssh://-oProxyCommand=x", "ssh://-l@host", "ssh://a@-b", "board", "ssh://", "ssh://h:0", "ssh://$(x)"]
)
def test_a_wrong_address_is_refused(add, target):
    with pytest.raises(UsageError, match="target"):
        library.run(add, target=target)


def test_what_cannot_run_elsewhere_is_refused(add):
    for words in ["bindings"], ["run", "--compile", "c.onnx"], ["sweep", "--cluster", "tcp://127.0.0.1:1"]:
        assert "target" in ortperf(*words, add, "--target", "ssh://127.0.0.1:1", code=2).stderr
    with pytest.raises(UsageError, match="no target"):
        library.Session(add, target="ssh://127.0.0.1:1")


def test_a_missing_ssh_is_named(add):
    environment = os.environ | {"ORTPERF_SSH": "/no/ssh"}
    assert "OpenSSH" in ortperf("run", add, "--target", "ssh://127.0.0.1:1", code=1, env=environment).stderr


def sent(message):
    pipe = io.BytesIO()
    write_message(pipe, message)
    return read_message(io.BytesIO(pipe.getvalue()))


@pytest.mark.parametrize("code", [os.getcwd, library.run, library.Session, np.load])
def test_a_message_brings_data_and_no_code(code):
    assert sent([np.arange(3.0), np.float32(2)])[0].tolist() == [0, 1, 2]
    assert sent(describe_machine()) == describe_machine()
    with pytest.raises(pickle.UnpicklingError):
        sent(code)


def changed(result, **fields):
    """With these fields in every round. A function gets the round."""
    replicates = [
        replace(one, **{key: value(one) if callable(value) else value for key, value in fields.items()})
        for one in result.replicates
    ]
    return library.Result(plan=result.plan, replicates=replicates)


def test_no_limit_on_speed_is_decided_under_emulation(add):
    budgets = ["median<10s", "median<1ns", "file_size<1GB"]
    real = library.compare(add, add, runs=30, budgets=budgets, fail_above="900%")
    emulated = changed(real, machine=lambda one: replace(one.machine, emulator="qemu")).summary
    assert [budget.outcome for budget in real.summary.budgets[:3]] == ["pass", "fail", "pass"]
    assert [budget.outcome for budget in emulated.budgets[:3]] == ["undecided", "undecided", "pass"]
    assert (real.summary.comparisons[0].gate, emulated.comparisons[0].gate) == ("pass", "undecided")
    assert (emulated.outcome, emulated.cases[0].target.emulated) == ("undecided", True)
    assert "emulated" in {finding.code for finding in emulated.findings}
    assert not any(check.needs_time for check in emulated.checks)


def test_no_objective_is_met_under_emulation(add):
    real = library.sweep(add, runs=200, slo="p90<10s")
    emulated = changed(real, machine=lambda one: replace(one.machine, emulator="qemu"))
    assert (real.exit_code, emulated.exit_code) == (0, 5)


@pytest.mark.parametrize(
    ("system", "backend", "is_emulated"),
    [("Linux x86_64", "htp", True), ("Linux x86_64", "cpu", False), ("Windows ARM64", "htp", False)],
)
def test_qualcomms_npu_is_only_imitated_on_x86(system, backend, is_emulated):
    def on_qnn(case):
        case.session = replace(case.session, provider="qnn", provider_options={"backend_type": backend})

    result = World(lambda worker: MS).measure(adapt=on_qnn, runs=5)
    result = changed(result, machine=lambda one: replace(one.machine, system=system))
    assert result.summary.cases[0].target.emulated == is_emulated


@pytest.mark.parametrize(
    ("clocks_ghz", "has_fallen"), [([2.4, 2.4, 1.5, 1.5, 1.5], True), ([2.4, 2.4, 1.5, 2.4, 1.5], False)]
)
def test_a_clock_that_falls_is_reported(clocks_ghz, has_fallen):
    result = World(lambda worker: MS).measure(runs=50)
    summary = changed(result, cpu_clocks_hz=lambda one: [int(1e9 * clocks_ghz[one.round])] * 2).summary
    messages = [finding.message for finding in summary.findings if finding.code == "throttled"]
    assert ["fell from 2.40 to 1.50 GHz" in message for message in messages] == [True] * has_fallen


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"devices/platform/soc/soc:firmware/get_throttled": "50005"}, "too low a voltage"),
        ({"devices/platform/soc/soc:firmware/get_throttled": "50000"}, None),  # That was before this round.
        (
            {"class/thermal/cooling_device0/type": "cpufreq-cpu0", "class/thermal/cooling_device0/cur_state": "2"},
            "heat",
        ),
        ({"class/thermal/cooling_device0/type": "pwm-fan", "class/thermal/cooling_device0/cur_state": "2"}, None),
    ],
)
def test_throttling_that_the_system_reports_is_passed_on(add, tmp_path, monkeypatch, files, cause):
    clocks = {f"devices/system/cpu/cpu{cpu}/cpufreq/scaling_cur_freq": "1500000" for cpu in range(os.cpu_count())}
    for name, text in (files | clocks).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(processor, "_SYSTEM", tmp_path)
    result = library.run(add, runs=2)
    assert result.replicates[0].cpu_clocks_hz == [1_500_000_000] * 2
    messages = [finding.message for finding in result.summary.findings if finding.code == "throttled"]
    assert [cause in message for message in messages] == [True] * bool(cause)
