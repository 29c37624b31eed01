"""The stages of models that are called in turn: each alone, and among the others."""

import numpy as np

from ortperf.analysis.timing.ratios import PairedRatios
from ortperf.analysis.timing.rounds import timed_rounds
from ortperf.analysis.timing.samples import estimate
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.summary import Estimate, Finding, Stage, Summary
from ortperf.stats.quantiles import Weighted, pool, quantile_interval
from ortperf.units import percent

_NOTABLE_SLEEPING_RATIO = 0.9


def _together(rounds: list[Replicate], stage: int) -> Estimate | None:
    """In the part "stage", a sample's data set is the number of its stage."""
    parts = []
    for replicate in rounds:
        blocks = [block.parts["stage"] for block in replicate.blocks]
        samples_ns = np.concatenate([block.samples_ns for block in blocks])
        own_s = samples_ns[np.concatenate([block.data_sets for block in blocks]) == stage] / 1e9
        if len(own_s):
            parts.append(Weighted(own_s, np.ones(len(own_s))))
    return estimate(quantile_interval(pool(parts), 0.5)) if parts else None


def _idle_spin(rounds: list[Replicate], sleeping: list[Replicate]) -> str | None:
    ratio = PairedRatios(rounds, sleeping, same_data=True).latency()
    if ratio is None or ratio.value > _NOTABLE_SLEEPING_RATIO or (ratio.high or 1) >= 1:
        return None
    return (
        "Each session's idle threads spin while the next model needs the cores. "
        f"With --no-spin, the models together took {percent(1 - ratio.value)} less time in a paired test."
    )


def add_stages(measurement: Measurement, summary: Summary) -> None:
    cases = measurement.plan.cases
    by_case = [timed_rounds(replicates) for replicates in measurement.by_case()]
    for index in range(len(cases)):
        helpers = [place for place, helper in enumerate(cases) if helper.helps == index]
        stages = [place for place in helpers if cases[place].role == "stage"]
        summary.cases[index].stages = [
            Stage(
                label=cases[place].label,
                alone_s=summary.cases[place].latency_s.median,
                together_s=_together(by_case[index], number),
            )
            for number, place in enumerate(stages)
        ]
        for place in helpers:
            if cases[place].role == "sleeping" and (message := _idle_spin(by_case[index], by_case[place])):
                summary.findings.append(Finding(code="idle-spin", message=message, case=index))
