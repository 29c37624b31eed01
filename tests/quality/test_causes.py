"""The nodes that spoil a case's answers, and the causes."""

import numpy as np
import pytest
import zoo

import ortperf
from ortperf.errors import RuntimeFailure
from ortperf.planning.cases import case_specs, cases_on_shared_inputs
from ortperf.planning.context import Context
from ortperf.planning.explanation import explain, explain_from_files
from ortperf.planning.generations import GenerationMaker
from ortperf.quality.causes.int8_saturation import saturation_error
from ortperf.quality.causes.optimizer_changes_output import _guilty
from ortperf.quality.graphs.probes import in_slices
from ortperf.report.layout import document_for
from ortperf.studies.catalog import COMPARE, GENERATE
from ortperf.studies.request import read_options

WIDTH = 32
PORTS = f"(float[16, {WIDTH}] x) => (float[16, {WIDTH}] y)"
X = zoo.floats(16, WIDTH, seed=9)


def explained(*models, differs=True, from_files=False, **keywords):
    options = read_options(COMPARE, {"threads": 1, **keywords})
    with Context(options, models) as context:
        base, case = cases_on_shared_inputs(context.preparer, case_specs(context.models, options))
        return explain_from_files(base, case) if from_files else explain(context, base, case, differs, [])


def codes(explanation):
    return [cause.code for cause in explanation.causes]


def first(explanation):
    return explanation.culprits[0].node, explanation.culprits[0].finding


def weight(seed=0):
    return zoo.floats(WIDTH, WIDTH, seed=seed, scale=WIDTH**-0.5)


def rounded(body, low, high, ports=PORTS, **weights):
    """In `body`, ROUND(a, b) makes b of a with a uint8 scale for this range."""
    before, rest = body.split("ROUND(")
    names, after = rest.split(")", 1)
    source, target = names.split(", ")
    pair = f"q = QuantizeLinear({source}, step, zero) {target} = DequantizeLinear(q, step, zero)"
    step = (high - low) / 255
    text = f"{ports} {{ {before} {pair} {after} }}"
    return zoo.parse(text, step=np.float32(step), zero=np.uint8(round(-low / step)), **weights)


def dynamic_pair(matrix, most=63, rows="16"):
    """One MatMul in float, and as the runtime's dynamic quantiser writes it."""
    ports = f"(float[{rows}, {WIDTH}] x) => (float[{rows}, {WIDTH}] y)"
    step = np.abs(matrix).max() / most
    chain = (
        "q, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, z) f = Cast<to=1>(i) t = Mul(s, step) m = Mul(f, t)"
    )
    integers = np.round(matrix / step).astype(np.int8)
    return (
        zoo.parse(f"{ports} {{ m = MatMul(x, w) y = Mul(m, gain) }}", w=matrix, gain=1 / matrix.std(axis=0)),
        zoo.parse(f"{ports} {{ {chain} y = Mul(m, gain) }}", w=integers, step=step, gain=1 / matrix.std(axis=0)),
    )


def test_the_node_whose_error_reaches_the_output_comes_first(tmp_path):
    """`side` is far more wrong, but hardly counts. `y` shows the error, but adds none."""
    body = "a = MatMul(x, w0) b = MatMul(a, w1) side = MatMul(x, w2) faint = Mul(side, tiny) y = Add(b, faint)"
    weights = {"w0": weight(0), "w1": weight(1), "w2": weight(2), "tiny": np.float32(1e-3)}
    base = zoo.parse(f"{PORTS} {{ {body} }}", **weights)
    broken = weights | {"w0": weight(0) + weight(3) / 10, "w2": weight(4)}
    case = zoo.parse(f"{PORTS} {{ {body} }}".replace("x", "renamed"), **broken)
    path = zoo.save(case, tmp_path / "case.onnx", save_as_external_data=True, size_threshold=0)
    found = explained(base, path)
    assert [(culprit.node, culprit.op) for culprit in found.culprits] == [("a", "MatMul")]
    assert found.culprits[0].share > 0.99
    assert found.causes == found.notes == []


def test_scores_that_share_a_scale_with_pixels():
    ports = f"(float[16, {WIDTH}] x) => (float[16, {2 * WIDTH}] y)"
    body = "scores = Sigmoid(x) boxes = Mul(scores, size) join = Concat<axis=1>(boxes, scores)"
    base = zoo.parse(f"{ports} {{ {body} y = Identity(join) }}", size=np.float32(640))
    case = rounded(f"{body} ROUND(join, r) y = Identity(r)", 0, 640, ports, size=np.float32(640))
    for from_files in True, False:
        found = explained(base, case, inputs={"x": X}, from_files=from_files)
        assert (first(found), codes(found)) == (("join", "shared-scale"), ["shared-scale"])


def test_a_mask_that_only_the_values_show():
    mask = np.where(np.arange(WIDTH) < 20, 0, -1000).astype(np.float32)
    base = zoo.parse(f"{PORTS} {{ masked = Add(x, mask) y = Softmax(masked) }}", mask=mask)
    case = rounded("masked = Add(x, mask) ROUND(masked, r) y = Softmax(r)", -1004, 4, mask=mask)
    found = explained(base, case, inputs={"x": X})
    assert (first(found), codes(found)) == (("masked", "shared-scale"), ["shared-scale"])


@pytest.mark.parametrize(("low", "high", "expected"), [(0, 1, ["clipped-range"]), (-4, 4, [])])
def test_a_range_that_is_too_narrow(low, high, expected):
    base = zoo.parse(f"{PORTS} {{ y = MatMul(x, w) }}", w=weight())
    case = rounded("ROUND(x, r) y = MatMul(r, w)", low, high, w=weight())
    assert codes(explained(base, case, inputs={"x": X})) == expected


def test_clipping_that_a_relu_would_do_anyway_is_no_cause():
    base = zoo.parse(f"{PORTS} {{ m = MatMul(x, w) y = Relu(m) }}", w=weight())
    case = rounded("m = MatMul(x, w) ROUND(m, r) y = Relu(r)", 0, 5, w=weight())
    assert codes(explained(base, case, inputs={"x": X})) == []


def test_uneven_channels_of_a_weight():
    matrix = weight() * np.where(np.arange(WIDTH) % 8, 0.01, 1).astype(np.float32)
    found = explained(*dynamic_pair(matrix), inputs={"x": X})
    assert first(found) == ("m", "uneven-channels")
    assert "per_channel" in found.causes[0].message


@pytest.mark.parametrize(("most", "expected"), [(127, ["int8-saturation"]), (63, [])])
def test_saturation_is_found_whatever_the_outputs_show(most, expected):
    found = explained(*dynamic_pair(np.sign(weight()), most), inputs={"x": X}, differs=False)
    assert codes(found) == expected
    assert [culprit.node for culprit in found.culprits] == ["m"] * len(expected)


def test_saturation_cuts_each_pair_of_products():
    error = saturation_error(np.array([[255, 255, 1]]), 0, np.array([[127], [127], [1]]))
    assert error == pytest.approx((64_770 - 32_767) / 64_771)


def test_an_answer_that_depends_on_its_batch():
    rows = X * np.where(np.arange(16) == 3, 50, 1).astype(np.float32)[:, None]
    found = explained(*dynamic_pair(weight(), rows="batch"), inputs={"x": rows})
    assert (first(found), codes(found)) == (("m", "batch-dependent"), ["batch-dependent"])


@pytest.mark.parametrize(("factor", "expected"), [(300, ["square"]), (-1e9, [])])
def test_float16_overflow_is_found_where_it_begins_and_not_in_a_mask(factor, expected):
    body = "big = Mul(h, factor) square = Mul(big, big) twice = Add(square, square) t = Tanh(twice)"
    base = zoo.parse(f"{PORTS} {{ h = Identity(x) {body} y = Identity(t) }}", factor=np.float32(factor))
    case = zoo.parse(f"{PORTS} {{ h = Cast<to=10>(x) {body} y = Cast<to=1>(t) }}", factor=np.float16(max(factor, -1e4)))
    found = explained(base, case, inputs={"x": X}, differs=False)
    assert [(one.node, one.finding) for one in found.culprits] == [(name, "fp16-overflow") for name in expected]


def test_training_mode_is_read_from_the_file():
    def model(is_training):
        text = f"{PORTS} {{ y = Dropout(x, ratio, training) }}"
        return zoo.parse(text, ratio=np.float32(0.5), training=np.bool_(is_training))

    assert first(explained(model(False), model(True), from_files=True)) == ("y", "training-mode")
    unranked = explained(model(False), model(True), differs=False)
    assert (unranked.culprits, codes(unranked)) == ([], ["training-mode"])
    assert codes(explained(model(True), model(False), from_files=True)) == []
    assert "training-mode" in [finding.code for finding in ortperf.run(model(True), runs=2).summary.findings]


@pytest.mark.parametrize("guilty", [{"Pad_Fusion"}, {"EliminateIdentity", "NchwcTransformer"}])
def test_bisection_finds_the_optimisers_that_must_be_off(guilty):
    assert set(_guilty(lambda names: guilty <= set(names))) == guilty


def test_slices_stay_within_their_bytes():
    assert list(in_slices({"a": 4, "b": 5, "c": 20, "d": 1}, most_bytes=10)) == [["a", "b"], ["c"], ["d"]]


def test_unrelated_graphs_get_a_note_and_no_culprit():
    base = zoo.parse(f"{PORTS} {{ a = MatMul(x, w0) y = MatMul(a, w1) }}", w0=weight(0), w1=weight(1))
    found = explained(base, zoo.parse(f"{PORTS} {{ y = Tanh(x) }}"), inputs={"x": X})
    assert found.culprits == found.causes == []
    assert "no node can be named" in found.notes[0]


def test_a_failing_worker_gives_a_note_and_ctrl_c_passes(monkeypatch):
    def raising(error):
        def enter(self):
            raise error

        monkeypatch.setattr("ortperf.engine.evaluate.Evaluator.__enter__", enter)

    raising(RuntimeFailure("The worker died."))
    assert explained(zoo.add(), zoo.add(constant=2)).notes[0].endswith(": The worker died.")
    raising(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        explained(zoo.add(), zoo.add(constant=2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "base", "broken", "healthy", "node", "code"),
    [
        ("detector_scores", "float", "int8", "cured", "/head/join", "shared-scale"),
        ("fp16_overflow", "float", "fp16", "cured", "/layer.2/norm/Pow", "fp16-overflow"),
        ("saturation", "float", "int8", "cured", "/proj", "int8-saturation"),
        ("calibration_mismatch", "float", "int8", "cured", "/conv0", "clipped-range"),
        ("exported_in_training_mode", "eval", "train", "eval", "/stem/bn", "training-mode"),
        ("mask_value_quantised", "float", "int8", "cured", "/masked", "shared-scale"),
    ],
)
def test_outside_cases_get_their_cause_and_their_twins_none(build, name, base, broken, healthy, node, code):
    build(name)
    found = explained(f"{base}.onnx", f"{broken}.onnx", inputs="data")
    assert codes(found) == [code]
    assert next(culprit for culprit in found.culprits if culprit.finding).node.endswith(node)
    assert codes(explained(f"{base}.onnx", f"{healthy}.onnx", inputs="data")) == []


@pytest.mark.slow
def test_the_outside_batch(build):
    build("batch_changes_answer")
    assert codes(explained("float.onnx", "int8.onnx", inputs="data", dims={"batch": 8})) == ["batch-dependent"]
    assert codes(explained("int8.onnx", inputs="data", vary={"dim.batch": [1, 8]})) == ["batch-dependent"]
    assert codes(explained("float.onnx", "int8.onnx", inputs="data")) == []


@pytest.mark.slow
@pytest.mark.parametrize(("model", "levels"), [("averagepool", ["none", "basic"]), ("maxpool", ["all", "none"])])
def test_an_optimiser_of_an_old_runtime(build, model, levels):
    build("pad_fusion")
    summary = ortperf.accuracy(f"{model}.onnx", runtime="1.20.1", vary={"opt-level": levels}).summary
    assert first(summary.cases[1]) == ("/block/pool", "optimizer-changes-output")
    assert any("=Pad_Fusion'" in finding.message for finding in summary.findings)
    assert not ortperf.accuracy(f"{model}.onnx", vary={"opt-level": levels}).summary.findings


@pytest.mark.slow
@pytest.mark.parametrize("runtimes", [["1.26.0", "1.32.0"], ["1.32.0", "1.26.0"]])
def test_a_kernel_of_an_old_runtime(build, runtimes):
    build("block_512")
    vary = {"runtime": runtimes}
    assert first(ortperf.accuracy("b512.onnx", vary=vary).summary.cases[1]) == ("/layer.0/proj", "faulty-kernel")
    assert not ortperf.accuracy("b128.onnx", vary=vary).summary.cases[1].culprits
    timed = ortperf.compare("b512.onnx", vary=vary, threads=1, runs=3)
    assert document_for(timed, timed.summary).conclusions[0].startswith("runtime=1.26.0 computes this model wrongly")
    assert "inputs may not be valid" not in timed.to_markdown()
    assert "degenerate-input" not in [finding.code for finding in timed.summary.findings]


@pytest.mark.slow
def test_a_generation_is_searched_on_its_first_step(corpus):
    models = [corpus / "generators" / name for name in ("qwen2-genai", "qwen2-genai-int4")]
    with Context(read_options(GENERATE, {"threads": 1}), models) as context:
        found = explain(context, *GenerationMaker(context).cases(), differs=True, worst_sets=[])
    assert found.culprits[0].op == "MatMul"
    assert "first step" in found.notes[-1]
