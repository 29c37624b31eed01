"""What the Summary says of a study as a whole, and that the reports only repeat it."""

import json
from pathlib import Path

import pytest
from fakes import MS, World

from ortperf import Result
from ortperf.schema.budgets import read_objective
from ortperf.schema.plan import Study

FIXTURES = Path(__file__).parents[1] / "fixtures"


def world(**milliseconds):
    """Each keyword is a label, with the time of its runs. None makes it fail."""
    return World(lambda worker: milliseconds[worker.label] and milliseconds[worker.label] * MS)


def change_outputs(result, case):
    for replicate in result.by_case()[case]:
        for check in replicate.outputs:
            check.from_base.differing = 1


@pytest.mark.parametrize(
    ("milliseconds", "outcome", "cause", "reason", "sentence", "exit_code"),
    [
        (1, "pass", "ratio", "shown to be within the limit of +10%", "Passed: both limits are met.", 0),
        (2, "fail", "ratio", "shown to be beyond the limit of +10%", "Failed: c misses the limit of +10% against a", 3),
        (None, "fail", "failed-case", "a case did not run", "Error: c failed: it broke", 1),
    ],
)
def test_the_worst_comparison_decides_the_gate(milliseconds, outcome, cause, reason, sentence, exit_code):
    result = world(a=1, b=1, c=milliseconds).compare("abc", limit=0.1, runs=200)
    gate = json.loads(result.to_json())["summary"]["gate"]
    assert (gate["outcome"], gate["cause"], result.exit_code) == (outcome, cause, exit_code)
    assert gate["reason"] == reason
    assert sentence in result.to_markdown()


def test_one_run_leaves_the_gate_undecided():
    gate = world(a=1, b=1).compare(limit=0.1, runs=1).summary.gate
    assert (gate.outcome, gate.cause) == ("undecided", "ratio")


def test_differing_outputs_fail_a_gate_that_the_ratio_passes():
    study = Study(kind="compare", pairs=[(0, 1)], fail_above=0.1, check_outputs=True)
    result = world(a=1, b=1).measure("ab", study=study, runs=200)
    change_outputs(result, 1)
    assert result.summary.comparisons[0].gate == "pass"
    assert (result.summary.gate.outcome, result.summary.gate.cause) == ("fail", "outputs-differ")


def test_the_gate_gives_the_reason_of_its_comparison():
    result = world(a=1, b=1).compare(limit=0.1, runs=200)
    result.plan.cases[1].workload.data_id = "other"
    assert (result.summary.gate.outcome, result.summary.gate.cause) == ("undecided", "other-evidence")
    assert "but the two sides did different work. Give both the same inputs" in result.to_markdown()


def test_without_a_limit_there_is_no_gate():
    assert world(a=1, b=2).compare(runs=10).summary.gate is None


def test_a_sweep_names_its_fastest_and_slowest_case():
    result = world(a=2, b=None, c=3, d=1).measure("abcd", [[0], [1], [2], [3]], Study(kind="sweep"), runs=20)
    assert (result.summary.fastest, result.summary.slowest, result.summary.best) == (3, 2, None)
    assert "d has the lowest median, 1.00 ms." in result.to_markdown()
    assert "1 case gave no result" in result.to_markdown()
    assert world(a=1).measure(runs=5).summary.fastest is None


def tuning(default_ms, challenger_ms, slo=None):
    """The default is the second Case, so only the roles can tell the two apart."""
    study = Study(kind="tune", pairs=[(1, 0)], objective=slo and read_objective(slo))
    result = world(d=default_ms, c=challenger_ms).measure("cd", study=study, runs=200)
    challenger, default = result.plan.cases
    challenger.role, default.role = "challenger", "default"
    challenger.settings = {"threads": 1}
    return result


@pytest.mark.parametrize(
    ("arguments", "best", "reason", "words"),
    [
        ((2, 1), 0, "challenger-faster", "Use c: it is 2.00x faster"),
        ((1, 1), 1, "challenger-not-better", "The default is fine"),
        ((None, 1), 0, "default-unusable", "Use c: the default failed."),
        ((3, 2, "p90<1ms"), None, None, "Failed: nothing that was tried meets"),
    ],
)
def test_a_tuning_says_why_it_chose(arguments, best, reason, words):
    result = tuning(*arguments)
    assert (result.summary.best, result.summary.best_reason) == (best, reason)
    assert words in result.to_markdown()


def test_a_faster_challenger_that_changes_the_outputs_loses():
    result = tuning(2, 1)
    result.plan.study.check_outputs = True
    change_outputs(result, 0)
    assert (result.summary.best, result.summary.best_reason) == (1, "challenger-differs")


def test_a_load_test_has_the_worst_lateness_of_its_rates():
    summary = Result.load(FIXTURES / "format-1-search.json").summary
    assert summary.lateness_p99_s == max(case.queueing.lateness_p99_s or 0 for case in summary.cases if case.queueing)
