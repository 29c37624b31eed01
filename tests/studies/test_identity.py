"""Keys, dates and commits, and the refusal to pool rounds that are unlike."""

import json
import shutil
import signal
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest
import zoo
from driving import finish, ortperf, start, wait_for
from fakes import MS, World

import ortperf as library
from ortperf.engine import probes
from ortperf.engine.host import describe_machine
from ortperf.engine.watcher import Watcher
from ortperf.schema.options import SessionOptions

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def rows(tmp_path):
    return zoo.save(zoo.chain(2, rows="batch"), tmp_path / "rows.onnx")


def keys(result):
    return [case.key for case in result.summary.cases]


@pytest.mark.slow
def test_a_key_is_the_models_name_and_settings(rows, tmp_path):
    forward = library.sweep(rows, vary={"dim.batch": [1, 8], "no-spin": [False, True]}, threads=1, runs=1)
    moved = zoo.save(zoo.chain(3, rows="batch"), tmp_path / "later" / "rows.onnx")
    backward = library.sweep(moved, vary={"no_spin": [True, False], "dim.batch": [8, 1]}, threads=1, runs=2)
    assert len(set(keys(forward))) == 4
    assert set(keys(forward)) == set(keys(backward))
    assert keys(library.run(rows, dims={"batch": 1}, threads=1, runs=1)) == ["rows.onnx dim.batch=1 threads=1"]
    assert keys(forward)[0] == "rows.onnx dim.batch=1 threads=1"


def test_a_result_has_its_date_and_the_commit(rows, tmp_path):
    assert library.run(rows, runs=1).summary.commit is None
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in ("init -q", "add .", "commit -q -m model"):
        subprocess.run([*git, *words.split()], check=True)
    result = library.run(rows, runs=1)
    assert result.summary.commit == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert abs((datetime.now(UTC) - datetime.fromisoformat(result.summary.date)).total_seconds()) < 300
    assert result.summary.commit[:10] in result.to_markdown()


def settings_compared(summary):
    return [(summary.cases[found.base].settings, summary.cases[found.case].settings) for found in summary.comparisons]


@pytest.mark.slow
def test_saved_sweeps_are_matched_by_key(rows):
    old = library.sweep(rows, vary="dim.batch=1,256,4", threads=1, runs=5)
    new = library.sweep(rows, vary="dim.batch=256,1,8", threads=1, runs=5)
    result = library.compare(old, new)
    assert settings_compared(result.summary) == [({"dim.batch": size}, {"dim.batch": size}) for size in (1, 256)]
    assert "not compared: result 1: dim.batch=4; result 2: dim.batch=8." in " ".join(result.summary.notes)
    with pytest.raises(library.OrtperfError, match="no case in common"):
        library.compare(old, library.sweep(rows, vary="dim.batch=2,3", runs=1))


def test_a_renamed_models_sweep_is_matched_by_its_settings(rows, tmp_path):
    old = library.sweep(rows, vary="dim.batch=1,256", runs=1)
    new = library.sweep(shutil.copy(rows, tmp_path / "v2.onnx"), vary="dim.batch=256,1", runs=1)
    assert all(base == case for base, case in settings_compared(library.compare(old, new).summary))


def test_saved_runs_of_different_work_do_not_pass_the_gate(rows):
    many, few = (library.run(rows, dims={"batch": size}, threads=1, runs=50) for size in (256, 1))
    assert library.compare(many, few, fail_above="3%").exit_code == 5


def test_saved_runs_on_several_sets_are_compared_by_their_passes():
    def saved(slowest_ms):
        return World(lambda worker: MS * [1, 1, slowest_ms][worker.data_set], sizes=[1] * 3).measure(runs=30)

    assert library.compare(saved(8), saved(18)).summary.comparisons[0].ratio.value == pytest.approx(2)


@pytest.fixture
def swept(tmp_path):
    """A finished sweep of a model with external data, and the words that resume it with one more value."""
    model = zoo.save(zoo.chain(1), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    library.sweep(model, vary="seed=1", runs=2, save=tmp_path / "r.json")
    return "sweep", model, "--vary", "seed=1,2", "--runs", 2, "--json", tmp_path / "r.json", "--resume"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda replicate: replicate.update(runtime_version="1.20.0"), "runtime (1.20.0 and"),
        (lambda replicate: replicate.update(threads=77), "threads (77 and"),
        (lambda replicate: replicate["machine"].update(cpu="Another"), "the machine's cpu (Another and"),
    ],
)
def test_resuming_under_other_conditions_is_refused(swept, tmp_path, change, named):
    saved = json.loads((tmp_path / "r.json").read_text())
    for replicate in saved["replicates"]:
        change(replicate)
    (tmp_path / "r.json").write_text(json.dumps(saved))
    assert named in ortperf(*swept, code=1).stderr
    assert json.loads((tmp_path / "r.json").read_text()) == saved


def test_resuming_with_other_options_or_weights_is_refused(swept, tmp_path):
    assert "threads (not set and 1)" in ortperf(*swept, "--threads", 1, code=1).stderr
    weights = (tmp_path / "weights").read_bytes()
    (tmp_path / "weights").write_bytes(weights[:-1] + bytes([weights[-1] ^ 1]))
    assert "external data" in ortperf(*swept, code=1).stderr
    (tmp_path / "weights").write_bytes(weights)
    ortperf(*swept)


@pytest.mark.slow
def test_resuming_measures_a_case_whose_worker_was_killed(chain, tmp_path):
    saved = tmp_path / "r.json"
    words = "sweep", chain, "--vary", "seed=1,2", "--threads", 1, "--duration", 1.5, "--json", saved
    process = start(*words)
    wait_for(lambda: psutil.Process(process.pid).children() and saved.exists())
    wait_for(lambda: next(iter(psutil.Process(process.pid).children()), None)).send_signal(signal.SIGKILL)
    assert "killed by SIGKILL" in finish(process).stderr
    assert "SIGKILL" not in ortperf(*words, "--resume").stderr
    assert [(case.status, case.rounds) for case in library.Result.load(saved).summary.cases] == [("ok", 5)] * 2


@pytest.mark.parametrize("replaced", [True, False])
def test_a_model_that_is_replaced_during_a_run_is_not_pooled(tmp_path, replaced):
    model = zoo.save(zoo.add(constant=1), tmp_path / "m.onnx")

    class Replacer(Watcher):
        def round(self, half_width):
            zoo.save(zoo.add(constant=2 if replaced else 1), model)

    if not replaced:
        assert library.run(model, runs=5, watcher=Replacer()).summary.cases[0].rounds == 5
        return
    with pytest.raises(library.MeasurementError, match=r"m\.onnx changed while it was being measured") as caught:
        library.run(model, runs=5, watcher=Replacer())
    assert caught.value.result.summary.cases[0].rounds == 1


def test_a_runtime_that_changes_between_rounds_is_not_pooled():
    class Upgrading(World):
        def start_runner(self, case):
            worker = super().start_runner(case)
            worker.runtime_version = "1.0.0" if worker.round < 2 else "2.0.0"
            return worker

    case = Upgrading(lambda worker: MS).measure(runs=50).summary.cases[0]
    assert (case.rounds, case.status) == (2, "failed")
    assert "runtime (1.0.0 and 2.0.0)" in case.error


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_journal_is_resumed(version, tmp_path):
    """Only the machine and the runtime are brought up to date, since rounds from others are refused."""
    head, *lines = (FIXTURES / f"format-{version}-sweep.json.journal").read_text().splitlines()
    here = {
        "machine": msgspec.to_builtins(describe_machine()),
        "runtime_version": probes.runtime_version(SessionOptions()),
    }
    rounds = [json.loads(line) | here for line in lines]
    (tmp_path / "r.json.journal").write_text("\n".join([head, *map(json.dumps, rounds)]))
    model = shutil.copy(FIXTURES / "format-1-sweep.onnx", tmp_path / "add.onnx")
    result = library.sweep(model, vary="dim.batch=1,8", threads=1, runs=20, save=tmp_path / "r.json", resume=True)
    assert [replicate.load_ns for replicate in result.replicates[: len(rounds)]] == [old["load_ns"] for old in rounds]
    assert [(case.runs, case.rounds) for case in result.summary.cases] == [(20, 5)] * 2


def test_a_released_run_on_several_sets_admits_that_it_cannot_tell_them_apart():
    summary = library.Result.load(FIXTURES / "format-1-sets.json").summary
    assert (summary.cases[0].data_sets.count, summary.cases[0].data_sets.timed, summary.cases[0].sizes) == (3, None, [])
    assert "before samples named their data set" in summary.notes[0]
    assert np.isfinite(
        library.compare(FIXTURES / "format-1-sets.json", FIXTURES / "format-1-sets.json")
        .summary.comparisons[0]
        .ratio.high
    )
