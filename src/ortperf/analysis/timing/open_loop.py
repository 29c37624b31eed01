"""An open loop's figures, and whether a Case meets a latency objective."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ortperf.analysis.rounds import all_blocks, requests_to_fill_queue, rounds_of_part
from ortperf.analysis.timing.samples import estimate, weighted
from ortperf.schema.budgets import Objective
from ortperf.schema.case_summary import CaseSummary, Queueing
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Replicate
from ortperf.schema.options import Traffic
from ortperf.stats.intervals import critical_value, standard_error
from ortperf.stats.quantiles import Pool, Weighted, pool, quantile_interval, samples_needed
from ortperf.units import duration, percent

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


def queueing_of(replicates: Sequence[Replicate], traffic: Traffic) -> Queueing | None:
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


def is_overloaded(queueing: Queueing, runs: int) -> bool:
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


def _unsteady_tail(queueing: Queueing, p90: Estimate | None) -> str | None:
    """Near capacity, a small change in the machine's speed makes a large one in the waits."""
    if p90 is None or p90.low is None or p90.high is None or (p90.half_width or 0) <= _WIDEST_TAIL_ERROR:
        return None
    return (
        f"At {percent(queueing.utilisation)} of capacity a small change in speed makes a large one in the waits: "
        f"p90 may be anywhere from {duration(p90.low)} to {duration(p90.high)}. "
        "Plan for a lower rate, or try a longer --max-time."
    )


def near_capacity(queueing: Queueing, case: CaseSummary) -> str | None:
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


def case_meets(objective: Objective, case: CaseSummary, rounds: Sequence[Replicate]) -> bool | None:
    """As `meets_objective`, but it also allows for a failure, and for a queue that had not settled."""
    if case.error or (case.queueing and is_overloaded(case.queueing, case.runs)):
        return False
    if part := objective.metric.part:
        rounds = rounds_of_part(rounds, part)
    meets = meets_objective(rounds, objective)
    if meets and case.queueing and near_capacity(case.queueing, case):
        return meets_objective(rounds, replace(objective, limit_s=objective.limit_s / _NEAR_CAPACITY_MARGIN)) or None
    return meets
