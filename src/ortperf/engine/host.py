"""The facts of the machine that a round runs on."""

import math
import os
import platform
import re
import time

import psutil

import ortperf.system as system
from ortperf.engine.processor import emulator
from ortperf.schema.measurement import Machine

# The CPU flags that change how fast a model runs.
_INFERENCE_INSTRUCTION_SETS = re.compile(r"(sse4_|avx|amx|fma$|f16c|neon|asimd|sve|sme2?$|i8mm|bf16|dotprod|fphp|fp16)")
_QUOTA_SLACK_CORES = 0.05  # A quota of 1.99 cores counts as 2.
_BUSY_CPU_STATES = ("user", "nice", "system", "steal")  # Not every system reports them all.
_SHORTEST_METERED_S = 0.08  # The system counts CPU time in ticks of about 10 ms.


def _usable_cpus(allowed_cpus: int, quota_cores: float | None) -> int:
    if quota_cores is None:
        return allowed_cpus
    whole_cores = math.floor(quota_cores + _QUOTA_SLACK_CORES)
    return max(1, min(allowed_cpus, whole_cores))


def describe_machine() -> Machine:
    cpu_name, cpu_flags = system.cpu_identity()
    allowed_cpus = len(system.allowed_cpus())
    quota_cores = system.cpu_quota_cores()
    logical_cpus = os.cpu_count() or 1
    return Machine(
        cpu=cpu_name,
        instruction_sets=sorted(flag for flag in cpu_flags if _INFERENCE_INSTRUCTION_SETS.match(flag)),
        physical_cores=psutil.cpu_count(logical=False) or logical_cpus,
        logical_cpus=logical_cpus,
        allowed_cpus=allowed_cpus,
        cpu_quota=quota_cores,
        usable_cpus=_usable_cpus(allowed_cpus, quota_cores),
        memory_bytes=psutil.virtual_memory().total,
        system=f"{platform.system()} {platform.machine()}",
        emulator=emulator(cpu_name),
    )


def _threads_from_environment() -> int:
    """0 if the variable is not set to a number."""
    text = os.environ.get("ORT_INTRA_OP_NUM_THREADS", "")
    return int(text) if text.isdecimal() else 0


def choose_threads(asked: int | None, machine: Machine) -> tuple[int, int]:
    """The count to give the runtime, and the count that it will then use. 0 stands for the runtime's default.

    That default is what users deploy, so it stands unless the process is confined: it ignores affinity masks and
    quotas.
    """
    threads = asked or _threads_from_environment()
    if threads:
        return threads, threads
    is_confined = machine.usable_cpus < machine.logical_cpus
    if asked is None and is_confined:
        threads = min(machine.usable_cpus, machine.physical_cores)
        return threads, threads
    return 0, machine.default_threads


def _busy_outside_this_process_s() -> float:
    """A running total of the time that the allowed CPUs were busy, less this process's own."""
    allowed_cpus = set(system.allowed_cpus())
    busy_s = 0.0
    for cpu, times in enumerate(psutil.cpu_times(percpu=True)):
        if cpu in allowed_cpus:
            busy_s += sum(getattr(times, state, 0.0) for state in _BUSY_CPU_STATES)
    return busy_s - time.process_time()


class OtherLoad:
    """Meters what the rest of the machine, and its hypervisor, take of the allowed CPUs."""

    def __init__(self) -> None:
        self._busy_at_start_s = _busy_outside_this_process_s()
        self._start_s = time.monotonic()

    def cores(self, workers_cpu_ns: int) -> float | None:
        """How many cores other work has kept busy, on average. None if too little time has passed to tell."""
        busy_s = _busy_outside_this_process_s() - self._busy_at_start_s
        wall_s = time.monotonic() - self._start_s
        if wall_s < _SHORTEST_METERED_S:
            return None
        other_work_s = max(0, busy_s - workers_cpu_ns / 1e9)
        return round(other_work_s / wall_s, 2)
