"""An open loop's figures and findings, and whether a Case meets a latency objective."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ortperf.analysis.budgets import judge_budget
from ortperf.analysis.timing.rounds import all_blocks, requests_to_fill_queue, timed_rounds
from ortperf.analysis.timing.samples import estimate, weighted
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.options import Objective, Traffic
from ortperf.schema.plan import Case, Plan
from ortperf.schema.summary import CaseSummary, Check, Estimate, Finding, FindingCode, GateOutcome, Queueing, Summary
from ortperf.stats.intervals import critical_value, standard_error
from ortperf.stats.quantiles import Pool, Weighted, pool, quantile_interval, samples_needed
from ortperf.studies.sweep.conclude import work_rate
from ortperf.units import duration, figure, percent, plural

_FULL_UTILISATION = 0.97  # From here on, a queue does not drain.
# A stall at the very end may catch this many requests, or this share of them, without the rate being too high.
_UNFINISHED_ALLOWED = 3
_UNFINISHED_SHARE_ALLOWED = 0.02
_HIGH_UTILISATION = 0.7
# In units of the requests that fill a queue. With these, a simulation's p90 is within a quarter of its true value.
_LEAST_FILLS_IN_ROUND = 10
_LEAST_FILLS = 150
_TIME_MARGIN = 1.2
_WIDEST_TAIL_ERROR = 0.25
_NEAR_CAPACITY_MARGIN = 2  # Near capacity the true waits may be this many times those that were seen.
_SPIN_FACTOR = 2
_NOTABLE_SPIN_CORES = 0.05
_IDLE_PENALTY = 1.1  # A run at a rate must take this many times as long as one back to back to be worth a finding.
# Each rate is tested at 99%, on one side, so that the few rates of a search together hold at about 95%.
_Z_99 = 2.326
_TWO_SIDED_CONFIDENCE = 0.98


def _pool_of(times_ns: Sequence[list[int]], request_counts: Sequence[int]) -> Pool | None:
    """Takes each Block's kept times, and the number of requests that they stand for."""
    parts = [
        Weighted(np.maximum(kept_ns, 1) / 1e9, np.full(len(kept_ns), count / len(kept_ns)))
        for kept_ns, count in zip(times_ns, request_counts, strict=True)
        if kept_ns
    ]
    return pool(parts) if parts else None


def _queueing(replicates: Sequence[Replicate], traffic: Traffic) -> Queueing | None:
    """None for a closed loop."""
    blocks = [block for block in all_blocks(replicates) if block.queue]
    queues = [block.queue for block in blocks if block.queue]
    if not queues:
        return None
    request_counts = [block.count for block in blocks]
    service = _pool_of([queue.service_ns for queue in queues], request_counts)
    waiting = _pool_of([queue.waiting_ns for queue in queues], request_counts)
    lateness = _pool_of([queue.lateness_ns for queue in queues], request_counts)

    rate = traffic.rate or 0
    requests = sum(request_counts)
    total_service_s = sum(queue.service_total_ns for queue in queues) / 1e9
    total_latency_s = sum(block.total_ns for block in blocks) / 1e9
    return Queueing(
        rate_per_s=rate,
        unfinished=sum(queue.unfinished for queue in queues),
        utilisation=rate * total_service_s / requests / traffic.all_callers,
        service_s=estimate(quantile_interval(service, 0.5)) if service else None,
        waiting_s=estimate(quantile_interval(waiting, 0.5)) if waiting else None,
        mean_service_s=total_service_s / requests,
        mean_waiting_s=(total_latency_s - total_service_s) / requests,
        lateness_p99_s=lateness.all.quantile(0.99) if lateness else None,
    )


def _is_overloaded(queueing: Queueing, runs: int) -> bool:
    unfinished_allowed = max(_UNFINISHED_ALLOWED, _UNFINISHED_SHARE_ALLOWED * runs)
    return queueing.utilisation >= _FULL_UTILISATION or queueing.unfinished > unfinished_allowed


def _missed_share(replicate: Replicate, limit_s: float) -> float:
    """The share of a round's requests that took longer than the limit, or did not finish."""
    samples = weighted(replicate.blocks)
    unfinished = sum(block.queue.unfinished for block in replicate.blocks if block.queue)
    in_time = float(samples.weight_up_to(np.array(limit_s)))
    return 1 - in_time / (samples.total + unfinished)


def _wilson_upper_bound(share: float, count: int) -> float:
    """How large a share could be, given what was seen in `count` independent samples."""
    spread = _Z_99**2 / count
    return (share + spread / 2 + math.sqrt(spread * share * (1 - share) + spread**2 / 4)) / (1 + spread)


def meets_objective(rounds: Sequence[Replicate], objective: Objective) -> bool | None:
    """True if shown to meet the objective, False if it seems not to, and None if it seems to but that is not shown."""
    if not rounds:
        return False
    round_shares = np.array([_missed_share(replicate, objective.limit_s) for replicate in rounds])
    missed_share = max(0.0, float(round_shares.mean()))
    allowed_share = 1 - objective.level
    if missed_share > allowed_share:
        return False
    sample_count = sum(len(block.samples_ns) for block in all_blocks(rounds))
    if len(rounds) < 2 or sample_count < samples_needed(objective.level):
        return None
    # Wilson's bound is for independent requests. A queue makes slow ones come in bursts, which the rounds show.
    reach_over_rounds = critical_value(len(rounds) - 1, _TWO_SIDED_CONFIDENCE) * standard_error(round_shares)
    upper_bound = max(_wilson_upper_bound(missed_share, sample_count), missed_share + reach_over_rounds)
    return True if upper_bound <= allowed_share else None


def _overloaded_message(queueing: Queueing, callers: int, runs: int) -> str:
    finished_per_s = queueing.rate_per_s * runs / (runs + queueing.unfinished)
    capacity_per_s = min(callers / queueing.mean_service_s, finished_per_s)
    return (
        f"{figure(queueing.rate_per_s)} requests a second need {percent(queueing.utilisation)} of the callers' time, "
        f"and {plural(queueing.unfinished, 'request')} did not finish. The queue grows, so latency depends on how long "
        f"the test lasts. Try --rate below {figure(capacity_per_s)}, or more --callers."
    )


def _back_to_back_median(case: Case, plan: Plan, summary: Summary) -> Estimate | None:
    """The median of the Case that does the same work in a closed loop, if there is one.

    It is found by its traffic, since the Cases of saved results lose their roles when they are compared.
    """
    for other, other_summary in zip(plan.cases, summary.cases, strict=True):
        if other.traffic.rate or other.traffic.all_callers != case.traffic.all_callers:
            continue
        if other.model == case.model and other.session == case.session and other.has_data_of(case):
            return other_summary.latency_s.median
    return None


def _idle_penalty(queueing: Queueing, back_to_back_s: Estimate | None) -> str | None:
    """A message, if a run is clearly slower when the model has been idle before it."""
    service_s = queueing.service_s
    if service_s is None or back_to_back_s is None:
        return None
    is_much_slower = service_s.value > max(_IDLE_PENALTY * back_to_back_s.value, back_to_back_s.high or 0)
    could_be_chance = service_s.low and service_s.low <= back_to_back_s.value
    if not is_much_slower or could_be_chance:
        return None
    return (
        f"At {figure(queueing.rate_per_s)} a second a run takes {duration(service_s.value)}, against "
        f"{duration(back_to_back_s.value)} back to back: caches cool and threads sleep between requests. "
        "Plan with the slower figure."
    )


def _idle_spin(queueing: Queueing, planned: Case, case: CaseSummary) -> str | None:
    if case.busy_cores is None or planned.session.no_spin or (case.threads or 1) == 1:
        return None
    needed_cores = queueing.utilisation * planned.traffic.all_callers * (case.threads or 1)
    if case.busy_cores.value < max(_SPIN_FACTOR * needed_cores, needed_cores + _NOTABLE_SPIN_CORES):
        return None
    return (
        f"The process keeps {case.busy_cores.value:.2f} cores busy, and its runs need at most {needed_cores:.2f}. "
        "Idle threads spin between requests. Try --no-spin."
    )


def _unsteady_tail(queueing: Queueing, p90: Estimate | None) -> str | None:
    """Near capacity, a small change in the machine's speed makes a large one in the waits."""
    if p90 is None or p90.low is None or p90.high is None or (p90.half_width or 0) <= _WIDEST_TAIL_ERROR:
        return None
    return (
        f"At {percent(queueing.utilisation)} of capacity a small change in speed makes a large one in the waits: "
        f"p90 may be anywhere from {duration(p90.low)} to {duration(p90.high)}. "
        "Plan for a lower rate, or try a longer --max-time."
    )


def _near_capacity(queueing: Queueing, case: CaseSummary) -> str | None:
    """Each round starts with an empty queue, and a long queue changes slowly."""
    if queueing.utilisation < _HIGH_UTILISATION:
        return None
    fill = requests_to_fill_queue(queueing.utilisation)
    if case.runs / case.rounds >= _LEAST_FILLS_IN_ROUND * fill and case.runs >= _LEAST_FILLS * fill:
        return _unsteady_tail(queueing, case.latency_s.p90)
    seconds = math.ceil(_LEAST_FILLS * fill / queueing.rate_per_s * _TIME_MARGIN)
    return (
        f"At {percent(queueing.utilisation)} of capacity the queue had too little time to reach its usual length, "
        f"so the waits may be far too low. Try --duration {seconds}, or plan for a lower rate."
    )


def _meets_with_margin(rounds: Sequence[Replicate], objective: Objective) -> bool:
    return bool(meets_objective(rounds, replace(objective, limit_s=objective.limit_s / _NEAR_CAPACITY_MARGIN)))


def _add_open_loop(plan: Plan, summary: Summary, index: int, replicates: list[Replicate]) -> None:
    """Does nothing for a Case that ran in a closed loop."""
    planned = plan.cases[index]
    case = summary.cases[index]
    case.queueing = _queueing(replicates, planned.traffic)
    if case.queueing is None:
        return
    is_overloaded = _is_overloaded(case.queueing, case.runs)
    objective = plan.study.objective
    rounds = timed_rounds(replicates)
    if objective:
        case.meets_slo = False if is_overloaded or case.error else meets_objective(rounds, objective)
    if is_overloaded:
        message = _overloaded_message(case.queueing, planned.traffic.all_callers, case.runs)
        summary.findings.append(Finding(code="overloaded", message=message, case=index))
        return
    messages: dict[FindingCode, str | None] = {
        "near-capacity": _near_capacity(case.queueing, case),
        "idle-penalty": _idle_penalty(case.queueing, _back_to_back_median(planned, plan, summary)),
        "idle-spin": _idle_spin(case.queueing, planned, case),
    }
    if objective and case.meets_slo and messages["near-capacity"] and not _meets_with_margin(rounds, objective):
        case.meets_slo = None
    summary.findings += [Finding(code=code, message=text, case=index) for code, text in messages.items() if text]


def _add_closed_loop(plan: Plan, summary: Summary, index: int, replicates: list[Replicate]) -> None:
    """In a sweep, a Case that runs back to back is held to the objective too."""
    case = summary.cases[index]
    if plan.study.kind == "sweep" and plan.study.objective and not case.queueing:
        case.meets_slo = False if case.error else meets_objective(timed_rounds(replicates), plan.study.objective)


def add_load(measurement: Measurement, summary: Summary) -> None:
    """Fills in the Cases that ran at a rate. The best one has the highest rate that is shown to meet the objective."""
    for index, replicates in enumerate(measurement.by_case()):
        _add_open_loop(measurement.plan, summary, index, replicates)
        _add_closed_loop(measurement.plan, summary, index, replicates)
    queues = {index: case.queueing for index, case in enumerate(summary.cases) if case.queueing}
    meeting = [index for index, case in enumerate(summary.cases) if case.meets_slo]
    summary.best = max(meeting, key=lambda index: work_rate(summary.cases[index]), default=None)
    summary.lateness_p99_s = max(filter(None, (queue.lateness_p99_s for queue in queues.values())), default=None)


def _is_shown_to_miss(objective: Objective, plan: Plan, summary: Summary, index: int) -> bool:
    is_overloaded = any(finding.case == index and finding.code == "overloaded" for finding in summary.findings)
    return is_overloaded or judge_budget(objective.as_budget(), plan, summary, index).outcome == "fail"


def objective_check(objective: Objective, plan: Plan, summary: Summary, tried: Sequence[int]) -> Check:
    """It passes if one of the Cases that were tried is shown to meet the objective, and fails if all miss it."""

    def check(outcome: GateOutcome, message: str) -> Check:
        return Check(kind="objective", outcome=outcome, case=summary.best, asked=str(objective), message=message)

    if summary.best is not None and summary.cases[summary.best].meets_slo:
        label = summary.cases[summary.best].label
        among = ", and of those that are shown to, it gets the most done" if len(tried) > 1 else ""
        return check("pass", f"{label} meets {objective}{among}.")
    references = [index for index, case in enumerate(plan.cases) if case.role == "back-to-back"]
    if references and all(_is_shown_to_miss(objective, plan, summary, index) for index in references):
        advice = "Even with no queue a run is too slow: try 'ortperf optimize', or a looser objective."
        return check("fail", f"no rate meets {objective}. {advice}")
    ran = [index for index in tried if summary.cases[index].runs]
    if ran and not plan.study.untried and all(_is_shown_to_miss(objective, plan, summary, index) for index in ran):
        advice = "a lower --rate, more --processes or --callers" if references else "other settings"
        return check("fail", f"nothing that was tried meets {objective}. Try {advice}, or a looser objective.")
    return check("undecided", f"nothing that was tried is shown to meet {objective}. Raise --max-time.")
