"""Outputs are checked on every data set, whatever the clock says. What cannot be checked does not pass."""

import tracemalloc

import numpy as np
import pytest
import zoo
from fakes import MS, World

import ortperf
from ortperf.engine import output_check
from ortperf.schema import limits
from ortperf.schema.plan import Study

QUICK = {"runs": 2, "threads": 1}


@pytest.fixture
def compare(tmp_path):
    def run(base, case, **options):
        paths = zoo.save(base, tmp_path / "a.onnx"), zoo.save(case, tmp_path / "b.onnx")
        return ortperf.compare(*paths, **QUICK | options)

    return run


def opening(result):
    return result.summary.checks[0].message


def test_one_wrong_data_set_of_400_is_found_however_short_the_time(compare, tmp_path):
    rows = zoo.save_rows(tmp_path / "d.csv", 400, high_row=388)
    result = compare(zoo.scaled(1), zoo.wrong_above(5, 0), inputs=rows, atol=0.01, runs=None, max_time=0.01)
    assert (result.exit_code, result.summary.comparisons[0].sets_checked) == (4, 400)
    assert "1 of 400 data sets, such as 'y' of d.csv:389" in opening(result)


@pytest.mark.parametrize("limit", [True, False])
def test_a_busy_machine_checks_the_same_data_sets(limit):
    def checked(latency_ns):
        world = World(lambda worker: latency_ns, sizes=[1] * 700)
        world.output = lambda worker, data_set: np.float32([1 + (worker.label == "b") * data_set])
        study = Study(kind="compare", pairs=[(0, 1)], check_outputs=limit)
        found = world.measure("ab", study=study, max_time=1).summary.comparisons[0]
        return found.sets_checked, found.max_abs_error

    assert checked(MS) == checked(300 * MS)
    assert checked(MS)[0] == (700 if limit else 500)


@pytest.mark.parametrize("other_input", ["x", "renamed"])
@pytest.mark.parametrize("high_row", [0, 249])
def test_a_table_is_checked_beyond_the_sample_that_is_timed(compare, tmp_path, monkeypatch, high_row, other_input):
    monkeypatch.setattr(limits, "ITEMS", 100)
    rows = zoo.save_rows(tmp_path / "d.csv", 250, high_row)
    other = zoo.wrong_above(5, 0)
    other.graph.input[0].name = other.graph.node[0].input[0] = other.graph.node[1].input[2] = other_input
    result = compare(zoo.scaled(1), other, inputs=rows, atol=0.01)
    assert (result.exit_code, result.summary.comparisons[0].sets_checked) == (4, 250)
    assert f"d.csv:{high_row + 1}." in opening(result)


def test_a_sample_says_what_it_is_a_sample_of(compare, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", 100)
    rows = zoo.save_rows(tmp_path / "d.csv", 250)
    assert "checked on 100 of 250 data sets" in compare(zoo.scaled(1), zoo.scaled(2), inputs=rows).to_markdown()
    assert "all 250 data sets checked" in opening(compare(zoo.scaled(1), zoo.scaled(1), inputs=rows, atol=0))


def test_files_of_arrays_are_lent_page_by_page(compare, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", 10)
    sets = zoo.save_npz_sets(tmp_path / "sets", [{"x": np.full((1, 4), at, np.float32)} for at in range(25)])
    text = "(double[1, 4] x) => (float[1, 4] y) { f = Cast<to=1>(x) y = Min(f, most) }"
    result = compare(zoo.scaled(1), zoo.parse(text, most=np.float32(23)), inputs=sets, atol=0.01)
    assert "1 of 25 data sets, such as 'y' of 0024.npz" in opening(result)


def test_models_that_do_not_fit_together_are_checked_one_by_one(compare, tmp_path, monkeypatch):
    monkeypatch.setattr("ortperf.system.available_memory_bytes", lambda: 1)
    monkeypatch.setattr(output_check, "_MOST_KEPT_SETS", 16)
    rows = zoo.save_rows(tmp_path / "d.csv", 40, high_row=35)
    result = compare(zoo.scaled(1), zoo.wrong_above(5, 0), inputs=rows, atol=0.01)
    assert result.replicates[0].alone
    assert "1 of 40 data sets, such as 'y' of d.csv:36" in opening(result)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_outputs_of_more_sets(compare, tmp_path):
    large = zoo.parse("(float[1, 4] x) => (float[50000, 4] y) { y = Expand(x, size) }", size=np.array([50_000, 4]))

    def peak_bytes(count):
        rows = zoo.save_rows(tmp_path / "d.csv", count)
        tracemalloc.start()
        assert compare(large, large, inputs=rows, atol=0).exit_code == 0
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(100) < peak_bytes(10) + 2_000_000  # Their outputs are 144 MB more.


NO_EVIDENCE = {
    "only NaN": "(float[4] x) => (float[4] y) { z = Sub(x, x) y = Div(z, z) }",
    "empty": "(float[4] x) => (int64[1, n] y) { z = Sub(x, x) y = NonZero(z) }",
    "random": "(float[4] x) => (float[4] y) { y = RandomNormalLike(x) }",
    "partly random": "(float[4] x) => (float[4] y, float[4] z) { y = RandomNormalLike(x) z = Neg(x) }",
}


@pytest.mark.parametrize("limit", [{"atol": 0.01}, {"min_cosine": 0.9}], ids=str)
@pytest.mark.parametrize("kind", NO_EVIDENCE)
def test_outputs_that_show_nothing_do_not_pass(compare, kind, limit):
    result = compare(zoo.parse(NO_EVIDENCE[kind]), zoo.parse(NO_EVIDENCE[kind]), **limit)
    assert (result.exit_code, result.summary.cases[1].outputs) == (5, "unchecked")
    assert "'y'" in opening(result)


def test_a_changed_input_shape_is_undecided(compare):
    result = compare(zoo.scaled(1), zoo.scaled(1, width=5), atol=0.01)
    assert result.exit_code == 5
    assert "Give both the same data" in opening(result)


def test_a_limit_on_speed_fails_a_model_that_gives_nan(compare, tmp_path):
    rows = zoo.save_rows(tmp_path / "d.csv", 30, high_row=7)
    result = compare(zoo.scaled(1), zoo.wrong_above(5, np.nan), inputs=rows, fail_above="900%")
    text = result.to_markdown()
    assert result.exit_code == 4
    assert "NaN or infinity in 'y' of d.csv:8" in opening(result)
    assert "inputs may not be valid" not in text
    assert "| max abs error |  | infinite |" in text and "| cosine |" in text


@pytest.mark.parametrize(("factor", "code"), [(1.05, 0), (6.8, 4), (0, 4), (-1, 4)])
def test_a_cosine_needs_the_scale_to_hold_too(compare, factor, code):
    assert compare(zoo.scaled(1), zoo.scaled(factor), min_cosine=0.99).exit_code == code


def test_a_mask_of_infinities_does_not_hide_the_other_elements(compare):
    def masked(factors):
        text = "(float[4] x) => (float[4] y) { m = Mul(x, factors) y = Add(m, mask) }"
        return zoo.parse(text, factors=np.float32(factors), mask=np.float32([0, 0, 0, -np.inf]))

    assert compare(masked([1, 1, 1, 1]), masked([-1, -1, -1, 1]), min_cosine=0.9).exit_code == 4


def test_each_figure_stands_with_its_own_count(compare, tmp_path):
    def classifier(bias):
        text = "(float[1, 4] x) => (float[1, 4] logits) { logits = Add(x, bias) }"
        return zoo.parse(text, bias=np.float32([bias, 0, 0, 0]))

    rows = zoo.save_rows(tmp_path / "d.csv", 284)
    changed = int((np.loadtxt(rows, delimiter=",").argmax(axis=1) != 0).sum())
    text = compare(classifier(0), classifier(5), inputs=rows, runs=10).to_markdown()
    assert "timed on 10 of 284 data sets" in text
    assert f"| {284 - changed} of 284 |" in text


def test_the_pass_reports_its_progress_and_keeps_its_work_after_ctrl_c(compare, tmp_path):
    class Impatient(ortperf.Watcher):
        def checking_outputs(self, checked, wanted):
            if (checked, wanted) == (20, 50):
                raise KeyboardInterrupt

    rows = zoo.save_rows(tmp_path / "d.csv", 50)
    with pytest.raises(ortperf.Interrupted) as stop:
        compare(zoo.scaled(1), zoo.scaled(1), inputs=rows, atol=0, watcher=Impatient())
    summary = stop.value.result.summary
    assert (summary.outcome, summary.cases[1].runs, summary.cases[1].outputs) == ("incomplete", 2, "unchecked")
    assert summary.comparisons[0].sets_checked == 20
