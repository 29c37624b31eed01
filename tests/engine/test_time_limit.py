"""Slow models: what the time limit gives them, and what one or two rounds can show."""

import os
import pty
import re
import subprocess
import sys

import numpy as np
import pytest
import zoo
from driving import codes, ortperf
from fakes import MS, World

import ortperf as library
from ortperf.analysis.timing.ratios import PROCESS_ALLOWANCE
from ortperf.engine.machines.local import LocalMachine
from ortperf.engine.measure import measure as measure_plan
from ortperf.engine.watcher import Watcher
from ortperf.schema.options import Stopping

SECOND = 1000 * MS


def noisy(latency_ns, **factors):
    return lambda worker: latency_ns * factors.get(worker.label, 1) * np.exp(worker.world.rng.normal(0, 0.05))


class StretchWatcher(Watcher):
    stretched_s = None

    def stretch(self, limit_s):
        self.stretched_s = limit_s


@pytest.mark.parametrize("latency_ns", [MS // 10, 40 * MS, 300 * MS, 5 * SECOND])
@pytest.mark.parametrize("max_time", [0.01, 0.5, 10])
def test_a_second_run_is_never_a_sample(latency_ns, max_time):
    for measure in (World.measure, World.compare):
        summary = measure(World(lambda worker: latency_ns), max_time=max_time, precision=0.5).summary
        assert summary.cases[0].latency_s.max.value == pytest.approx(latency_ns / 1e9)


def test_a_real_process_runs_twice_before_it_is_timed(chain):
    result = library.run(chain, max_time=0.001)
    assert sum(window.count for window in result.replicates[0].warmup) >= 1


@pytest.mark.parametrize(("load_s", "latency_s"), [(4, 0.05), (0.01, 1.2)])
def test_the_default_limit_stretches_to_three_rounds(load_s, latency_s):
    world = World(noisy(latency_s * SECOND, b=1.5), load_ns=int(load_s * SECOND))
    watcher = StretchWatcher()
    summary = world.compare(stretch_to=60, watcher=watcher).summary
    assert [case.rounds for case in summary.cases] == [3, 3]
    assert summary.comparisons[0].verdict == "slower"
    assert watcher.stretched_s == pytest.approx(world.now / 1e9, rel=0.3)
    assert "was stretched" in summary.notes[0]


def test_the_default_limit_stretches_while_a_ratio_is_too_wide_to_use():
    def compared(slowdown=1.2, **stopping):
        world = World(noisy(20 * MS, b=slowdown), process_spread=0.18, load_ns=SECOND // 2)
        return world.compare(**stopping).summary, world.timed_until

    summary, took_ns = compared(stretch_to=60)
    assert 12 * SECOND < took_ns < 60 * SECOND
    assert summary.comparisons[0].ratio.half_width <= 0.15
    assert "was stretched" in summary.notes[0]
    assert compared(max_time=10)[1] < 10.3 * SECOND
    summary, took_ns = compared(slowdown=5, stretch_to=60)
    assert summary.comparisons[0].verdict == "slower"
    assert took_ns < 11 * SECOND, "a plain difference needs no more time"


def test_it_stretches_to_a_minute_at_most():
    world = World(noisy(50 * MS), load_ns=12 * SECOND)
    assert world.compare(stretch_to=60).summary.cases[0].rounds == 2
    assert world.timed_until < 60.1 * SECOND


def test_only_a_limit_that_was_not_given_stretches(add):
    assert library.run(add, runs=1).plan.stopping.stretch_to == 60
    given = library.run(add, runs=1, max_time=10).plan
    assert given.stopping.stretch_to is None
    assert "--max-time 10" in " ".join(given.study.command)


@pytest.mark.parametrize("load_s", [0.01, 0.7, 1.3, 2.2, 3.5])
@pytest.mark.parametrize("sets", [1, 200])
def test_a_given_limit_is_kept_and_used(load_s, sets):
    for measure in (World.measure, World.compare):
        world = World(noisy(20 * MS), process_spread=0.3, load_ns=int(load_s * SECOND), sizes=range(1, sets + 1))
        measure(world, max_time=10, precision=1e-6)
        assert 9.4 * SECOND < world.timed_until < 10.3 * SECOND


def test_slow_preparation_does_not_eat_the_default_limit():
    world = World(noisy(20 * MS), process_spread=0.3)
    world.measure(stretch_to=60, spent_s=30)
    assert world.now == pytest.approx(9 * SECOND, rel=0.03)


def test_groups_pay_for_preparation_by_their_share_of_the_time():
    world = World(noisy(MS))
    plan = world.measure(labels="ab", groups=[[0], [1]], runs=1).plan
    plan.stopping = Stopping(max_time=20, precision=1e-6)
    plan.time_shares = [0.9, 0.1]
    measured = measure_plan(plan, LocalMachine(world.start_runner, world.clock), spent_s=4, clock=world.clock)
    seconds = [sum(replicate.round_ns for replicate in rounds) / SECOND for rounds in measured.by_case()]
    assert seconds == pytest.approx([14.4, 1.6], rel=0.1)


def test_a_fast_model_gets_several_runs_even_if_preparation_used_up_the_limit():
    assert World(noisy(MS / 10)).measure(max_time=2, spent_s=3).summary.cases[0].runs > 100


def test_no_more_cores_are_busy_than_the_machine_has():
    result = World(noisy(MS / 100)).measure(runs=1)
    (replicate,) = result.replicates
    replicate.blocks[0].cpu_ns = 1000 * MS
    (case,) = library.Result(plan=result.plan, replicates=[replicate]).summary.cases
    assert case.busy_cores.value == pytest.approx(replicate.machine.logical_cpus)


def test_the_progress_display_says_that_the_limit_is_stretched(tmp_path):
    model = zoo.save(zoo.loop(20_000), tmp_path / "m.onnx")
    program = (
        "import sys; from ortperf.cli.output import present_study; from ortperf.studies.catalog import RUN\n"
        "present_study(RUN._replace(defaults={'max_time': 0.05}), {'model': sys.argv[1]})"
    )
    main, child = pty.openpty()
    subprocess.run([sys.executable, "-c", program, model], stderr=child, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"time limit stretched" in os.read(main, 65536)


@pytest.mark.parametrize("rounds", [1, 2])
def test_a_plain_difference_needs_no_second_process(rounds):
    found = World(noisy(5 * MS, b=1.5)).compare(runs=20, rounds=rounds).summary.comparisons[0]
    assert found.verdict == found.metrics["mean"].verdict == "slower"
    assert found.ratio.half_width > 1.9 * PROCESS_ALLOWANCE / rounds**0.5


@pytest.mark.slow
@pytest.mark.parametrize(("rounds", "sets"), [(1, 1), (1, 7), (2, 1), (3, 1)])
def test_few_rounds_keep_their_coverage_where_processes_differ_as_allowed(rounds, sets):
    spread = PROCESS_ALLOWANCE / 2**0.5
    worlds = (World(noisy(5 * MS, b=1.2), seed, spread, sizes=[1] * sets) for seed in range(200))
    ratios = [
        world.compare(runs=14 * rounds, rounds=rounds, max_time=0.1).summary.comparisons[0].ratio for world in worlds
    ]
    assert np.mean([ratio.low <= 1.2 <= ratio.high for ratio in ratios]) >= 0.92


@pytest.mark.slow
def test_a_plain_difference_is_found_in_one_real_round(tmp_path):
    slow = zoo.save(zoo.loop(3000), tmp_path / "slow.onnx")
    quick = zoo.save(zoo.loop(1), tmp_path / "quick.onnx")
    result = library.compare(slow, quick, duration=0.4, threads=1)
    result.replicates[:] = [replicate for replicate in result.replicates if replicate.round == 0]
    assert library.Result.of(result).summary.comparisons[0].verdict == "faster"


def advice(summary):
    return next(finding.message for finding in summary.findings if finding.code == "imprecise")


def test_a_precision_out_of_reach_is_called_that():
    message = advice(World(noisy(2 * MS), process_spread=0.4).measure(precision=0.005).summary)
    assert "cannot reach the needed precision" in message
    assert max(map(int, re.findall(r"--max-time (\d+)", message))) <= 600


def test_advice_after_two_rounds_is_enough_for_an_interval():
    world = World(noisy(2 * MS), process_spread=0.3, load_ns=SECOND)
    message = advice(world.measure(max_time=2.5).summary)
    seconds = int(re.search(r"--max-time (\d+)", message)[1])
    assert ">100%" not in message
    assert (
        World(noisy(2 * MS), process_spread=0.3, load_ns=SECOND).measure(max_time=seconds).summary.cases[0].rounds >= 8
    )


def test_advice_that_is_followed_reaches_the_precision():
    def measured(max_time):
        return World(noisy(2 * MS), process_spread=0.08).measure(max_time=max_time).summary

    seconds = int(re.search(r"Try --max-time (\d+)", advice(measured(3)))[1])
    assert measured(seconds).cases[0].latency_s.median.half_width < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("words", ["run M --max-time 0.001", "profile M --runs 30"])
def test_a_busy_machine_is_reported_in_a_lone_round_and_in_a_profile(tmp_path, words):
    model = zoo.save(zoo.loop(30_000 if "run " in words else 300), tmp_path / "m.onnx")
    neighbours = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    try:
        ortperf(*(model if word == "M" else word for word in words.split()), "--threads", 1, "--json", tmp_path / "r")
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()
    assert "noisy-machine" in codes(library.Result.load(tmp_path / "r").summary)
