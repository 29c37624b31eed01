"""Diagnoses, remedies, and the rules for which candidate may win."""

import runpy
import subprocess
import sys

import decoders
import numpy as np
import onnx
import onnxruntime
import pytest
import zoo
from driving import codes, ortperf
from fakes import MS, World
from zoo import floats

import ortperf as library
from ortperf.analysis.diagnoses.model import RULES
from ortperf.errors import ModelError, RuntimeFailure
from ortperf.model.load import read_model
from ortperf.model.save import save_model_as
from ortperf.planning.context import Context
from ortperf.remedies.catalog import REMEDIES
from ortperf.remedies.context import RemedyContext
from ortperf.report.layout import document_for
from ortperf.schema.summary import Estimate
from ortperf.studies.catalog import OPTIMIZE
from ortperf.studies.optimize import candidates
from ortperf.studies.optimize.measure import _fit_default_time_to_size, _Optimiser
from ortperf.studies.request import read_options

RUNTIME = ', "com.microsoft": 1'


def listed(model):
    for tensor in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return model


def classifier(classes=50):
    text = f"""(float[N, 8] x) => (seq(map(int64, float)) y) {{
        s = MatMul(x, w) y = ai.onnx.ml.ZipMap<classlabels_int64s={list(range(classes))}>(s) }}"""
    return zoo.parse(text, domains=', "ai.onnx.ml": 3', w=floats(8, classes))


def weight_only():
    text = "(float[1, 512] x) => (float[1, 512] y) { w = DequantizeLinear(q, scale) y = Gemm(x, w) }"
    return zoo.parse(text, q=(20 * floats(512, 512)).astype(np.int8), scale=np.float32(0.01))


def half():
    text = "(float16[4, 64] x) => (float16[4, 64] y) { m = MatMul(x, w) y = Softmax(m) }"
    return zoo.parse(text, w=floats(64, 64, scale=0.1).astype(np.float16))


def integer_conv():
    text = """(float[1, 8, 32, 32] x) => (float[1, 8, 30, 30] y) { q, s, z = DynamicQuantizeLinear(x)
        both = Mul(s, scale) c = ConvInteger(q, w, z, zero) f = Cast<to=1>(c) y = Mul(f, both) }"""
    weights = (128 + 20 * floats(8, 8, 3, 3)).astype(np.uint8)
    return zoo.parse(text, w=weights, zero=np.uint8(128), scale=np.float32(0.01))


def packed():
    text = """(float[1, 64] x) => (float[1, 64] y) {
        y = com.microsoft.MatMulNBits<K=64, N=64, bits=4, block_size=32>(x, w, scales) }"""
    weights = np.random.default_rng(0).integers(256, size=(64, 2, 16), dtype=np.uint8)
    return zoo.parse(text, domains=RUNTIME, w=weights, scales=np.full(128, 0.01, np.float32))


def signed_activations():
    text = """(float[1, 8, 32, 32] x) => (float[1, 8, 30, 30] y) {
        q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear(stored, scale, none) y = Conv(d, w) }"""
    stored = (20 * floats(8, 8, 3, 3)).astype(np.int8)
    return zoo.parse(text, stored=stored, scale=np.float32(0.02), zero=np.int8(-5), none=np.int8(0))


def attention(length=512):
    text = f"""(float[1, {length}, 16] x) => (float[1, {length}, 16] y) {{
        r = Reshape(x, split) q = Transpose<perm=[0, 2, 1, 3]>(r) k = Transpose<perm=[0, 2, 3, 1]>(r)
        s = MatMul(q, k) t = Div(s, three) p = Softmax<axis=-1>(t) m = MatMul(p, q)
        u = Transpose<perm=[0, 2, 1, 3]>(m) y = Reshape(u, joined) }}"""
    return zoo.parse(text, split=[0, 0, 2, 8], joined=[0, 0, 16], three=np.float32(3))


def diagnoses(summary):
    return codes(summary) & set(RULES)


@pytest.mark.parametrize(
    ("model", "code"),
    [
        (weight_only(), "dequantised-weights"),
        (half(), "fp16-on-cpu"),
        (integer_conv(), "integer-conv"),
        (packed(), "int4-accuracy-level"),
        (classifier(), "zipmap"),
        (zoo.chain(2), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_graph_alone_shows(model, code):
    assert diagnoses(library.run(model, runs=1, max_time=0.01).summary) == {code} - {None}


def test_load_warnings_are_passed_on_and_merged():
    findings = {finding.code: finding.message for finding in library.run(listed(zoo.chain(3)), runs=1).summary.findings}
    assert "3 weights" in findings["weights-as-inputs"]
    assert findings["runtime-warning"].count("appears in graph inputs") == 1


def test_a_profile_shows_unfused_attention_the_peak_and_what_limits_a_product():
    summary = library.profile(attention(1024), max_time=0.1, threads=1).summary
    (case,) = summary.cases
    assert diagnoses(summary) == {"unfused-attention"}
    assert case.peak_nodes[0].added_bytes >= 2 * 1024 * 1024 * 4
    assert all(node.limited_by for node in case.slowest_nodes if "MatMul" in node.op_type)


def outputs_of(path, x):
    """Unoptimised, since a fusion may round."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def denormal():
    model = zoo.chain(1)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(floats(128, 128, scale=1e-41), "w0"))
    return model


@pytest.mark.parametrize(
    ("name", "model", "shape", "is_done"),
    [
        ("unlist-weights", listed(zoo.chain(2)), (16, 128), lambda traits: not traits.listed_weights),
        ("float-weights", weight_only(), (1, 512), lambda traits: list(traits.operators) == ["Gemm"]),
        ("float-conv", integer_conv(), (1, 8, 32, 32), lambda traits: list(traits.operators) == ["Conv"]),
        ("float32", half(), (4, 64), lambda traits: not traits.float16_share),
        ("float16", zoo.chain(2), (16, 128), lambda traits: traits.float16_share == 1),
        ("accuracy-level", packed(), (1, 64), lambda traits: not traits.float_packed_layers),
        ("uint8-activations", signed_activations(), (1, 8, 32, 32), lambda traits: not traits.has_signed_activations),
        ("fuse-attention", attention(), (1, 512, 16), lambda traits: list(traits.operators) == ["MultiHeadAttention"]),
        ("int8-dynamic", zoo.chain(2), (16, 128), lambda traits: "MatMulInteger" in traits.operators),
        ("int8-dynamic-careful", zoo.chain(2), (16, 128), lambda traits: "MatMulInteger" in traits.operators),
        ("int4", zoo.chain(1), (16, 128), lambda traits: "MatMulNBits" in traits.operators),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_remedy_changes_the_graph_and_keeps_the_outputs(tmp_path, name, model, shape, is_done):
    source = zoo.save(model, tmp_path / "m.onnx")
    target = tmp_path / "new.onnx"
    REMEDIES[name].function(str(source), str(target), large=False, **REMEDIES[name].arguments)
    assert is_done(read_model(target, target).file.traits)
    x = floats(*shape).astype(np.float16 if name == "float32" else np.float32)
    before, after = (outputs_of(path, x).astype(float) for path in (source, target))
    assert np.linalg.norm(after - before) <= (0.15 if REMEDIES[name].lossy else 1e-5) * np.linalg.norm(before)


def test_denormal_weights_become_zero(tmp_path):
    REMEDIES["zero-denormals"].function(zoo.save(denormal(), tmp_path / "m.onnx"), tmp_path / "new.onnx", large=False)
    assert not onnx.numpy_helper.to_array(onnx.load(tmp_path / "new.onnx").graph.initializer[0]).any()


def test_a_remedy_that_fails_or_hangs_gives_its_reason(tmp_path):
    (tmp_path / "m.onnx").write_text("no model")
    remedy_context = RemedyContext(str(tmp_path / "m.onnx"), tmp_path, False, {})
    with pytest.raises(ModelError, match=r"unlist-weights failed: .*DecodeError"):
        remedy_context.make(("unlist-weights", "simplify"), 60)
    with pytest.raises(ModelError, match="simplify was not done after"):
        remedy_context.make(("simplify",), 0.001)


def test_external_data_is_saved_beside_the_model_and_never_over_older_data(tmp_path):
    target = tmp_path / "out.onnx"
    for layers in (1, 2):
        source = zoo.save(
            zoo.chain(layers), tmp_path / f"{layers}" / "m.onnx", save_as_external_data=True, location="w"
        )
        save_model_as(read_model(source, source).file, target)
        np.testing.assert_array_equal(*(outputs_of(path, floats(16, 128)) for path in (source, target)))
    assert len(list(tmp_path.glob("out.onnx*.data"))) == 2


@pytest.fixture
def only(monkeypatch):
    """Keeps the candidates to these."""
    return lambda *chains: monkeypatch.setattr(candidates, "chains_for", lambda *_, **__: list(chains))


@pytest.mark.slow
def test_a_remedy_that_changes_the_call_wins_only_when_allowed(tmp_path, only):
    only(("drop-zipmap",))
    model = zoo.save(classifier(), tmp_path / "m.onnx")
    original = model.read_bytes()
    options = {"dims": {"N": 300}, "output": tmp_path / "out.onnx", "threads": 1, "runs": 25}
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


def test_a_remedy_that_changes_the_numbers_is_held_to_the_cosine_on_unseen_data(tmp_path, only):
    only(("int8-static",))
    model = zoo.save(zoo.chain(2), tmp_path / "m.onnx")
    sets = zoo.save_npz_sets(tmp_path / "sets", [{"h0": floats(16, 128, seed=seed)} for seed in range(6)])
    result = library.optimize(model, inputs=sets, runs=3)
    assert (result.summary.best, result.summary.cases[0].data_sets.count, result.summary.cases[1].lossy) == (0, 3, True)
    assert "needs --min-cosine" in result.summary.cases[1].obstacle
    for min_cosine, obstacle in ((0.9, None), (1, "its cosine is below 1")):
        result.plan.study.min_cosine = min_cosine
        assert library.Result(plan=result.plan, replicates=result.replicates).summary.cases[1].obstacle == obstacle
    assert "Speed against error" in result.to_html()


@pytest.mark.parametrize("odd_set", [0, 1])
def test_the_winner_is_held_to_the_cosine_on_the_calibration_data_too(tmp_path, only, monkeypatch, odd_set):
    """One of the two sets is kept for calibration. An outlier, which the model ignores, ruins one when quantised."""
    only(("int8-dynamic",))
    monkeypatch.setattr("ortperf.studies.optimize.ranking._CLEARLY_FASTER", float("inf"))
    weights = floats(128, 128)
    weights[0] = 0
    graph = zoo.parse("(float[16, 128] x) => (float[16, 128] y) { y = MatMul(x, w) }")
    graph.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    sets = [{"x": floats(16, 128, seed=seed + 1)} for seed in range(2)]
    sets[odd_set]["x"][0, 0] = 400
    folder = zoo.save_npz_sets(tmp_path / "sets", sets)
    summary = library.optimize(zoo.save(graph, tmp_path / "m.onnx"), inputs=folder, runs=4, min_cosine=0.95).summary
    assert (summary.best, summary.cases[1].obstacle) == (0, "its cosine is below 0.95")


def test_a_winner_that_changes_predictions_says_so_and_names_the_files_that_it_needs(tmp_path, only, monkeypatch):
    only(("int8-static",))
    monkeypatch.setattr("ortperf.studies.optimize.ranking._CLEARLY_FASTER", float("inf"))
    graph = zoo.parse("(float[64, 128] x) => (float[64, 128] logits) { logits = MatMul(x, w) }")
    close_classes = floats(128, 1) + floats(128, 128, seed=1) / 1000
    graph.graph.initializer.append(onnx.numpy_helper.from_array(close_classes, "w"))
    model = zoo.save(graph, tmp_path / "old" / "m.onnx")
    (tmp_path / "old" / "config.json").write_text("{}")
    sets = zoo.save_npz_sets(tmp_path / "sets", [{"x": floats(64, 128, seed=seed + 2)} for seed in range(4)])
    result = library.optimize(model, inputs=sets, runs=4, min_cosine=0.9, output=tmp_path / "out.onnx")
    _, disagreement, saved = document_for(result, result.summary).conclusions
    assert disagreement.startswith("It picks another top class in ")
    assert result.summary.comparisons[0].top1_rows == 4 * 64
    assert saved.endswith("out.onnx, with out.samples.npz.")
    assert any(note.startswith("Copy config.json from") for note in result.summary.notes)
    assert "top-1" in document_for(result, result.summary).tables[0].columns

    result.plan.study.min_cosine = 1
    stricter = library.Result(plan=result.plan, replicates=result.replicates)
    stricter.summary.comparisons[0].ratio = Estimate(value=0.5, low=0.4, high=0.6)
    assert "It needs --min-cosine 0.9" in document_for(stricter, stricter.summary).conclusions[-1]


def test_wrong_requests_are_refused_before_any_work(add):
    assert "Did you mean 'fix-dims'" in ortperf("optimise", add, "--allow", "fixdims", code=2).stderr
    assert "no cosine" in ortperf("optimize", add, "--min-cosine", "99", code=2).stderr
    original = add.read_bytes()
    assert ortperf("optimize", add, "--output", add, code=None).returncode
    assert add.read_bytes() == original


@pytest.mark.slow
def test_slow_models_get_their_finding_and_their_twins_none(corpus, tmp_path):
    cases = runpy.run_path(corpus / "cases" / "slow_models.py")["CASES"]
    expected = {
        "fp16": {"att16": {"fp16-on-cpu"}, "att32": set()},
        "dynamic_int8_conv": {"cnn_dynamic": {"integer-conv"}, "cnn_static": set()},
        "qdq_int8": {"res_s8": {"unfused-quantisation"}, "res_u8": set()},
        "weights_as_inputs": {"listed": {"weights-as-inputs", "runtime-warning"}, "unlisted": set()},
        "slow_load": {"many_nodes": {"slow-load"}},
        "weight_only_int8": {"weight_only": {"dequantised-weights"}, "mlp_dynamic": set()},
    }
    for case, by_model in expected.items():
        cases[case](tmp_path)
        for name, found in by_model.items():
            assert diagnoses(library.profile(tmp_path / f"{name}.onnx", threads=1, max_time=0.5).summary) == found, name


@pytest.mark.slow
def test_a_language_model_is_judged_on_generations(corpus, only):
    only(("int8-dynamic",))
    summary = library.optimize(corpus / "generators" / "qwen2-genai", runs=2).summary
    assert all(case.generation.verified for case in summary.cases)
    assert "token_s" in summary.comparisons[0].metrics


@pytest.mark.parametrize(("given", "limit_s"), [({}, 250), ({"max_time": 30}, 30)])
def test_only_the_default_time_limit_grows_with_the_model(given, limit_s):
    with Context(read_options(OPTIMIZE, given), [zoo.add().SerializeToString()]) as context:
        context.models[0].file.size_bytes = 500_000_000
        _fit_default_time_to_size(context)
        assert limit_s - 5 < context.budget.left_s <= limit_s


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
def test_a_language_model_is_diagnosed_on_a_few_tokens_and_compared_on_all():
    result = library.optimize(decoders.cached().SerializeToString(), prompt=4, tokens=20, max_time=4)
    steps = {case.role: case.workload.script.steps for case in result.plan.cases if case.workload.script}
    assert (steps["profiled"], steps["measured"]) == (8, 20)
    assert result.summary.cases[0].operators


@pytest.mark.parametrize(("given", "seconds"), [({}, 80), ({"max_time": 100}, 70)])
def test_a_slow_model_gets_time_for_its_confirmation_unless_the_limit_was_given(given, seconds):
    screening = World(lambda worker: MS).measure("abc", runs=5)
    for replicate in screening.replicates:
        replicate.round_ns = 30 * 10**9
    with Context(read_options(OPTIMIZE, given)) as context:
        optimiser = _Optimiser(context)
        optimiser._steps = [screening]
        assert context.budget.share(0.7, optimiser._least_confirming_s()).max_time == pytest.approx(seconds, abs=2)
