"""`accuracy` and the limits on quality, on real models and files."""

import json

import decoders
import numpy as np
import pytest
import zoo
from driving import ortperf as command
from PIL import Image

import ortperf
from ortperf.model.load import read_model
from ortperf.quality.recognition import recognise_tasks
from ortperf.schema import limits

ROWS = 100
BIASED_ROWS = 10  # They lie so near the border between the classes that the biased model gets them wrong.


def classifier(bias, batch="batch", output="logits"):
    text = f"(float[{batch}, 2] x) => (float[{batch}, 2] {output}) {{ {output} = Add(x, bias) }}"
    return zoo.parse(text, bias=np.float32([0, bias]))


@pytest.fixture
def models(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"0": "Cat", "1": "Dog"}}))
    return [zoo.save(classifier(bias), tmp_path / name) for name, bias in (("a.onnx", 0), ("b.onnx", 0.2))]


def features():
    rows = np.float32([[0, 1], [1, 0]] * (ROWS // 2))
    rows[1 : 2 * BIASED_ROWS : 2] = 0.1, 0
    return rows, ["dog", "cat"] * (ROWS // 2)


def save_table(path, header="a,b,label", separator=",", title=""):
    rows, labels = features()
    lines = [
        header,
        *(f"{a:g},{b:g}" + f",{label}" * (header.count(",") > 1) for (a, b), label in zip(rows, labels, strict=True)),
    ]
    path.write_text(title + "\n".join(lines).replace(",", separator) + "\n\n")
    return path


@pytest.fixture
def table(tmp_path):
    return save_table(tmp_path / "pets.csv")


def figures(result):
    quality = result.summary.cases[1].quality
    return quality.examples, quality.metrics["accuracy"].value, quality.loss.value


def test_the_command_gates_and_shows_the_worst_rows(models, table, tmp_path):
    saving = "--json", tmp_path / "r.json", "--html", tmp_path / "r.html"
    done = command("accuracy", *models, "--inputs", table, "--max-loss", "9%", *saving, code=4)
    assert "Failed: b.onnx loses 10.0%" in done.stdout
    assert "pets.csv:3 0.1, 0 Cat Cat Dog" in " ".join(done.stdout.split())
    summary = json.loads((tmp_path / "r.json").read_text())["summary"]
    first, second = (case["quality"] for case in summary["cases"])
    assert (first["loss"], first["metrics"]["accuracy"]["value"], second["task"], second["of"]) == (
        None,
        1,
        "classes",
        ROWS,
    )
    assert {"answers-differ", "few-examples"} <= {finding["code"] for finding in summary["findings"]}
    assert "The classes of b.onnx" in (tmp_path / "r.html").read_text()
    assert command("show", tmp_path / "r.json").stdout == done.stdout
    assert not any(replicate.blocks for replicate in ortperf.Result.load(tmp_path / "r.json").replicates)


def test_a_loss_of_exactly_the_limit_passes(models, table):
    ortperf.accuracy(*models, inputs=table, max_loss="10%").check()


@pytest.mark.parametrize("batch", [1, 32])
@pytest.mark.slow
def test_every_source_of_labels_gives_the_same_figures(models, tmp_path, batch):
    rows, labels = features()
    plain = save_table(tmp_path / "plain.csv", "a,b")
    (tmp_path / "labels.txt").write_text("Label\r\n" + "\r\n".join(labels) + "\r\n\r\n", encoding="utf-8-sig")
    np.save(tmp_path / "labels.npy", [label == "dog" for label in labels])
    np.savez(tmp_path / "all.npz", x=rows, label=labels)
    sources = [
        {"inputs": save_table(tmp_path / "excel.csv", "A,B,Target", ";", "Pets of 2020\n\n")},
        {"inputs": save_table(tmp_path / "named.csv", "a,b,animal"), "labels": "Animal"},
        {"inputs": plain, "labels": tmp_path / "labels.txt"},
        {"inputs": plain, "labels": tmp_path / "labels.npy"},
        {"inputs": tmp_path / "all.npz"},
        {"inputs": {"x": rows}, "labels": labels},
    ]
    for source in sources[:: 1 if batch > 1 else 2]:
        assert figures(ortperf.accuracy(*models, dims={"batch": batch}, **source)) == (ROWS, 0.9, 0.1), source


def test_a_sample_keeps_each_row_with_its_label_over_pages(models, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", 30)
    plain = save_table(tmp_path / "plain.csv", "a,b")
    options = {"inputs": plain, "labels": features()[1]}
    assert figures(ortperf.accuracy(*models, **options)) == (ROWS, 0.9, 0.1)
    first = ortperf.accuracy(*models, examples=50, **options).summary.cases[0].quality
    assert (first.examples, first.of, first.metrics["accuracy"].value) == (50, ROWS, 1)


def test_a_named_number_of_examples_is_enough_for_a_tolerance(models, table):
    result = ortperf.accuracy(*models, inputs=table, examples=7, atol=1)
    assert (result.exit_code, result.summary.comparisons[0].sets_checked) == (0, 7)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("cat\n" * 99, r"l.txt has 99 labels, and the data has 100 examples. The first without one is pets.csv:101"),
        ("cat\nbird\n" * 50, r"pets.csv:3 has the label 'bird'.*Cat, Dog"),
        ("2\n" * 100, r"pets.csv:2 has the label 2"),
    ],
)
def test_wrong_labels_name_the_file_and_the_row(models, table, tmp_path, labels, cause):
    (tmp_path / "l.txt").write_text(labels)
    with pytest.raises(ortperf.InputError, match=cause):
        ortperf.accuracy(*models, inputs=table, labels=tmp_path / "l.txt")


def test_labels_that_were_only_found_never_break_a_comparison(models, table):
    table.write_text(table.read_text().replace("dog", "bird"))
    summary = ortperf.compare(*models, inputs=table, runs=2).summary
    assert (summary.cases[1].quality.loss.value, summary.outcome) == (0.1, None)
    with pytest.raises(ortperf.InputError, match="no column or field"):
        ortperf.accuracy(*models, inputs=table, labels="species")


def test_folders_that_are_named_after_classes_are_labels(tmp_path):
    text = (
        "(float[1, 3, 8, 8] image) => (float[1, 3] logits) { means = GlobalAveragePool(image) logits = Flatten(means) }"
    )
    model = zoo.save(zoo.parse(text), tmp_path / "m.onnx")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(["red", "green", "blue"]))}))
    for folder, colour in (("Red", "red"), ("Blue", "blue"), ("Green", "red"), ("Green", "lime")):
        (tmp_path / "pictures" / folder).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), colour).save(tmp_path / "pictures" / folder / f"{colour}.png")
    result = ortperf.accuracy(model, inputs=tmp_path / "pictures", budgets="accuracy>80%")
    (worst,) = result.summary.cases[0].quality.worst
    assert (result.exit_code, worst.data_set, worst.expected, worst.answer) == (3, "Green/red.png", "green", "red")


@pytest.mark.slow
def test_the_users_metric_decides(models, table, tmp_path):
    (tmp_path / "own.py").write_text(
        "def score(outputs, reference, label):\n    return 1 - outputs['logits'][0, 1] + reference['logits'][0, 1]\n"
        "def broken(outputs, reference, label):\n    return 1 / (label != 'cat')\n"
    )
    result = ortperf.accuracy(*models, inputs=table, metric=f"{tmp_path / 'own.py'}:score", max_loss="15%")
    assert (result.exit_code, result.summary.cases[1].quality.loss.value) == (4, pytest.approx(0.2))
    assert ortperf.accuracy(*models, inputs=table, metric=lambda *_: 1, max_loss=0).exit_code == 0
    with pytest.raises(ortperf.MeasurementError, match=r"broken raised ZeroDivisionError.* on pets.csv:3"):
        ortperf.accuracy(*models, inputs=table, metric=f"{tmp_path / 'own.py'}:broken")
    with pytest.raises(ortperf.MeasurementError, match="from 0 to 1"):
        ortperf.accuracy(*models, inputs=table, metric=lambda *_: 2)


def test_a_limit_with_nothing_to_compare_is_undecided(models, table, tmp_path):
    assert ortperf.accuracy(models[0], inputs=table, max_loss="1%").exit_code == 5
    noisy = zoo.parse("(float[1, 2] x) => (float[1, 2] logits) { logits = RandomNormalLike(x) }")
    result = ortperf.accuracy(zoo.save(noisy, tmp_path / "n.onnx"), models[0], inputs=table, max_loss="99%")
    assert (result.exit_code, result.summary.cases[1].quality.loss) == (5, None)
    assert "--task logits=ignore" in result.summary.checks[0].message


def test_an_unknown_task_is_values_and_says_so(tmp_path):
    pair = [zoo.save(classifier(bias, output="y"), tmp_path / f"{bias}.onnx") for bias in (0, 0.2)]
    plain = save_table(tmp_path / "plain.csv", "a,b")
    summary = ortperf.accuracy(*pair, inputs=plain).summary
    assert summary.cases[1].quality.task == "values" and any("--task" in note for note in summary.notes)
    assert ortperf.accuracy(*pair, inputs=plain, task="y=classes").summary.cases[1].quality.loss.value == 0.1


def test_a_comparison_leads_with_answers_that_differ_and_has_one_gate_for_both(models, table):
    text = ortperf.compare(*models, inputs=table, runs=2).to_markdown()
    assert text.split("\n\n")[1].startswith("**Against a.onnx, b.onnx loses 10.0%")
    gated = ortperf.compare(*models, inputs=table, runs=2, fail_above="0%", max_loss="2%")
    assert (gated.exit_code, {check.kind for check in gated.summary.checks}) == (4, {"quality", "speed"})
    assert ortperf.compare(*models, inputs=table, runs=2, budgets="agreement>=90%").exit_code == 0


def test_a_suite_has_the_same_keys(models, table, tmp_path):
    suite = tmp_path / "ortperf.toml"
    keys = '[[benchmark]]\nmodel = "b.onnx"\ninputs = "pets.csv"\nruns = 2\n'
    suite.write_text(keys + 'max_loss = "5%"\nbudgets = ["accuracy>95%"]')
    assert ortperf.check(suite, exclusive=False).exit_code == 3
    suite.write_text(keys + 'baseline = "a.onnx"')
    with pytest.raises(AssertionError, match=r"loses 10\.0%"):
        ortperf.check(suite, exclusive=False, max_loss="5%").check()


def test_streams_and_generations_are_held_to_a_loss(tmp_path):
    streams = [zoo.save(decoders.smoother(weight), tmp_path / f"{weight}.onnx") for weight in (0.9, 0.5)]
    assert ortperf.stream(*streams, runs=2, max_loss="1%").exit_code == 4
    assert ortperf.accuracy(streams[0], streams[0], max_loss=0).exit_code == 0
    decoder = zoo.save(decoders.cached(), tmp_path / "decoder.onnx")
    result = ortperf.generate(decoder, decoder, prompt=4, tokens=3, runs=1, max_loss="0.1%", budgets="kl<0.01")
    assert (result.exit_code, result.summary.cases[1].quality.task) == (0, "language")


def test_a_generation_has_the_perplexity_of_its_prompt(tmp_path):
    decoder = zoo.save(decoders.cached(), tmp_path / "decoder.onnx")
    prompt = {"input_ids": np.array([[3, 1, 4, 1, 5, 9, 2, 6]])}
    whole_text = ortperf.accuracy(decoder, inputs=prompt).summary.cases[0].quality.metrics["perplexity"].value
    result = ortperf.generate(decoder, inputs=prompt, tokens=3, runs=1, budgets=f"perplexity<{whole_text / 2}")
    assert result.summary.cases[0].quality.metrics["perplexity"].value == pytest.approx(whole_text, rel=1e-5)
    assert result.exit_code == 3
    assert ortperf.generate(decoder, prompt=4, tokens=3, runs=1, budgets="perplexity<1000").exit_code == 5


def test_the_chunks_of_a_stream_have_labels(tmp_path):
    """It says whether the sum of all the chunks so far is above 0."""
    ports = "(float[1, 1] x, float[1, 1] state) => (float[1, 1] speech, float[1, 1] new_state)"
    model = zoo.parse(f"{ports} {{ new_state = Add(state, x) speech = Sigmoid(new_state) }}")
    chunks = [{"x": np.float32([[value]])} for value in (3, -1, -1, -2, -1, 4)]
    result = ortperf.stream(model, inputs=chunks, labels=[1, 1, 1, 0, 0, 0], runs=2, budgets="accuracy>90%")
    quality = result.summary.cases[0].quality
    assert (result.exit_code, quality.examples) == (3, 6)
    assert quality.metrics["accuracy"].value == pytest.approx(5 / 6)


def test_every_model_of_a_chain_is_judged(models, table, tmp_path):
    result = ortperf.run(models[1], then=[models[0]], inputs=table, runs=1, budgets="accuracy>95%")
    assert (result.exit_code, result.summary.cases[0].quality.metrics["accuracy"].value) == (3, 0.9)


def test_pairs_of_texts_are_a_search(tmp_path):
    words = [f"w{number}" for number in range(60)]
    vocabulary = {word: number for number, word in enumerate(words)}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}}
    tokenizer["model"] = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    text = "(int64[1, n] input_ids) => (float[1, n, 64] hidden_state) { hidden_state = Gather(table, input_ids) }"
    vectors = np.tile(zoo.floats(30, 64), (2, 1))  # Each word means the same as that 30 places on.
    spoilt = np.vstack([-vectors[:6], vectors[6:]])
    pair = [
        zoo.save(zoo.parse(text, table=table), tmp_path / name)
        for name, table in (("a.onnx", vectors), ("b.onnx", spoilt))
    ]
    (tmp_path / "pairs.csv").write_text("query,passage\n" + "".join(f"w{n},w{n + 30}\n" for n in range(30)))
    first, second = (case.quality for case in ortperf.accuracy(*pair, inputs=tmp_path / "pairs.csv").summary.cases)
    assert (first.metrics["recall"].value, second.metrics["recall_in_first_index"].value, second.loss.value) == (
        1,
        0.8,
        0.2,
    )
    assert (second.worst[0].reference, second.worst[0].answer) == ("rank 1", "rank 30")


@pytest.mark.parametrize(
    ("output", "body", "kind"),
    [
        ("float[n, 4] y", "y = Softmax(x)", "classes"),
        ("int64[n] y", "y = ArgMax<axis = 1, keepdims = 0>(x)", "classes"),
        ("float[n, 4] y", "y = Sigmoid(x)", "scores"),
        ("float[n, 8] y", "s = Sigmoid(x) y = Concat<axis = 1>(x, s)", "scores"),
        ("float[n, 4] sentence_embedding", "sentence_embedding = Relu(x)", "embedding"),
        ("float[n, 4] waveform", "waveform = Tanh(x)", "audio"),
        ("float[n, 1] logits", "logits = ReduceMax(x)", "values"),
        ("float[n, 4] y", "y = MatMul(x, x)", "values"),
    ],
)
def test_tasks_are_told_from_the_graph(tmp_path, output, body, kind):
    path = zoo.save(zoo.parse(f"(float[n, 4] x) => ({output}) {{ {body} }}"), tmp_path / "m.onnx")
    assert [task.kind for task in recognise_tasks(read_model(path, path), {}).values()] == [kind]


def test_labels_for_one_output_do_not_excuse_another(table, tmp_path):
    body = "{ logits = Identity(x) topic_logits = Mul(x, sign) }"
    text = f"(float[1, 2] x) => (float[1, 2] logits, float[1, 2] topic_logits) {body}"
    pair = [zoo.save(zoo.parse(text, sign=np.float32(sign)), tmp_path / f"{sign}.onnx") for sign in (1, -1)]
    table.write_text(table.read_text().replace("cat", "0").replace("dog", "1"))
    result = ortperf.accuracy(*pair, inputs=table, max_loss="1%")
    assert "loses 100%" in result.summary.checks[0].message and "top classes" in result.summary.checks[0].message
    lacking = zoo.save(classifier(0), tmp_path / "lacking.onnx")
    assert ortperf.accuracy(pair[0], lacking, inputs=table, max_loss="1%").exit_code == 5


@pytest.mark.parametrize(("width", "settings"), [(1, {}), (2, {"problem_type": "multi_label_classification"})])
def test_logits_that_each_say_yes_or_no(table, tmp_path, width, settings):
    (tmp_path / "config.json").write_text(json.dumps(settings))
    text = f"(float[1, 2] x) => (float[1, {width}] logits) {{ logits = Gemm(x, w, b) }}"
    weights = np.float32([[-1, 1], [1, -1]])[:, :width].copy()
    pair = [zoo.save(zoo.parse(text, w=weights, b=np.float32([bias])), tmp_path / f"{bias}.onnx") for bias in (0, -100)]
    table.write_text(table.read_text().replace("cat", "0").replace("dog", "1"))
    assert ortperf.accuracy(*pair, inputs=table, max_loss="40%").exit_code == 4


def test_a_label_of_the_wrong_size_fails_only_where_quality_is_asked_for(tmp_path):
    model = zoo.save(classifier(0, output="y"), tmp_path / "m.onnx")
    (tmp_path / "d.csv").write_text("a,b,target\n1,2,0.5\n3,4,1.5\n")
    assert ortperf.compare(model, model, inputs=tmp_path / "d.csv", runs=2, atol=0).exit_code == 0
    with pytest.raises(ortperf.MeasurementError, match=r"d\.csv:2 has 1 numbers? in its label, and the output has 2"):
        ortperf.accuracy(model, inputs=tmp_path / "d.csv")
