"""No output replaces a file that was named or read, nothing private gets out, and finished work is never lost."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import zoo
from driving import busy_worker, finish, gone, ortperf, start, wait_for

import ortperf as library
from ortperf import files, system
from ortperf.cli.output import Outputs
from ortperf.engine.runners.process_group import ProcessGroup
from ortperf.paths import path_expression, shortened
from ortperf.runtime._loop import Arrivals, Order
from ortperf.schema.options import Traffic
from ortperf.worker import protocol

SUITE = '[[benchmark]]\nmodel = "gone.onnx"\ninputs = "d.csv"\n[[benchmark]]\nmodel = "m.onnx"\nruns = 2\n'


@pytest.fixture
def project(tmp_path):
    zoo.save(zoo.chain(1), tmp_path / "m.onnx", save_as_external_data=True, location="w.data")
    zoo.save_rows(tmp_path / "d.csv", 3)
    zoo.save_npz_sets(tmp_path / "sets", [{"other": zoo.floats(2)}] * 3)
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "ortperf.toml").write_text(SUITE)
    np.savez(tmp_path / "best.samples.npz", mine=np.ones(3))
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "check --json w.data",
        "check --csv d.csv",
        "check --markdown ortperf.toml",
        "sweep m.onnx --inputs d.csv --csv d.csv",
        "sweep m.onnx --vary inputs=sets,d.csv --json d.csv",
        "run m.onnx --json config.json",
        "run m.onnx --inputs sets --json sets/0002.npz",
        "inputs m.onnx --json config.json",
        "bindings m.onnx --csv w.data",
        "profile m.onnx --trace w.data",
        "optimize m.onnx --output best.onnx",
    ],
)
def test_no_output_replaces_a_file_that_was_named_or_read(project, command):
    before = contents(project)
    assert "overwrite" in ortperf(*command.split(), cwd=project, code=1).stderr
    assert contents(project) == before


def test_a_result_protects_those_files_too(project):
    result = library.run(project / "m.onnx", runs=2)
    for name in ("config.json", "w.data"):
        with pytest.raises(library.ResultFileError, match="would overwrite"):
            result.save(project / name)


@pytest.mark.parametrize(
    "command",
    [
        "profile m.onnx --trace x --json ./x",
        "run m.onnx --compile x.onnx --csv x.onnx",
        "optimize m.onnx --output x.onnx --markdown x.onnx",
        "sweep m.onnx --json x --csv x.journal",
    ],
)
def test_two_outputs_cannot_share_a_path(project, command):
    assert "Two outputs" in ortperf(*command.split(), cwd=project, code=2).stderr


@pytest.mark.slow
def test_secrets_are_masked_in_every_format_and_a_sweep_still_resumes(add, tmp_path):
    words = ["sweep", add, "--runs", 2, "--config", "my.api_token=s3cr3t-one", "--config", "max_tokens=12345678"]
    words += ["--vary", "config.apiKey=pw1,pw2", "--json", "r.json"]
    done = ortperf(*words, "--csv", "r.csv", "--markdown", "r.md", "--export", "bencher=b.json", cwd=tmp_path)
    result = library.Result.load(tmp_path / "r.json")
    texts = [done.stdout, done.stderr, result.to_html(), *(path.read_text() for path in tmp_path.glob("[rb].*"))]
    assert not [secret for secret in ("s3cr3t", "pw1", "pw2") for text in texts if secret in text]
    assert "max_tokens=12345678" in result.summary.cases[0].key
    ortperf(*words, "--resume", cwd=tmp_path)
    assert library.Result.load(tmp_path / "r.json").replicates == result.replicates


def test_pages_do_not_name_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "alice"))
    model = zoo.save(zoo.add(), tmp_path / "alice" / "models" / "m.onnx")
    result = library.run(model, runs=20)
    assert "alice" not in result.to_html() + result.to_markdown()
    assert eval(path_expression(str(model))) == str(model)
    monkeypatch.chdir(model.parent)
    assert shortened(f"{model} and /other{model}") == f"m.onnx and /other{model}"


def test_a_format_that_fails_costs_no_other(add, tmp_path, monkeypatch, capsys):
    result = library.run(add, runs=2, budgets="file_size<1GB")
    monkeypatch.setattr(library.Result, "to_csv", lambda self: 1 / 0)
    outputs = Outputs({name: tmp_path / f"r.{name}" for name in ("json", "csv", "markdown")})
    assert outputs.write_result(result) == 1
    assert "Median" in capsys.readouterr().out
    assert json.loads((tmp_path / "r.json").read_text())["summary"]["outcome"] == "error"
    assert "**Error: " in (tmp_path / "r.markdown").read_text()


def test_an_error_between_rounds_keeps_the_earlier_ones(add):
    class FillingDisk(library.Watcher):
        def round(self, half_width):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(library.MeasurementError, match="No space left") as failure:
        library.run(add, runs=10, watcher=FillingDisk())
    assert (failure.value.result.summary.cases[0].runs, failure.value.result.exit_code) == (2, 1)


def test_a_full_temporary_folder_is_blamed_and_not_the_model(tmp_path, monkeypatch):
    model = zoo.scaled(1)
    model.graph.node[0].op_type = "NoSuchOperator"
    monkeypatch.setattr(files, "_FULL_BELOW_BYTES", float("inf"))
    with pytest.raises(library.MeasurementError) as failure:
        library.run(zoo.save(model, tmp_path / "m.onnx"))
    assert "set TMPDIR" in failure.value.result.summary.checks[0].message


def test_the_next_command_clears_the_folder_of_a_killed_one_but_not_one_in_use(add, tmp_path):
    scratch = tmp_path / "tmp"
    in_a_container = scratch / "ortperf-scratch-4194303-x"  # Its owner's process id is unknown here.
    in_a_container.mkdir(parents=True)
    lock = system.lock_folder(str(in_a_container))
    environment = os.environ | {"TMPDIR": str(scratch)}
    process = start("run", add, "--duration", 100, env=environment)
    busy_worker(process, 0.1)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert len(list(scratch.iterdir())) == 2
    ortperf("run", add, "--runs", 1, env=environment)
    assert list(scratch.iterdir()) == [in_a_container]
    os.close(lock)


def test_a_remedy_dies_with_its_parent(chain, tmp_path):
    """The remedy hangs, since its model has become a pipe that nobody writes to."""
    program = f"""
import os
from pathlib import Path
from ortperf.model.load import read_model
from ortperf.remedies.catalog import chain_of
from ortperf.remedies.context import RemedyContext
model = Path({str(chain)!r})
context = RemedyContext(read_model(model, model).file, model.parent, {{}}, model)
model.unlink()
os.mkfifo(model)
context.make(chain_of("simplify"), 100)
"""
    parent = subprocess.Popen([sys.executable, "-c", program])
    wait_for(
        lambda: any("onnx" in part.path for one in psutil.Process(parent.pid).children() for part in one.memory_maps())
    )
    (child,) = psutil.Process(parent.pid).children()
    parent.kill()
    parent.wait()
    wait_for(lambda: gone(child), seconds=10)


@pytest.mark.slow
def test_a_pause_with_several_processes_is_dropped_once(chain, tmp_path):
    process = start("run", chain, "--processes", 3, "--threads", 1, "--duration", 1.5, "--json", tmp_path / "r.json")
    busy_worker(process, 0.15)
    psutil.Process(process.pid).suspend()
    subprocess.run(["sleep", "1.5"])
    psutil.Process(process.pid).resume()
    finish(process)
    assert all(one["round_ns"] > 0 for one in json.loads((tmp_path / "r.json").read_text())["replicates"])


def test_a_file_with_a_round_of_negative_length_opens(tmp_path):
    saved = json.loads((Path(__file__).parents[1] / "fixtures" / "format-1-run.json").read_text())
    saved["replicates"][0]["round_ns"] = -5_000_000_000
    (tmp_path / "r.json").write_text(json.dumps(saved))
    assert library.Result.load(tmp_path / "r.json").summary.cases[0].runs == saved["summary"]["cases"][0]["runs"]


def test_even_arrivals_at_several_processes_are_staggered(add):
    class Recording:
        def __init__(self, case):
            pass

        def submit(self, request, limit_s):
            due_s.extend((number - request.arrival_lead) / request.rate for number in (1, 2))

    due_s = []
    (case,) = library.run(add, runs=1).plan.cases
    case.traffic = Traffic(processes=4)
    request = protocol.Time(runs=None, duration_ns=1, capacity=4, rate=100, poisson=False)
    ProcessGroup(case, Recording).submit(request, None)
    assert np.diff(sorted(due_s)) == pytest.approx(0.01)
    early, late = (Arrivals(Order([0]), 0, 1, 0, 100, False, 0, lead).span_ns for lead in (0.75, 0))
    assert (early, late) == (2_500_000, 10_000_000)
