"""A limit on quality passes only what was judged, whatever the outputs, the metric and the command."""

import json
import sys

import numpy as np
import pytest
import zoo

import ortperf

ROWS = 40
WEIGHTS = zoo.floats(4, 3, seed=1)
FEATURES = zoo.floats(ROWS, 4, seed=5)
LABELS = (FEATURES @ WEIGHTS).argmax(1).tolist()
DATA = {"inputs": {"x": FEATURES}, "labels": LABELS}
QUICK = {"runs": 2, "threads": 1}
LOGITS = "float[n, 3] logits"
LABEL = "int64[n] label"
SCORES = "float[n, 3] probabilities"
TOP = "label = ArgMax<axis = 1, keepdims = 0>(z)"


def model(outputs=LOGITS, body="logits = Identity(z)", weights=WEIGHTS, **constants):
    """`z` has the score of each class."""
    return zoo.parse(f"(float[n, 4] x) => ({outputs}) {{ z = MatMul(x, w) {body} }}", w=weights, **constants)


def labelling(factor=1.0, outputs=f"{LABEL}, {SCORES}", top=TOP, weights=WEIGHTS):
    body = f"{top} scaled = Mul(z, factor) probabilities = Softmax(scaled)"
    return model(outputs, body, weights, factor=np.float32(factor))


def partly_nan():
    return model(
        body="root = Sqrt(x) one = Gather<axis = 1>(root, at) zero = Sub(one, one) logits = Add(z, zero)", at=[0]
    )


def accuracy_of(outputs, reference, label):
    return np.mean(outputs["logits"].argmax(1) == label)


@pytest.mark.parametrize(
    ("other", "code"),
    [(labelling(2), 0), (labelling(np.nan), 4), (labelling(-1), 4), (model(LABEL, TOP), 5)],
    ids=["sharper", "NaN", "inverted", "missing"],
)
def test_the_scores_beside_a_label_are_judged_too(other, code):
    assert ortperf.accuracy(labelling(), other, max_loss="1%", **DATA).exit_code == code


def test_a_label_beside_the_scores_is_judged_too():
    outputs = f"{SCORES}, {LABEL}"
    wrong = labelling(outputs=outputs, top=TOP.replace("ArgMax", "ArgMin"))
    assert ortperf.accuracy(labelling(outputs=outputs), wrong, max_loss="1%", **DATA).exit_code == 4


def test_a_label_and_its_scores_that_change_together_are_one_answer():
    worse = labelling(weights=WEIGHTS + zoo.floats(4, 3, seed=2))
    quality = ortperf.accuracy(worse, labelling(), max_loss="1%", **DATA).summary.cases[1].quality
    assert quality.metrics["agreement"].value < 0.9
    assert (quality.loss_metric, quality.loss.value < 0) == ("accuracy", True)


def test_each_model_names_its_own_classes(tmp_path):
    def saved(folder, order, names):
        path = zoo.save(model(weights=WEIGHTS[:, order].copy()), tmp_path / folder / "m.onnx")
        path.with_name("config.json").write_text(json.dumps({"id2label": dict(enumerate(names))}))
        return path

    paths = saved("first", [0, 1, 2], "abc"), saved("moved", [1, 2, 0], "bca"), saved("misnamed", [0, 1, 2], "bca")
    cases = ortperf.accuracy(*paths, **DATA).summary.cases
    assert [case.quality.metrics["accuracy"].value for case in cases] == [1, 1, 0]


def test_a_metric_weighs_a_short_batch_by_its_rows():
    labels = LABELS[:-4] + [(label + 1) % 3 for label in LABELS[-4:]]
    result = ortperf.accuracy(model(), inputs={"x": FEATURES}, labels=labels, dims={"n": 32}, metric=accuracy_of)
    quality = result.summary.cases[0].quality
    assert (quality.examples, quality.metrics["own_metric"].value) == (ROWS, pytest.approx(0.9))


def test_a_metric_does_not_let_rows_without_an_answer_flatter_accuracy():
    assert ortperf.accuracy(partly_nan(), metric=accuracy_of, budgets="accuracy>90%", **DATA).exit_code == 5


def test_a_model_with_nan_loses_nothing_against_itself_by_a_metric():
    result = ortperf.accuracy(partly_nan(), partly_nan(), metric=accuracy_of, **DATA)
    assert result.summary.cases[1].quality.loss.value == 0


def test_a_metric_that_exits_is_an_error(tmp_path):
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    with pytest.raises(ortperf.InputError, match="SystemExit"):
        ortperf.accuracy(model(), metric=f"{tmp_path / 'script.py'}:score", **DATA)
    with pytest.raises(ortperf.MeasurementError, match="SystemExit"):
        ortperf.accuracy(model(), metric=lambda *_: sys.exit(0), **DATA)


def test_cases_on_varied_inputs_are_each_held_to_the_labels():
    result = ortperf.compare(model(), vary={"dim.n": [1, 4]}, budgets="accuracy>90%", **DATA, **QUICK)
    assert [budget.outcome for budget in result.summary.budgets] == ["pass", "pass"]


def test_outputs_in_another_order_get_a_note():
    notes = ortperf.accuracy(labelling(), labelling(outputs=f"{SCORES}, {LABEL}"), **DATA).summary.notes
    assert any("in another order" in note for note in notes)


def test_a_loss_of_only_some_outputs_says_so():
    result = ortperf.accuracy(labelling(), model(LABEL, TOP), inputs={"x": FEATURES})
    assert "'probabilities' is missing" in result.to_markdown().split("\n\n")[1]


def test_the_unjudged_part_of_joined_scores_gets_a_note():
    joined = model("float[n, 6] y", "s = Sigmoid(z) y = Concat<axis = 1>(z, s)")
    notes = ortperf.accuracy(joined, joined, inputs={"x": FEATURES}).summary.notes
    assert any("only its scores are judged" in note for note in notes)


@pytest.mark.slow
def test_saved_results_are_held_to_finite_outputs_and_not_to_their_old_quality_budgets(tmp_path):
    good = ortperf.run(model(), budgets="accuracy>90%", **DATA, **QUICK)
    assert not ortperf.compare(good, good).summary.budgets
    broken = ortperf.run(model(weights=WEIGHTS * np.nan), **DATA, **QUICK)
    assert "outputs" in {check.kind for check in ortperf.compare(good, broken, fail_above="5%").summary.checks}


@pytest.mark.slow
def test_a_case_that_one_of_three_saved_results_lacks_is_not_passed(tmp_path):
    path = zoo.save(model(), tmp_path / "m.onnx")
    both, one = (ortperf.sweep(path, vary={"no-arena": values}, **QUICK) for values in ([False, True], [False]))
    with pytest.raises(ortperf.UsageError, match="result 3 has no partner"):
        ortperf.compare(both, both, one, fail_above="5%")


@pytest.fixture
def check(tmp_path):
    def run(old, new, keys):
        zoo.save(old, tmp_path / "old.onnx")
        zoo.save(new, tmp_path / "new.onnx")
        np.savez(tmp_path / "data.npz", x=FEATURES)
        common = 'model = "new.onnx"\nbaseline = "old.onnx"\ninputs = "data.npz"\nruns = 2\nthreads = 1'
        (tmp_path / "s.toml").write_text(f"[[benchmark]]\n{common}\n{keys}")
        return ortperf.check(tmp_path / "s.toml", exclusive=False)

    return run


@pytest.mark.slow
def test_an_old_model_that_masks_a_class_is_not_broken(check):
    old, new = (
        model(body="logits = Add(z, mask)", weights=weights, mask=np.float32([0, 0, low]))
        for weights, low in ((WEIGHTS, -np.inf), (-WEIGHTS, -1e9))
    )
    assert check(old, new, 'max_loss = "1%"').exit_code == 4


@pytest.mark.slow
def test_an_old_model_that_gives_nan_only_at_times_still_judges_the_rest(check):
    assert check(partly_nan(), model(weights=-WEIGHTS), 'max_loss = "1%"').exit_code == 4
    assert check(partly_nan(), model(), 'max_loss = "1%"').exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize(("sign", "code"), [(1, 0), (-1, 4)])
def test_an_old_model_that_fails_in_one_setting_still_judges_the_others(check, sign, code):
    old = model(body="logits = Reshape(z, shape)", shape=[1, 3])
    keys = 'command = "load"\nrate = 300\nmax_loss = "1%"\nvary = { "dim.n" = [1, 4] }'
    result = check(old, model(weights=sign * WEIGHTS), keys)
    assert (result.exit_code, len(result.summary.comparisons)) == (code, 1)


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["", 'command = "load"\nrate = 300'])
@pytest.mark.parametrize(("factor", "code"), [(1, 0), (2, 0), (-1, 3)], ids=["unchanged", "alike", "inverted"])
def test_a_budget_on_agreement_is_against_the_old_model(check, keys, factor, code):
    assert check(model(), model(weights=factor * WEIGHTS), f'budgets = ["agreement>90%"]\n{keys}').exit_code == code
