"""What an optimisation or a tuning concludes when its evidence is poor, or its work is cut short."""

import errno
import itertools
import os

import numpy as np
import pytest
import zoo
from fakes import MS, World

import ortperf
from ortperf.errors import ResultFileError
from ortperf.remedies.context import RemedyContext
from ortperf.report.front import Front
from ortperf.schema.optimisation import Recipe
from ortperf.schema.plan import Study
from ortperf.studies.result import Result

ROLES = {"original": "measured", "copy": "measured", "unchanged": "unchanged", "again": "confirming"}


def optimisation(latency, spread=0.0, output=None, lossy=False, runs=30, **study):
    """The original and one candidate, and then the two again."""

    def adapt(case):
        case.role = ROLES[case.label]
        case.helps = {"unchanged": 0, "again": 1}.get(case.label)
        if case.label in ("copy", "again"):
            case.recipe = Recipe(remedies=["simplify"], lossy=lossy)

    world = World(latency, process_spread=spread)
    world.output = output or world.output
    request = Study(kind="optimize", pairs=[(0, 1), (2, 3)], **study)
    return world.measure(list(ROLES), [[0, 1], [2, 3]], request, adapt=adapt, runs=runs, rounds=3)


def faster(worker):
    return MS if worker.label in ("copy", "again") else 3 * MS


def test_a_likely_winner_on_a_busy_machine_is_undecided():
    result = optimisation(faster, spread=0.6)
    assert (result.summary.best, result.exit_code) == (0, 5)
    assert "copy is the likely winner" in result.summary.checks[0].message
    assert "--max-time" in result.summary.checks[0].message
    assert "Keep the original" not in result.to_markdown()


def test_a_candidate_that_is_no_faster_is_an_answer():
    result = optimisation(lambda worker: MS, spread=0.002)
    assert (result.summary.best, result.summary.outcome) == (0, "pass")
    assert "Keep the original" in result.to_markdown()


def test_candidates_that_were_never_tried_leave_it_open():
    assert optimisation(lambda worker: MS, spread=0.002, untried=["int4"]).exit_code == 5


def test_a_winner_that_gives_nan_when_it_is_confirmed_is_ruled_out():
    result = optimisation(faster, output=lambda worker, _: np.float32([np.nan if worker.label == "again" else 1]))
    assert (result.summary.best, result.exit_code) == (0, 0)
    assert "NaN" in result.summary.cases[1].obstacle
    assert "--max-time" not in " ".join(line for line in result.to_markdown().splitlines() if line.startswith("**"))


def test_a_finding_of_the_confirmation_belongs_to_its_candidate():
    def latency(worker):
        return 40 * MS if worker.label == "again" and worker.runs % 7 == 0 else faster(worker)

    result = optimisation(latency, runs=600)
    assert 1 in [finding.case for finding in result.summary.findings if finding.code == "tail-differs"]
    assert "tail-differs" in result.to_markdown()


def test_no_lossy_remedy_wins_while_an_output_is_unchecked():
    draws = itertools.count(1)
    result = optimisation(faster, output=lambda worker, _: np.float32([next(draws)]), lossy=True, min_cosine=0.9)
    assert (result.summary.best, result.exit_code) == (0, 5)
    assert "random inside" in result.summary.checks[0].message


@pytest.mark.parametrize(
    ("limit", "best", "code"), [({}, 1, 0), ({"min_cosine": 0.9}, 0, 5), ({"check_outputs": True}, 0, 5)]
)
def test_an_exact_remedy_wins_on_a_random_output_only_without_a_limit(limit, best, code):
    draws = itertools.count(1)
    result = optimisation(faster, output=lambda worker, _: np.float32([next(draws)]), **limit)
    assert (result.summary.best, result.exit_code) == (best, code)
    assert ("remove the limit" in result.summary.checks[0].message) == bool(limit)


@pytest.mark.parametrize(("min_cosine", "best"), [(0.99, 1), (0.999999, 0)])
def test_an_exact_remedy_is_held_to_the_cosine_too(min_cosine, best):
    def output(worker, _):
        return np.float32([1, 0.003 if worker.label in ("copy", "again") else 0])

    summary = optimisation(faster, output=output, min_cosine=min_cosine).summary
    assert (summary.cases[1].lossy, summary.best) == (False, best)


@pytest.mark.parametrize(("other", "is_broken"), [(0.3, False), (1.2, True)])
def test_a_looser_limit_is_suggested_unless_the_copy_is_broken(other, is_broken):
    def output(worker, _):
        return np.float32([1, other if worker.label in ("copy", "again") else 0])

    text = optimisation(faster, output=output, lossy=True, min_cosine=0.99).to_markdown()
    assert ("the copy is broken" in text, "What a looser limit may buy" in text) == (is_broken, not is_broken)


def test_an_interrupted_optimisation_is_not_confirmed():
    result = optimisation(faster)
    result.plan.study.interrupted = True
    cut_short = Result(plan=result.plan, replicates=[one for one in result.replicates if one.case < 2])
    text = cut_short.to_markdown()
    assert "Not confirmed: copy is the likely winner, at 3.00x" in text
    assert "Keep the original" not in text and "| copy |" in text


def test_a_tuning_on_a_busy_machine_is_undecided():
    def adapt(case):
        case.role = case.label
        case.settings = {"side": case.label}

    world = World(lambda worker: MS if worker.label == "challenger" else 3 * MS, process_spread=1.2)
    study = Study(kind="tune", pairs=[(0, 1)])
    result = world.measure(["default", "challenger"], study=study, adapt=adapt, runs=30, rounds=3)
    assert result.exit_code == 5
    assert "The default is fine" not in result.to_markdown()


def slow_model(folder):
    """Its weights are listed as inputs, so their folding is repeated in every run."""
    body = " ".join(f"w{n + 1} = Tanh(w{n})" for n in range(20)) + " y = MatMul(x, w20)"
    text = f"(float[1, 256] x, float[256, 256] w0) => (float[1, 256] y) {{ {body} }}"
    return zoo.save(zoo.parse(text, w0=zoo.floats(256, 256)), folder / "m.onnx")


@pytest.mark.parametrize("stop", [KeyboardInterrupt, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))])
def test_the_diagnosis_outlives_a_stop_while_a_remedy_is_applied(tmp_path, monkeypatch, stop):
    def apply(*_):
        raise stop

    monkeypatch.setattr(RemedyContext, "make", apply)
    with pytest.raises((ortperf.Interrupted, ortperf.MeasurementError)) as raised:
        ortperf.optimize(slow_model(tmp_path), threads=1)
    result = raised.value.result
    assert result.exit_code == (130 if stop is KeyboardInterrupt else 1)
    assert result.summary.cases[0].operators and "original" in result.to_markdown()


@pytest.mark.slow
def test_a_full_disk_at_the_output_keeps_the_study(tmp_path, monkeypatch):
    def no_space(source, path):
        raise ResultFileError(f"{path} cannot be written: No space left on device.")

    monkeypatch.setattr("ortperf.model.save.copy_atomically", no_space)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ortperf.MeasurementError, match="No space left") as failure:
        ortperf.optimize(slow_model(tmp_path), output="best.onnx", threads=1, runs=40, remedies="unlist-weights")
    result = failure.value.result
    assert (result.summary.best, result.exit_code, os.listdir(tmp_path)) == (1, 1, ["m.onnx"])
    assert "It is not saved" in result.to_markdown()
    assert str(tmp_path) not in result.plan.cases[1].recipe.program
    assert result.summary.cases[1].key == "m.onnx remedy=unlist-weights threads=1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "max_loss", "obstacle"), [("classes", "1%", "it loses over 1%"), ("values", "0%", None)]
)
def test_an_exact_remedy_is_held_to_the_loss_but_for_float_noise(task, max_loss, obstacle):
    """The two scores tie but for rounding, which folding the Mul changes."""
    text = """(float[1, 64, 1, 1] x) => (float[1, 2] y) {
        plain = Conv(x, w) first = Mul(plain, factor) second = Conv(x, scaled)
        both = Concat<axis=1>(first, second) y = Flatten(both)
    }"""
    weights = zoo.floats(1, 64, 1, 1)
    model = zoo.parse(text, w=weights, factor=np.float32(1.7), scaled=weights * np.float32(1.7))
    inputs = [{"x": row} for row in zoo.floats(100, 1, 64, 1, 1, seed=1)]
    options = {"remedies": "fold-arithmetic", "opt_level": "none", "threads": 1, "runs": 20}
    result = ortperf.optimize(model, inputs=inputs, task=task, max_loss=max_loss, **options)
    candidate = result.summary.cases[1]
    assert (candidate.lossy, candidate.quality.loss.value > 0, candidate.obstacle) == (False, True, obstacle)
    assert (Front(result.plan, result.summary).points[1].loss > 0) == bool(obstacle)


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "outcomes"), [("accuracy>90%", ["undecided"]), ("agreement>90%", [])])
def test_a_kept_original_is_spared_only_the_budgets_that_compare_with_it(budget, outcomes):
    """There are no labels, and on generated inputs no quantised copy may win."""
    options = {"remedies": "int8-dynamic", "task": "classes", "threads": 1, "runs": 10}
    summary = ortperf.optimize(zoo.chain(1), budgets=[budget], **options).summary
    assert (summary.best, [one.outcome for one in summary.budgets]) == (0, outcomes)
