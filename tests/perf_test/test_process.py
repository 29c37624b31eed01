"""The process that a script starts is the one that runs the model, and it ends as the command does."""

import os
import re
import signal
import sys

import numpy as np
import psutil
import pytest
import zoo
from driving import finish, gone, perf_test, start, wait_for

PROGRAM = "onnxruntime_perf_test"
WEIGHT_BYTES = 4 * 4 * 2048**2


def timing(*words, **options):
    """The command and its child, once it has run long enough to be timing."""
    process = start("-I", "-x1", *words, program=PROGRAM, **options)
    watched = psutil.Process(process.pid)
    wait_for(lambda: watched.cpu_times().user > 0.6)
    return process, watched.children()[0]


def test_the_started_process_holds_the_session(tmp_path):
    model = zoo.save(zoo.chain(4, 2048), tmp_path / "m.onnx")
    process = start("-n", "--hold_ms_after_session_creation", 60_000, model, program=PROGRAM)
    assert [process.stdout.readline() for _ in range(3)][2] == "SESSION_READY\n"
    assert psutil.Process(process.pid).memory_info().rss > WEIGHT_BYTES
    process.terminate()
    finish(process, 130)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_ctrl_c_prints_what_was_measured(chain, send):
    process, controller = timing(chain, process_group=0)
    send(process.pid, signal.SIGINT)
    assert re.search(r"Runs:\d+", finish(process, 130).stdout)
    assert gone(controller)


def test_a_crash_is_explained(chain):
    process, _ = timing(chain)
    process.send_signal(signal.SIGSEGV)
    assert "killed by SIGSEGV" in finish(process, 255).stderr


def test_killing_the_command_leaves_no_process(chain, tmp_path):
    process, controller = timing(chain, env=os.environ | {"TMPDIR": str(tmp_path)})
    process.kill()
    finish(process, -signal.SIGKILL)
    wait_for(lambda: gone(controller))


def test_a_run_that_never_ends_times_out(tmp_path):
    model = zoo.save(zoo.loop(10**12), tmp_path / "m.onnx")
    assert "passed the timeout" in perf_test("-Ir1", "--timeout", 0.2, model, code=255).stderr


def test_plain_test_data_needs_no_numpy(add, tmp_path):
    data = zoo.floats(10, 10)
    for index in range(2):
        zoo.save_set(tmp_path / f"test_data_set_{index}", input_0=data + index, output_0=data + index + 1)
    imports = perf_test("-r5", add, before=[sys.executable, "-X", "importtime"]).stderr
    assert "msgspec" in imports
    assert "numpy" not in imports


@pytest.mark.parametrize(
    ("runs", "second_input", "second_output"),
    [(5, 1, 2), (5, 1, 2.1), (5, np.nan, np.nan), (5, -1, 0), (1, 1, 2)],
    ids=["clean", "differs", "NaN", "zeros", "too few runs"],
)
def test_plain_test_data_gets_the_same_remarks_as_described_data(add, tmp_path, runs, second_input, second_output):
    for index, (value, wanted) in enumerate([(-1, 0) if second_input == -1 else (3, 4), (second_input, second_output)]):
        arrays = [np.full((10, 10), number, np.float32) for number in (value, wanted)]
        zoo.save_set(tmp_path / f"test_data_set_{index}", input_0=arrays[0], output_0=arrays[1])

    def remarks(*words):
        lines = perf_test("-x1", "-r", runs, *words, add).stderr.splitlines()
        return [line for line in lines if not line.startswith("noisy-machine")]

    assert remarks() == remarks("--json", tmp_path / "r.json")
