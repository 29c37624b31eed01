"""Sizing a service: several processes, models in turn, batches, and queues near capacity."""

from collections import defaultdict

import numpy as np
import pytest
import zoo
from driving import codes
from fakes import MS, World

import ortperf
from ortperf.engine.host import describe_machine
from ortperf.engine.runners.process_group import merged_block
from ortperf.schema.budgets import Objective
from ortperf.schema.measurement import Block
from ortperf.schema.plan import Study
from ortperf.studies.catalog import TUNE
from ortperf.studies.request import read_options
from ortperf.studies.tune.space import Space

pytestmark = pytest.mark.slow


def test_processes_share_the_runs_and_their_memory_is_summed(tmp_path):
    model = zoo.save(zoo.add("N"), tmp_path / "m.onnx")
    sets = zoo.save_npz_sets(tmp_path / "sets", [{"X": zoo.floats(2, seed=seed)} for seed in range(7)])
    cases = ortperf.sweep(model, inputs=sets, vary={"processes": [1, 3]}, threads=1, runs=7).summary.cases
    assert [(case.processes, case.runs, case.data_sets.timed) for case in cases] == [(1, 7, 7), (3, 7, 7)]
    assert cases[1].peak_rss_bytes.value == pytest.approx(3 * cases[0].peak_rss_bytes.value, rel=0.1)
    with pytest.raises(ortperf.UsageError, match="takes no --processes"):
        ortperf.compare(model, model, processes=2)


def test_each_process_gets_its_share_of_the_rate(add):
    case = ortperf.load(add, rate=400, arrivals="even", processes=2, threads=1, duration=0.5).summary.cases[0]
    assert case.runs + case.queueing.unfinished == pytest.approx(200, abs=4)


def test_merged_samples_weigh_alike():
    def block(count, samples_ns):
        totals = {"total_ns": count * samples_ns[0], "wall_ns": 10, "cpu_ns": 10}
        return Block(count=count, min_ns=samples_ns[0], max_ns=samples_ns[0], samples_ns=samples_ns, **totals)

    merged = merged_block([block(400, [1] * 100), block(100, [9] * 100)])
    assert (merged.count, merged.wall_ns, merged.cpu_ns) == (500, 10, 20)
    assert (merged.samples_ns.count(1), merged.samples_ns.count(9)) == (100, 25)


def test_models_in_turn_show_each_stage(tmp_path):
    first = zoo.save(zoo.chain(1, rows="rows"), tmp_path / "first.onnx")
    second = zoo.save(zoo.chain(30, rows="64"), tmp_path / "second.onnx")
    ortperf.run(first, then=[second], dims={"rows": 2}, runs=20).save(tmp_path / "r.json")
    result = ortperf.Result.load(tmp_path / "r.json")
    (case,) = result.summary.cases
    small, large = case.stages
    assert (small.label, large.label, case.runs) == ("first.onnx", "second.onnx", 20)
    assert small.alone_s.value < large.alone_s.value
    assert small.together_s.value < large.together_s.value <= case.latency_s.max.value
    assert "together" in result.to_markdown()
    assert not any("could not" in note for note in result.summary.notes)


def test_a_sweep_marks_what_meets_the_objective_and_fails_if_nothing_does(tmp_path):
    model = zoo.save(zoo.chain(4, rows="batch"), tmp_path / "m.onnx")
    for slo, meets, code in (("p50<10s", True, 0), ("p50<1ns", False, 3)):
        result = ortperf.sweep(model, vary={"dim.batch": [1, 64]}, slo=slo, threads=1, runs=100)
        assert ([case.meets_slo for case in result.summary.cases], result.exit_code) == ([meets] * 2, code)
    assert result.summary.best is None


@pytest.mark.parametrize(("noise", "sentence"), [(0, "gains next to nothing"), (0.5, "too wide to rule one out")])
def test_batching_is_called_useless_only_if_the_intervals_show_it(tmp_path, noise, sentence):
    model = zoo.save(zoo.chain(4, rows="batch"), tmp_path / "m.onnx")
    result = ortperf.sweep(model, vary={"dim.batch": [1, 64]}, threads=1, runs=100)
    for batch, rounds in zip((1, 64), result.by_case(), strict=True):  # As if every item took a microsecond.
        for number, replicate in enumerate(rounds):
            for block in replicate.blocks:
                block.wall_ns = int(1000 * batch * block.count * (1 + noise * (number % 2)))
    assert sentence in ortperf.Result(plan=result.plan, replicates=result.replicates).to_markdown()


def test_a_tuning_for_throughput_varies_the_batch_and_counts_items(tmp_path):
    space = Space(read_options(TUNE, {"goal": "throughput", "provider": "cpu"}), describe_machine(), "batch")
    assert "dim.batch=16" in {space.label_at(point) for point in space.points(10**6, seed=0)}

    model = zoo.save(zoo.add("batch, 4"), tmp_path / "m.onnx")
    switches = dict.fromkeys(["flush_denormals", "no_spin", "parallel", "no_arena", "no_memory_pattern"], False)
    fixed = {"threads": 1, "callers": 1, "processes": 1, "opt_level": "all", "provider": "cpu", **switches}
    result = ortperf.tune(model, goal="throughput", vary={"dim.batch": [1, 256]}, max_time=3, **fixed)
    assert (result.summary.best, result.summary.cases[1].label) == (1, "dim.batch=256")
    assert "--dim batch=256" in result.to_markdown()


def long_p90_s(service_s, rate):
    """Lindley's recursion, over a million requests."""
    slack_s = service_s - np.random.default_rng(1).exponential(1 / rate, 10**6)
    totals = np.cumsum(slack_s)
    return service_s + np.quantile(totals - np.minimum.accumulate(np.minimum(totals, 0)), 0.9)


@pytest.mark.parametrize(("service_ms", "max_time", "is_flagged"), [(0.4, 120, False), (10, 10, True)])
def test_near_capacity_the_tail_is_right_or_flagged(service_ms, max_time, is_flagged):
    rate = 900 / service_ms
    expected_s = long_p90_s(service_ms / 1000, rate)

    def at_rate(case):
        case.traffic.rate = rate

    for seed in range(4):
        summary = (
            World(lambda worker: service_ms * MS, seed).measure(adapt=at_rate, max_time=max_time, seed=seed).summary
        )
        assert bool(codes(summary) & {"near-capacity", "overloaded"}) == is_flagged
        assert is_flagged or summary.cases[0].latency_s.p90.value == pytest.approx(expected_s, rel=0.25)


def test_near_capacity_a_machine_whose_speed_wanders_is_flagged():
    def at_rate(case):
        case.traffic.rate = 9000

    rng = np.random.default_rng(0)
    speeds = defaultdict(lambda: rng.uniform(0.92, 1.06))
    summary = World(lambda worker: speeds[worker] * MS / 10).measure(adapt=at_rate, max_time=10).summary
    (message,) = [finding.message for finding in summary.findings if finding.code == "near-capacity"]
    assert "p90 may be anywhere" in message


@pytest.mark.parametrize(("factor", "meets"), [(1.95, None), (5, True)])
def test_near_capacity_an_objective_is_only_met_with_a_margin(factor, meets):
    def at_rate(case):
        case.traffic.rate = 80

    def measured(objective):
        return World(lambda worker: 10 * MS).measure(adapt=at_rate, max_time=10, study=Study(objective=objective))

    p90_s = measured(None).summary.cases[0].latency_s.p90.value
    summary = measured(Objective(percentile="p90", level=0.9, limit_s=factor * p90_s)).summary
    assert "near-capacity" in codes(summary)
    assert summary.cases[0].meets_slo is meets


def test_a_pool_that_spins_between_requests_is_named():
    def with_pool(case):
        case.traffic.rate = 20
        case.session.threads = 2

    result = World(lambda worker: MS).measure(adapt=with_pool, duration=3)
    assert "idle-spin" not in codes(result.summary)
    for replicate in result.replicates:
        replicate.blocks[0].cpu_ns = replicate.blocks[0].wall_ns // 4
    assert "idle-spin" in codes(ortperf.Result(plan=result.plan, replicates=result.replicates).summary)


def test_a_search_says_at_the_start_how_long_its_objective_needs(add, simulate):
    simulate(World(lambda worker: 100 * MS))
    result = ortperf.load(add, slo="p99<300ms", max_time=45)
    assert any("A whole search needs about --max-time" in note for note in result.summary.notes)
