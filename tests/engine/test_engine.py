"""Stopping, warm-up and order, against a fake worker."""

import random

import numpy as np
import pytest
from driving import codes
from fakes import MS, World

from ortperf.engine.timing.sample_cap import thin
from ortperf.schema.measurement import Block


def steady(worker):
    return 2 * MS


def test_a_steady_model_stops_on_precision():
    world = World(steady, process_spread=0.002)
    case = world.measure().summary.cases[0]
    assert 5 <= case.rounds <= 8
    assert case.latency_s.median.half_width <= 0.02
    assert world.now < 4e9


def test_a_noisy_model_stops_on_time_and_says_so():
    world = World(steady, process_spread=0.3)
    summary = world.measure(max_time=5).summary
    assert 4.7e9 < world.now < 5.05e9
    assert "imprecise" in codes(summary)


@pytest.mark.parametrize(("runs", "split"), [(1, [1]), (3, [1, 1, 1]), (12, [3, 3, 2, 2, 2]), (5000, [1000] * 5)])
def test_runs_are_exact_and_spread_over_five_rounds(runs, split):
    result = World(steady).measure(runs=runs)
    assert [sum(block.count for block in each.blocks) for each in result.replicates] == split


def test_duration_is_totalled_over_rounds():
    result = World(steady).measure(duration=3)
    assert len(result.replicates) == 5
    assert result.summary.cases[0].runs == pytest.approx(1500, abs=1)


def test_a_model_that_takes_seconds_gets_an_answer_in_time():
    world = World(lambda worker: 3000 * MS, cold_factor=1)
    summary = world.measure().summary
    assert summary.cases[0].latency_s.median.value == 3
    assert summary.cases[0].latency_s.median.low is None
    assert "imprecise" in codes(summary)
    assert world.now < 10e9


@pytest.mark.parametrize(
    "latency",
    [
        lambda worker: MS * (1 + 9 * 0.9**worker.runs),
        lambda worker: 3 * MS if worker.runs < 25 else MS,
        lambda worker: 60_000 * MS if worker.runs == 0 else MS,
    ],
    ids=["decay", "plateau", "slow first run"],
)
def test_warm_up_is_left_out(latency):
    assert World(latency).measure(runs=500, timeout=None).summary.cases[0].latency_s.max.value < 1.05e-3


def test_a_warm_model_is_not_warmed_for_long():
    result = World(steady, cold_factor=1).measure(runs=500)
    assert all(sum(block.count for block in each.warmup) <= 4 for each in result.replicates[1:])


def test_each_round_has_a_fresh_worker_that_is_then_closed():
    world = World(steady)
    world.measure(runs=5)
    assert [worker.round for worker in world.workers] == [0, 1, 2, 3, 4]
    assert all(worker.closed for worker in world.workers)
    assert [name for name, _, _ in world.events[:4]] == ["start", "load", "feed", "time"]


def test_groups_take_turns_in_a_changing_order():
    world = World(steady)
    world.measure("abc", groups=[[0], [1], [2]], runs=5)
    starts = "".join(label for name, label, _ in world.events if name == "start")
    passes = [starts[index : index + 3] for index in range(0, 15, 3)]
    assert all(sorted(each) == list("abc") for each in passes)
    assert len(set(passes)) > 1


def test_a_failure_keeps_the_earlier_rounds_and_ends_the_case():
    case = World(lambda worker: None if worker.round == 2 else MS).measure(runs=50).summary.cases[0]
    assert (case.status, case.error, case.runs) == ("failed", "it broke", 20)


def test_load_that_starts_halfway_widens_the_interval_and_is_reported():
    quiet = World(steady, process_spread=0.01).measure(duration=5).summary
    busy = (
        World(lambda worker: 2 * MS if worker.world.now < 3e9 else 3 * MS, process_spread=0.01)
        .measure(duration=5)
        .summary
    )
    assert busy.cases[0].latency_s.median.half_width > 5 * quiet.cases[0].latency_s.median.half_width
    assert "noisy-machine" in codes(busy)


def test_a_machine_that_slows_down_is_drift():
    assert "drift" in codes(
        World(lambda worker: 2 * MS * (1 + worker.world.now / 3e10)).measure(precision=0.001).summary
    )
    assert "drift" not in codes(World(steady, process_spread=0.02).measure(precision=0.001).summary)


def test_thinning_keeps_order_and_distribution():
    samples = list(range(100_000))
    block = Block(count=len(samples), total_ns=1, min_ns=0, max_ns=1, wall_ns=1, cpu_ns=1, samples_ns=samples)
    thin([block], 10_000, random.Random(0))
    assert 5000 <= len(block.samples_ns) <= 10_000
    assert block.samples_ns == sorted(block.samples_ns)
    assert np.median(block.samples_ns) == pytest.approx(50_000, abs=20)
    assert np.mean(np.array(block.samples_ns) % 2) == pytest.approx(0.5, abs=0.03)
