"""Choices that are made for macOS and Windows, checked without those systems."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from ortperf.engine.host import choose_threads, describe_machine
from ortperf.errors import RuntimeFailure
from ortperf.runtime.options import with_installed_libraries
from ortperf.runtime.providers import PROVIDERS
from ortperf.schema.options import SessionOptions


@pytest.mark.parametrize(
    ("system", "cores", "cpus", "expected"),
    [("Darwin arm64", 10, 10, 5), ("Darwin x86_64", 4, 8, 4), ("Darwin arm64", 1, 1, 1), ("Linux aarch64", 10, 10, 10)],
)
def test_the_threads_that_the_runtime_chooses(monkeypatch, system, cores, cpus, expected):
    monkeypatch.delenv("ORT_INTRA_OP_NUM_THREADS", raising=False)
    machine = replace(describe_machine(), system=system, physical_cores=cores, logical_cpus=cpus, usable_cpus=cpus)
    assert choose_threads(None, machine) == (0, expected)


def coreml_call(version, **options):
    calls = []

    def record(*arguments):
        calls.append(arguments)

    PROVIDERS["coreml"].append(SimpleNamespace(version=version, call=record, call_exported=record), 0, options)
    (call,) = calls
    return call


def test_coreml_takes_flags_in_the_oldest_runtime():
    symbol, *_, flags = coreml_call(20, ModelFormat="MLProgram", MLComputeUnits="CPUOnly", EnableOnSubgraphs="0")
    assert (symbol, flags) == ("OrtSessionOptionsAppendExecutionProvider_CoreML", 0x11)
    assert coreml_call(21)[0] == "SessionOptionsAppendExecutionProvider"


@pytest.mark.parametrize(
    ("options", "said"), [({"ModelCacheDirectory": "x"}, "only options"), ({"ModelFormat": "x"}, "MLProgram")]
)
def test_coreml_refuses_what_no_flag_can_say(options, said):
    with pytest.raises(RuntimeFailure, match=said):
        coreml_call(20, **options)


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([], ["torch/lib/cudart64_12.dll"]),
        (["tensorrt_libs/nvinfer_10.dll"], ["tensorrt_libs/nvinfer_10.dll", "torch/lib/cudart64_12.dll"]),
        (["nvidia/cuda_runtime/bin/cudart64_12.dll"], ["nvidia/cuda_runtime/bin/cudart64_12.dll"]),
    ],
)
def test_cuda_comes_from_pytorch_if_nothing_else_has_it(tmp_path, others, expected):
    for name in ["onnxruntime/capi/onnxruntime.dll", "torch/lib/cudart64_12.dll", "torch/lib/torch_cuda.dll", *others]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    options = with_installed_libraries(SessionOptions(provider="cuda", runtime=str(tmp_path)))
    assert [Path(library).relative_to(tmp_path).as_posix() for library in options.preload] == expected


def make_files(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


CUDA_WHEELS = {12: "nvidia/cuda_runtime/lib/libcudart.so.12", 13: "nvidia/cu13/lib/libcudart.so.13"}
CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"


@pytest.mark.parametrize("cuda", CUDA_WHEELS)
def test_only_the_cuda_that_the_runtime_links_is_loaded(tmp_path, cuda):
    make_files(tmp_path, dict.fromkeys(["onnxruntime/capi/libonnxruntime.so", CUDNN, *CUDA_WHEELS.values()], ""))
    make_files(tmp_path, {"onnxruntime/capi/build_and_package_info.py": f"cuda_version = '{cuda}.1'"})
    options = with_installed_libraries(SessionOptions(provider="cuda", runtime=str(tmp_path)))
    assert set(options.preload) == {str(tmp_path / name) for name in (CUDNN, CUDA_WHEELS[cuda])}


@pytest.fixture
def plugin_site(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for package in ("onnxruntime_ep_cuda", "onnxruntime_qnn"):
        sys.modules.pop(package, None)


def test_the_cuda_plugin_is_found_with_its_own_cuda(plugin_site):
    package = {"onnxruntime_ep_cuda/__init__.py": "def get_library_path(): return __file__"}
    make_files(plugin_site, dict.fromkeys(["onnxruntime_ep_cuda12-1.0.dist-info/RECORD", *CUDA_WHEELS.values()], ""))
    make_files(plugin_site, package)
    options = with_installed_libraries(SessionOptions(provider="cuda"))
    assert (list(options.plugins), options.preload) == (["cuda"], [str(plugin_site / CUDA_WHEELS[12])])


def test_qnn_gets_its_packages_npu_unless_a_backend_is_named(plugin_site):
    functions = "def get_library_path(): return __file__\ndef get_qnn_htp_path(): return 'htp.so'"
    make_files(plugin_site, {"onnxruntime_qnn/__init__.py": functions})
    for given, expected in ({}, {"backend_path": "htp.so"}), ({"backend_type": "cpu"}, {"backend_type": "cpu"}):
        options = with_installed_libraries(SessionOptions(provider="qnn", provider_options=given))
        assert options.provider_options == expected
