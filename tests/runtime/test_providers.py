"""Providers and runtimes: for real where they run without an accelerator, and against a recording stand-in."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import zoo
from driving import codes, ortperf, perf_test, summary_of

import ortperf as library
from ortperf.runtime import libraries
from ortperf.runtime.options import installed_plugin
from ortperf.runtime.slots import COMPILE_SLOTS, SLOTS

OPENVINO = "onnxruntime-openvino==1.24.1"


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    built = tmp_path_factory.mktemp("stand_in") / "libonnxruntime.so"
    slots = {name: slot[0] for name, slot in SLOTS.items()}
    constants = built.with_name("slots.h")
    constants.write_text(
        f"enum {{ {', '.join(f'{name} = {at}' for name, at in slots.items())}, LAST_SLOT = {max(slots.values())} }};"
    )
    source = Path(__file__).with_name("recording_runtime.c")
    subprocess.run(
        ["cc", "-std=gnu11", "-shared", "-fPIC", "-include", constants, source, "-o", built, "-ldl"], check=True
    )
    return built


@pytest.fixture
def calls(stand_in, add, tmp_path):
    def record(*words):
        environment = os.environ | {
            "CALLS": str(tmp_path / "calls"),
            "REAL_RUNTIME": str(libraries.installed_library()),
        }
        perf_test("-Ir1", "--runtime", stand_in, *words, add, env=environment)
        return (tmp_path / "calls").read_text().splitlines()

    return record


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            ["-e", "cuda", "-d1", "-qg", "-i", "device_id|1", "--enable_cuda_mempool", "10;20"],
            [
                "CUDA cudnn_conv_algo_search=HEURISTIC do_copy_in_default_stream=0 device_id=1",
                "arena cuda_mempool_release_threshold=10",
                "arena cuda_mempool_bytes_to_keep_on_shrink=20",
                "CUDA default_memory_arena_cfg",
                "append CUDA",
                "SynchronizeBoundOutputs",
            ],
        ),
        (
            ["-e", "tensorrt", "-d1", "-i", "trt_fp16_enable|1"],
            [
                "TensorRT trt_fp16_enable=1",
                "append TensorRT",
                "CUDA device_id=0 cudnn_conv_algo_search=HEURISTIC do_copy_in_default_stream=1",
                "append CUDA",
            ],
        ),
        (["-e", "nvtensorrtrtx"], ["NvTensorRtRtx"]),
        (
            ["-e", "openvino", "-i", "device_type|GPU_FP16 enable_vpu_fast_compile|true"],
            ["OpenVINO precision=FP16 device_type=GPU"],
        ),
        (["-e", "mkldnn", "-i", "use_arena|0"], ["Dnnl use_arena=0", "append Dnnl"]),
        (["-e", "acl", "-i", "enable_fast_math|true"], ["ACL 1"]),
        (["-e", "armnn", "-A"], ["DisableCpuMemArena", "ArmNN 0"]),
        (["-e", "dml"], ["DisableMemPattern", "DML"]),
        (["-e", "coreml", "-i", "ModelFormat|MLProgram"], ["CoreML ModelFormat=MLProgram"]),
        (["-e", "nnapi", "-i", "NNAPI_FLAG_USE_FP16 NNAPI_FLAG_CPU_ONLY"], ["Nnapi 9"]),
        (["-e", "qnn", "-i", "backend_path|x.so"], ["QNN backend_path=x.so"]),
        (["-e", "snpe"], ["SNPE"]),
        (["-e", "vsinpu"], ["VSINPU"]),
        (["-e", "migraphx"], ["MIGraphX"]),
        (["-e", "rocm"], ["append ROCM"]),
        (["-e", "xnnpack", "-x2"], ["session.intra_op.allow_spinning=0", "XNNPACK intra_op_num_threads=2"]),
        (["-e", "openvino", "-x1"], ["OpenVINO num_of_threads=1"]),
        (["-e", "vitisai", "-i", "a|b"], ["VitisAI a=b"]),
        (
            ["-MPl", "-y3"],
            [
                "DisableTelemetryEvents",
                "SetInterOpNumThreads 3",
                "SetSessionExecutionMode 1",
                "DisableMemPattern",
                "CreateSessionFromArray",
            ],
        ),
        (
            [
                "-zZ",
                "-x2",
                "-T",
                "1",
                "--spin_duration_us=0",
                "--spin_backoff_max=4",
                "-C",
                "a|b",
                "--run_config",
                "c|d",
                "--shrink_arena_between_runs",
                "cpu:0",
            ],
            [
                "session.set_denormal_as_zero=1",
                "session.force_spinning_stop=1",
                "session.intra_op_thread_affinities=1",
                "session.intra_op.spin_duration_us=0",
                "session.intra_op.spin_backoff_max=4",
                "a=b",
                "c=d",
                "memory.enable_memory_arena_shrinkage=cpu:0",
            ],
        ),
    ],
    ids=lambda value: value[1] if value[0] == "-e" else "",
)
def test_what_reaches_the_c_api(calls, words, expected):
    assert [line for line in dict.fromkeys(calls(*words)) if line in expected] == expected


def test_openvino_gets_the_content_of_its_configuration_file(calls, tmp_path):
    (tmp_path / "c.json").write_text('{"CPU":{}}')
    options = f"load_config|{tmp_path / 'c.json'} device_memory_name|OpenVINO_RT_NPU"
    assert 'OpenVINO load_config={"CPU":{}}' in calls("-e", "openvino", "-i", options)


def test_dnnl_gets_its_threads_and_arena(calls):
    assert any(re.fullmatch(r"Dnnl use_arena=0 threadpool_args=\d+", line) for line in calls("-e", "dnnl", "-Ax2"))


def test_telemetry_is_left_alone_when_asked(calls):
    """The environment still disables it, so nothing is sent."""
    assert "DisableTelemetryEvents" not in calls("--enable_telemetry")


def test_a_missing_or_misspelt_provider_is_never_a_cpu_timing(add):
    summary = summary_of("run", add, "--provider", "CUDAExecutionProvider", code=1)
    assert summary["cases"][0]["runs"] == 0
    assert "onnxruntime-gpu" in summary["cases"][0]["error"]
    assert "Did you mean 'cuda'" in ortperf("run", add, "--provider", "cdua", code=2).stderr


def test_the_survey():
    survey = json.loads(ortperf("providers", "--json", "-").stdout)
    states = {each["name"]: each["status"] for each in survey["providers"]}
    assert (states["cpu"], states["cuda"]) == ("loads", "absent")
    assert "You can use cpu" in ortperf("providers").stdout


def test_a_runtime_by_file_or_environment(tmp_path):
    assert (
        libraries.find_library(sys.prefix)
        == libraries.find_library(libraries.find_library())
        == libraries.find_library()
    )
    for wrong in (str(tmp_path), "--index-url=x", "requests"):
        with pytest.raises(library.OrtperfError, match=r"no library file|no ONNX Runtime"):
            libraries.find_library(wrong)


def test_an_operator_from_the_extensions(tmp_path):
    text = "(string[3] s) => (int64[3] n) { n = ai.onnx.contrib.StringLength(s) }"
    model = zoo.save(zoo.parse(text, domains=', "ai.onnx.contrib": 1'), tmp_path / "m.onnx")
    zoo.save_set(tmp_path / "set0", input_0=np.array(["a", "bcd", "é"], object), output_0=np.array([1, 3, 1]))
    assert "--custom-ops" in ortperf("run", model, code=1).stderr
    assert library.run(model, custom_ops="extensions", runs=1).summary.cases[0].outputs == "match"
    assert "Runs:1" in perf_test("-Xr1", model).stdout


@pytest.mark.slow
def test_the_slot_table_against_the_official_header(header, tmp_path):
    tables = {"OrtApi": SLOTS, "OrtCompileApi": COMPILE_SLOTS}
    checks = [
        f'_Static_assert(offsetof({kind}, {name}) == {slot[0]} * sizeof(void*), "{name}");'
        for kind, table in tables.items()
        for name, slot in table.items()
    ]
    (tmp_path / "check.c").write_text("\n".join([f'#include "{header}"', "#include <stddef.h>", *checks]))
    subprocess.run(["cc", "-fsyntax-only", tmp_path / "check.c"], check=True)
    source = subprocess.check_output(["cc", "-E", "-P", header], text=True)
    for name, (_, _, signature) in (SLOTS | COMPILE_SLOTS).items():
        arguments = re.search(rf"\(\s*\*\s*{name}\)\(([^)]*)\)", source[source.index("struct OrtApi {") :])[1]
        assert len(signature) - 2 == (0 if arguments == "void" else arguments.count(",") + 1), name


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.20.1", "1.24.4"])
def test_older_runtimes(tmp_path, version):
    model = zoo.save(zoo.add(), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    zoo.save_set(tmp_path / "set0", input_0=zoo.floats(10, 10), output_0=zoo.floats(10, 10) + 1)
    case = library.run(model, runtime=f"onnxruntime=={version}", runs=5, io_binding=True).summary.cases[0]
    assert (case.runtime_version, case.outputs) == (version, "match")
    assert "Runs:3" in perf_test("-r3", "--runtime", version, model).stdout
    assert version in ortperf("providers", "--runtime", version).stdout


@pytest.mark.slow
def test_with_no_runtime_installed_one_is_fetched(add, monkeypatch, tmp_path, capfd):
    monkeypatch.setattr(libraries, "installed_library", lambda: None)
    monkeypatch.setenv("ORTPERF_CACHE", str(tmp_path / "cache"))
    for fetches in (1, 0):
        assert library.run(add, runs=1).summary.cases[0].runs == 1
        assert capfd.readouterr().err.count("Fetching onnxruntime") == fetches


@pytest.mark.slow
@pytest.mark.parametrize("runtime", [OPENVINO, "onnxruntime-openvino==1.22.0"])
def test_openvino(chain, runtime):
    words = "--runtime", runtime, "--provider", "openvino", "--provider-option", "device_type=CPU", "--runs", 2
    assert list(summary_of("run", chain, *words)["cases"][0]["nodes_by_provider"]) == ["openvino"]


@pytest.mark.slow
def test_openvino_keeps_to_one_thread(tmp_path):
    model = zoo.save(zoo.chain(8, 512, "256"), tmp_path / "m.onnx")
    options = {"runtime": OPENVINO, "provider": "openvino", "provider_options": {"device_type": "CPU"}}
    assert library.run(model, threads=1, runs=100, **options).summary.cases[0].busy_cores.value < 1.2


@pytest.mark.slow
def test_an_installed_plugin_is_found(chain, tmp_path):
    """This one offers a device only on Intel's hardware."""
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([*install, "onnxruntime-ep-openvino"], check=True)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    survey = json.loads(ortperf("providers", "--json", "-", env=environment).stdout)
    (state,) = [state for state in survey["providers"] if state["name"] == "openvino"]
    assert state["status"] == "loads" or "offers no device" in state["detail"]
    words = "--runtime", OPENVINO, "--provider", "openvino", "--provider-option", "device_type=CPU", "--runs", 1
    saved = json.loads(ortperf("run", chain, *words, "--json", "-", env=environment).stdout)
    assert not saved["plan"]["cases"][0]["session"]["plugins"]  # That runtime has a provider of its own.


@pytest.mark.slow
def test_openvino_compiles_a_context_model_and_keeps_its_old_spellings(chain, tmp_path):
    words = (
        "--runtime",
        OPENVINO,
        "-e",
        "openvino",
        "-i",
        "device_type|CPU_FP32 enable_vpu_fast_compile|false",
        "--compile_only",
    )
    assert "skipped" in perf_test(*words, "--compile_ep_context", "--compile_binary_embed", chain, cwd=tmp_path).stderr
    assert [node.op_type for node in onnx.load(tmp_path / "model_ctx.onnx").graph.node] == ["EPContext"]
    assert not list(tmp_path.glob("*.bin"))
    perf_test(*words, "--compile_ep_context", "--compile_model_path", "c.onnx", chain, cwd=tmp_path)
    assert list(tmp_path.glob("*.bin"))


@pytest.mark.slow
def test_webgpu_leaves_a_node_on_the_cpu(vulkan, tmp_path):
    graph = zoo.parse(
        "(float[1,1,8,8] x) => (float[1,1] y) { c = Conv(x, w) r = Relu(c) y = Det(r) }", w=zoo.floats(1, 1, 3, 3)
    )
    summary = summary_of("run", zoo.save(graph, tmp_path / "m.onnx"), "--provider", "webgpu", "--runs", 2)
    assert summary["cases"][0]["nodes_by_provider"]["cpu"] == 1
    assert summary["cases"][0]["nodes_by_provider"]["webgpu"] >= 1
    assert "cpu-fallback" in codes(summary)


@pytest.mark.slow
def test_webgpu_binding_stays_on_the_device_and_waits_for_it(vulkan, tmp_path):
    """Without the wait, a bound run reads hundreds of times faster than an unbound one."""
    model = zoo.save(zoo.chain(2, 512, "256"), tmp_path / "m.onnx")
    plain, bound = (library.run(model, provider="webgpu", io_binding=flag, runs=5) for flag in (False, True))
    assert bound.replicates[0].bound_memories[0].startswith("WebGPU")
    assert bound.summary.cases[0].latency_s.min.value > plain.summary.cases[0].latency_s.min.value / 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "bound"),
    [
        (["--plugin_eps", "WebGpuExecutionProvider", "--plugin_ep_options", "preferredLayout|NCHW"], True),
        (["--select_ep_devices", "1", "--plugin_ep_force_cpu_allocator"], False),
    ],
)
def test_plugins_in_the_drop_in(vulkan, chain, tmp_path, words, bound):
    plugin = "--plugin_ep_libs", f"gpu|{installed_plugin('webgpu')}"
    assert "WebGpuExecutionProvider" in perf_test(*plugin, "--list_ep_devices").stdout
    shown = perf_test(*plugin, *words, "-Ir2", "--json", tmp_path / "r.json", chain).stdout
    assert shown.startswith(
        "[Plugin EP] EP Device [Index: 1, Name: WebGpuExecutionProvider] has been added to session."
    )
    first = library.Result.load(tmp_path / "r.json").replicates[0]
    assert (list(first.nodes_by_provider), bool(first.bound_memories)) == (["webgpu"], bound)
    assert (
        "no such device"
        in perf_test(*plugin, "--plugin_eps", "webgpu", "--filter_ep_devices", "a|b", "-I", chain, code=255).stderr
    )


def test_every_process_of_a_study_gets_one_engine_cache(stand_in, add, tmp_path):
    environment = os.environ | {"CALLS": str(tmp_path / "calls"), "REAL_RUNTIME": str(libraries.installed_library())}
    done = ortperf("run", add, "--provider", "tensorrt", "--runtime", stand_in, "--runs", 3, env=environment)
    folders = re.findall(r"trt_engine_cache_path=(\S+)", (tmp_path / "calls").read_text())
    assert (len(set(folders)), len(folders) > 3, os.path.exists(folders[0])) == (1, True, False)
    assert "built the engine" in done.stderr
