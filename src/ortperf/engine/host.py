"""The facts of the machine that a round runs on."""

import math
import os
import platform
import re
import time

import psutil

from ortperf import system
from ortperf.schema.measurement import Machine

_INFERENCE_SETS = re.compile(r"(sse4_|avx|amx|fma$|f16c|neon|asimd|sve|sme2?$|i8mm|bf16|dotprod|fphp|fp16)")
_SHORTEST_METERED_S = 0.08  # The system counts CPU time in ticks of about 10 ms.


def describe_machine() -> Machine:
    name, flags = system.cpu_identity()
    allowed, quota, logical = len(system.allowed_cpus()), system.cpu_quota_cores(), os.cpu_count() or 1
    return Machine(
        cpu=name,
        instruction_sets=sorted(flag for flag in flags if _INFERENCE_SETS.match(flag)),
        physical_cores=psutil.cpu_count(logical=False) or logical,
        logical_cpus=logical,
        allowed_cpus=allowed,
        cpu_quota=quota,
        usable_cpus=allowed if quota is None else max(1, min(allowed, math.floor(quota + 0.05))),
        memory_bytes=psutil.virtual_memory().total,
        system=f"{platform.system()} {platform.machine()}",
    )


def choose_threads(asked: int | None, machine: Machine) -> tuple[int, int]:
    """The count to give the runtime, and the count that it will then use.

    The runtime's default is what users deploy, so it stands unless the process is confined: that default ignores
    affinity masks and quotas.
    """
    if asked:
        return asked, asked
    from_environment = os.environ.get("ORT_INTRA_OP_NUM_THREADS", "")
    if from_environment.isdecimal() and int(from_environment):
        return int(from_environment), int(from_environment)
    if asked is None and machine.usable_cpus < machine.logical_cpus:
        usable = min(machine.usable_cpus, machine.physical_cores)
        return usable, usable
    return 0, machine.physical_cores


class OtherLoad:
    """Meters what the rest of the machine, and its hypervisor, take of the allowed CPUs."""

    def __init__(self) -> None:
        self._start = self._read()

    @staticmethod
    def _read() -> tuple[float, float]:
        allowed = set(system.allowed_cpus())
        cpus = [cpu for number, cpu in enumerate(psutil.cpu_times(percpu=True)) if number in allowed]
        busy_s = sum(getattr(cpu, kind, 0.0) for cpu in cpus for kind in ("user", "nice", "system", "steal"))
        return time.monotonic(), busy_s - time.process_time()

    def cores(self, workers_cpu_ns: int) -> float | None:
        wall_s, busy_s = (now - before for now, before in zip(self._read(), self._start, strict=True))
        return round(max(0, busy_s - workers_cpu_ns / 1e9) / wall_s, 2) if wall_s >= _SHORTEST_METERED_S else None
