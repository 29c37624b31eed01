"""The interval of a ratio that rests on two to four rounds."""

import math
from functools import cache

import numpy as np
import pytest
from fakes import MS, World
from msgspec.structs import replace

from ortperf.analysis.timing.ratios import PROCESS_ALLOWANCE, PairedRatios

TRUE_RATIO = 1.2
TRIALS = 1500  # A coverage of 95% is then 3.5 standard errors above the least that passes.
CYCLES = 4
CYCLE_NOISE = 0.005

pytestmark = pytest.mark.slow


@cache
def template():
    return World(lambda worker: MS).compare(runs=4, rounds=1).replicates[0]


def process(rng, round, latency_ns, spread, cycles=CYCLES):
    """One side of a round, with one run in each cycle."""
    logs = rng.normal(0, spread) + rng.normal(0, CYCLE_NOISE, cycles)
    blocks = [
        replace(template().blocks[0], cycle=cycle, count=1, samples_ns=[sample], total_ns=sample, wall_ns=sample)
        for cycle, sample in enumerate(int(latency_ns * math.exp(log)) for log in logs)
    ]
    return replace(template(), round=round, blocks=blocks, other_cores=0)


def intervals(rounds, spread, figure=PairedRatios.latency):
    rng = np.random.default_rng(0)
    found = []
    for _ in range(TRIALS):
        base = [process(rng, round, MS, spread) for round in range(rounds)]
        case = [process(rng, round, TRUE_RATIO * MS, spread) for round in range(rounds)]
        found.append(figure(PairedRatios(base, case, same_data=True)))
    return found


def coverage(ratios):
    return np.mean([ratio.low <= TRUE_RATIO <= ratio.high for ratio in ratios])


@pytest.mark.parametrize("spread", [0, 0.02, 0.04, 0.08, 0.12])
@pytest.mark.parametrize("rounds", [3, 4])
def test_the_interval_covers_the_truth_however_processes_differ(rounds, spread):
    assert coverage(intervals(rounds, spread)) >= 0.93


@pytest.mark.parametrize("figure", [PairedRatios.mean, PairedRatios.time_per_finished_run])
def test_the_other_figures_cover_it_too(figure):
    assert coverage(intervals(3, 0.08, figure)) >= 0.93


@pytest.mark.parametrize("rounds", [3, 4])
def test_processes_that_agree_pay_no_allowance(rounds):
    assert np.median([ratio.half_width for ratio in intervals(rounds, 0)]) < 0.015


@pytest.mark.parametrize("cycles", [1, CYCLES])
def test_two_rounds_that_agree_by_luck_still_pay_the_allowance(cycles):
    base, case = (
        [process(np.random.default_rng(0), round, latency_ns, 0, cycles) for round in range(2)]
        for latency_ns in (MS, TRUE_RATIO * MS)
    )
    assert PairedRatios(base, case, same_data=True).latency().half_width > PROCESS_ALLOWANCE
