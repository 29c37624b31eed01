"""Findings about one Case: how far its timings can be trusted, and whether they are of its real work."""

import math

import numpy as np

from ortperf.analysis import contention
from ortperf.analysis.contention import NOISE_ADVICE
from ortperf.analysis.diagnoses import device, target
from ortperf.analysis.diagnoses.evidence import ONLY_ZEROS, Evidence, Rule
from ortperf.analysis.rounds import LEAST_ROUNDS, ROUNDS_FOR_OWN_SPREAD, timed_rounds
from ortperf.analysis.timing.precision import seconds_to_reach, time_advice
from ortperf.analysis.timing.ratios import PairedRatios
from ortperf.schema.case_summary import PERCENTILES
from ortperf.schema.findings import FindingCode
from ortperf.stats.intervals import mean_difference
from ortperf.stats.quantiles import samples_needed
from ortperf.units import duration, percent, percentile_name, plural, precision_text

_WIDEST_USEFUL_ERROR = 0.1
_NOISY_SPREAD = 0.08  # The standard deviation of the rounds' log medians.
_ROUNDS_FOR_SPREAD = 3
_RUNS_FOR_ROUND_MEDIAN = 5
_DRIFT = 0.05  # The least change of log latency that is worth a finding.
_RUNS_FOR_HALVES = 6
_NOTABLE_SLEEPING_RATIO = 0.9
_NEW_SHAPE_RATIO = 1.25
_NEW_SHAPE_COST_S = 50e-6  # A new shape always costs a few microseconds of planning, which nobody need act on.

_INPUT_ADVICE = "See 'ortperf inputs', and give real data with --inputs or --value."


def few_samples(seen: Evidence) -> str | None:
    missing = [name for name in PERCENTILES if seen.summary.latency_s[name] is None]
    if "p99" not in missing:
        return None
    needs = ", ".join(f"{percentile_name(name)} needs {samples_needed(PERCENTILES[name]):,}" for name in missing[:-1])
    return f"Only {plural(seen.summary.runs, 'run')}: {needs}. For a p99, try --runs {samples_needed(0.99)}."


def imprecise(seen: Evidence) -> str | None:
    stopping = seen.plan.stopping
    median = seen.summary.latency_s.median
    reached = median.half_width if median else None
    is_narrow = reached is not None and reached <= stopping.precision
    if is_narrow and len(seen.rounds) >= LEAST_ROUNDS:
        return None
    shortfall = (
        f"but an interval needs {LEAST_ROUNDS}" if is_narrow else f"and ±{percent(stopping.precision)} is wanted"
    )
    seconds = seconds_to_reach(stopping.precision, reached, seen.rounds, stopping)
    advice = time_advice(seconds, reached, seen.rounds, stopping)
    subject = "The time of a whole generation" if seen.case.workload.generation else "The median"
    return f"{subject} {precision_text(reached, len(seen.rounds))}, {shortfall}. {advice}"


def is_precise_enough_to_read(seen: Evidence) -> bool:
    """A report shows the interval anyway. Missing a precision that nobody asked for needs no warning too."""
    median = seen.summary.latency_s.median
    reached = median.half_width if median else None
    is_useful = reached is not None and reached <= _WIDEST_USEFUL_ERROR and len(seen.rounds) >= ROUNDS_FOR_OWN_SPREAD
    return is_useful and seen.plan.study.precision_is_default


def busy_machine(seen: Evidence) -> str | None:
    return device.busy_gpu(seen.rounds) or contention.other_processes(seen.rounds)


def noisy_machine(seen: Evidence) -> str | None:
    if message := busy_machine(seen):
        return message
    logs = np.log(seen.round_medians)
    has_enough = len(logs) >= _ROUNDS_FOR_SPREAD and seen.summary.runs >= _RUNS_FOR_ROUND_MEDIAN * len(logs)
    if has_enough and logs.std(ddof=1) > _NOISY_SPREAD:
        return f"The slowest round's median is {percent(math.expm1(np.ptp(logs)))} above the fastest's. {NOISE_ADVICE}"
    return None


def _shift(early: list[float], late: list[float], confidence: float) -> str | None:
    """Such as 'rose 12%', if the change is both large and beyond chance."""
    shift, low, high = mean_difference(np.log(early), np.log(late), confidence)
    if low is None or high is None or low <= 0 <= high or abs(shift) < _DRIFT:
        return None
    return f"{'rose' if shift > 0 else 'fell'} {percent(abs(math.expm1(shift)))}"


def _drift_across_rounds(seen: Evidence) -> str | None:
    half = len(seen.rounds) // 2
    change = _shift(seen.round_medians[:half], seen.round_medians[-half:], 0.95) if half else None
    if not change:
        return None
    return (
        f"Latency {change} from the first half of the rounds to the second. "
        "Heat or other work may be changing the machine's speed. Try again, with a longer --max-time."
    )


def _drift_within_rounds(seen: Evidence) -> str | None:
    if seen.case.traffic.all_callers > 1:  # Their samples are in order of caller, and not of time.
        return None
    halves = [
        np.array_split(latencies, 2) for latencies in seen.relative_latencies if len(latencies) >= _RUNS_FOR_HALVES
    ]
    ratios = [float(np.median(late) / np.median(early)) for early, late in halves]
    change = _shift([1.0] * len(ratios), ratios, 0.99) if len(ratios) >= _ROUNDS_FOR_SPREAD else None
    if not change:
        return None
    return f"Latency {change} within each round, so the model had not settled. Try longer rounds: --duration 30."


def drift(seen: Evidence) -> str | None:
    return _drift_across_rounds(seen) or _drift_within_rounds(seen)


def oversubscribed(seen: Evidence) -> str | None:
    return contention.too_many_threads(seen.case, seen.rounds[0])


def guessed_size(seen: Evidence) -> str | None:
    return seen.case.workload.guess_message


def degenerate_input(seen: Evidence) -> str | None:
    doubts = list(seen.case.workload.doubts)
    outputs = seen.inspected.outputs
    if outputs and not outputs[0].elements:
        doubts.append(
            f"The output '{outputs[0].name}' is empty, so the model may have skipped its real work. {_INPUT_ADVICE}"
        )
    elif seen.flaw == ONLY_ZEROS and not seen.sound_twin:
        doubts.append(f"Every output is all zeros, so the model may have skipped its real work. {_INPUT_ADVICE}")
    return " ".join(doubts) or None


def non_finite_output(seen: Evidence) -> str | None:
    for output in seen.inspected.outputs:
        if not output.non_finite:
            continue
        count = f"The output '{output.name}' has {output.non_finite:,} NaN or infinite values of {output.elements:,}"
        if output.from_base and output.from_base.sets_non_finite:
            return f"{count}. The first case's are finite on the same inputs, so this model or setting is at fault."
        if twin := seen.sound_twin:
            return f"{count}. Those of {twin.label} are finite on the same inputs, so the inputs are not at fault."
        return f"{count}, so the inputs may not be valid. {_INPUT_ADVICE}"
    return None


def _fallback_cause(seen: Evidence) -> str:
    """Many accelerators take only nodes whose sizes are all fixed."""
    dims = seen.case.workload.dims
    if unnamed := [key for key in dims if key.endswith("]")]:
        return (
            f"It may need fixed sizes, and --fix-dims cannot fix {unnamed[0]}, which has no name. "
            "'ortperf optimize --remedy fix-dims --keep DIR' writes a copy with fixed sizes."
        )
    return (
        "It may need fixed sizes: try --fix-dims."
        if dims and not seen.case.session.fixed_dims
        else "Check its options."
    )


def cpu_fallback(seen: Evidence) -> str | None:
    counts = seen.inspected.nodes_by_provider
    provider = seen.case.session.provider
    on_cpu = counts.get("cpu", 0)
    total = sum(counts.values())
    if not on_cpu or (provider == "cpu" and on_cpu == total):
        return None
    if on_cpu == total:
        cause = _fallback_cause(seen)
        return f"The provider '{provider}' took none of the {total} nodes, so this is a CPU timing. {cause}"
    return f"{on_cpu} of {total} nodes ran on the CPU, not the provider. 'ortperf profile' shows which, and their cost."


def sets_not_covered(seen: Evidence) -> str | None:
    sets = seen.summary.data_sets
    if sets.timed is None or sets.timed >= sets.count:
        return None
    reach = "every one" if sets.count == seen.summary.all_sets else f"a sample of {sets.count:,}"
    return (
        f"{sets.timed:,} of {seen.summary.all_sets:,} data sets were timed, drawn evenly from all of them. "
        f"A slow set among the rest would be missed: --runs {sets.count} times {reach}."
    )


def new_shape(seen: Evidence) -> str | None:
    ratio = seen.summary.new_shape_ratio
    median = seen.summary.latency_s.median
    if ratio is None or median is None or ratio.value < _NEW_SHAPE_RATIO or (ratio.low or 0) <= 1:
        return None
    cost_s = (ratio.value - 1) * median.value
    if cost_s < _NEW_SHAPE_COST_S:
        return None
    return (
        f"The first run of a shape takes {ratio.value:.1f} times as long as its later ones, about {duration(cost_s)} "
        "more. The latency here leaves those runs out. If your traffic keeps bringing new shapes, pad it to a few "
        "sizes, and run each of those once at start-up."
    )


def no_cache(seen: Evidence) -> str | None:
    generation = seen.case.workload.generation
    if generation is None or generation.has_cache:
        return None
    return (
        "This decoder has no cache, so every step reads the whole sequence again. Export it with one, such as with "
        "Optimum's task text-generation-with-past."
    )


def idle_spin(seen: Evidence) -> str | None:
    """In a chain of models."""
    sleeping = timed_rounds(seen.rounds_of_helper("sleeping"))
    ratio = PairedRatios(seen.rounds, sleeping, same_data=True).latency() if sleeping else None
    if ratio is None or ratio.value > _NOTABLE_SLEEPING_RATIO or (ratio.high or 1) >= 1:
        return None
    return (
        "Each session's idle threads spin while the next model needs the cores. "
        f"With --no-spin, the models together took {percent(1 - ratio.value)} less time in a paired test."
    )


def gpu_unused(seen: Evidence) -> str | None:
    return device.gpu_unused(seen.rounds) if seen.plan.study.provider_is_default else None


RULES: dict[FindingCode, Rule] = {
    "emulated": lambda seen: target.emulated(seen.case, seen.rounds),
    "guessed-size": guessed_size,
    "degenerate-input": degenerate_input,
    "non-finite-output": non_finite_output,
    "cpu-fallback": cpu_fallback,
    "sets-not-covered": sets_not_covered,
    "new-shape": new_shape,
    "no-cache": no_cache,
    "gpu-unused": gpu_unused,
    "launch-bound": lambda seen: device.launch_bound(seen.case, seen.summary),
    "copy-bound": lambda seen: device.copy_bound(seen.case, seen.summary),
    "throttled": lambda seen: device.throttled(seen.rounds) or target.throttled(seen.rounds),
    "pairing-effect": lambda seen: device.pairing_effect(seen.case, seen.rounds),
    "few-samples": few_samples,
    "imprecise": imprecise,
    "noisy-machine": noisy_machine,
    "drift": drift,
    "oversubscribed": oversubscribed,
    "idle-spin": idle_spin,
}
