"""The drop-in command: its syntax, its output, and the effect of each option."""

import json
import os
import re
import time

import numpy as np
import onnx
import pytest
import zoo
from driving import finish, ortperf, perf_test, start

from ortperf.perf_test.flags import Arguments, parse
from ortperf.perf_test.options import options_from

NUMBER = r"[\d.]+(e-\d+)?"
STATISTICS = [rf"{name} Latency: {NUMBER} s" for name in ("Min", "Max", "P50", "P90", "P95", "P99", "P999")]


def assert_lines(text, patterns):
    assert len(text.splitlines()) == len(patterns), text
    for line, pattern in zip(text.splitlines(), patterns, strict=True):
        assert re.fullmatch(pattern, line), (line, pattern)


def number(text, label):
    return float(re.search(rf"{label}: ?({NUMBER})", text)[1])


@pytest.mark.parametrize(
    "line", ["-I -s -r 10 m", "-Is -r10 m", "m -Isr10", "--I --s=true -r=10 m", "--r 10 -sI -- m", "-I=1 m --r=10 -s"]
)
def test_both_syntaxes(line):
    assert parse(line.split()) == (Arguments(generate_inputs=True, statistics=True, runs=10), ["m"])


def test_long_options_take_one_dash_and_switches_turn_off():
    arguments, _ = parse(["-Is", "-data_shape", "x:[1]", "--I=false", "--nos"])
    assert arguments == Arguments(shapes="x:[1]", generate_inputs=False, statistics=False)


@pytest.mark.parametrize(
    ("line", "runs", "duration"),
    [
        ("", None, 600),
        ("-m times", 1000, None),
        ("-m duration -r 5", 5, None),
        ("-r 5 -t 2", None, 2),
        ("-t 2 -m times", None, 2),
    ],
)
def test_the_mode(line, runs, duration):
    stopping = options_from(parse(line.split())[0]).stopping
    assert (stopping.runs, stopping.duration) == (runs, duration)


def test_the_current_dialect(tmp_path):
    model = zoo.save(zoo.add("batch, 4"), tmp_path / "m.onnx")
    patterns = [
        "Setting intra_op_num_threads to 1",
        "Setting inter_op_num_threads to 2",
        "Overriding dimension with name, batch, to 4",
        *(rf"iteration:{run},time_cost_submission:{NUMBER},time_cost_total:{NUMBER}" for run in (1, 2)),
        rf"Session creation time cost: {NUMBER} s",
        r"First inference time cost: \d+ ms",
        rf"Total inference time cost: {NUMBER} s",
        "Total inference requests: 2",
        r"Average inference time cost total: \d+\.\d{6} ms",
        r"Average inference time cost submission: \d+\.\d{6} ms",
        rf"Total inference run time: {NUMBER} s",
        rf"Number of inferences per second: {NUMBER} ",
        r"Avg CPU usage: \d+ %",
        r"Peak working set size: \d+ bytes",
        r"Avg CPU usage:\d+",
        r"Peak working set size:\d+",
        "Runs:2",
    ]
    assert_lines(perf_test("-IvPg", "-r2", "-x1", "-y2", "-f", "batch:4", model).stdout, patterns + STATISTICS)


def test_the_older_dialects(add):
    assert re.search(
        rf"^Average inference time cost: {NUMBER} ms$", perf_test("-Ir3", "--dialect", "classic", add).stdout, re.M
    )
    totals = [
        rf"Total time cost:{NUMBER}",
        "Total iterations:3",
        rf"Average time cost:{NUMBER} ms",
        rf"Total run time:{NUMBER} s",
    ]
    old = perf_test("-Ir3", add, env=os.environ | {"ORTPERF_DIALECT": "2019"}).stdout
    assert_lines(old, totals + [line.replace(":", " is").replace(" s", "sec") for line in STATISTICS])


def test_the_result_file_is_appended_to_and_holds_every_run(tmp_path):
    model, file = zoo.save(zoo.add(), tmp_path / "test_tiny" / "model.onnx"), tmp_path / "r.csv"
    assert "Latency" not in perf_test("-Ir2", model, file).stdout
    shown = perf_test("-Is", "-r", 100_000, model, file).stdout
    lines = file.read_text().splitlines()
    assert_lines("\n".join(lines[:3]), [rf"test_tiny,{NUMBER},\d+,\d+,{index}" for index in (0, 1, 0)])
    assert lines[100_001].endswith(",99999")
    assert lines[100_002:] == ["", *shown.splitlines()[-7:]]
    ranked = sorted(float(line.split(",")[1]) for line in lines[2:100_002])
    assert [number(shown, f"{name} Latency") for name in ("P50", "P999")] == [ranked[50_000], ranked[99_900]]
    assert number(shown, "Total inference time cost") == pytest.approx(sum(ranked), rel=1e-4)


def test_a_result_file_that_cannot_be_opened_is_a_warning(add, tmp_path):
    done = perf_test("-Ir2", add, tmp_path / "no" / "r.csv")
    assert "cannot be opened" in done.stderr
    assert "P50 Latency" in done.stdout


def test_callers_overlap_and_share_the_count(tmp_path):
    shown = perf_test("-I", "-c4", "-r21", "-x1", zoo.save(zoo.loop(20_000), tmp_path / "m.onnx")).stdout
    assert number(shown, "requests") == 21
    assert number(shown, "Total inference time cost") > 1.5 * number(shown, "run time")


def test_duration(add):
    assert number(perf_test("-I", "-t", "0.4", add).stdout, "run time") >= 0.4


def test_the_saved_model_is_optimised_and_its_dimensions_fixed(tmp_path):
    graph = zoo.parse("(float[n, 64] x) => (float[n, 64] y) { c = Add(w, w) y = MatMul(x, c) }", w=zoo.floats(64, 64))
    graph.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model, saved = zoo.save(graph, tmp_path / "m.onnx"), tmp_path / "o.onnx"
    assert_lines(perf_test("-n", "-o0", "-u", saved, model).stdout, ["", rf"Session creation time cost: {NUMBER} s"])
    assert len(onnx.load(saved).graph.node) == 2
    perf_test(
        "-Ir1",
        "-o",
        500,
        "-F",
        "DATA_BATCH:3",
        "-u",
        saved,
        "--opt_data",
        "w.bin",
        "--opt_weight_min_size",
        8,
        "--opt_save_prepacks",
        model,
    )
    assert [node.op_type for node in onnx.load(saved, load_external_data=False).graph.node] == ["MatMul"]
    assert onnx.load(saved, load_external_data=False).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 3
    assert (tmp_path / "w.bin").stat().st_size > 64 * 64 * 4


def test_the_profile_has_the_timed_runs(add, tmp_path):
    perf_test("-Ir5", "-p", "trace", add, cwd=tmp_path)
    events = json.loads(next(tmp_path.glob("trace*.json")).read_text())
    assert sum(event["name"] == "model_run" for event in events) == 6


def test_several_shapes_in_one_session(tmp_path):
    model = zoo.save(zoo.add("a, b"), tmp_path / "m.onnx")
    shown = perf_test("-Ir10", "--data_shape", "X:[1,1][1000,1000]", model).stdout
    assert re.findall(r"Iterations: (\d+)", shown) == ["5", "5"]
    for index, side in enumerate((2, 3, 4)):
        zoo.save_set(tmp_path / f"test_data_set_{index}", input_0=zoo.floats(side, side))
    assert "test_data_set_2, test_data_set_0." in perf_test("-r2", "--data_shape", "X:[4,4][2,2]", model).stderr


def test_free_dimensions_are_one(tmp_path):
    perf_test(
        "-Ir1", "-S", 7, "-f", "b:5", "--json", tmp_path / "r.json", zoo.save(zoo.add("a, b, c"), tmp_path / "m.onnx")
    )
    saved = json.loads((tmp_path / "r.json").read_text())
    assert saved["summary"]["cases"][0]["inputs"]["X"]["shape"] == [1, 5, 1]
    assert saved["plan"]["cases"][0]["input_options"]["seed"] == 7


def test_loading_from_bytes_finds_external_data(tmp_path):
    model = zoo.save(zoo.chain(1), tmp_path / "in" / "m.onnx", save_as_external_data=True, location="w.bin")
    assert "Runs:1" in perf_test("-Ilr1", model, cwd=tmp_path).stdout


def test_holding_the_session(add):
    process = start("-n", "--hold_ms_after_session_creation", 60_000, add, program="onnxruntime_perf_test")
    assert [process.stdout.readline() for _ in range(3)][2] == "SESSION_READY\n"
    time.sleep(0.1)
    assert process.poll() is None
    process.terminate()
    finish(process, 130)


def test_compiling_then_running_the_context_model(add, tmp_path):
    shown = perf_test("--compile_ep_context", "--compile_only", add, cwd=tmp_path).stdout
    assert_lines(shown, [rf"Compile time cost: {NUMBER} s", "Model compiled successfully to model_ctx.onnx"])
    assert onnx.load(tmp_path / "model_ctx.onnx").graph.node
    saved = json.loads(ortperf("run", add, "--compile", tmp_path / "c.onnx", "--runs", 1, "--json", "-").stdout)
    assert saved["plan"]["cases"][0]["model"]["path"] == str(tmp_path / "c.onnx")


def test_listing_devices_needs_no_model():
    assert "name: CPUExecutionProvider" in perf_test("--list_ep_devices").stdout


def test_a_difference_only_warns(add, tmp_path):
    zoo.save_set(tmp_path / "test_data_set_0", input_0=zoo.floats(10, 10), output_0=zoo.floats(10, 10))
    assert "warning: Output 'Y'" in perf_test("-r1", add).stderr


def test_a_failed_run_fails_the_command(tmp_path):
    model = zoo.save(
        zoo.parse("(int64[1] i) => (float[1] y) { y = Gather(t, i) }", t=zoo.floats(2)), tmp_path / "m.onnx"
    )
    for index, value in enumerate((0, 9)):
        zoo.save_set(tmp_path / f"set{index}", input_0=np.array([value]))
    done = perf_test("-c2", "-r20", model, code=255)
    assert "out of data bounds" in done.stderr
    assert done.stdout.startswith("Run failed:Non-zero status code")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-r1", "-I"),
        ("-Ir0", "between 1"),
        ("-I -o 5", "0, 1, 2, 3 or 99"),
        ("-I -f n:0", "above 0"),
        ("-I -b tf", "removed"),
        ("-I -e ngraph", "openvino"),
        ("-I -e cuda", "onnxruntime-gpu"),
        ("-I -C key", "key|value"),
        ("-I -p /no/such/folder/p", "does not exist"),
        ("-I --telemetry_smoke_sessions 1", "Microsoft"),
        ("-I --data_shapes x", "--data_shape"),
    ],
)
def test_failures_exit_255(add, line, message):
    assert message in perf_test(*line.split(), add, code=255).stderr


def test_the_model_is_never_overwritten(add):
    before = add.read_bytes()
    perf_test("-Ir1", "-u", add, add, code=255)
    perf_test("-Ir1", add, add, code=255)
    assert add.read_bytes() == before


@pytest.mark.parametrize(
    ("line", "runs", "duration"),
    [("-t 2 -r 5", 5, None), ("-r 5 -t 2", None, 2), ("-r 5 -m duration", None, 600), ("-r 7 -t 2 -m times", 7, None)],
)
def test_in_the_classic_dialect_the_last_stop_flag_wins(line, runs, duration):
    stopping = options_from(parse([*line.split(), "--dialect", "classic"])[0]).stopping
    assert (stopping.runs, stopping.duration) == (runs, duration)


def test_the_classic_dialect_has_no_submission_time(add):
    done = perf_test("-Ivg", "-r1", "--dialect", "classic", add)
    assert re.match(rf"iteration:1,time_cost:{NUMBER}\n", done.stdout)
    assert "submission" not in done.stdout
    assert "Node placements" in done.stderr


def test_the_lines_of_the_thread_settings_and_the_sorted_overrides(tmp_path):
    model = zoo.save(zoo.add("b, a"), tmp_path / "m.onnx")
    spinning = ["--spin_duration_us", 100, "--spin_backoff_max", 8]
    shown = perf_test("-n", "-x2", "-T1", "-Z", *spinning, "-f", "b:2 a:3", model).stdout
    assert shown.splitlines()[:-2] == [
        "Setting intra_op_num_threads to 2",
        "Setting intra op thread affinity as 1",
        "Setting intra-op spin duration to 100 us",
        "Setting intra-op spin backoff max to 8",
        "Disabling intra-op thread spinning between runs",
        "Overriding dimension with name, a, to 3",
        "Overriding dimension with name, b, to 2",
    ]
    assert perf_test("-nD", model).stdout.startswith("Disabling intra-op thread spinning entirely\n")


def test_a_dedicated_flag_beats_a_configuration_entry(capsys):
    entries = "session.intra_op.allow_spinning|1 session.set_denormal_as_zero|0 a|b"
    config = options_from(parse(["-Dz", "-C", entries])[0]).session.config
    assert config == {"session.intra_op.allow_spinning": "0", "session.set_denormal_as_zero": "1", "a": "b"}
    assert capsys.readouterr().err.count("is ignored") == 2


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("-f nope:1", "no free dimension 'nope'"),
        ("-F NOPE:1", "no denotation 'NOPE'"),
        ("-A --shrink_arena_between_runs cpu:0", "no CPU arena"),
        ("-d 3", "counts as 2"),
    ],
)
def test_what_the_original_runs_is_only_a_warning(add, line, warning):
    done = perf_test("-Ir1", *line.split(), add)
    assert "Runs:1" in done.stdout
    assert warning in done.stderr


def test_an_expected_output_of_an_unknown_name_is_left_out(add, tmp_path):
    zoo.save_set(tmp_path / "test_data_set_0", input_0=zoo.floats(10, 10), output_0=("other", zoo.floats(10, 10)))
    assert "are not checked" in perf_test("-r1", add).stderr


def test_version_and_help():
    assert "ortperf" in perf_test("--version").stdout
    assert "trt_fp16_enable" in perf_test("-h").stdout


def test_creating_a_session_can_be_saved_and_shown(add, tmp_path):
    perf_test("-n", "--json", tmp_path / "r.json", add)
    case = json.loads((tmp_path / "r.json").read_text())["summary"]["cases"][0]
    assert case["status"] == "ok"
    assert all(case[name]["value"] > 0 for name in ("load_s", "load_cpu_s", "load_rss_bytes", "peak_rss_bytes"))
    assert "Loaded in" in ortperf("show", tmp_path / "r.json").stdout


def test_a_key_of_the_device_filter_may_come_twice():
    arguments, _ = parse(["--filter_ep_devices", "ov_device|NPU ov_device|CPU", "--plugin_eps", "webgpu"])
    assert options_from(arguments).session.device_filter == {"ov_device": "NPU CPU"}


def test_a_least_weight_size_below_zero_keeps_every_weight_inside(chain, tmp_path):
    saved = tmp_path / "saved.onnx"
    perf_test("-I", "-r", 1, "-u", saved, "--opt_data", "w.bin", "--opt_weight_min_size", -1, chain)
    assert saved.stat().st_size > 4 * 128 * 128 * 4
