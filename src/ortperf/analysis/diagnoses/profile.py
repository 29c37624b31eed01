"""Findings about a Case that was profiled."""

from ortperf.analysis.diagnoses.evidence import Evidence, Rule
from ortperf.analysis.profile.device_times import nodes_forcing_copies
from ortperf.analysis.timing.ratios import PairedRatios
from ortperf.schema.findings import FindingCode
from ortperf.schema.measurement import Replicate
from ortperf.units import duration, in_words, percent

_NOTABLE_OVERHEAD = 0.15
_NOTABLE_FLUSHED_RATIO = 0.9
_NOTABLE_COPY_SHARE = 0.03
_CPU_OPERATORS_LISTED = 5


def _profiled_rounds(seen: Evidence) -> list[Replicate]:
    return [replicate for replicate in seen.rounds_of_helper("profiled") if replicate.nodes]


def profile_overhead(seen: Evidence) -> str | None:
    case = seen.summary
    if case.profile_overhead is None or case.profile_overhead.value <= 1 + _NOTABLE_OVERHEAD:
        return None
    return (
        f"Profiling made a run {percent(case.profile_overhead.value - 1)} slower, so small nodes look larger than they "
        "are. Read the shares as a guide, and take the latency from 'ortperf run'."
    )


def denormals(seen: Evidence) -> str | None:
    unflushed, flushed = map(seen.rounds_of_helper, ("unflushed", "flushed"))
    ratio = PairedRatios(unflushed, flushed, same_data=True).latency() if flushed else None
    if ratio is None or not ratio.high or ratio.high >= _NOTABLE_FLUSHED_RATIO:
        return None
    return (
        f"Flushing denormals made a run {1 / ratio.value:.2f}x faster in a paired test, so values near 1e-38 or "
        "below are slowing it. Try --flush-denormals, or set such weights to zero."
    )


def costly_copies(seen: Evidence) -> str | None:
    """Where the shares are withheld, any copy is worth naming."""
    case = seen.summary
    profiled_rounds = _profiled_rounds(seen)
    forcing = nodes_forcing_copies(profiled_rounds[0].nodes) if profiled_rounds else []
    copies = [operator for operator in case.operators if operator.op_type.startswith("Memcpy")]
    copy_share = sum(operator.share for operator in copies)
    if not forcing or (case.operators and copy_share <= _NOTABLE_COPY_SHARE):
        return None
    names = [f"{node.op_type} '{node.name}'" for node in forcing[:_CPU_OPERATORS_LISTED]]
    if len(forcing) > len(names):
        names.append(f"{len(forcing) - len(names)} more")
    copy_s = sum(operator.seconds_per_run for operator in copies)
    cost = f", which take {percent(copy_share)} of the time, {duration(copy_s)} a run" if copies else ""
    return f"Nodes on the CPU force copies to and from the device{cost}: {in_words(names)}. Try to replace those."


def launch_times(seen: Evidence) -> str | None:
    if seen.summary.operators or not _profiled_rounds(seen):
        return None
    return (
        "On this device the runtime's profiler times only the launch of each node, and not its work, so no shares are "
        "given. Use the device maker's profiler, or --provider cpu for a rough guide."
    )


RULES: dict[FindingCode, Rule] = {
    "launch-times": launch_times,
    "profile-overhead": profile_overhead,
    "denormals": denormals,
    "cpu-fallback": costly_copies,
}
