"""Budgets, exports, and what makes ortperf usable from a test."""

import csv
import io
import json
import threading
import time

import jsonschema
import pytest
from driving import ortperf
from fakes import MS, World
from hypothesis import given
from hypothesis import strategies as st

import ortperf as library
from ortperf.planning.exclusive import machine_to_ourselves
from ortperf.schema.budgets import read_budget
from ortperf.schema.metrics import BUDGET_METRICS

UNITS = {
    "share": {"%": 0.01},
    "seconds": {"ms": 1e-3, "s": 1, "us": 1e-6, "µs": 1e-6, "μs": 1e-6},
    "bytes": {"MB": 1e6, "GB": 1e9, "MiB": 2**20, "kB": 1e3},
    "per-second": {"": 1, "/s": 1},
    "factor": {"": 1},
}


@given(st.data(), st.sampled_from(list(BUDGET_METRICS)), st.sampled_from(["<", ">", "<=", ">="]), st.integers(1, 99999))
def test_a_budget_reads_the_same_however_it_is_typed(data, name, operator, tenths):
    unit, scale = data.draw(st.sampled_from(list(UNITS[BUDGET_METRICS[name].unit].items())))
    space = data.draw(st.sampled_from(["", " "]))
    text = space.join([data.draw(st.sampled_from([name, name.upper()])), operator, f"{tenths / 10:g}", unit])
    budget = read_budget(text)
    assert (budget.text, budget.name, budget.is_upper_limit) == (text, name, "<" in operator)
    assert budget.limit == pytest.approx(tenths / 10 * scale)


@given(st.text("p9<>=.e-, 0125msMBGi/", max_size=12))
def test_any_text_is_a_budget_or_is_refused(text):
    try:
        budget = read_budget(text)
    except ValueError:
        return
    assert 0 < budget.limit < float("inf")


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ("p99<20", "with a unit"),
        ("p99<20MB", "such as 20ms"),
        ("peak_memory<1,5GB", "such as 300MB"),
        ("peek_memory<1GB", "Did you mean 'peak_memory'"),
        ("first_token<1s", "needs 'ortperf generate'"),
        ("device_memory<1GB", "needs a --provider"),
    ],
)
def test_a_wrong_budget_is_refused_before_measuring(add, budget, message):
    with pytest.raises(library.UsageError, match=message):
        library.run(add, budgets=[budget])


def measured(*texts, latency_ms=1, spread=0.001, **stopping):
    def adapt(case):
        case.budgets = list(map(read_budget, texts))

    return World(lambda worker: latency_ms * MS, process_spread=spread).measure(adapt=adapt, **stopping)


@pytest.mark.parametrize(
    ("texts", "outcomes", "code"),
    [
        (["median<1.1ms", "throughput>900/s", "file_size<2B"], ["pass"] * 3, 0),
        (["mean<0.9ms", "median<1ms"], ["fail", "undecided"], 3),
        (["median<1ms", "load<1s"], ["undecided", "pass"], 5),
    ],
)
def test_budgets_are_judged_on_intervals(texts, outcomes, code):
    result = measured(*texts, spread=0.02)
    assert ([budget.outcome for budget in result.summary.budgets], result.exit_code) == (outcomes, code)


def test_measuring_goes_on_until_a_percentile_has_its_samples():
    assert measured(latency_ms=4).summary.cases[0].latency_s.p99 is None
    assert measured("p99<5ms", latency_ms=4).exit_code == 0


def test_a_percentile_with_too_few_samples_can_still_be_missed():
    assert [budget.outcome for budget in measured("p99<0.5ms", "p99<5ms", runs=20).summary.budgets] == [
        "fail",
        "undecided",
    ]


@pytest.mark.parametrize(("rate", "outcome"), [(30, "pass"), (90, "undecided"), (110, "undecided")])
def test_a_queue_that_has_not_settled_meets_no_limit_on_latency(rate, outcome):
    def adapt(case):
        case.traffic.rate = rate
        case.budgets = [read_budget("median<60s"), read_budget("load<1s")]

    summary = World(lambda worker: 10 * MS).measure(adapt=adapt).summary
    assert [budget.outcome for budget in summary.budgets] == [outcome, "pass"]


def test_check_raises_what_reads_well():
    assert measured("median<2ms").check() is None
    with pytest.raises(AssertionError, match=r"^Failed: a misses median<0.5ms, with [\d.]+ .s \("):
        measured("median<0.5ms").check()


# As bencher.dev documents its format: a value, and optional bounds, for each measure of each benchmark.
NUMBERS = {key: {"type": "number"} for key in ("value", "lower_value", "upper_value")}
MEASURE = {"type": "object", "properties": NUMBERS, "required": ["value"], "additionalProperties": False}
BENCHER = {"type": "object", "additionalProperties": {"type": "object", "additionalProperties": MEASURE}}


def test_a_missed_budget_exits_3_and_everything_is_saved(add, tmp_path):
    exports = "--export", "bencher=b.json", "--export", "github=g.json"
    ortperf(
        "run", add, "--runs", 50, "--budget", "peak_memory < 1 MiB", "--json", "r.json", *exports, code=3, cwd=tmp_path
    )
    summary = json.loads((tmp_path / "r.json").read_text())["summary"]
    (case,) = summary["cases"]
    assert summary["budgets"][0].items() >= {"case": 0, "budget": "peak_memory < 1 MiB", "outcome": "fail"}.items()
    median_s = case["latency_s"]["median"]["value"]

    bencher = json.loads((tmp_path / "b.json").read_text())
    jsonschema.validate(bencher, BENCHER)
    assert bencher[case["key"]]["latency"]["value"] == pytest.approx(median_s * 1e9)

    github = json.loads(ortperf("show", tmp_path / "r.json", "--export", "github=-").stdout)
    assert github == json.loads((tmp_path / "g.json").read_text())
    assert (github[0]["unit"], github[0]["value"]) == ("ms", pytest.approx(median_s * 1e3))
    assert not any("throughput" in entry["name"] for entry in github)

    (row,) = csv.DictReader(io.StringIO(ortperf("show", tmp_path / "r.json", "--csv", "-").stdout))
    assert (row["key"], row["date"], row["commit"]) == (case["key"], summary["date"], "")
    assert "Did you mean 'bencher'" in ortperf("run", add, "--export", "benchr=x", code=2).stderr


def test_an_exclusive_command_waits_for_another(add):
    finished = threading.Event()
    thread = threading.Thread(target=lambda: (library.run(add, runs=1, exclusive=True), finished.set()))
    with machine_to_ourselves():
        thread.start()
        library.run(add, runs=1)
        time.sleep(0.5)
        assert not finished.is_set()
    thread.join()
    assert finished.is_set()


@pytest.mark.parametrize(
    ("budget", "outcome"), [("p99<1us", "fail"), ("median<1us", "fail"), ("p99<0.9ms", "undecided")]
)
def test_one_round_decides_only_a_budget_that_is_far_below_its_fastest_run(budget, outcome):
    result = World(lambda worker: MS).measure(runs=3, rounds=1)
    result.plan.cases[0].budgets = [read_budget(budget)]
    assert result.summary.outcome == outcome
