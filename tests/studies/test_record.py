"""Programs that know nothing of ortperf, recorded as they are."""

import json
import os
import pty
import signal
import stat
import subprocess
import sys
import textwrap
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import zoo
from driving import BIN, codes, finish, ortperf, start, wait_for

import ortperf as library
from ortperf.recording.hook.input_sample import InputSample

HEAD = """
import os, sys, time
import numpy as np
import onnxruntime as ort
def rows(count, value=1): return np.full((count, 4), value, np.float32)
"""
FOLDER = Path("ortperf-recording")
APP = ("--", sys.executable, "app.py")


def times(factor):
    return zoo.parse("(float[n, 4] x) => (float[n, 4] y) { y = Mul(x, factor) }", factor=np.float32(factor))


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zoo.save(times(2), "det.onnx")


def write_app(body):
    Path("app.py").write_text(HEAD + textwrap.dedent(body))


def record(body, **options):
    write_app(body)
    return library.record([sys.executable, "app.py"], **options)


def models_of(result):
    return {model.name: model for model in result.summary.recording.models}


def kept_values(name="det"):
    return [float(np.load(file)["x"].flat[0]) for file in sorted((FOLDER / name).iterdir())]


def test_streams_environment_and_exit_code_pass_through():
    write_app("""
        session = ort.InferenceSession("det.onnx")
        print(session.run(None, {"x": rows(1, float(input()))})[0].sum(), os.environ.get("OPENBLAS_NUM_THREADS"))
        print(sys.argv[1:], [path for path in sys.path if "hook" in path])
        sys.exit(7)
    """)
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    words = "record", "--json", "r.json", "--html", "r.html", "--csv", "r.csv", *APP, "--api-key", "hunter22"
    done = subprocess.run([BIN / "ortperf", *words], input="3", text=True, capture_output=True, env=environment)
    assert (done.returncode, done.stdout) == (7, "24.0 None\n['--api-key', 'hunter22'] []\n")
    assert "Faster models could make it at most" in " ".join(done.stderr.split())
    assert not [name for name in ("r.json", "r.html") if "hunter22" in Path(name).read_text()]
    recording = json.loads(Path("r.json").read_text())["summary"]["recording"]
    assert (recording["exit_code"], recording["models"][0]["shapes"]) == (7, [{"inputs": {"x": [1, 4]}, "calls": 1}])
    assert Path("r.csv").read_text().splitlines()[1].startswith("det,")
    assert "det" in ortperf("show", "r.json").stdout


def test_every_way_to_call_is_counted_and_sampled():
    result = record("""
        import multiprocessing, threading

        class Own(ort.InferenceSession):
            def run(self, *arguments, **keywords):
                return super().run(*arguments, **keywords)

        def in_new_process(value):
            ort.InferenceSession("det.onnx").run(None, {"x": rows(1, value)})

        if __name__ == "__main__":
            session = Own(path_or_bytes="det.onnx")
            session.run(input_feed={"x": rows(1, 1)}, output_names=None)
            session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(rows(2, 2))})
            binding = session.io_binding()
            binding.bind_output("y")
            binding.bind_cpu_input("x", rows(3, 3))
            session.run_with_iobinding(binding)
            held = rows(3, 4)
            binding.bind_input("x", "cpu", 0, np.float32, held.shape, held.ctypes.data)
            session.run_with_iobinding(binding)
            binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(rows(3, 5)))
            session.run_with_iobinding(binding)
            try:
                session.run(None, {"x": np.zeros(3)})
            except Exception:
                pass
            in_old_session = lambda value: session.run(None, {"x": rows(1, value)})
            for method, target in ("fork", in_old_session), ("spawn", in_new_process):
                child = multiprocessing.get_context(method).Process(target=target, args=[len(method) + 2])
                child.start()
                child.join()
            from_bytes = ort.InferenceSession(open("det.onnx", "rb").read())
            work = lambda: [from_bytes.run(None, {"x": [[1, 2, 3, 4]]}) for _ in range(500)]
            threads = [threading.Thread(target=work) for _ in range(4)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
    """)
    models = models_of(result)
    by_path, from_bytes = models.pop("det"), *models.values()
    assert (by_path.calls, from_bytes.calls, from_bytes.samples) == (7, 2000, 200)
    assert kept_values() == [1, 2, 3, 4, 5, 6, 7]
    assert {tuple(one.inputs["x"]): one.calls for one in by_path.shapes} == {(1, 4): 3, (2, 4): 1, (3, 4): 3}
    assert Path(from_bytes.path).read_bytes() == Path("det.onnx").read_bytes()
    recording = result.summary.recording
    shares = recording.model_share + recording.load_share + recording.sampling_share + recording.rest_share
    assert shares == pytest.approx(1)
    assert library.run(from_bytes.path, inputs=FOLDER / from_bytes.name, runs=1).summary.cases[0].data_sets.count == 200


def test_the_suite_has_the_programs_options_and_runs():
    result = record("""
        options = ort.SessionOptions()
        options.intra_op_num_threads = 2
        options.enable_cpu_mem_arena = False
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_session_config_entry("my.api_token", "hunter22")
        options.add_free_dimension_override_by_name("other", 3)
        for _ in range(3):
            ort.InferenceSession("det.onnx", options, ort.get_available_providers()).run(None, {"x": rows(2)})
        ort.InferenceSession("det.onnx").run(None, {"x": rows(1)})
    """)
    first, second = tomllib.loads((FOLDER / "ortperf.toml").read_text())["benchmark"]
    expected = {"threads": 2, "opt_level": "basic", "no_arena": True, "config": {"my.api_token": "hunter22"}}
    assert first == {"name": "det", "model": os.path.abspath("det.onnx"), "inputs": "det", **expected}
    assert (second["inputs"], second["threads"]) == ("det-2", 0)
    assert {finding.code for finding in result.summary.findings} == {"repeated-sessions", "spinning-pools"}
    assert "add_free_dimension_override_by_name" in result.to_markdown()
    assert "hunter22" not in result.to_json()
    library.check(FOLDER / "ortperf.toml", max_time=0.1).check()


def test_the_sample_is_seeded_and_has_the_programs_mix_of_shapes():
    body = """
        session = ort.InferenceSession("det.onnx")
        for call in range(4000):
            session.run(None, {"x": rows(1 if call < 3000 else 2, call)})
    """
    samples = []
    for seed in 0, 0, 1:
        record(body, sample=100, seed=seed)
        samples.append(kept_values())
    assert samples[0] == samples[1] != samples[2]
    assert samples[0] == sorted(samples[0]) and len(samples[0]) == 100
    assert 15 <= sum(value >= 3000 for value in samples[0]) <= 35


def test_a_cap_on_bytes_keeps_the_sample_fair(tmp_path):
    kept = Counter()
    for seed in range(60):
        folder = tmp_path / str(seed)
        folder.mkdir()
        sample = InputSample(str(folder), str(seed), most_calls=100, most_bytes=200)
        for call in range(60):
            if (ticket := sample.draw()) < sample.highest_ticket:
                Path("draft").write_bytes(bytes(5 if call < 30 else 15))
                sample.add(ticket, "draft", "early" if call < 30 else "late")
        assert sum(file.stat().st_size for file in folder.iterdir()) <= 200
        kept.update(file.name.split("-")[1] for file in folder.iterdir())
    assert kept["early"] == pytest.approx(kept["late"], rel=0.15)


def test_a_swap_is_shown_beside_the_earlier_recording():
    zoo.save(times(2.2), "det.fast.onnx")
    body = """
        import shutil
        shutil.copy("det.onnx", "copy.onnx")
        session = ort.InferenceSession("copy.onnx")
        open("out", "w").write(str([session.run(None, {"x": rows(1, call)})[0].sum() for call in range(1, 6)][0]))
    """
    record(body)
    before = {file: file.read_bytes() for file in FOLDER.rglob("*") if file.is_file()}
    result = record(body, swap={"det.onnx": "det.fast.onnx", "other.onnx": "det.fast.onnx"})
    assert Path("out").read_text() == "8.8"
    assert before == {file: file.read_bytes() for file in before}
    assert result.summary.recording.earlier.models[0].calls == 5
    assert result.summary.cases[1].quality.loss.value == pytest.approx(
        0.1 * np.sqrt(11 / 2), rel=0.01
    )  # Over the spread.
    assert "calls before" in result.to_markdown() and "before" in result.to_html()
    assert [finding.code for finding in result.summary.findings if "other.onnx" in finding.message] == ["unused-swap"]
    result.save("r.json")
    assert library.Result.load("r.json").summary == result.summary


def test_a_swap_that_reorders_the_outputs_says_so():
    for name, ports in (("det.onnx", "yz"), ("new.onnx", "zy")):
        outputs = ", ".join(f"float[n, 4] {port}" for port in ports)
        zoo.save(zoo.parse(f"(float[n, 4] x) => ({outputs}) {{ y = Relu(x) z = Neg(x) }}"), name)
    result = record('ort.InferenceSession("det.onnx").run(None, {"x": rows(1)})', swap={"det.onnx": "new.onnx"})
    assert "in another order" in result.summary.notes[0]


def test_the_folder_is_private_and_ignored_and_nothing_of_the_users_is_lost():
    subprocess.run(["git", "init", "-q"], check=True)
    body = 'session = ort.InferenceSession("det.onnx"); [session.run(None, {"x": rows(1, n)}) for n in range(%d)]'
    record(body % 5)
    assert stat.S_IMODE(FOLDER.stat().st_mode) == 0o700
    assert FOLDER.name not in subprocess.check_output(["git", "status", "--short"], text=True)
    (FOLDER / "notes.txt").write_text("mine")
    record(body % 2)
    record("pass")
    assert (kept_values(), (FOLDER / "notes.txt").read_text()) == ([0, 1], "mine")
    with (FOLDER / "ortperf.toml").open("a") as suite:
        suite.write('budgets = ["p90<1s"]')
    with pytest.raises(library.ResultFileError, match=r"changed or added ortperf\.toml"):
        record("open('ran', 'w')")
    with pytest.raises(library.ResultFileError, match="holds files, and no recording"):
        record("open('ran', 'w')", into=".")
    assert "overwrite" in ortperf("record", "--into", "new", "--json", "app.py", *APP, code=1).stderr
    assert not Path("ran").exists()


def test_a_crash_leaves_what_was_recorded():
    result = record("""
        import tempfile, shutil
        with tempfile.TemporaryDirectory(dir=tempfile.gettempdir()) as folder:
            session = ort.InferenceSession(shutil.copy("det.onnx", folder))
        [session.run(None, {"x": rows(1, n)}) for n in range(3)]
        os.kill(os.getpid(), 9)
    """)
    assert (result.exit_code, models_of(result)["det"].calls, kept_values()) == (137, 3, [0, 1, 2])
    assert Path(models_of(result)["det"].path).is_file()


WAITING = """
    import signal
    seen = []
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, _: seen.append(number))
    ort.InferenceSession("det.onnx").run(None, {"x": rows(1)})
    open("ready", "w")
    while not seen: time.sleep(0.01)
    time.sleep(0.2)
    sys.exit(10 * seen[0] + len(seen))
"""


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_reaches_the_program_once(send, number):
    write_app(WAITING)
    process = start("record", *APP, start_new_session=True)
    wait_for(Path("ready").exists)
    send(process.pid, number)
    finish(process, code=10 * number + 1)
    assert kept_values() == [1]


def test_ctrl_c_in_a_terminal_reaches_the_program_once():
    write_app(WAITING)
    keyboard, terminal = pty.openpty()
    process = start("record", *APP, before=["setsid", "--ctty", "--wait"], stdin=terminal)
    wait_for(Path("ready").exists)
    os.write(keyboard, b"\x03")
    finish(process, code=21)
    os.close(keyboard)
    os.close(terminal)


def test_a_fault_in_the_hook_does_not_stop_the_program():
    result = record("""
        import glob, shutil
        session = ort.InferenceSession("det.onnx")
        shutil.rmtree(*glob.glob(os.environ["ORTPERF_RECORDING"] + "/process-*/samples-*"))
        assert session.run(None, {"x": rows(1)})[0].sum() == 8
    """)
    assert (result.exit_code, models_of(result)["det"].calls) == (0, 1)
    assert any("the hook met" in note for note in result.summary.notes)


def test_the_programs_own_sitecustomize_runs_and_ortperf_is_not_needed(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import sys; sys.modules['ortperf'] = None; MARK = 5")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    result = record("""
        import sitecustomize
        ort.InferenceSession("det.onnx").run(None, {"x": rows(1)})
        sys.exit(sitecustomize.MARK)
    """)
    assert (result.exit_code, models_of(result)["det"].samples) == (5, 1)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["true"], "started no Python"),
        ([sys.executable, "-c", ""], "never imported onnxruntime"),
        ([sys.executable, "-c", "import importlib.util as u; u.find_spec('onnxruntime_genai')"], "genai"),
    ],
)
def test_no_sessions_come_with_the_reason(command, cause):
    result = library.record(command)
    assert "no sessions were seen" in result.to_markdown() and cause in result.to_markdown()
    assert not FOLDER.exists()


def test_a_report_on_standard_output_is_not_mixed_with_the_programs():
    done = ortperf("record", "--json", "-", "echo", "hello", "--json")
    assert codes(json.loads(done.stdout)["summary"]) == {"no-sessions"}
    assert "hello --json" in done.stderr
    assert "cannot be run" in ortperf("record", "--", "python app.py", code=127).stderr
