"""Findings about how far a Case's timings can be trusted. Each check gives the number seen and the option to try."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ortperf.analysis.precision import LEAST_ROUNDS, seconds_to_reach
from ortperf.analysis.samples import median_s
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Case, Plan
from ortperf.schema.summary import PERCENTILES, CaseSummary
from ortperf.schema.units import margin, percent, percentile_name, plural
from ortperf.stats.intervals import mean_difference
from ortperf.stats.quantiles import samples_needed

_NOISY_OTHER_CORES = 0.35
_NOISY_SPREAD = 0.08
_DRIFT = 0.05


class Evidence(NamedTuple):
    plan: Plan
    case: Case
    rounds: list[Replicate]  # Those that timed something; never empty.
    summary: CaseSummary


def few_samples(seen: Evidence) -> str | None:
    missing = [name for name in PERCENTILES if seen.summary.latency_s[name] is None]
    if "p99" not in missing:
        return None
    needs = ", ".join(f"{percentile_name(name)} needs {samples_needed(PERCENTILES[name]):,}" for name in missing[:-1])
    return f"Only {plural(seen.summary.runs, 'run')}: {needs}. For a p99, try --runs {samples_needed(0.99)}."


def imprecise(seen: Evidence) -> str | None:
    median, wanted, rounds = seen.summary.latency_s.median, seen.plan.stopping.precision, len(seen.rounds)
    reached = median.half_width if median else None
    if reached is not None and reached <= wanted and rounds >= LEAST_ROUNDS:
        return None
    if reached is None:
        state = "One round gives no interval"
    elif reached <= wanted:
        state = f"The median is known to {margin(reached)}, but from only {rounds} rounds"
    else:
        state = f"The median is known to {margin(reached)} after {rounds} rounds, not ±{percent(wanted)}"
    fixed = "--runs" if seen.plan.stopping.runs else "--duration" if seen.plan.stopping.duration else ""
    seconds = max(
        seconds_to_reach(wanted, reached, seen.rounds), 0 if fixed else math.ceil(seen.plan.stopping.max_time * 1.5)
    )
    return f"{state}. Try --max-time {seconds}" + (f" in place of {fixed}." if fixed else ".")


def noisy_machine(seen: Evidence) -> str | None:
    advice = "Stop other work, or average over it with a longer --max-time."
    others = [each.other_cores for each in seen.rounds if each.other_cores is not None]
    threshold = max(_NOISY_OTHER_CORES, 0.15 * seen.rounds[0].machine.allowed_cpus)
    busy = [cores for cores in others if cores > threshold]
    if len(busy) >= max(min(2, len(seen.rounds)), 0.2 * len(others)):
        return f"Other processes took {np.mean(busy):.1f} cores in {len(busy)} of {len(seen.rounds)} rounds. {advice}"
    logs = np.log([median_s(each.blocks) for each in seen.rounds])
    if len(logs) >= 3 and logs.std(ddof=1) > _NOISY_SPREAD and seen.summary.runs >= 5 * len(logs):
        return f"The slowest round's median is {percent(math.expm1(np.ptp(logs)))} above the fastest's. {advice}"
    return None


def _shift(early: list[float], late: list[float], confidence: float) -> str | None:
    shift, low, high = mean_difference(np.log(early), np.log(late), confidence)
    if low is None or high is None or low <= 0 <= high or abs(shift) < _DRIFT:
        return None
    return f"{'rose' if shift > 0 else 'fell'} {percent(abs(math.expm1(shift)))}"


def drift(seen: Evidence) -> str | None:
    medians, half = [median_s(each.blocks) for each in seen.rounds], len(seen.rounds) // 2
    if half and (change := _shift(medians[:half], medians[-half:], 0.95)):
        return (
            f"Latency {change} from the first half of the rounds to the second. "
            "Heat or other work may be changing the machine's speed. Try again, with a longer --max-time."
        )
    series = [[sample for block in each.blocks for sample in block.samples_ns] for each in seen.rounds]
    halves = [np.array_split(np.maximum(samples, 1), 2) for samples in series if len(samples) >= 6]
    ratios = [float(np.median(late) / np.median(early)) for early, late in halves]
    if seen.case.traffic.callers == 1 and len(ratios) >= 3 and (change := _shift([1.0] * len(ratios), ratios, 0.99)):
        return f"Latency {change} within each round, so the model had not settled. Try longer rounds: --duration 30."
    return None


def oversubscribed(seen: Evidence) -> str | None:
    first, session, callers = seen.rounds[0], seen.case.session, seen.case.traffic.callers
    usable, threads = first.machine.usable_cpus, first.threads or 1
    across = (session.inter_threads or first.machine.physical_cores) - 1 if session.parallel else 0
    wanted = callers + threads - 1 + across  # Each caller works too, beside the pools that all of them share.
    if wanted <= usable:
        return None
    advice = f"--threads {max(1, usable - min(callers, usable) + 1)}"
    advice += f" --callers {usable}" if callers > usable else ""
    advice += " --inter-threads 1" if across else ""
    return f"{wanted} threads compete for {plural(usable, 'usable CPU')}, so runs wait for each other. Try {advice}."


CHECKS: dict[str, Callable[[Evidence], str | None]] = {
    "few-samples": few_samples,
    "imprecise": imprecise,
    "noisy-machine": noisy_machine,
    "drift": drift,
    "oversubscribed": oversubscribed,
}
