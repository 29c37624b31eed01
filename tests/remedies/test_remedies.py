"""Each remedy, on its numbers."""

import subprocess
import sys

import decoders
import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest
import zoo
from slow_models import (
    RUNTIME,
    attention,
    half,
    integer_conv,
    listed,
    outputs_of,
    packed,
    signed_activations,
    weight_only,
)
from zoo import floats

from ortperf.errors import ModelError
from ortperf.model.load import read_model
from ortperf.model.save import save_model_as
from ortperf.remedies.catalog import Step, chain_of
from ortperf.remedies.context import DoesNotApply, RemedyContext
from ortperf.remedies.graphs import NotApplicable
from ortperf.remedies.pipeline import make

NUMBERS = {name: np.float32(value) for name, value in (("zero", 0), ("two", 2), ("three", 3), ("six", 6))}


@pytest.fixture
def apply(tmp_path):
    """Applies remedies to a model. Gives the new model's path, and its error on an input of this shape."""

    def run(model, shape, *recipe, x=None, large=False):
        source, target = zoo.save(model, tmp_path / "m.onnx"), tmp_path / "new.onnx"
        x = floats(*shape, seed=7) if x is None else x
        np.savez(tmp_path / "s.npz", **{f"0/{model.graph.input[0].name}": x})
        make(str(source), str(target), [(step, {}) if isinstance(step, str) else step for step in recipe], large)
        onnx.checker.check_model(target)
        before, after = (outputs_of(path, x).astype(float) for path in (source, target))
        assert before.shape == after.shape
        return target, np.linalg.norm(after - before) / np.linalg.norm(before)

    run.samples = {"samples": str(tmp_path / "s.npz")}
    return run


def traits_of(path):
    return read_model(path, path).file.traits


def graph(body, shape, opset=18, **weights):
    """Its output has no shape, as many exporters leave it."""
    model = zoo.parse(f"(float{list(shape)} x) => (float y) {{ {body} }}", opset, domains=RUNTIME, **NUMBERS, **weights)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize(
    ("name", "model", "shape", "most_error", "is_done"),
    [
        ("unlist-weights", listed(zoo.chain(2)), (16, 128), 0, lambda traits: not traits.listed_weights),
        ("float-weights", weight_only(), (1, 512), 1e-5, lambda traits: list(traits.operators) == ["Gemm"]),
        ("float-conv", integer_conv(), (1, 8, 32, 32), 0.02, lambda traits: list(traits.operators) == ["Conv"]),
        ("accuracy-level", packed(), (1, 64), 0.01, lambda traits: not traits.float_packed_layers),
        ("uint8-activations", signed_activations(), (1, 8, 32, 32), 0, lambda one: not one.has_signed_activations),
        ("fuse-attention", attention(), (1, 512, 16), 1e-5, lambda one: list(one.operators) == ["MultiHeadAttention"]),
        ("int8-dynamic", zoo.chain(2), (16, 128), 0.04, lambda traits: traits.operators["MatMulInteger"] == 2),
        ("int4", zoo.chain(1), (16, 128), 0.12, lambda traits: "MatMulNBits" in traits.operators),
        *(
            (
                name,
                graph("s = Sin(w) y = Add(x, s)", [4], w=floats(4)),
                [4],
                1e-6,
                lambda one: "Sin" not in one.operators,
            )
            for name in ("fold", "optimised-graph", "simplify")
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_remedy_changes_the_graph_and_keeps_the_outputs(apply, name, model, shape, most_error, is_done):
    target, error = apply(model, shape, name)
    assert is_done(traits_of(target))
    assert error <= most_error


def test_float32(apply):
    target, error = apply(half(), None, "float32", x=floats(4, 64).astype(np.float16))
    assert (traits_of(target).float16_share, error < 1e-3) == (0, True)


def test_denormal_weights_become_zero(apply):
    weights = floats(8, 8)
    weights[:2] *= np.float32([[1e-41], [1e-30]])
    target, error = apply(graph("y = MatMul(x, w)", [1, 8], w=weights), (1, 8), "zero-denormals")
    assert (np.count_nonzero(onnx.numpy_helper.to_array(onnx.load(target).graph.initializer[-1])), error) == (48, 0)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("c = Conv(x, w, b) m = Mul(two, c) y = Add(m, three)", {}),
        ("c = Conv(x, w) d = Div(c, each) y = Sub(d, each)", {}),
        ("m = Mul(x, two) a = Add(m, three) y = Conv(a, w, b)", {}),
        ("m = Mul(x, two) a = Add(m, three) y = Conv<pads=[1, 1, 1, 1]>(a, w, b)", {"BatchNormalization": 1}),
        ('m = Mul(x, two) a = Sub(m, six) y = Conv<auto_pad="SAME_UPPER">(a, w)', {"BatchNormalization": 1}),
        ("c = Conv(x, w) m = Mul(c, two) d = Conv(m, w) y = Mul(d, three)", {"Conv": 2}),  # The weights are shared.
        ("c = Conv(x, w) m = Mul(c, two) y = Div(six, m)", {"Div": 1}),
    ],
)
def test_arithmetic_is_folded_into_convolutions(apply, body, left):
    weights = {"w": floats(4, 4, 3, 3), "b": floats(4), "each": 2 + floats(4, 1, 1, scale=0.1)}
    target, error = apply(graph(body, [1, 4, 8, 8], 12, **weights), (1, 4, 8, 8), "fold-arithmetic")
    assert (traits_of(target).operators, error < 1e-4) == ({"Conv": 1} | left, True)


@pytest.mark.parametrize(
    "body", ["c = Conv(x, w) m = Mul(c, two) y = Add(m, c)", "c = Conv(x, w) y = Mul(c, by_column)"]
)
def test_arithmetic_that_cannot_be_folded_stays(apply, body):
    with pytest.raises(NotApplicable):
        apply(graph(body, [1, 4, 4, 4], w=floats(4, 4, 1, 1), by_column=floats(4)), (1, 4, 4, 4), "fold-arithmetic")


def test_a_spelt_out_hard_swish_in_an_old_opset(apply):
    body = "a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)"
    target, error = apply(graph(body, [64], 12), None, "fuse-activations", x=floats(64, scale=3))
    assert (traits_of(target).operators, error < 1e-6) == ({"HardSigmoid": 1, "Mul": 1}, True)


@pytest.mark.parametrize(
    "equation", ["bsnh,btnh->bnts", "bsh,ht->bst", "bnsh,nht->bst", "sh,h->s", "bs,bs->b", "bsh,nth->tbns"]
)
def test_an_einsum_as_a_matmul(apply, equation):
    sizes = {"b": 2, "s": 3, "n": 4, "h": 5, "t": 6}
    left, right = ([sizes[letter] for letter in operand] for operand in equation.partition("->")[0].split(","))
    model = graph(f'y = Einsum<equation="{equation}">(x, w)', left, 12, w=floats(*right))
    target, error = apply(model, left, "einsum-as-matmul")
    assert ("Einsum" in traits_of(target).operators, error < 1e-6) == (False, True)


@pytest.mark.parametrize("call", ["STFT(x, hop, window)", "STFT<onesided=0>(x, hop, , size)"])
def test_an_stft_as_a_convolution(apply, call):
    model = graph(
        f"y = {call}", [2, 200, 1], hop=np.int64(16), window=np.hanning(40).astype(np.float32), size=np.int64(40)
    )
    target, error = apply(model, (2, 200, 1), "stft-as-conv")
    assert ("STFT" in traits_of(target).operators, error < 1e-5) == (False, True)


def test_one_dimensional_convolutions_get_a_height(apply):
    body = "a = Conv<pads=[2, 1], strides=[2], dilations=[2]>(x, w, b) r = Relu(a) y = Conv<group=4>(r, v)"
    model = graph(body, [1, 4, 32], 11, w=floats(4, 4, 3), b=floats(4), v=floats(4, 1, 5))
    target, error = apply(model, (1, 4, 32), "conv-2d")
    traits = traits_of(target)
    assert (traits.flat_convolutions, traits.operators["Squeeze"], error < 1e-6) == (0, 1, True)


def test_a_tile_is_dropped_only_where_broadcasting_gives_the_same(apply):
    body = "t = Tile(c, repeats) y = Sub(t, x)"
    target, error = apply(graph(body, [4, 8], c=floats(4, 1), repeats=[1, 8]), (4, 8), "broadcast")
    assert (traits_of(target).operators, error) == ({"Sub": 1}, 0)
    for shape, weights in (
        ((4, 1), {"c": floats(4, 1), "repeats": [1, 8]}),
        ((4, 8), {"c": floats(4, 2), "repeats": [1, 4]}),
    ):
        with pytest.raises(NotApplicable):
            apply(graph(body, shape, **weights), shape, "broadcast")


def test_whole_zero_points_are_packed(apply):
    rng = np.random.default_rng(0)
    body = "y = com.microsoft.MatMulNBits<K=96, N=8, bits=4, block_size=32>(x, w, scales, points)"
    weights = {"w": rng.integers(256, size=(8, 3, 16), dtype=np.uint8), "scales": np.full(24, 0.1, np.float32)}
    points = rng.integers(16, size=24).astype(np.float32)
    target, error = apply(graph(body, [1, 96], points=points, **weights), (1, 96), "pack-zero-points")
    assert (traits_of(target).float_zero_layers, error < 1e-5) == (0, True)
    with pytest.raises(NotApplicable):
        apply(graph(body, [1, 96], points=points + 0.5, **weights), (1, 96), "pack-zero-points")


def test_only_the_last_position_goes_through_the_head(tmp_path):
    source, target = zoo.save(decoders.cached(), tmp_path / "m.onnx"), tmp_path / "new.onnx"
    make(str(source), str(target), [("last-logits", {"output": "logits"})])
    empty = np.zeros((1, 0, decoders.WIDTH), np.float32)
    feed = {"input_ids": [[3, 1, 4]], "position_ids": [[0, 1, 2]], "past_key": empty, "past_value": empty}
    before, after = (onnxruntime.InferenceSession(path).run(["logits"], feed)[0] for path in (source, target))
    np.testing.assert_allclose(after, before[:, -1:], rtol=1e-4, atol=1e-5)


def test_axes_of_one_name_get_their_own_sizes(apply):
    model = graph("y = Relu(x)", [1, 1])
    for size in model.graph.input[0].type.tensor_type.shape.dim:
        size.dim_param = "?"
    target, _ = apply(model, (2, 3), ("fix-dims", {"shapes": {"x": [2, 3]}}))
    assert onnxruntime.InferenceSession(target).get_inputs()[0].shape == [2, 3]


def test_smoothing_is_exact_and_saves_small_channels(apply):
    x = floats(16, 64)
    x[:, 0] *= 200
    weights = floats(64, 64)
    weights[0] /= 200
    model = graph("a = MatMul(x, w) b = Gemm<transB=1>(x, v) y = Add(a, b)", [16, 64], w=weights, v=weights.T.copy())
    smooth = "smooth", apply.samples | {"alpha": 0.5}
    errors = [apply(model, None, *recipe, x=x)[1] for recipe in ([smooth], [smooth, "int8-dynamic"], ["int8-dynamic"])]
    assert errors[0] < 1e-6 < errors[1] < 0.03 < errors[2] / 10


@pytest.mark.parametrize(
    ("step", "quantised"),
    [
        ("int8-dynamic-careful", 2),
        ("int8-dynamic-attention", 1),
        (("int8-dynamic-mixed", {"float_layers": ["a"]}), 2),
    ],
    ids=str,
)
def test_layers_that_stay_in_float_may_be_gemms(apply, step, quantised):
    weights = {"square": floats(32, 32), "up": floats(64, 32), "down": floats(64, 32)}
    model = graph("a = Gemm(x, square) b = Gemm<transB=1>(a, up) y = Gemm(b, down)", [4, 32], **weights)
    assert traits_of(apply(model, (4, 32), step)[0]).operators["MatMulInteger"] == quantised


@pytest.mark.parametrize("name", ["int8-dynamic", "int8-static"])
def test_int8_weights_cannot_saturate(apply, name):
    target, _ = apply(zoo.chain(2), (16, 128), (name, apply.samples if name == "int8-static" else {}))
    weights = [onnx.numpy_helper.to_array(one) for one in onnx.load(target).graph.initializer if len(one.dims) == 2]
    assert [(one.dtype, np.abs(one).max()) for one in weights] == [(np.int8, 64)] * 2


@pytest.mark.parametrize("activation", ["Identity", "Relu"])
@pytest.mark.parametrize(
    ("layer", "shape", "weights"),
    [("Conv", (1, 8, 8, 8), (8, 8, 1, 1)), ("Gemm", (16, 8), (8, 8))],
    ids=["conv", "gemm"],
)
def test_the_runtime_does_not_quantise_a_layer_that_stays_in_float(apply, tmp_path, layer, shape, weights, activation):
    body = f"a = {layer}(x, u) b = {layer}(a, v) c = {activation}(b) y = {layer}(c, w)"
    model = graph(body, list(shape), u=floats(*weights), v=floats(*weights, seed=1), w=floats(*weights, seed=2))
    target, _ = apply(model, shape, ("int8-static-mixed", {**apply.samples, "float_layers": ["b"]}))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "as_run.onnx")
    onnxruntime.InferenceSession(target, options, providers=["CPUExecutionProvider"])
    operators = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert sum(operator.removeprefix("Fused") == layer for operator in operators) == 1


def test_the_output_of_a_layer_that_stays_in_float_is_not_rounded_for_its_reader(apply):
    model = graph(
        "a = Conv(x, v) b = Add(a, x) c = Relu(b) y = Conv(c, w)",
        [1, 8, 8, 8],
        v=floats(8, 8, 1, 1),
        w=floats(8, 8, 1, 1),
    )
    for name in "ac":
        target, _ = apply(model, (1, 8, 8, 8), ("int8-static-mixed", {**apply.samples, "float_layers": [name]}))
        rounded = {node.input[0] for node in onnx.load(target).graph.node if node.op_type == "QuantizeLinear"}
        assert "c" in rounded and rounded.isdisjoint({"a": "ab", "c": "b"}[name])


def test_scores_do_not_share_a_scale_with_pixels(apply):
    body = "c = Conv(x, w) scores = Sigmoid(c) boxes = Mul(scores, side) y = Concat<axis=1>(boxes, scores)"
    model = graph(body, [1, 4, 8, 8], w=floats(4, 4, 1, 1), side=np.float32(640))
    target, _ = apply(model, (1, 4, 8, 8), ("int8-static", apply.samples))
    assert len(np.unique(outputs_of(target, floats(1, 4, 8, 8))[:, 4:])) > 30


def test_a_table_gets_a_scale_for_each_row(apply):
    table = floats(8000, 128)
    table[0] *= 1000
    model = zoo.parse("(int64[1, 4] x) => (float[1, 4, 128] y) { y = Gather(table, x) }", table=table)
    target, error = apply(model, None, "int8-embedding", x=np.array([[1, 2, 3, 4]]))
    assert (target.stat().st_size < table.nbytes / 3, error < 0.01) == (True, True)


@pytest.mark.parametrize("large", [False, True])
def test_float16_leaves_in_float32_what_would_overflow(apply, large):
    body = "a = MatMul(x, w) b = Mul(a, a) c = Sqrt(b) y = MatMul(c, v)"
    model = graph(body, [4, 32], w=floats(32, 32, scale=100), v=floats(32, 32, scale=0.01))
    target, error = apply(model, (4, 32), ("float16", apply.samples), large=large)
    (in_real_halves,) = onnx.reference.ReferenceEvaluator(onnx.load(target)).run(None, {"x": floats(4, 32, seed=7)})
    assert traits_of(target).float16_share > 0.9
    assert np.isfinite(in_real_halves).all() and error < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert_64_positions", "llama_with_past"])
def test_a_fused_transformer_is_valid_and_computes_the_same(corpus, tmp_path, name):
    import ortperf

    source, target = corpus / "models" / f"{name}.onnx", tmp_path / "new.onnx"
    try:
        make(str(source), str(target), [("fuse-transformer", {"model_type": "bert", "heads": 0, "hidden_size": 0})])
    except NotApplicable:
        assert name == "llama_with_past"
        return
    onnx.checker.check_model(target)
    assert ortperf.compare(source, target, runs=1, atol=1e-4).exit_code == 0


def test_a_tool_that_needs_a_newer_runtime_names_it(apply, monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.21.0")
    with pytest.raises(ImportError, match=r"onnxruntime 1\.22 or later"):
        apply(zoo.chain(1), (16, 128), "int4")


def context_for(source, folder, keep=None):
    np.savez(folder / "s.npz", **{"0/h0": floats(16, 128)})
    (folder / "scratch").mkdir(exist_ok=True)
    return RemedyContext(read_model(source, source).file, folder / "scratch", {}, folder / "s.npz", keep)


def test_a_remedy_that_fails_or_hangs_gives_its_reason(chain, tmp_path):
    context = context_for(chain, tmp_path)
    with pytest.raises(ModelError, match="simplify was not done after"):
        context.make(chain_of("simplify"), 0.001)
    with pytest.raises(DoesNotApply):
        context.make(chain_of("int8-embedding"), 60)
    chain.write_text("no model")
    with pytest.raises(ModelError, match=r"unlist-weights failed: .*DecodeError"):
        context.make(chain_of("unlist-weights", "simplify"), 60)


@pytest.mark.slow
@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize(
    "chain",
    [
        (*chain_of("unlist-weights", "simplify"), Step("smooth", alpha=0.7), Step("int8-dynamic-mixed", None, ("m0",))),
        chain_of("unlist-weights", "fold", "int8-static"),
        chain_of("unlist-weights", "float16"),
    ],
    ids=["dynamic", "static", "float16"],
)
def test_the_python_makes_the_same_file(tmp_path, monkeypatch, chain, is_external):
    monkeypatch.chdir(tmp_path)
    source = zoo.save(listed(zoo.chain(2)), tmp_path / "old" / "m.onnx", save_as_external_data=is_external)
    context = context_for(source, tmp_path)
    made, output = context.make(chain, 60), tmp_path / "out.onnx"
    files = [output, *map(output.with_name, save_model_as(read_model(made, made).file, output))]
    saved = [file.read_bytes() for file in files]
    output.unlink()
    subprocess.run([sys.executable, "-c", context.program(chain, output, tmp_path / "s.npz")], check=True)
    assert [file.read_bytes() for file in files] == saved


def test_a_kept_candidate_is_reused_until_its_original_changes(chain, tmp_path):
    (keep := tmp_path / "keep").mkdir()
    kept = context_for(chain, tmp_path, keep).make(chain_of("unlist-weights"), 60)
    assert context_for(chain, tmp_path, keep).make(chain_of("unlist-weights"), 0.001) == kept
    zoo.save(zoo.chain(3), chain)
    with pytest.raises(ModelError, match="was not done"):
        context_for(chain, tmp_path, keep).make(chain_of("unlist-weights"), 0.001)


def test_external_data_is_saved_beside_the_model_and_never_over_older_data(tmp_path):
    target = tmp_path / "out.onnx"
    for layers in (1, 2):
        source = zoo.save(
            zoo.chain(layers), tmp_path / f"{layers}" / "m.onnx", save_as_external_data=True, location="w"
        )
        save_model_as(read_model(source, source).file, target)
        np.testing.assert_array_equal(*(outputs_of(path, floats(16, 128)) for path in (source, target)))
    assert len(list(tmp_path.glob("out.onnx*.data"))) == 2
