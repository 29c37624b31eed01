"""Whether a Case had to compete for the CPUs: with other processes, or with its own threads."""

from collections.abc import Sequence

from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Case
from ortperf.units import plural

NOISE_ADVICE = "Stop other work, or average over it with a longer --max-time."

# A round is busy if other processes took this many cores, or this share of a larger machine.
_BUSY_CORES = 0.35
_BUSY_MACHINE_SHARE = 0.15
_BUSY_ROUND_SHARE = 0.2  # The finding needs this share of the rounds, and two unless only one was metered.


def other_processes(rounds: Sequence[Replicate]) -> str | None:
    """It rests on the system's own count of CPU time, with the time that a virtual machine's host withheld."""
    metered = [replicate.other_cores for replicate in rounds if replicate.other_cores is not None]
    threshold = max(_BUSY_CORES, _BUSY_MACHINE_SHARE * rounds[0].machine.allowed_cpus)
    busy = [cores for cores in metered if cores > threshold]
    if not busy or len(busy) < max(min(2, len(metered)), _BUSY_ROUND_SHARE * len(metered)):
        return None
    all_rounds = plural(len(rounds), "round")
    cores = sum(busy) / len(busy)
    return f"Other processes or virtual machines took {cores:.1f} cores in {len(busy)} of {all_rounds}. {NOISE_ADVICE}"


def too_many_threads(case: Case, replicate: Replicate) -> str | None:
    machine = replicate.machine
    session = case.session
    callers = case.traffic.callers
    # Each caller works too, beside the pools that all of them share.
    pool_threads = (replicate.threads or 1) - 1
    parallel_threads = (session.inter_threads or machine.physical_cores) - 1 if session.parallel else 0
    processes = case.traffic.processes
    wanted = processes * (callers + pool_threads + parallel_threads)
    usable = machine.usable_cpus
    if wanted <= usable:
        return None
    flags = [f"--threads {max(1, usable // processes - callers + 1)}"]
    if processes > usable:
        flags.append(f"--processes {usable}")
    if callers > usable:
        flags.append(f"--callers {usable}")
    if parallel_threads:
        flags.append("--inter-threads 1")
    advice = " ".join(flags)
    return f"{wanted} threads compete for {plural(usable, 'usable CPU')}, so runs wait for each other. Try {advice}."
