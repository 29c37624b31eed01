import numpy as np
import pytest
import scipy.stats
from fakes import MS, World
from hypothesis import given
from hypothesis import strategies as st

from ortperf.analysis.timing.ratios import PairedRatios
from ortperf.engine.host import describe_machine
from ortperf.schema.measurement import Block, Replicate
from ortperf.stats.intervals import critical_value, ratio_of_totals
from ortperf.stats.quantiles import Weighted, medians, pool, quantile_interval, samples_needed


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 9, 30, 501])
@pytest.mark.parametrize("confidence", [0.9, 0.95, 0.999])
def test_critical_values_are_scipys(degrees, confidence):
    assert critical_value(degrees, confidence) == pytest.approx(scipy.stats.t.ppf((1 + confidence) / 2, degrees))


def test_tail_percentiles_need_mlperfs_counts():
    assert [samples_needed(level) for level in (0.9, 0.99, 0.999)] == [64, 662, 6636]


def test_a_thinned_round_weighs_as_its_runs():
    samples = pool([Weighted(np.full(10, 1.0), np.full(10, 100.0)), Weighted(np.full(100, 2.0), np.ones(100))])
    assert samples.all.quantile(0.5) == 1


def simulate(chance, rounds, runs, spread):
    """Each process has a speed of its own; within it, noise is skewed and now and then there is a spike."""
    noise = (
        1
        + chance.gamma(2, 0.02, (rounds, runs))
        + (chance.random((rounds, runs)) < 0.03) * chance.exponential(0.5, (rounds, runs))
    )
    return np.exp(chance.normal(0, spread, (rounds, 1))) * noise


@pytest.mark.parametrize(("rounds", "spread"), [(5, 0.03), (12, 0.03), (5, 0.0), (8, 0.1)])
@pytest.mark.slow
def test_intervals_cover_the_truth(rounds, spread):
    chance, levels, trials = np.random.default_rng(1), (0.5, 0.9, 0.99), 600
    population = simulate(chance, 400_000, 5, spread)
    truths, hits = [*np.quantile(population, levels), population.mean()], np.zeros(4)
    for _ in range(trials):
        times = simulate(chance, rounds, 200, spread)
        samples = pool([Weighted(each, np.ones(200)) for each in times])
        found = [
            *(quantile_interval(samples, level) for level in levels),
            ratio_of_totals(times.sum(1), [200] * rounds),
        ]
        hits += [each.low <= truth <= each.high for each, truth in zip(found, truths, strict=True)]
    assert (hits / trials >= 0.93).all(), hits / trials
    assert hits[0] / trials < 0.995, "the median's interval is needlessly wide"


@pytest.mark.slow
def test_stopping_on_precision_keeps_the_coverage():
    def latency(worker):
        return 20 * MS * (1 + worker.world.rng.gamma(2, 0.02))

    chance = np.random.default_rng(0)
    truth = np.median(0.02 * (1 + chance.gamma(2, 0.02, 10**6)) * np.exp(chance.normal(0, 0.03, 10**6)))
    medians = [World(latency, seed, 0.03).measure().summary.cases[0].latency_s.median for seed in range(200)]
    assert np.mean([each.low <= truth <= each.high for each in medians]) >= 0.93


def spiky(rng, rounds, runs):
    """Each process has a rate of spikes of its own: log-normal, with a median of 1%."""
    rates = 0.01 * np.exp(rng.normal(0, 1, (rounds, 1)))
    spikes = (rng.random((rounds, runs)) < rates) * rng.exponential(2, (rounds, runs))
    return (1 + rng.gamma(2, 0.02, (rounds, runs)) + spikes) * np.exp(rng.normal(0, 0.01, (rounds, 1)))


def test_p99_is_covered_where_processes_differ_in_their_rate_of_spikes():
    rng = np.random.default_rng(0)
    truth = np.quantile(spiky(rng, 40_000, 100), 0.99)
    pools = (pool([Weighted(times, np.ones(1000)) for times in spiky(rng, 5, 1000)]) for _ in range(400))
    intervals = [quantile_interval(samples, 0.99) for samples in pools]
    assert np.mean([low <= truth <= high for _, low, high in intervals]) >= 0.93


def test_a_few_far_runs_do_not_stretch_the_interval_of_a_nearer_quantile():
    rng = np.random.default_rng(0)
    rounds = [1 + rng.exponential(0.1, 1000) for _ in range(5)]
    rounds[0][:20] = np.linspace(2, 9, 20)
    _, low, high = quantile_interval(pool([Weighted(times, np.ones(1000)) for times in rounds]), 0.9)
    assert 1.2 < low < high < 1.3


def replicates_of(times, sets):
    """Each row of seconds becomes a round of ten cycles."""
    machine = describe_machine()

    def block(cycle, samples):
        data_sets = [index % sets for index in range(len(samples))] if sets > 1 else []
        totals = dict.fromkeys(("total_ns", "wall_ns", "cpu_ns"), sum(samples))
        return Block(
            count=len(samples), min_ns=0, max_ns=0, samples_ns=samples, data_sets=data_sets, cycle=cycle, **totals
        )

    cycles = (times * MS).astype(int).reshape(len(times), 10, -1).tolist()
    return [
        Replicate(
            case=0, round=number, machine=machine, model_sha256="", blocks=[block(*turn) for turn in enumerate(turns)]
        )
        for number, turns in enumerate(cycles)
    ]


@pytest.mark.parametrize(("cpu_ms", "lowest"), [((1, 20), 20), ((0, 0), 100)], ids=["whole runs", "parts of a run"])
def test_on_a_busy_machine_a_ratio_reaches_to_that_of_the_cpu_time_if_that_is_known(cpu_ms, lowest):
    sides = [replicates_of(np.full((5, 10), wall_ms), sets=1) for wall_ms in (1, 100)]
    for side, own_cpu_ms in zip(sides, cpu_ms, strict=True):
        for replicate in side:
            replicate.threads, replicate.other_cores = 1, 1000
            for block in replicate.blocks:
                block.cpu_ns = own_cpu_ms * MS
    ratio = PairedRatios(*sides, same_data=True).latency()
    assert (ratio.low, ratio.value) == pytest.approx((lowest, 100))


@pytest.mark.slow
@pytest.mark.parametrize("sets", [1, 10])
def test_the_ratios_are_covered_there_too(sets):
    rng = np.random.default_rng(0)
    hits = []
    for _ in range(300):
        ratios = PairedRatios(
            replicates_of(spiky(rng, 5, 1000), sets), replicates_of(1.3 * spiky(rng, 5, 1000), sets), True
        )
        hits.append([ratio.low <= 1.3 <= ratio.high for ratio in (ratios.latency(), ratios.mean(), ratios.p90())])
    assert (np.mean(hits, axis=0) >= 0.93).all(), np.mean(hits, axis=0)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-99, 99)), min_size=1, max_size=40))
def test_grouped_medians_are_numpys(pairs):
    groups, values = np.array(pairs).T
    distinct, found = medians(groups, values.astype(float))
    assert found.tolist() == [np.median(values[groups == group]) for group in distinct]


def test_no_interval_reaches_below_the_fastest_run():
    rng = np.random.default_rng(0)
    rounds = [speed * (1 + rng.exponential(0.01, 100)) for speed in (1, 1, 1, 3)]
    samples = pool([Weighted(times, np.ones(100)) for times in rounds])
    assert quantile_interval(samples, 0.75).low >= np.min(rounds)
    assert quantile_interval(samples, 0.5).low == np.min(rounds)
