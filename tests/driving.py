"""Runs the installed commands as a user would."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
HANG_S = 720  # Four times what the longest command takes, which is the tutorial's optimisation.


def start(*words, program="ortperf", before=(), **options):
    command = [*before, BIN / program, *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process, code=0):
    out, err = process.communicate(timeout=HANG_S)
    assert "Traceback" not in err, err
    assert code is None or process.returncode == code, (process.returncode, out, err)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def ortperf(*words, code=0, **options):
    return finish(start(*words, **options), code)


def summary_of(*words, **options):
    return json.loads(ortperf(*words, "--json", "-", **options).stdout)["summary"]


def codes(summary):
    return {finding["code"] for finding in summary["findings"]}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found


def busy_worker(process, cpu_s=0.6):
    """A worker of the command, once it has run long enough to be timing."""

    def find():
        try:
            return next(
                (each for each in psutil.Process(process.pid).children() if each.cpu_times().user > cpu_s), None
            )
        except psutil.NoSuchProcess:
            return None

    return wait_for(find)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def perf_test(*words, code=0, **options):
    return ortperf(*words, program="onnxruntime_perf_test", code=code, **options)
