"""What Linux tells of a processor's state: its clock, whether it is held back, and whether it is real."""

import re
import threading
from pathlib import Path

import psutil

_SYSTEM = Path("/sys")
_EMULATORS = re.compile("qemu|rosetta|box64|FEX")
_EMULATED_CPUS = {"QEMU TCG": "qemu", "VirtualApple": "rosetta"}
_COOLING_BY_CLOCK = re.compile("cpufreq|Processor")
# The bits of a Raspberry Pi's firmware that are about the present moment.
_PI_CAUSES = {0x1: "too low a voltage", 0x2: "heat", 0x8: "heat"}


def _text(path: Path) -> str:
    """Empty where the system has no such reading."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _number(path: Path, base: int = 10) -> int:
    return int(_text(path) or "0", base)


def emulator(cpu_name: str) -> str | None:
    """qemu's user mode makes /proc/self/exe name the emulated program, but leaves a thread's own link alone."""
    program = Path(f"/proc/self/task/{threading.get_native_id()}/exe").resolve().name
    if found := _EMULATORS.search(program):
        return found[0]
    return next((name for mark, name in _EMULATED_CPUS.items() if mark in cpu_name), None)


def _cpu_folder(process_id: int) -> Path | None:
    """Of the CPU on which a process last ran. Asking every CPU for its clock can take most of a second."""
    try:
        return _SYSTEM / f"devices/system/cpu/cpu{psutil.Process(process_id).cpu_num()}"
    except (psutil.Error, AttributeError):  # Not every system has the call.
        return None


class ProcessorWatch:
    """It is made just before a process is timed."""

    def __init__(self, process_id: int) -> None:
        self._process_id = process_id
        self._first_cpu = _cpu_folder(process_id)
        self._first_hz = self._clock_hz(self._first_cpu)
        self._heat_events = self._count_heat_events()

    @staticmethod
    def _clock_hz(cpu: Path | None) -> int:
        return 1000 * _number(cpu / "cpufreq/scaling_cur_freq") if cpu else 0

    def _count_heat_events(self) -> int:
        """Intel's processors count them."""
        return sum(map(_number, self._first_cpu.glob("thermal_throttle/*_throttle_count"))) if self._first_cpu else 0

    def clocks_hz(self) -> list[int]:
        """Then and now."""
        clocks_hz = [self._first_hz, self._clock_hz(_cpu_folder(self._process_id))]
        return clocks_hz if all(clocks_hz) else []

    def throttling(self) -> list[str]:
        """Its causes."""
        pi_bits = _number(_SYSTEM / "devices/platform/soc/soc:firmware/get_throttled", base=16)
        causes = {cause for bit, cause in _PI_CAUSES.items() if pi_bits & bit}
        is_cooled = any(
            _COOLING_BY_CLOCK.search(_text(device / "type")) and _number(device / "cur_state")
            for device in _SYSTEM.glob("class/thermal/cooling_device*")
        )
        if is_cooled or self._count_heat_events() > self._heat_events:
            causes.add("heat")
        return sorted(causes)
