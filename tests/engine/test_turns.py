"""How Cases take turns: which runs are thrown away, how long a round is, and which rounds are forks."""

import math
import os
import signal
import sys

import numpy as np
import psutil
import pytest
from driving import finish, gone, start, wait_for
from fakes import MS, World

import ortperf
from ortperf.engine.runners.driver import Driver
from ortperf.engine.runners.forks import Forker
from ortperf.engine.runners.interface import WorkerLost
from ortperf.schema.plan import Case, ModelFile, Workload
from ortperf.stats.intervals import weighted_paired_ratio

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="workers are only forked on Linux")


def samples(rounds):
    return np.array([sample for one in rounds for block in one.blocks for sample in block.samples_ns])


def timed_share(world, result):
    return sum(one.count for rounds in result.replicates for one in rounds.blocks) / sum(w.runs for w in world.workers)


def test_runs_that_a_switch_does_not_slow_are_kept():
    world = World(lambda worker: 2 * MS, process_spread=0.01)
    assert timed_share(world, world.compare(max_time=10, precision=1e-6)) > 0.5  # Five runs a switch would leave 0.3.


@pytest.mark.parametrize("cold_runs", [1, 3])
def test_a_model_that_loses_its_cache_is_timed_as_it_is_alone(cold_runs):
    def latency(worker):
        return 3 * MS // 2 if worker.label == "a" and worker.runs_since_switch < cold_runs else MS

    result = World(latency, process_spread=0.002).compare(max_time=10, precision=1e-6)
    assert samples(result.by_case()[0]).max() < 1.02 * MS
    assert result.summary.comparisons[0].verdict == "same"


@pytest.mark.parametrize("period", range(3, 13))
@pytest.mark.parametrize("other_ns", [MS, 3 * MS])
def test_stalls_are_timed_as_often_as_they_happen(period, other_ns):
    def latency(worker):
        return other_ns if worker.label == "a" else 40 * MS if worker.runs % period == 0 else MS

    stalled = samples(World(latency).compare(runs=600, rounds=3).by_case()[1]) > 9 * MS
    assert stalled.mean() == pytest.approx(1 / period, rel=0.35)


def test_rounds_are_shorter_where_processes_differ_than_where_runs_do():
    def rounds(process_spread, run_spread):
        rng = np.random.default_rng(0)
        world = World(lambda worker: MS * rng.lognormal(0, run_spread), process_spread=process_spread)
        return len(world.compare(max_time=10, precision=1e-6).by_case()[0])

    assert rounds(0.05, 0.005) > 1.5 * rounds(0.0005, 0.1)


@pytest.mark.parametrize("rounds", [8, 15, 40])
@pytest.mark.parametrize(("between", "unevenness"), [(0.0, 0.0), (0.0, 1.0), (0.02, 1.0)])
def test_weighted_rounds_cover_the_truth(rounds, between, unevenness):
    rng = np.random.default_rng(rounds)
    covered = 0
    for _ in range(600):
        deviations = 0.01 * rng.lognormal(0, unevenness, rounds)
        guessed_variances = deviations**2 * rng.lognormal(0, 0.5, rounds)
        found = weighted_paired_ratio(rng.normal(0.1, np.hypot(deviations, between)), guessed_variances)
        covered += found.low <= math.exp(0.1) <= found.high
    assert covered / 600 >= 0.93


@on_linux
def test_load_time_and_memory_come_from_fresh_processes_only(chain):
    result = ortperf.compare(chain, chain, threads=1, max_time=3, precision="0.001%")
    forks = [one for one in result.replicates if one.is_forked]
    assert forks and all(one.blocks and not (one.load_ns or one.first_run_ns or one.peak_rss_bytes) for one in forks)
    fresh = [one.peak_rss_bytes for one in result.by_case()[0] if not one.is_forked]
    assert len(fresh) >= 3
    assert min(fresh) <= result.summary.cases[0].peak_rss_bytes.value * 1.001
    assert not [child for child in psutil.Process().children() if "ortperf.worker" in " ".join(child.cmdline())]


@on_linux
def test_a_fork_that_is_killed_says_how_it_ended(add):
    model = ModelFile(source="m", path=str(add), sha256="0", size_bytes=1)
    case = Case(label="a", model=model, workload=Workload())
    forker = Forker()
    runner = forker.start(case)
    driver = Driver(runner, case.session, 30)
    driver.wait_until_started()
    driver.begin_load([str(add)], case.session)()
    (parent,) = [child for child in psutil.Process().children() if "worker.forks" in " ".join(child.cmdline())]
    os.kill(parent.children()[0].pid, signal.SIGSEGV)
    with pytest.raises(WorkerLost, match="SIGSEGV"):
        driver.begin_load([str(add)], case.session)()
    runner.close()
    forker.close()


@on_linux
def test_forks_die_with_the_command(chain):
    process = start("compare", chain, chain, "--threads", 1, "--precision", "0.001%", "--max-time", 30)

    def forks():
        try:
            return [fork for child in psutil.Process(process.pid).children() for fork in (*child.children(),)]
        except psutil.NoSuchProcess:
            return []

    seen = wait_for(forks) + psutil.Process(process.pid).children(recursive=True)
    process.kill()
    finish(process, code=None)
    assert wait_for(lambda: all(map(gone, seen)), seconds=10)
