"""An open loop's figures and findings, and whether a Case meets a latency objective."""

import math
from collections.abc import Sequence

import numpy as np

from ortperf.analysis.samples import estimate, timed, weighted
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.options import Objective
from ortperf.schema.summary import Finding, Queueing, Summary
from ortperf.stats.intervals import critical_value, standard_error
from ortperf.stats.quantiles import Weighted, pool, quantile_interval, samples_needed
from ortperf.units import duration, figure, percent, plural

_FULL = 0.97
_IDLE_PENALTY = 1.1
_Z_99 = 2.326  # Each rate is tested at 99%, so that the few of a search together hold at about 95%.


def queueing(rounds: Sequence[Replicate], rate: float, callers: int) -> Queueing | None:
    queues = [(block, block.queue) for each in rounds for block in each.blocks if block.queue]
    if not queues:
        return None

    def samples(field: str) -> list[Weighted]:
        lists = [(block.count, getattr(queue, field)) for block, queue in queues if getattr(queue, field)]
        return [Weighted(np.maximum(each, 1) / 1e9, np.full(len(each), count / len(each))) for count, each in lists]

    service, waiting, late = (samples(field) for field in ("service_ns", "waiting_ns", "lateness_ns"))
    count, service_s = sum(block.count for block, _ in queues), sum(queue.service_total_ns for _, queue in queues) / 1e9
    return Queueing(
        rate_per_s=rate,
        unfinished=sum(queue.unfinished for _, queue in queues),
        utilisation=rate * service_s / count / callers,
        service_s=estimate(quantile_interval(pool(service), 0.5)) if service else None,
        waiting_s=estimate(quantile_interval(pool(waiting), 0.5)) if waiting else None,
        mean_service_s=service_s / count,
        mean_waiting_s=(sum(block.total_ns for block, _ in queues) / 1e9 - service_s) / count,
        lateness_p99_s=pool(late).all.quantile(0.99) if late else None,
    )


def is_overloaded(found: Queueing, runs: int) -> bool:
    """A few requests may be caught by a stall at the very end, without the rate being too high."""
    return found.utilisation >= _FULL or found.unfinished > max(3, 0.02 * runs)


def shares_beyond(rounds: Sequence[Replicate], limit_s: float) -> tuple[list[float], float]:
    """Each round's share of requests that were too slow or unfinished, and how many samples that rests on."""
    shares, kept = [], 0
    for replicate in rounds:
        samples, unfinished = (
            weighted(replicate.blocks),
            sum(block.queue.unfinished for block in replicate.blocks if block.queue),
        )
        shares.append(1 - float(samples.weight_up_to(np.array(limit_s))) / (samples.total + unfinished))
        kept += len(samples.values)
    return shares, kept


def meets(rounds: Sequence[Replicate], objective: Objective) -> bool | None:
    """True if shown to, False if it seems not to, and None if it seems to but that is not shown."""
    if not rounds:
        return False
    shares, count = shares_beyond(rounds, objective.limit_s)
    share, allowed = max(0.0, float(np.mean(shares))), 1 - objective.level
    if share > allowed:
        return False
    if len(shares) < 2 or count < samples_needed(objective.level):
        return None
    spread = _Z_99**2 / count  # Wilson's bound holds for independent requests; a queue makes them come in bursts.
    wilson = (share + spread / 2 + math.sqrt(spread * share * (1 - share) + spread**2 / 4)) / (1 + spread)
    over_rounds = share + critical_value(len(shares) - 1, 0.98) * standard_error(np.array(shares))
    return True if max(wilson, over_rounds) <= allowed else None


def add_load(measurement: Measurement, summary: Summary) -> None:
    plan, objective = measurement.plan, measurement.plan.study.objective
    closed = [index for index, case in enumerate(plan.cases) if not case.traffic.rate]
    for index, (planned, case, replicates) in enumerate(
        zip(plan.cases, summary.cases, measurement.by_case(), strict=True)
    ):
        found = case.queueing = queueing(replicates, planned.traffic.rate or 0, planned.traffic.callers)
        if found is None:
            continue
        overloaded = is_overloaded(found, case.runs)
        if objective:
            case.meets_slo = False if overloaded or case.error else meets(timed(replicates), objective)
            if case.meets_slo and (
                summary.best is None or found.rate_per_s > (plan.cases[summary.best].traffic.rate or 0)
            ):
                summary.best = index
        if overloaded:
            capacity = planned.traffic.callers / found.mean_service_s
            message = (
                f"{figure(found.rate_per_s)} requests a second need "
                f"{percent(found.utilisation)} of the callers' time, and "
                f"{plural(found.unfinished, 'request')} did not finish. "
                f"The queue grows, so latency depends on how long "
                f"the test lasts. Try --rate below {figure(capacity, 2)}, or more --callers."
            )
            summary.findings.append(Finding(code="overloaded", message=message, case=index))
        twin = next(
            (
                each
                for each in closed
                if (
                    plan.cases[each].session,
                    plan.cases[each].model,
                    plan.cases[each].workload.data_id,
                    plan.cases[each].traffic.callers,
                )
                == (planned.session, planned.model, planned.workload.data_id, planned.traffic.callers)
            ),
            None,
        )
        busy = None if twin is None else summary.cases[twin].latency_s.median
        if (
            busy
            and found.service_s
            and not overloaded
            and found.service_s.value > max(_IDLE_PENALTY * busy.value, busy.high or 0)
            and (found.service_s.low or math.inf) > busy.value
        ):
            message = (
                f"At {figure(found.rate_per_s)} a second a run takes {duration(found.service_s.value)}, against "
                f"{duration(busy.value)} back to back: caches cool and threads "
                f"sleep between requests. Plan with the slower figure."
            )
            summary.findings.append(Finding(code="idle-penalty", message=message, case=index))
