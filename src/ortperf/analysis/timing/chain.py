"""The stages of models that are called in turn: each alone, and among the others."""

import numpy as np

from ortperf.analysis.rounds import timed_rounds
from ortperf.analysis.timing.samples import estimate
from ortperf.schema.case_summary import CaseSummary, Stage
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Plan
from ortperf.stats.quantiles import Weighted, pool, quantile_interval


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


def stages_of(plan: Plan, index: int, replicates: list[list[Replicate]], cases: list[CaseSummary]) -> list[Stage]:
    return [
        Stage(
            label=cases[helper].label,
            alone_s=cases[helper].latency_s.median,
            together_s=_together(timed_rounds(replicates[index]), number),
        )
        for number, helper in enumerate(plan.helpers_of(index, "stage"))
    ]
