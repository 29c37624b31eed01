"""Findings about a Case whose requests arrived at a rate."""

from ortperf.analysis.diagnoses.evidence import Evidence, Rule
from ortperf.analysis.timing.open_loop import is_overloaded, near_capacity
from ortperf.schema.case_summary import Queueing
from ortperf.schema.estimate import Estimate
from ortperf.schema.findings import FindingCode
from ortperf.units import duration, figure, percent, plural

_SPIN_FACTOR = 2
_NOTABLE_SPIN_CORES = 0.05
_IDLE_PENALTY = 1.1  # A run at a rate must take this many times as long as one back to back to be worth a finding.


def _steady_queue(seen: Evidence) -> Queueing | None:
    queueing = seen.summary.queueing
    return None if queueing is None or is_overloaded(queueing, seen.summary.runs) else queueing


def overloaded(seen: Evidence) -> str | None:
    queueing = seen.summary.queueing
    runs = seen.summary.runs
    if queueing is None or not is_overloaded(queueing, runs):
        return None
    finished_per_s = queueing.rate_per_s * runs / (runs + queueing.unfinished)
    capacity_per_s = min(seen.case.traffic.all_callers / queueing.mean_service_s, finished_per_s)
    return (
        f"{figure(queueing.rate_per_s)} requests a second need {percent(queueing.utilisation)} of the callers' time, "
        f"and {plural(queueing.unfinished, 'request')} did not finish. The queue grows, so latency depends on how long "
        f"the test lasts. Try --rate below {figure(capacity_per_s)}, or more --callers."
    )


def _back_to_back_median(seen: Evidence) -> Estimate | None:
    """The median of the Case that does the same work in a closed loop, if there is one.

    It is found by its traffic, since the Cases of saved results lose their roles when they are compared.
    """
    case = seen.case
    for other, other_summary in zip(seen.plan.cases, seen.all_cases, strict=True):
        if other.traffic.rate or other.traffic.all_callers != case.traffic.all_callers:
            continue
        if other.model == case.model and other.session == case.session and other.has_data_of(case):
            return other_summary.latency_s.median
    return None


def idle_penalty(seen: Evidence) -> str | None:
    """A message, if a run is clearly slower when the model has been idle before it."""
    queueing = _steady_queue(seen)
    if queueing is None or queueing.service_s is None or (back_to_back_s := _back_to_back_median(seen)) is None:
        return None
    service_s = queueing.service_s
    is_much_slower = service_s.value > max(_IDLE_PENALTY * back_to_back_s.value, back_to_back_s.high or 0)
    could_be_chance = service_s.low and service_s.low <= back_to_back_s.value
    if not is_much_slower or could_be_chance:
        return None
    return (
        f"At {figure(queueing.rate_per_s)} a second a run takes {duration(service_s.value)}, against "
        f"{duration(back_to_back_s.value)} back to back: caches cool and threads sleep between requests. "
        "Plan with the slower figure."
    )


def idle_spin(seen: Evidence) -> str | None:
    queueing = _steady_queue(seen)
    case = seen.summary
    if queueing is None or case.busy_cores is None or seen.case.session.no_spin or (case.threads or 1) == 1:
        return None
    needed_cores = queueing.utilisation * seen.case.traffic.all_callers * (case.threads or 1)
    if case.busy_cores.value < max(_SPIN_FACTOR * needed_cores, needed_cores + _NOTABLE_SPIN_CORES):
        return None
    return (
        f"The process keeps {case.busy_cores.value:.2f} cores busy, and its runs need at most {needed_cores:.2f}. "
        "Idle threads spin between requests. Try --no-spin."
    )


RULES: dict[FindingCode, Rule] = {
    "overloaded": overloaded,
    "near-capacity": lambda seen: near_capacity(queue, seen.summary) if (queue := _steady_queue(seen)) else None,
    "idle-penalty": idle_penalty,
    "idle-spin": idle_spin,
}
