"""Whether a Case ran on an imitation of its hardware. No limit on speed or memory can be decided there."""

from ortperf.schema.measurement import Machine
from ortperf.schema.plan import Case

UNDECIDED = "It ran under emulation. Measure it on real hardware."

_X86 = ("x86_64", "AMD64")
_QNN_ON_CPU = ("cpu", "qnncpu.so", "qnncpu.dll")


def emulator_of(case: Case, machine: Machine) -> str | None:
    """Qualcomm's library for x86 only imitates the NPU."""
    options = case.session.provider_options
    backend = options.get("backend_type") or options.get("backend_path", "")
    is_npu = case.session.provider == "qnn" and not backend.lower().endswith(_QNN_ON_CPU)
    if is_npu and machine.system.endswith(_X86) and "Qualcomm" not in machine.cpu:
        return "Qualcomm's simulator"
    return machine.emulator
