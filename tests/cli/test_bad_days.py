"""Each gets a message with its cause, the documented exit code, and no traceback (which `finish` checks)."""

import json
import os
import pty
import re
import resource
import signal
import subprocess
import time

import numpy as np
import onnx
import psutil
import pytest
import zoo
from driving import BIN, busy_worker, finish, ortperf, perf_test, start, wait_for

import ortperf as library
from ortperf import system
from ortperf.cli.commands import ALL
from ortperf.studies.inputs import work_out_inputs

WHOLE = zoo.chain(2).SerializeToString()


def external(folder):
    return zoo.save(zoo.chain(1), folder / "m.onnx", save_as_external_data=True, location="w.bin")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (WHOLE[:-5000], "truncated"),
        (WHOLE[:2], "truncated"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"", "empty"),
        (zoo.parse("(float[1] x) => (float[1] y) { y = Neg(x) }", opset=99).SerializeToString(), "opset is too new"),
        (zoo.parse("(float[1] x) => (float[1] y) { y = Neg(x) }", ir=99).SerializeToString(), "lower IR version"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_model_file(tmp_path, content, said):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(library.OrtperfError, match=said):
        library.run(tmp_path / "m.onnx")


def test_external_data_through_a_download_caches_links(tmp_path):
    external(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for index, name in enumerate(("m.onnx", "w.bin")):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / f"hash{index}")
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/hash{index}")
    assert library.run(tmp_path / "snapshot", runs=1).summary.cases[0].runs == 1


def test_bad_external_data_is_named(tmp_path):
    model, data = external(tmp_path / "in"), tmp_path / "in" / "w.bin"

    def refusal():
        with pytest.raises(library.OrtperfError) as caught:
            library.run(model)
        return str(caught.value)

    data.rename(tmp_path / "w.bin")
    assert "w.bin is missing" in refusal()
    data.write_bytes(b"1234")
    assert "w.bin is short" in refusal()
    data.unlink()
    data.symlink_to("../w.bin")
    assert "outside" in refusal()
    for location in ("../w.bin", str(tmp_path / "w.bin"), "a\\..\\..\\w.bin"):
        graph = onnx.load(model, load_external_data=False)
        graph.graph.initializer[0].external_data[0].value = location
        model.write_bytes(graph.SerializeToString())
        assert "outside its own folder" in refusal()


@pytest.mark.slow
def test_weights_over_2_gb_are_not_read_to_inspect_the_graph(tmp_path):
    graph = zoo.parse("(int64[n] i) => (float[n, 1000] y) { y = Gather(t, i) }")
    table = graph.graph.initializer.add(name="t", data_type=1, dims=[800_000, 1000], data_location=1)
    table.external_data.add(key="location", value="w.bin")
    (tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
    with (tmp_path / "w.bin").open("wb") as file:
        file.truncate(3_200_000_000)
    assert work_out_inputs(tmp_path).workload.inputs["i"].values == "3..799999"


@pytest.mark.slow
def test_a_unicode_folder_in_an_ascii_locale(tmp_path):
    model = external(tmp_path / "模型 é")
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "TMPDIR": str(model.parent)}
    ortperf(
        "profile",
        model,
        "--runs",
        2,
        "--json",
        model.with_name("r.json"),
        "--trace",
        model.with_name("t.json"),
        env=locale,
    )
    assert "模型 é" in library.Result.load(model.with_name("r.json")).plan.cases[0].model.path
    perf_test("-Ir1", "-p", model.with_name("p"), model, model.with_name("r.csv"), env=locale)
    assert model.with_name("r.csv").read_text("utf-8").startswith("模型 é,")


def test_one_very_long_kernel(tmp_path):
    model = zoo.parse(
        "(float[1] x) => (float[?,?] y) { big = Expand(x, size) y = MatMul(big, big) }", size=[9000, 9000]
    )
    assert (
        "--timeout"
        in ortperf("run", zoo.save(model, tmp_path / "m.onnx"), "--timeout", 0.3, "--threads", 1, code=1).stderr
    )


@pytest.mark.slow
def test_a_division_by_zero_that_kills_the_runtime(tmp_path):
    model = zoo.save(zoo.parse("(int64[4] a) => (int64[4] y) { y = Div(n, a) }", n=np.int64(1)), tmp_path / "m.onnx")
    said = ortperf("run", model, "--value", "a=0", "--runtime", "1.24.4", code=1).stderr
    assert all(part in said for part in ("SIGFPE", "division by zero", "--value a="))


@pytest.mark.parametrize("delay_s", [0.25, 0.4, 0.6, 0.9])
def test_an_interrupt_at_any_stage(chain, delay_s):
    process = start("compare", chain, chain, "--duration", 100)
    time.sleep(delay_s)
    process.terminate()
    assert finish(process, None).returncode in (130, -signal.SIGTERM)  # The latter before Python has started.


def test_outputs_are_checked_before_measuring(add, tmp_path):
    before = add.read_bytes()
    (tmp_path / "link.json").symlink_to(add)
    for target, said in (
        (tmp_path / "no" / "r.json", "does not exist"),
        (tmp_path, "folder"),
        (tmp_path / "link.json", "overwrite"),
    ):
        assert said in ortperf("run", add, "--duration", 1000, "--json", target, code=1).stderr
    assert add.read_bytes() == before


def test_a_full_disk_leaves_the_old_file_whole(add, tmp_path):
    (tmp_path / "r.json").write_text("old")
    small_files = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))}
    done = ortperf("run", add, "--runs", 5000, "--json", tmp_path / "r.json", code=1, **small_files)
    assert "Median" in done.stdout
    assert (tmp_path / "r.json").read_text() == "old"
    assert not list(tmp_path.glob(".*"))


def test_a_closed_pipe_ends_quietly(add, tmp_path):
    process = start("run", add, "--runs", 5, "--csv", tmp_path / "r.csv")
    process.stdout.close()
    assert "Broken" not in process.stderr.read()
    assert process.wait() == 0
    assert (tmp_path / "r.csv").exists()


@pytest.mark.slow
def test_two_commands_share_the_cache(add, tmp_path):
    processes = [
        start("run", add, "--runs", 1, "--runtime", "1.24.4", env=os.environ | {"ORTPERF_CACHE": str(tmp_path)})
        for _ in range(2)
    ]
    assert all("1.24.4" in finish(process).stdout for process in processes)
    assert len(list((tmp_path / "runtimes").iterdir())) == 1


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("run --threads 99999", 2),
        ("run --callers 99999", 2),
        ("load --rate 1e12", 2),
        ("load --rate 1e6 --duration 1e5", 2),
        ("run --dim n=400000000", 1),
    ],
)
def test_limits_are_refused_at_once(tmp_path, line, code):
    confined = {
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)),
        "before": ["timeout", "20"],
    }
    assert "error:" in ortperf(*line.split(), zoo.save(zoo.add("n"), tmp_path / "m.onnx"), code=code, **confined).stderr


def test_deep_nesting_is_refused(tmp_path):
    model = zoo.parse("(float[1] x) => (float[1] y) { y = local.F(x) }", domains=', "local": 1')
    model.functions.append(
        onnx.parser.parse_function('<domain: "local", opset_import: ["local": 1]> F (i) => (o) { o = local.F(i) }')
    )
    with pytest.raises(library.OrtperfError, match="nest"):
        library.run(zoo.save(model, tmp_path / "m.onnx"))


def test_version_completion_and_help():
    assert f"ONNX Runtime {library.Session(zoo.add()).runtime_version}" in ortperf("--version").stdout
    asking = os.environ | {"_ORTPERF_COMPLETE": "bash_complete", "COMP_WORDS": "ortperf run --thr", "COMP_CWORD": "2"}
    assert "--threads" in ortperf(env=asking).stdout
    assert all(f"  ortperf {command.name}" in command.help for command in ALL)


def test_no_color_and_80_columns(add):
    main, child = pty.openpty()
    environment = os.environ | {"NO_COLOR": "1", "COLUMNS": "80", "TERM": "xterm"}
    subprocess.run(
        [BIN / "ortperf", "compare", add, add, "--runs", "4"],
        stdout=child,
        stderr=subprocess.DEVNULL,
        env=environment,
        check=True,
    )
    shown = os.read(main, 65536).decode()
    assert "\x1b" not in shown
    assert max(map(len, shown.splitlines())) <= 80


def test_a_second_model_is_not_taken_for_an_output(add, chain):
    before = chain.read_bytes()
    perf_test("-Ir1", add, chain, code=255)
    ortperf("run", add, "--json", chain, code=1)
    assert chain.read_bytes() == before


def test_half_a_surrogate_pair_in_json(tmp_path):
    model = zoo.save(zoo.parse("(string[1] x) => (string[1] y) { y = Identity(x) }"), tmp_path / "m.onnx")
    (tmp_path / "x.json").write_text('{"x": ["\\ud83d"]}')
    assert "not valid Unicode" in ortperf("run", model, "--inputs", tmp_path / "x.json", code=1).stderr


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": 2000, "memory.current": 1950, "memory.stat": "anon 1900\ninactive_file 50"},
        {"memory/memory.limit_in_bytes": 2000, "memory/memory.usage_in_bytes": 1900},
    ],
)
def test_memory_that_a_container_uses_is_not_free(files, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {
        "proc/self/cgroup": "0::/\n1:memory:/"
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    assert system.available_memory_bytes(str(tmp_path)) == 100


@pytest.mark.slow
def test_a_pause_longer_than_the_timeout_is_dropped(chain):
    process = start("run", chain, "--threads", 1, "--duration", 5, "--timeout", 0.5, "--json", "-")
    everyone = [busy_worker(process, cpu_s=0.35), psutil.Process(process.pid)]
    for member in everyone:
        member.suspend()
    time.sleep(2.5)
    for member in everyone:
        member.resume()
    assert json.loads(finish(process).stdout)["summary"]["cases"][0]["latency_s"]["max"]["value"] < 0.5


@pytest.mark.parametrize(("layers", "code"), [(None, 0), (40, 3)])
def test_closed_standard_error_keeps_the_exit_code(chain, tmp_path, layers, code):
    words = ["run", chain]
    if layers:
        words = ["compare", chain, zoo.save(zoo.chain(layers), tmp_path / "slow.onnx"), "--fail-above", "5%"]
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([BIN / "ortperf", *words, "--runs", "50"], stdout=writer, stderr=writer).returncode == code
    os.close(writer)


def files_up_to(size_bytes):
    """Stands in for a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, size_bytes))


def test_a_full_temporary_folder_is_named(chain, tmp_path):
    done = ortperf("run", chain, code=1, preexec_fn=files_up_to(1000), env=os.environ | {"TMPDIR": str(tmp_path)})
    assert str(tmp_path) in done.stderr
    assert "TMPDIR" in done.stderr


def test_a_sweep_whose_disk_fills_still_gives_its_table(add, tmp_path):
    words = "sweep", add, "--vary", "seed=1,2", "--runs", 5000, "--json", tmp_path / "r.json"
    done = ortperf(*words, code=1, preexec_fn=files_up_to(20_000))
    assert re.findall(r"^(\d) +[\d.]+ .?s", done.stdout, re.M) == ["1", "2"]
    assert "r.json cannot be written" in done.stderr


@pytest.mark.slow
def test_a_killed_sweep_is_shown_as_unfinished(add, tmp_path):
    words = "sweep", add, "--vary", "seed=1,2", "--duration", 1, "--json", tmp_path / "r.json"
    process = start(*words, env=os.environ | {"TMPDIR": str(tmp_path)})
    wait_for((tmp_path / "r.json").exists)
    process.kill()
    finish(process, None)
    assert "Unfinished" in ortperf("show", tmp_path / "r.json").stderr
    ortperf(*words, "--resume")
    assert "Unfinished" not in ortperf("show", tmp_path / "r.json").stderr
