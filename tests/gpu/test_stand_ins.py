"""What ortperf makes of a GPU, on stand-ins for NVML, the CUDA runtime and a worker whose device works on by itself."""

import ctypes
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest
from driving import codes, summary_of
from fakes import MS, FakeWorker, World

from ortperf.analysis.profile.device_times import nodes_forcing_copies
from ortperf.engine import nvml
from ortperf.engine.host import describe_machine
from ortperf.engine.runners.runtime_errors import explained, refusal
from ortperf.engine.timing import device_run
from ortperf.errors import RuntimeFailure
from ortperf.runtime.cuda import loaded_cuda
from ortperf.schema.measurement import NodeTime
from ortperf.schema.plan import Study
from ortperf.studies.catalog import TUNE
from ortperf.studies.request import read_options
from ortperf.studies.result import Result
from ortperf.studies.tune import space as tune_space
from ortperf.worker import protocol

GB = 10**9
US = 1000


class Nvml:
    """Two GPUs, of which CUDA's first is NVML's second. The energy counter advances in steps."""

    NVMLError = pynvml.NVMLError

    def __init__(self):
        self.names = {"other": "Small GPU", "0000:1A:00.0": "Big GPU"}
        self.free_bytes = 80 * GB
        self.throttle_bits = 0x1  # Idling is no slowdown.
        self.busy_percent = 0
        self.power_w = 50
        self._joules = 0
        self._step_s = time.monotonic()
        self.nvmlDeviceGetCount = lambda: 2
        self.nvmlDeviceGetHandleByIndex = lambda index: list(self.names)[index]
        self.nvmlDeviceGetHandleByPciBusId = lambda address: address
        self.nvmlDeviceGetName = lambda handle: self.names[handle]
        self.nvmlSystemGetDriverVersion = lambda: "580.1"
        self.nvmlDeviceGetMemoryInfo = lambda handle: SimpleNamespace(total=80 * GB, free=self.free_bytes)
        self.nvmlDeviceGetUtilizationRates = lambda handle: SimpleNamespace(gpu=self.busy_percent)
        self.nvmlDeviceGetCurrentClocksThrottleReasons = lambda handle: self.throttle_bits
        self.nvmlDeviceGetMigMode = lambda handle: [0, 0]
        self.nvmlDeviceGetCudaComputeCapability = lambda handle: (9, 0)
        self.nvmlDeviceGetComputeRunningProcesses = lambda handle: [SimpleNamespace(pid=7, usedGpuMemory=2 * GB)]
        self.nvmlDeviceGetTotalEnergyConsumption = self._millijoules

    def _millijoules(self, handle):
        now_s = time.monotonic()
        if now_s - self._step_s > 0.02:
            self._joules += self.power_w * (now_s - self._step_s)
            self._step_s = now_s
        return 1000 * self._joules


class GpuWorker(FakeWorker):
    process_ids = (7,)
    parts = protocol.RunParts(copy_in_ns=100 * US, compute_ns=800 * US, copy_out_ns=100 * US, enqueue_ns=200 * US)
    resumed_at = 0

    def identify_device(self, request):
        return protocol.DeviceIdentity(name=None, pci_address="0000:1A:00.0", libraries={"CUDA": "13.1"})

    def read_arena(self, request):
        return {"MaxInUse": str(GB // 2), "TotalAllocated": str(GB)}

    def split_run(self, request):
        return self.parts

    def set_suspended(self, suspended):
        super().set_suspended(suspended)
        self.resumed_at = self.world.now


@pytest.fixture
def library(monkeypatch):
    stand_in = Nvml()
    monkeypatch.setattr(nvml, "_library", lambda: stand_in)
    return stand_in


def gpu_world(latency=lambda worker: MS, **overrides):
    world = World(latency)
    world.worker_type = type("Worker", (GpuWorker,), overrides)
    return world


def on_gpu(case):
    if case.label != "c":
        case.session.provider = "cuda"


def test_a_result_names_the_gpu_its_memory_and_the_parts_of_a_run(library, tmp_path):
    gpu_world().measure(adapt=on_gpu).save(tmp_path / "r.json")
    result = Result.load(tmp_path / "r.json")
    device = result.summary.cases[0].device
    assert (device.name, device.driver, device.uses_tf32) == ("Big GPU", "580.1", True)
    memory = [device.memory_bytes.value, device.arena_bytes.value, device.process_bytes.value]
    assert memory == pytest.approx([GB / 2, GB, 2 * GB])
    parts = [device.copy_in_s.value, device.compute_s.value, device.copy_out_s.value, device.enqueue_s.value]
    assert parts == pytest.approx([1e-4, 8e-4, 1e-4, 2e-4])
    assert not codes(result.summary) & {"launch-bound", "copy-bound", "throttled", "noisy-machine"}
    assert "Big GPU, 80.0 GB, driver 580.1, CUDA 13.1; float32 products use TF32" in result.to_markdown()
    assert "device_compute_s" in result.to_csv()


def test_a_container_hides_the_process_and_a_partition_hides_readings(library):
    def unsupported(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    library.nvmlDeviceGetUtilizationRates = unsupported
    device = gpu_world(process_ids=[1]).measure(adapt=on_gpu).summary.cases[0].device
    assert (device.name, device.process_bytes) == ("Big GPU", None)


@pytest.mark.parametrize(
    ("change", "code", "cure"),
    [
        ({"enqueue_ns": 750 * US}, "launch-bound", "enable_cuda_graph=1"),
        ({"copy_in_ns": MS}, "copy-bound", "--io-binding"),
    ],
)
def test_what_bounds_a_run_is_named_with_its_option(library, change, code, cure):
    parts = protocol.RunParts(**vars(GpuWorker.parts) | change)
    findings = gpu_world(parts=parts).measure(adapt=on_gpu).summary.findings
    assert cure in next(finding.message for finding in findings if finding.code == code)


def test_a_throttled_or_shared_gpu_is_reported(library, monkeypatch):
    def slow_time(worker, request):
        time.sleep(0.005)  # The watcher runs on the real clock.
        return FakeWorker.time(worker, request)

    monkeypatch.setattr(device_run, "_WATCH_INTERVAL_S", 0.001)
    library.throttle_bits = 0x4
    library.busy_percent = 60
    summary = gpu_world(time=slow_time).measure(adapt=on_gpu, runs=10).summary
    messages = {finding.code: finding.message for finding in summary.findings}
    assert "its power limit" in messages["throttled"]
    assert "GPU 60% busy" in messages["noisy-machine"]


def test_unlike_gpus_are_never_pooled(library):
    def latency(worker):
        library.names["0000:1A:00.0"] = "Another GPU"
        return MS

    assert "gpu (Big GPU" in gpu_world(latency).measure(adapt=on_gpu).summary.cases[0].error


def test_cases_share_a_gpu_only_if_they_fit(library):
    assert not any(replicate.alone for replicate in gpu_world().compare(adapt=on_gpu, runs=10).replicates)
    library.free_bytes = 3 * GB  # Enough for the first estimate, and not for what a round then shows.
    replicates = gpu_world().compare(adapt=on_gpu, runs=10).replicates
    assert all(replicate.alone for replicate in replicates if replicate.round)


def test_cases_that_crowd_each_other_out_take_turns_as_processes(library):
    def load(worker, request):
        if any(other.runs and not other.closed for other in worker.world.workers):
            raise refusal("CUDA failure 2: out of memory")
        return FakeWorker.load(worker, request)

    summary = gpu_world(load=load).compare(adapt=on_gpu, runs=10).summary
    assert [case.status for case in summary.cases] == ["ok", "ok"]


@pytest.mark.parametrize(("slow_ns", "is_cured"), [(60 * MS, True), (10_000 * MS, False)])
def test_turns_grow_for_a_device_that_is_slow_after_a_pause(library, slow_ns, is_cured):
    def latency(worker):
        if worker.label == "c":
            return 8 * MS
        is_waking = worker.resumed_at and worker.world.now < worker.resumed_at + slow_ns
        return 2 * MS if is_waking else MS

    summary = gpu_world(latency).compare("cg", adapt=on_gpu).summary
    assert ("pairing-effect" in codes(summary)) != is_cured
    assert summary.comparisons[0].ratio.value == pytest.approx(1 / 8 if is_cured else 1 / 4, rel=0.05)


def test_energy_is_the_power_while_busy_times_the_time_of_a_run(library, monkeypatch):
    def drawing_power(worker, request):
        if request.capacity == 1 and request.duration_ns:
            library.power_w = 300
            time.sleep(request.duration_ns / 1e9)
        return FakeWorker.time(worker, request)

    def with_energy(case):
        on_gpu(case)
        case.measures_energy = True

    for name, seconds in {"_ENERGY_SETTLE_S": 0.1, "_IDLE_S": 0.4, "_BUSY_S": 0.4}.items():
        monkeypatch.setattr(device_run, name, seconds)
    device = gpu_world(time=drawing_power).measure(adapt=with_energy, runs=10).summary.cases[0].device
    assert (device.energy_j.value, device.idle_power_w.value) == pytest.approx((0.3, 50), rel=0.2)


@pytest.mark.parametrize("is_default", [True, False])
def test_an_unused_gpu_is_pointed_out(is_default):
    world = World(lambda worker: MS)
    world.built_in_providers = ["tensorrt", "cuda", "cpu"]
    findings = world.measure(study=Study(provider_is_default=is_default)).summary.findings
    assert any("--provider cuda" in finding.message for finding in findings) == is_default


def node(op_type, total_us, provider="cuda", name=""):
    fields = {"name": name or op_type, "op_type": op_type, "provider": provider, "inputs": [], "outputs": []}
    return NodeTime(**fields, total_ns=total_us * US, calls=1)


@pytest.mark.parametrize("launches_wait", [True, False])
def test_a_profile_gives_kernel_times_or_none(library, launches_wait):
    """The kernels take 456, 328 and 40 times 0.4 microseconds. A launch costs 5, and one that waits 12."""
    kernels_us = {"MatMul": 456, "ReduceMax": 328} if launches_wait else {"MatMul": 0, "ReduceMax": 0}
    cost_us = 12 if launches_wait else 5
    tiny = [node("Sin", cost_us, name=f"sin{number}") for number in range(40)]
    result = gpu_world().measure("abd", groups=[[0], [1], [2]], adapt=on_gpu, runs=1)
    for index, role in ((1, "profiled"), (2, "tiny-nodes")):
        result.plan.cases[index].role = role
        result.plan.cases[index].helps = 0
    _, (profiled,), (calibration,) = result.by_case()
    profiled.nodes = [*(node(op_type, time_us + cost_us) for op_type, time_us in kernels_us.items()), *tiny]
    calibration.nodes = tiny
    summary = Result(plan=result.plan, replicates=result.replicates).summary
    shares = {operator.op_type: operator.share for operator in summary.cases[0].operators}
    assert shares == (
        pytest.approx({"MatMul": 0.57, "ReduceMax": 0.41, "Sin": 0.02}, abs=0.03) if launches_wait else {}
    )
    assert ("launch-times" in codes(summary)) != launches_wait


def test_the_nodes_that_force_copies_are_named():
    in_order = [node("Shape", 1, "cpu"), node("Conv", 1), node("MemcpyToHost", 1), node("Det", 1, "cpu")]
    in_order += [node("MemcpyFromHost", 1), node("Relu", 1)]
    assert [forcing.name for forcing in nodes_forcing_copies(in_order[::-1])] == ["Det"]


def test_a_copy_has_arrived_when_it_returns(tmp_path):
    assert loaded_cuda() is None
    path = tmp_path / "libcudart.so.13"
    source = Path(__file__).with_name("cuda_runtime.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcudart.so.13", "-o", path, source], check=True)
    ctypes.CDLL(path)
    cuda = loaded_cuda()
    given, buffer = np.arange(5), np.zeros(5, int)
    cuda.copy(buffer.ctypes.data, given.ctypes.data, given.nbytes, device=1)
    assert buffer.tolist() == given.tolist()
    assert (cuda.pci_address(1), cuda.library_versions()) == ("0000:1B:00.0", {"CUDA": "13.1"})
    with pytest.raises(RuntimeFailure, match="invalid device ordinal"):
        cuda.copy(buffer.ctypes.data, given.ctypes.data, given.nbytes, device=3)


@pytest.mark.parametrize(
    ("cause", "start"),
    [
        ("CUDA failure 101: invalid device ordinal ; GPU=0", "There is no GPU with that device_id"),
        ("with error: libnvinfer.so.10: cannot open shared object file", "TensorRT's libnvinfer.so.10 is missing"),
        ("with error: libcublasLt.so.13: cannot open shared object file", "The NVIDIA library libcublasLt.so.13 is"),
    ],
)
def test_a_load_error_begins_with_its_cause_and_cure(cause, start):
    signature = (
        "/src/cuda_call.cc:129 void onnxruntime::CudaCall(ERRTYPE, int) [with ERRTYPE = cudaError; bool T = true] "
    )
    message = explained(f"The provider 'cuda' did not load: {signature}{cause}")
    assert message.startswith(start)
    assert message.endswith(f"did not load: {cause}")


def searched(affordable=1000, **keywords):
    space = tune_space.Space(read_options(TUNE, keywords), describe_machine())
    labels = []
    for point in space.points(affordable, seed=0):
        labels.append(space.label_at(point))
        space.tell(point, -labels[-1].count("=1"))
    return space, labels


def test_tuning_a_gpu_searches_what_matters_there():
    _, labels = searched(provider="cuda")
    assert labels[:3] == ["default", "io-binding=True", "provider-option.enable_cuda_graph=1"]
    assert len(labels) == 2**5
    assert not any("threads" in label for label in labels)


def test_tuning_keeps_each_providers_settings_to_itself():
    _, labels = searched(vary={"provider": ["cpu", "cuda"]})
    assert "provider=cuda provider-option.enable_cuda_graph=1" in labels
    assert all(("provider=cuda" in label) for label in labels if "provider-option" in label or "io-binding" in label)
    assert not any("provider=cuda" in label and "no-arena" in label for label in labels)


def test_without_optuna_tuning_searches_less(monkeypatch):
    monkeypatch.setattr(tune_space, "find_spec", lambda name: None)
    space, labels = searched(affordable=4, provider="cuda")
    assert "provider-option.enable_cuda_graph=1 provider-option.prefer_nhwc=1" in labels
    assert len(labels) < 2**5
    assert "[tune]" in space.notes[0]


@pytest.mark.parametrize("provider", ["tensorrt", "nvtensorrtrtx"])
def test_a_provider_that_waits_inside_a_run_is_never_launch_bound(library, provider):
    parts = protocol.RunParts(**vars(GpuWorker.parts) | {"enqueue_ns": 790 * US})
    result = gpu_world(parts=parts).measure(adapt=lambda case: setattr(case.session, "provider", provider))
    assert "launch-bound" not in {finding.code for finding in result.summary.findings}


def test_tensorrt_builds_once_and_off_the_clock(library):
    built = []

    def load(worker, request):
        options = request.options["provider_options"]
        assert options["trt_engine_cache_enable"] == "1"
        if options["trt_engine_cache_path"] not in built:
            built.append(options["trt_engine_cache_path"])
            worker.world.now += 900_000 * MS
        return FakeWorker.load(worker, request)

    result = gpu_world(load=load).measure(adapt=lambda case: setattr(case.session, "provider", "tensorrt"))
    (case,) = result.summary.cases
    assert (len(built), case.rounds > 3, case.load_s.value < 1) == (1, True, True)
    assert case.metrics["build_s"].value == pytest.approx(900, rel=0.01)
    assert any("built the engine" in note for note in result.summary.notes)


def test_the_memory_of_several_processes_is_summed(library):
    running = [SimpleNamespace(pid=pid, usedGpuMemory=pid * GB) for pid in (1, 2, 4)]
    library.nvmlDeviceGetComputeRunningProcesses = lambda handle: running
    assert nvml.all_gpus()[0].process_bytes([1, 4]) == 5 * GB


def test_the_new_name_for_throttling_is_tried_first(library):
    library.nvmlDeviceGetCurrentClocksEventReasons = lambda handle: 0x20
    assert nvml.all_gpus()[0].throttle_reasons() == {"heat"}


def test_a_slice_is_not_given_the_whole_cards_memory_and_energy(library):
    def with_energy(case):
        on_gpu(case)
        case.measures_energy = True

    library.nvmlDeviceGetMigMode = lambda handle: [1, 1]
    summary = gpu_world().measure(adapt=with_energy).summary
    assert (summary.cases[0].device.total_memory_bytes, summary.cases[0].device.energy_j) == (None, None)
    assert any("MIG slice" in note for note in summary.notes)


def test_a_missing_driver_is_named():
    message = explained("Failed to load library x.so with error: libcuda.so.1: cannot open shared object file")
    assert message.startswith("libcuda.so.1 is missing, which is part of the NVIDIA driver")


def test_cudnn_that_is_missed_at_the_first_run_gets_the_cure_for_this_runtime(library):
    def first_run(worker, request):
        raise refusal("Conv node: cuDNN is unavailable or disabled for CUDA Execution Provider: dlopen failed")

    error = gpu_world(time=first_run).measure(adapt=on_gpu).summary.cases[0].error
    assert error.startswith("cuDNN is missing")
    assert 'pip install "onnxruntime-gpu[cuda,cudnn]==1.0.0"' in error


def test_callers_that_would_wait_for_each_other_are_refused(add):
    summary = summary_of("run", add, "--provider", "cuda", "--io-binding", "--callers", 2, code=1)
    assert "waits for the whole device" in summary["cases"][0]["error"]
