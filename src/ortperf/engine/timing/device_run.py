"""What a round does besides timing for a Case that runs on a device: it names, watches and dissects it."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from ortperf.engine import nvml
from ortperf.engine.jobs import Job, Member
from ortperf.engine.runners.interface import OutOfMemory
from ortperf.engine.timing.case_run import CaseRun
from ortperf.errors import RuntimeFailure
from ortperf.runtime.providers import device_memory_name, is_cuda_based
from ortperf.schema.measurement import Gpu
from ortperf.schema.plan import Case
from ortperf.worker import protocol

_WATCH_INTERVAL_S = 0.1
_SPLIT_ROUNDS = 5  # Enough for an interval.
_SPLIT_NS = 100_000_000
_MOST_SPLIT_REPEATS = 30

_CONTEXT_BYTES = 1_000_000_000  # What CUDA and its libraries take in every process, roughly.
_DEVICE_BYTES_PER_MODEL_BYTE = 2  # Until a round has shown better.
_USABLE_MEMORY_SHARE = 0.9

_ENERGY_POLL_S = 0.005
_ENERGY_SETTLE_S = 0.5  # Power takes a moment to follow the work.
_IDLE_S = 1.0
_BUSY_S = 3.0  # The counter steps about ten times a second.


def uses_device(case: Case) -> bool:
    return bool(device_memory_name(case.session.provider))


def fit_on_gpu_together(members: list[Member]) -> bool:
    """Before a round has shown which GPU they use, the emptiest is taken."""
    sharing = [member for member in members if is_cuda_based(member.case.session.provider)]
    if len(sharing) < 2:
        return True
    gpu = nvml.gpu_at(sharing[0].gpu_address)
    free_bytes = max((one.free_bytes() or 0 for one in ([gpu] if gpu else nvml.all_gpus())), default=0)
    needs = [
        member.process_device_bytes
        or _CONTEXT_BYTES + (member.arena_bytes or _DEVICE_BYTES_PER_MODEL_BYTE * member.case.size_bytes)
        for member in sharing
    ]
    return not free_bytes or sum(needs) < _USABLE_MEMORY_SHARE * free_bytes


def crowded_each_other_out(runs: list[CaseRun]) -> bool:
    """Whether a Case ran out of device memory while another held some."""
    failures = [run.failure for run in runs if uses_device(run.case)]
    return len(failures) > 1 and any(isinstance(failure, OutOfMemory) for failure in failures)


@contextlib.contextmanager
def _polling(read: Callable[[], None], interval_s: float) -> Iterator[None]:
    """Calls `read` on another thread, since this one waits for the worker."""
    done = threading.Event()

    def poll() -> None:
        while not done.wait(interval_s):
            read()

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _power_w(gpu: nvml.NvidiaGpu, activity: Callable[[], object]) -> float | None:
    """The mean power during an activity, between two steps of the energy counter."""
    steps: list[tuple[float, float]] = []  # When each was seen, and the counter's new value.

    def read() -> None:
        energy_j = gpu.energy_j()
        if energy_j is not None and (not steps or energy_j != steps[-1][1]):
            steps.append((time.monotonic(), energy_j))

    settled_s = time.monotonic() + _ENERGY_SETTLE_S
    with _polling(read, _ENERGY_POLL_S):
        activity()
    settled = [step for step in steps[1:] if step[0] >= settled_s]
    if len(settled) < 2:
        return None
    (first_s, first_j), (last_s, last_j) = settled[0], settled[-1]
    return (last_j - first_j) / (last_s - first_s)


def _uses_tf32(case: Case, gpu: nvml.NvidiaGpu) -> bool:
    """Whether float32 products may be rounded to TF32. They are by default, on a GPU that can."""
    is_turned_off = case.session.provider_options.get("use_tf32", "1").lower() in ("0", "false")
    return gpu.has_tf32() and not is_turned_off and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"


class DeviceRun:
    """It is made before the Case's process starts."""

    def __init__(self, run: CaseRun, job: Job, member: Member) -> None:
        self._run = run
        self._job = job
        self._replicate = run.replicate
        self._is_nvidia = is_cuda_based(run.case.session.provider)
        self._gpu = nvml.gpu_at(member.gpu_address) if self._is_nvidia else None
        self._busy_before = self._gpu.busy_share() if self._gpu else None

    def identify(self) -> None:
        """Once the model is loaded, and before it has run."""
        try:
            identity = self._run.live_driver.ask(protocol.IdentifyDevice())
        except RuntimeFailure:  # A device that cannot be named can still be timed.
            identity = protocol.DeviceIdentity(name=None, pci_address=None, libraries={})
        self._replicate.gpu_address = identity.pci_address
        self._gpu = nvml.gpu_at(identity.pci_address) if self._is_nvidia else None
        gpu = self._gpu.describe() if self._gpu else Gpu(name=identity.name or self._run.case.session.provider)
        self._replicate.machine = replace(self._replicate.machine, gpu=replace(gpu, libraries=identity.libraries))
        if self._gpu:
            self._replicate.uses_tf32 = _uses_tf32(self._run.case, self._gpu)
            # The first reading may still hold our last round, and the second the kernels that loading ran.
            readings = [self._busy_before, self._gpu.busy_share()]
            self._replicate.other_gpu_share = min((share for share in readings if share is not None), default=None)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Looks out for throttling while the Case is timed."""
        gpu = self._gpu
        if gpu is None:
            yield
            return
        readings: list[set[str]] = []
        with _polling(lambda: readings.append(gpu.throttle_reasons()), _WATCH_INTERVAL_S):
            yield
        self._replicate.throttle_reasons = sorted({reason for reasons in readings for reason in reasons})
        self._replicate.throttled_share = sum(map(bool, readings)) / len(readings) if readings else None

    def _read_memory(self) -> None:
        driver = self._run.live_driver
        statistics = driver.ask(protocol.ReadArena())
        self._replicate.device_bytes = int(statistics.get("MaxInUse", 0)) or None
        self._replicate.arena_bytes = int(statistics.get("TotalAllocated", 0)) or None
        self._replicate.process_device_bytes = self._gpu.process_bytes(driver.runner.process_ids) if self._gpu else None

    def _split(self) -> None:
        repeats = max(1, min(_MOST_SPLIT_REPEATS, _SPLIT_NS // self._run.latency_ns))
        parts = self._run.live_driver.ask(protocol.SplitRun(data_set=self._run.rotation.typical_set, repeats=repeats))
        self._replicate.copy_in_ns = parts.copy_in_ns
        self._replicate.compute_ns = parts.compute_ns
        self._replicate.copy_out_ns = parts.copy_out_ns
        self._replicate.enqueue_ns = parts.enqueue_ns

    def _measure_energy(self, gpu: nvml.NvidiaGpu) -> None:
        blocks = []
        self._replicate.idle_power_w = _power_w(gpu, lambda: time.sleep(_ENERGY_SETTLE_S + _IDLE_S))
        busy_ns = int((_ENERGY_SETTLE_S + _BUSY_S) * 1e9)
        power_w = _power_w(gpu, lambda: blocks.append(self._run.keep_busy(busy_ns)))
        if power_w:
            self._replicate.energy_j = power_w * blocks[0].wall_ns / 1e9 / blocks[0].count

    def dissect(self) -> None:
        """After the timing, which none of this disturbs. The memory is read first, since the split needs more."""
        case = self._run.case
        with self._run.awake():
            with contextlib.suppress(RuntimeFailure):
                self._read_memory()
            if self._gpu and not self._gpu.is_partitioned and case.measures_energy and self._job.inspects:
                start_ns = time.monotonic_ns()
                self._measure_energy(self._gpu)
                self._replicate.check_ns += time.monotonic_ns() - start_ns
            is_wanted = case.is_main and not self._job.stopping.in_order and self._job.round < _SPLIT_ROUNDS
            if is_wanted and case.workload.is_one_run:
                # Not every model can be bound, and the timings stand without it.
                with contextlib.suppress(RuntimeFailure):
                    self._split()
