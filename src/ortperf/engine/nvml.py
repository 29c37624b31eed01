"""What NVIDIA's management library says of a GPU. A reading that it cannot give is None."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from operator import methodcaller
from typing import Any, TypeVar

from ortperf.schema.measurement import Gpu

Reading = TypeVar("Reading")

# The bits of nvmlDeviceGetCurrentClocksEventReasons that mean a slowdown. The others mean idling, or a set clock.
_THROTTLE_REASONS = {
    0x4: "its power limit",
    0x8: "a hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "its power supply",
}
_FIRST_MAJOR_WITH_TF32 = 8  # Of the compute capability.


@cache
def _library() -> Any:
    """None on a machine without NVIDIA's driver."""
    if find_spec("pynvml") is None:  # As after an offline install without dependencies.
        return None
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _read(reading: Callable[[Any], Reading]) -> Reading | None:
    library = _library()
    if library is None:
        return None
    try:
        return reading(library)
    except library.NVMLError:  # Many readings are missing on a partitioned, virtual or old GPU.
        return None


class NvidiaGpu:
    def __init__(self, handle: object) -> None:
        self._handle = handle
        # A slice of such a card has memory of its own, and shares the energy. The handle is the whole card's.
        self.is_partitioned = bool(_read(lambda nvml: nvml.nvmlDeviceGetMigMode(handle)[0]))

    def _read_of_whole(self, reading: Callable[[Any], Reading]) -> Reading | None:
        return None if self.is_partitioned else _read(reading)

    def describe(self) -> Gpu:
        return Gpu(
            name=_read(lambda nvml: str(nvml.nvmlDeviceGetName(self._handle))) or "an NVIDIA GPU",
            driver=_read(lambda nvml: str(nvml.nvmlSystemGetDriverVersion())),
            memory_bytes=self._read_of_whole(lambda nvml: int(nvml.nvmlDeviceGetMemoryInfo(self._handle).total)),
            is_partitioned=self.is_partitioned,
        )

    def free_bytes(self) -> int | None:
        return self._read_of_whole(lambda nvml: int(nvml.nvmlDeviceGetMemoryInfo(self._handle).free))

    def process_bytes(self, process_ids: list[int]) -> int | None:
        """Their sum. In a container the library lists the host's process ids, and then this is None."""
        processes = _read(lambda nvml: nvml.nvmlDeviceGetComputeRunningProcesses(self._handle)) or []
        bytes_by_id = {process.pid: process.usedGpuMemory for process in processes}
        sizes = [size for pid in process_ids if (size := bytes_by_id.get(pid))]
        return sum(sizes) if len(sizes) == len(process_ids) else None

    def busy_share(self) -> float | None:
        """Of the last second or less, the share in which some process's kernel ran."""
        return _read(lambda nvml: float(nvml.nvmlDeviceGetUtilizationRates(self._handle).gpu) / 100)

    def throttle_reasons(self) -> set[str]:
        """Older drivers and bindings have only the second name."""
        for name in ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"):
            bits = _read(methodcaller(name, self._handle)) if hasattr(_library(), name) else None
            if bits is not None:
                return {reason for bit, reason in _THROTTLE_REASONS.items() if bits & bit}
        return set()

    def energy_j(self) -> float | None:
        """A running total for the whole device, which advances in steps."""
        return self._read_of_whole(lambda nvml: float(nvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)) / 1000)

    def has_tf32(self) -> bool:
        capability = _read(lambda nvml: nvml.nvmlDeviceGetCudaComputeCapability(self._handle))
        return capability is not None and capability[0] >= _FIRST_MAJOR_WITH_TF32


def all_gpus() -> list[NvidiaGpu]:
    handles = _read(lambda nvml: [nvml.nvmlDeviceGetHandleByIndex(at) for at in range(nvml.nvmlDeviceGetCount())])
    return [NvidiaGpu(handle) for handle in handles or []]


def gpu_at(pci_address: str | None) -> NvidiaGpu | None:
    """Without an address, the machine's only GPU."""
    if pci_address is None:
        gpus = all_gpus()
        return gpus[0] if len(gpus) == 1 else None
    handle = _read(lambda nvml: nvml.nvmlDeviceGetHandleByPciBusId(pci_address))
    return None if handle is None else NvidiaGpu(handle)
