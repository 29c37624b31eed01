"""Latency under arrivals at a rate, or the highest rate that meets an objective."""

import contextlib
from typing import Any

from msgspec.structs import replace

from ortperf.engine.measure import Watcher
from ortperf.errors import UsageError
from ortperf.files import scratch_folder
from ortperf.model.load import Source
from ortperf.schema import limits
from ortperf.schema.declaration import Keywords, as_flags
from ortperf.schema.measurement import Measurement
from ortperf.schema.options import Objective, Service, Stopping
from ortperf.schema.plan import Case, Plan, Study
from ortperf.stats.quantiles import samples_needed
from ortperf.studies import vary as varying
from ortperf.studies.cases import case_or_failure, entries
from ortperf.studies.context import Series, merged, prepare_and_measure
from ortperf.studies.options import Options
from ortperf.studies.preparation import Preparer
from ortperf.studies.result import Result, concluded

_SEARCH_SECONDS = 60.0
_MOST_PROBES = 6
_BACK_TO_BACK_SHARE = 0.25


def _back_to_back(case: Case) -> Case:
    settings = {key: value for key, value in case.settings.items() if key not in ("rate", "arrivals")}
    label = " ".join([*(f"{key}={value}" for key, value in settings.items()), "back to back"])
    return replace(
        case.with_role("back-to-back"),
        label=label,
        settings=settings,
        traffic=replace(case.traffic, rate=None, arrivals="poisson"),
    )


def _at_rate(case: Case, rate: float) -> Case:
    return replace(case, label=f"rate={rate:g}", settings={"rate": rate}, traffic=replace(case.traffic, rate=rate))


def _search(series: Series, case: Case, objective: Objective, chosen: Stopping, study: Study) -> Measurement:
    """Bisects between nothing and the back-to-back throughput."""
    base = series.step(
        [_back_to_back(case)], replace(chosen, max_time=series.left_s / 10, stretch_to=None, runs=None, duration=None)
    )
    throughput, probes = base.summary.cases[0].throughput_per_s, dict[float, Result]()
    low, high = 0.0, min(throughput.value if throughput and not base.failed else 0, limits.RATE)
    overhead_s = (
        max((each.round_ns - sum(block.wall_ns for block in each.blocks) for each in base.replicates), default=0) / 1e9
    )
    with contextlib.suppress(KeyboardInterrupt):
        while (
            high
            and len(probes) < _MOST_PROBES
            and not series.interrupted
            and (not probes or series.left_s > 2 * (1 + overhead_s) or chosen.runs or chosen.duration)
        ):
            rate = float(f"{(low + high) / 2:.3g}")
            if rate in probes:
                break
            wanted_s = max(
                3,
                1.15 * samples_needed(objective.level) / rate,
                series.left_s / (_MOST_PROBES - len(probes)) - 5 * overhead_s,
            )
            seconds = max(1, min(wanted_s, series.left_s - min(5, wanted_s) * overhead_s))
            probes[rate] = series.step(
                [_at_rate(case, rate)], chosen if chosen.runs or chosen.duration else replace(chosen, duration=seconds)
            )
            probes[rate].plan.study.objective = objective
            found = probes[rate].summary.cases[0]
            too_few = found.meets_slo is None and found.runs and found.latency_s[objective.percentile] is None
            low, high = (rate, high) if found.meets_slo or too_few else (low, rate)
    study.interrupted = series.interrupted
    return merged([*(probes[rate] for rate in sorted(probes)), base], chosen, study)


def load(model: Source, *, vary: Any = None, watcher: Watcher | None = None, **options: Any) -> Result:
    """Measures latency at `rate` requests a second, or finds the highest rate that meets `slo`, such as "p99<20ms".

    The last Case is the model back to back.
    """
    keywords = Keywords(options)
    service, rated = keywords.take(Service), options.get("rate") is not None or "rate" in varying.listed(vary)
    chosen = Options.read(keywords.left, **({} if rated else {"max_time": _SEARCH_SECONDS}))
    varied, study = varying.axes(vary, chosen), chosen.study("load", [model])
    study.command += [*varying.as_words(vary), *as_flags(service)]
    study.objective = service.slo
    if varying.machines(vary) or (not rated and (vary or not service.slo)):
        raise UsageError(
            'Give --rate R to measure at that rate, or only --slo "p99<20ms" to find the highest that meets it.'
        )

    def plan(preparer: Preparer) -> Plan:
        cases = [case_or_failure(preparer, entry) for entry in entries(preparer, [model], varied, chosen)]
        cases = cases if varied else [_at_rate(cases[0], chosen.traffic.rate or 0)]
        closed = list({each.label: each for each in map(_back_to_back, cases)}.values())
        shares = [(1 - _BACK_TO_BACK_SHARE) / len(cases)] * len(cases) + [_BACK_TO_BACK_SHARE / len(closed)] * len(
            closed
        )
        groups = [[index] for index in range(len(shares))]
        return Plan(
            cases=cases + closed,
            groups=groups,
            time_shares=shares,
            stopping=chosen.stopping,
            seed=chosen.inputs.seed,
            study=study,
        )

    if rated or not service.slo:
        return concluded(prepare_and_measure(plan, watcher))
    with scratch_folder() as scratch:
        preparer = Preparer(scratch, watcher)
        case = preparer.case(preparer.model(model, chosen.session), chosen, "")
        series = Series(preparer, chosen.stopping.max_time, chosen.inputs.seed, map, watcher)
        return concluded(_search(series, case, service.slo, chosen.stopping, study))
