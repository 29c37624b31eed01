"""What the benchmarks share."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

import psutil

NULL_TRIALS = int(os.environ.get("TRIALS", 60))
POWER_TRIALS = int(os.environ.get("POWER_TRIALS", 20))

# Busy half of the time, in bursts of about half a second.
_NEIGHBOUR = """
import random, sys, time
rng = random.Random(sys.argv[1])
while True:
    end = time.monotonic() + rng.expovariate(2)
    while time.monotonic() < end: pass
    time.sleep(rng.expovariate(2))
"""
_NEIGHBOURS = {"quiet": 0, "loaded": 2}
MACHINE_STATES = tuple(_NEIGHBOURS)


@contextlib.contextmanager
def machine(state: str) -> Iterator[None]:
    """Keeps the machine "quiet" or "loaded"."""
    processes = [subprocess.Popen([sys.executable, "-c", _NEIGHBOUR, str(seed)]) for seed in range(_NEIGHBOURS[state])]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


class Figure(NamedTuple):
    name: str
    value: float
    most: float | None = None
    least: float | None = None

    @property
    def met(self) -> bool:
        return (self.most is None or self.value <= self.most) and (self.least is None or self.value >= self.least)

    def __str__(self) -> str:
        bounds = [f"{sign} {bound:g}" for sign, bound in ((">=", self.least), ("<=", self.most)) if bound is not None]
        verdict = f"{' and '.join(bounds)}: {'met' if self.met else 'MISSED'}" if bounds else ""
        return f"  {self.name:<76} {self.value:>9.3f}  {verdict}"


def paired_ratio(measured: Callable[[], float], reference: Callable[[], float], pairs: int) -> float:
    """The median ratio of alternating pairs, which a machine that changes speed cannot tilt."""
    ratios = []
    for pair in range(pairs):
        values = {side: side() for side in ((measured, reference) if pair % 2 else (reference, measured))}
        ratios.append(values[measured] / values[reference])
    return median(ratios)


def wall_s(*command: object) -> float:
    start_s = time.perf_counter()
    subprocess.run([str(word) for word in command], check=True, capture_output=True)
    return time.perf_counter() - start_s


def peak_bytes(*command: object) -> int:
    """The command's own peak, without its children's. Linux only."""
    process, peak = (
        psutil.Popen([str(word) for word in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        0,
    )
    while process.poll() is None:
        with open(f"/proc/{process.pid}/status") as status:
            peak = max([peak, *(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))])
        time.sleep(0.005)
    assert process.returncode == 0
    return peak
