"""The tuner and the search for a rate, on simulated processes whose true answer is known and close."""

import numpy as np
import pytest
from fakes import MS, World

import ortperf as library

# Every option but spinning and the arena is held still.
FIXED = {"threads": 1, "provider": "cpu", "opt_level": "all", "parallel": False, "flush_denormals": False}


def tuned(simulate, add, gain, seed):
    """Not spinning gains this much. The other switches do nothing, and processes differ by 2%."""

    def latency(worker):
        return 4 * MS * (1 - gain * worker.case.session.no_spin) * np.exp(worker.world.rng.normal(0, 0.02))

    simulate(World(latency, seed, process_spread=0.02))
    summary = library.tune(add, max_time=20, seed=seed, **FIXED).summary
    return summary.cases[summary.best].label


@pytest.mark.slow
def test_tuning_finds_a_gain_of_four_percent_and_nothing_else(simulate, add):
    labels = [tuned(simulate, add, 0.04, seed) for seed in range(10)]
    assert labels.count("no-spin=True") >= 8, labels


@pytest.mark.parametrize("gain", [0, 0.005])
@pytest.mark.slow
def test_tuning_does_not_recommend_luck_or_a_gain_too_small_to_matter(simulate, add, gain):
    labels = [tuned(simulate, add, gain, seed) for seed in range(10)]
    assert labels.count("default") >= 9, labels


def test_tuning_keeps_a_fifth_of_its_time_for_the_confirmation(simulate, add):
    """Four switches gain a little each, so taking them off one at a time could use up all the time."""

    def latency(worker):
        session = worker.case.session
        switches = session.no_spin + session.no_arena + session.no_memory_pattern + session.flush_denormals
        return 20 * MS * (1 - 0.04 * switches)

    simulate(World(latency, process_spread=0.05))
    result = library.tune(add, max_time=30, threads=1, provider="cpu", opt_level="all", parallel=False)
    print(
        [c.label for c in result.summary.cases if c.label],
        sum(replicate.round_ns for replicate in result.by_case()[0]) / 1e9,
    )
    assert sum(replicate.round_ns for replicate in result.by_case()[0]) / 1e9 > 30 / 5


def true_p90_s(rate, service_s):
    """Of a long queue with Poisson arrivals and one caller."""
    wait = 0.0
    latencies = []
    for gap in np.random.default_rng(0).exponential(1 / rate, 200_000).tolist():
        wait = max(0.0, wait + service_s - gap)
        latencies.append(wait + service_s)
    return np.quantile(latencies, 0.9)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_ends_just_below_the_highest_rate_that_meets_the_objective(simulate, add, seed):
    simulate(World(lambda worker: MS, seed))
    summary = library.load(add, slo="p90<3ms", seed=seed, threads=1).summary
    rate = summary.cases[summary.best].settings["rate"]
    # A rate must be shown to meet it, so the search stops short of the true limit, next to a rate that was not.
    assert true_p90_s(rate, 0.001) <= 0.003 < true_p90_s(1.25 * rate, 0.001)
    not_shown = [case.settings["rate"] for case in summary.cases if case.queueing and not case.meets_slo]
    assert rate < min(not_shown) < 1.05 * rate
