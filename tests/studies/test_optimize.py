"""Which candidate of an optimisation may win, on which data, and what is saved."""

import json
import random
import subprocess
import sys

import decoders
import numpy as np
import onnx
import pytest
import zoo
from driving import codes, ortperf
from slow_models import classifier, outputs_of
from zoo import floats

import ortperf as library
from ortperf.errors import RuntimeFailure
from ortperf.remedies.context import RemedyContext
from ortperf.report.layout import document_for

WIDTH = 768
QUICK = {"threads": 1, "runs": 500}


def with_outlier():
    """Four layers, which int8 speeds up. The first reads one huge channel, and must stay in float or be smoothed."""
    model = zoo.chain(4, WIDTH, rows="4")
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0]).copy()
    weights[0] = 0
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "w0"))
    return model


def data(count, outlier=300):
    sets = [{"h0": floats(4, WIDTH, seed=100 + seed)} for seed in range(count)]
    for one in sets:
        one["h0"][:, 0] = outlier
    return sets


def opening(result):
    return " ".join(document_for(result, result.summary).conclusions)


@pytest.mark.slow
def test_a_remedy_that_changes_the_call_wins_only_when_allowed(tmp_path):
    model = zoo.save(classifier(), tmp_path / "m.onnx")
    original = model.read_bytes()
    options = {"dims": {"N": 300}, "output": tmp_path / "out.onnx", "threads": 1, "runs": 25, "remedies": "drop-zipmap"}
    summary = library.optimize(model, **options).summary
    assert (summary.best, "--allow drop-zipmap" in summary.cases[1].obstacle) == (0, True)
    assert not (tmp_path / "out.onnx").exists()

    library.optimize(model, allow="drop-zipmap", **options).save(tmp_path / "r.json")
    result = library.Result.load(tmp_path / "r.json")
    assert [case.remedy for case in result.summary.cases] == [None, "drop-zipmap"]
    assert (result.summary.best, result.summary.confirmation.verdict, result.exit_code) == (1, "faster", 0)
    assert "zipmap" in codes(result.summary)
    assert outputs_of(tmp_path / "out.onnx", floats(3, 8)).shape == (3, 50)
    assert model.read_bytes() == original
    assert "drop-zipmap" in result.to_csv()

    written = (tmp_path / "out.onnx").read_bytes()
    (tmp_path / "out.onnx").unlink()
    subprocess.run([sys.executable, "-c", result.plan.cases[1].recipe.program], check=True)
    assert (tmp_path / "out.onnx").read_bytes() == written


@pytest.mark.slow
def test_the_search_finds_the_layer_and_reports_the_loss_on_unseen_data(tmp_path):
    model = zoo.save(with_outlier(), tmp_path / "old" / "m.onnx")
    (tmp_path / "old" / "config.json").write_text("{}")
    (tmp_path / "old" / "genai_config.json").write_text(json.dumps({"model": {"decoder": {"filename": "m.onnx"}}}))
    seen = []

    def metric(outputs, reference, label):
        seen.append(label[0][0])
        return max(0, 1 - np.linalg.norm(outputs["h4"] - reference["h4"]) / np.linalg.norm(reference["h4"]))

    labels = [[row // 4] * WIDTH for row in range(80)]
    options = {"max_loss": "8%", "metric": metric, "labels": labels, "output": tmp_path / "out.onnx", **QUICK}
    result = library.optimize(model, inputs=data(20), remedies="int8-dynamic-mixed", **options)
    summary = result.summary
    winner = summary.cases[summary.best]
    assert result.plan.cases[summary.best].recipe.settings == {"int8-dynamic-mixed": {"float_layers": ["m0"]}}
    assert (summary.cases[1].obstacle, winner.quality.examples) == ("the copy is broken", 36)
    confirming, earlier = set(seen[-18:]), set(seen[:-18])
    assert (len(confirming), len(earlier), confirming & earlier) == (9, 7, set())
    assert "on all 36 examples. The search never saw those." in opening(result)
    assert summary.comparison_of(summary.best).ratio == summary.confirmation.ratio

    onnx.checker.check_model(tmp_path / "out.onnx")
    assert (tmp_path / "config.json").read_text() == "{}"
    assert json.loads((tmp_path / "genai_config.json").read_text())["model"]["decoder"]["filename"] == "out.onnx"
    page = result.to_html()
    places = [
        page.index(mark) for mark in ('<p class="conclusion"', "<li ", "Speed against loss", "<table", "recipe = ")
    ]
    assert places == sorted(places)


@pytest.mark.slow
def test_one_odd_data_set_anywhere_misses_a_cosine():
    """Whichever part it falls into, the worst set decides."""
    for odd in range(3):
        sets = data(3, outlier=0)
        sets[odd] = data(1)[0]
        summary = library.optimize(
            with_outlier(), inputs=sets, min_cosine=0.99, remedies="int8-dynamic", **QUICK
        ).summary
        assert (summary.best, summary.outcome, bool(summary.cases[1].obstacle)) == (0, "pass", True)


@pytest.mark.slow
def test_an_embeddings_loss_must_hold_on_the_data_that_calibrates():
    """Or `accuracy` would fail the winner, on the same data and with the same limit."""
    options = {"max_loss": "1%", "task": "embedding", "remedies": "int8-dynamic", **QUICK}
    sets = data(8, outlier=0)
    first_to_calibrate = random.Random(0).sample(range(8), 8)[0]
    assert library.optimize(with_outlier(), inputs=sets, **options).summary.cases[1].obstacle is None
    sets[first_to_calibrate] = data(1)[0]
    assert "loses over 1%" in library.optimize(with_outlier(), inputs=sets, **options).summary.cases[1].obstacle


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"min_cosine": 0.9}, "Give real data with --inputs"),
        ({"max_loss": "10%", "inputs": data(3, outlier=0)}, "12 examples. Give at least 16"),
    ],
    ids=["generated", "few"],
)
@pytest.mark.slow
def test_a_lower_precision_cannot_win_on_data_that_cannot_judge_it(tmp_path, options, advice):
    result = library.optimize(with_outlier(), remedies="int8-dynamic", output=tmp_path / "out.onnx", **QUICK, **options)
    assert (result.exit_code, (tmp_path / "out.onnx").exists()) == (5, False)
    assert "x as fast" in opening(result) and advice in opening(result)


@pytest.mark.slow
def test_without_a_limit_the_report_says_what_one_would_buy():
    result = library.optimize(with_outlier(), inputs=data(6, outlier=0), remedies="int8-dynamic", **QUICK)
    assert (result.summary.best, result.exit_code) == (0, 0)
    assert "needs --max-loss or --min-cosine" in result.summary.cases[1].obstacle
    assert "What a limit may buy" in result.to_markdown()


@pytest.mark.slow
def test_an_unwanted_output_is_dropped_and_candidates_are_kept(build, tmp_path):
    build("unused_output")
    words = "--only-output", "embedding", "--remedy", "conv-2d", "--keep", "kept", "--threads", 1, "--runs", 60
    text = ortperf("optimize", "both.onnx", *words, "--output", "out.onnx").stdout
    assert "Use only-output" in text and "conv-2d does not apply" in text
    assert [value.name for value in onnx.load("out.onnx").graph.output] == ["embedding"]
    assert [path.read_bytes() for path in tmp_path.glob("kept/*")] == [(tmp_path / "out.onnx").read_bytes()]


@pytest.mark.slow
def test_a_detector_keeps_its_detections_under_a_cosine(build):
    build("detector_scores")
    assert library.accuracy("float.onnx", "int8.onnx", inputs="data", min_cosine=0.999).exit_code == 4
    summary = library.optimize("float.onnx", inputs="data", min_cosine=0.999, remedies="int8-static", **QUICK).summary
    assert summary.cases[1].obstacle is None
    assert summary.cases[1].quality.metrics["detections_kept"].value > 0.9


@pytest.mark.slow
def test_a_classifier_that_answers_in_text_may_change_a_class_within_the_limit():
    text = """(float[1, 768] x) => (string[1] label, float[1, 768] scores) {
        logits = MatMul(x, w)
        scores = Softmax(logits)
        top = ArgMax<axis=1, keepdims=0>(scores)
        label = Gather(names, top)
    }"""
    names = np.array([f"class {number}" for number in range(WIDTH)], object)
    model = zoo.parse(text, w=floats(WIDTH, WIDTH, scale=0.1), names=names)
    options = {"inputs": [{"x": row} for row in floats(600, 1, WIDTH, seed=1)], "remedies": "int8-dynamic", **QUICK}
    summary = library.optimize(model, max_loss="15%", **options).summary
    assert summary.comparisons[0].output_mismatch.startswith("another text in 'label'")
    assert (summary.cases[1].obstacle, 0 < summary.cases[1].quality.loss.value < 0.15) == (None, True)
    assert "changes a text" in library.optimize(model, min_cosine=0.9, **options).summary.cases[1].obstacle


def test_the_scale_must_hold_for_each_example():
    rows = floats(8, 64)
    rows[0] /= 5
    shrunk = np.ones((8, 1), np.float32)
    shrunk[0] = 0.5
    text = "(float[8, 64] x) => (float[8, 64] y) { y = Mul(x, w) }"
    result = library.accuracy(zoo.parse(text, w=np.float32(1)), zoo.parse(text, w=shrunk), inputs=rows, min_cosine=0.99)
    assert (result.summary.comparisons[0].cosine > 0.99, result.exit_code) == (True, 4)


@pytest.mark.slow
def test_wrong_requests_are_refused_before_any_work(add):
    assert "Did you mean 'fix-dims'" in ortperf("optimise", add, "--allow", "fixdims", code=2).stderr
    assert "no cosine" in ortperf("optimize", add, "--min-cosine", "99", code=2).stderr
    assert "Did you mean 'simplify'" in ortperf("optimize", add, "--remedy", "simplfy", code=2).stderr
    assert "There is no output 'Z'" in ortperf("optimize", add, "--only-output", "Z", code=2).stderr
    original = add.read_bytes()
    assert ortperf("optimize", add, "--output", add, code=None).returncode
    assert add.read_bytes() == original


def test_nothing_is_concluded_if_no_candidate_could_be_made(monkeypatch):
    def too_slow(*_):
        raise RuntimeFailure("It was not done in time.")

    monkeypatch.setattr(RemedyContext, "make", too_slow)
    with pytest.raises(library.MeasurementError) as failure:
        library.optimize(zoo.chain(4).SerializeToString(), max_time=3)
    text = failure.value.result.to_markdown()
    assert failure.value.result.exit_code == 1
    assert "Error: no candidate could be made and measured. It was not done in time." in text
    assert "Keep the original" not in text


@pytest.mark.slow
def test_a_language_model_is_timed_on_generations_and_judged_on_texts(corpus, tmp_path):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{number}" for number in rng.integers(4, size=6)) for _ in range(20)]
    (tmp_path / "t.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    options = {"inputs": tmp_path / "t.jsonl", "max_loss": "50%", "remedies": "int8-dynamic", "runs": 2}
    summary = library.optimize(corpus / "generators" / "qwen2-genai", **options).summary
    assert all(case.generation.verified for case in summary.cases)
    assert "token_s" in summary.comparisons[0].metrics
    assert "perplexity" in summary.cases[1].quality.metrics
    assert summary.cases[1].quality.examples in (7, 9)


@pytest.mark.slow
def test_a_language_model_is_diagnosed_on_a_few_tokens_and_compared_on_all():
    result = library.optimize(decoders.cached().SerializeToString(), prompt=4, tokens=20, max_time=4)
    steps = {case.role: case.workload.script.steps for case in result.plan.cases if case.workload.script}
    assert (steps["profiled"], steps["measured"]) == (8, 20)
    assert result.summary.cases[0].operators
