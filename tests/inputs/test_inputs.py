"""Generated inputs. Names are mostly meaningless here, so that only the graph can tell."""

import json
import pickle

import numpy as np
import onnx
import pytest
import zoo
from driving import codes, ortperf
from zoo import floats

import ortperf as library
from ortperf.studies.inputs import work_out_inputs


@pytest.fixture
def inputs_for(tmp_path):
    """The inputs that a model gets, once the real runtime has run them."""

    def generate(model, **options):
        path = zoo.save(model, tmp_path / "m.onnx")
        work_out_inputs(path, save=tmp_path / "x.npz", **options)
        values = dict(np.load(tmp_path / "x.npz"))
        library.Session(path).run(values)
        return values

    return generate


def conv(shape, channels=3):
    return zoo.parse(f"(float[{shape}] a) => (float[?,?,?,?] y) {{ y = Conv(a, w) }}", w=floats(2, channels, 7, 7))


def decoder(total="T", positions=1000):
    """A decoder in which a is the cache, b the new tokens and c the mask, whose length is named `total`."""
    return zoo.parse(
        f"""(float[B, 2, P, 4] a, int64[B, S] b, int64[B, "{total}"] c) => (float[B, 2, ?] y, float[B, 2, ?, 4] present) {{
          e = Gather(table, b)
          t = Transpose<perm=[0, 2, 1, 3]>(e)
          present = Concat<axis=2>(a, t)
          s = ReduceSum<keepdims=0>(present, last)
          m = Cast<to=1>(c)
          n = Shape<start=1>(c)
          p = Slice(places, zero, n)
          q = Add(s, p)
          y = Mul(q, m) }}""",
        table=floats(50, 2, 4), last=[3], zero=[0], places=floats(positions),
    )  # fmt: skip


def test_pictures(inputs_for):
    assert inputs_for(conv("N, 3, H, W"))["a"].shape == (1, 3, 224, 224)
    assert inputs_for(conv("N, K, ?, ?", 1))["a"].shape == (1, 1, 224, 224)
    assert inputs_for(conv("N, K, H, W", 8))["a"].shape == (1, 8, 64, 64)
    nhwc = zoo.parse(
        "(uint8[N,?,?,?] a) => (float[?,?,?,?] y) { f = Cast<to=1>(a) t = Transpose<perm=[0,3,1,2]>(f) y = Conv(t, w) }",
        w=floats(2, 3, 3, 3),
    )
    assert inputs_for(nhwc)["a"].shape == (1, 224, 224, 3)


def test_sizes_that_the_graph_fixes_further_in(inputs_for):
    product = zoo.parse("(float[N, F] a) => (float[N, 2] y) { y = MatMul(a, w) }", w=floats(37, 2))
    assert inputs_for(product)["a"].shape == (1, 37)
    blocks = zoo.parse("(float[N, 3, H, W] a) => (float[?,?,?,?] y) { y = SpaceToDepth<blocksize=5>(a) }")
    assert inputs_for(blocks)["a"].shape == (1, 3, 225, 225)
    audio = zoo.parse(
        "(float[N, L] a) => (float[?,?,?] y) { u = Unsqueeze(a, one) y = Conv(u, w) }", one=[1], w=floats(2, 1, 400)
    )
    assert inputs_for(audio)["a"].shape == (1, 16000)


@pytest.mark.parametrize("total", ["T", "P + S"])
def test_a_decoder_gets_one_token_on_a_cache(inputs_for, total):
    def sizes(model, **options):
        values = inputs_for(model, **options)
        assert values["c"].all()
        return values["a"].shape[2], values["b"].shape[1], values["c"].shape[1]

    assert sizes(decoder(total)) == (128, 1, 129)
    assert sizes(decoder(total), dims={"P": 0}) == (0, 128, 128)
    assert sizes(decoder(total), dims={"S": 5}) == (128, 5, 133)
    assert sizes(decoder(total, positions=40)) == (39, 1, 40)


@pytest.mark.parametrize(
    ("graph", "is_valid"),
    [
        ("(int64[N, S] a) => (float[N, S, 3] y) { y = Gather(w, a) }", lambda a: set(a.flat) == {0, 1}),
        ("(int32[64] a) => (float[64, 3] y) { c = Cast<to=7>(a) s = Sub(c, five) y = Gather(w, s) }", lambda a: set(a) == {5, 6}),
        ("(int64[3] a) => (float[?,?,?] y) { y = Reshape(w, a) }", lambda a: a.prod() == 6),
        ("(int64[1] a) => (float[2,?] y, int64[2,?] i) { y, i = TopK(w, a) }", lambda a: 1 <= a[0] <= 3),
        ("(int64[9] a) => (int64[9] y) { y = Div(five, a) }", lambda a: a.all()),
        ("(int64 a) => (float[2,3] y) { y = Loop(a, , w) <body = b (int64 i, bool g, float[2,3] v) => (bool h, float[2,3] u) { h = Identity(g) u = Sin(v) }> }", lambda a: a > 1),
        ("(int64[50] a, bool f) => (float[?,3] y) { y = If(f) <then_branch = t () => (float[?,3] p) { p = Identity(w) }, else_branch = e () => (float[?,3] q) { n = Neg(w) q = Gather(n, a) }> }", lambda a: set(a) == {0, 1}),
        ("(float[4] a) => (float[?,?,?,?] y) { u = Reshape(w, four) y = Resize(u, , a) }", lambda a: a.tolist() == [1, 1, 2, 2]),
    ],
    ids=["gather", "offset", "reshape", "topk", "div", "loop", "branch", "resize"],
)  # fmt: skip
def test_operands_are_valid(inputs_for, graph, is_valid):
    model = zoo.parse(graph.replace(", ,", ', "",'), w=floats(2, 3), five=np.int64(5), four=[1, 1, 2, 3])
    assert is_valid(inputs_for(model)["a"])


def test_bounds_are_found_through_functions(inputs_for):
    model = zoo.parse("(int64[90] a) => (float[90] y) { y = local.F(a, w) }", domains=', "local": 1', w=floats(4))
    model.functions.append(
        onnx.parser.parse_function('<domain: "local", opset_import: ["": 18]> F (i, t) => (o) { o = Gather(t, i) }')
    )
    assert set(inputs_for(model)["a"]) == {0, 1, 2, 3}


def speech():
    """A model in which b is_valid the length of each sequence in a."""
    text = """(float[N, T, 2] a, int64[N] b) => (bool[?] y, float[N, T, 2] z) {
        s = Shape<start=1, end=2>(a) n = Squeeze(s) r = Range(zero, n, one) y = Less(r, b) z = Neg(a) }"""
    return zoo.parse(text, zero=np.int64(0), one=np.int64(1))


def test_lengths_follow_their_dimension(inputs_for, tmp_path):
    assert inputs_for(speech(), dims={"T": 77})["b"].tolist() == [77]
    assert "degenerate-input" not in codes(library.run(tmp_path / "m.onnx", runs=1).summary)
    assert "degenerate-input" in codes(library.run(tmp_path / "m.onnx", runs=1, values={"b": 0}).summary)


def test_non_finite_outputs_are_reported(tmp_path):
    model = zoo.save(zoo.parse("(float[9] a) => (float[9] y) { y = Log(a) }"), tmp_path / "m.onnx")
    assert "non-finite-output" not in codes(library.run(model, runs=1).summary)
    assert "non-finite-output" in codes(library.run(model, runs=1, values={"a": "-2..-1"}).summary)


def test_categories(inputs_for):
    text = '(string[N, 1] a) => (float[?,?,?] y) { y = ai.onnx.ml.OneHotEncoder<cats_strings=["é", "b"], zeros=0>(a) }'
    assert set(inputs_for(zoo.parse(text, domains=', "ai.onnx.ml": 3'), dims={"N": 40})["a"].flat) == {"é", "b"}


def test_candidates_are_tried_where_analysis_cannot_tell(tmp_path):
    model = zoo.save(
        zoo.parse('(float[N, F] a) => (float[N] y) { y = Einsum<equation="nf,f->n">(a, w) }', w=floats(37)),
        tmp_path / "m.onnx",
    )
    assert library.run(model, runs=1).summary.cases[0].inputs["a"].shape == [1, 37]
    with pytest.raises(library.MeasurementError, match=r"at fault is 'a'.*--shape a="):
        library.run(model, runs=1, dims={"F": 5})


def test_shapes_names_and_values(inputs_for):
    model = zoo.parse(
        '(float[N, ?] "input:0", float[N, 3] b, float s, float[0] e) => (float[N, ?] y) { y = Mul("input:0", s) }'
    )
    for typed in ("4x3", "4,3", "[4, 3]"):
        values = inputs_for(model, shapes=f"input:0={typed}", values=["s=2.5", "b=1,2,3"])
        assert [value.shape for value in values.values()] == [(4, 3), (4, 3), (), (0,)]
        assert (values["s"], values["b"][3].tolist()) == (2.5, [1, 2, 3])
    for option in ({"shapes": {"input0": "1x1"}}, {"values": {"input0": 1}}):
        with pytest.raises(library.OrtperfError, match="Did you mean 'input:0'"):
            inputs_for(model, **option)


def test_inputs_too_large_are_refused_with_their_size(tmp_path):
    model = zoo.save(conv("N, 3, H, W"), tmp_path / "m.onnx")
    assert "602 TB" in ortperf("run", model, "--dim", "N=1000000000", code=1).stderr


def test_saving_is_seeded_and_reads_back(tmp_path):
    model = zoo.save(decoder(), tmp_path / "m" / "m.onnx")
    assert "the cache and the new tokens" in ortperf("inputs", model, "--save", tmp_path / "a.npz").stdout
    for name, seed in (("b.npz", 0), ("c.npz", 1), ("sets", 0)):
        work_out_inputs(model, save=tmp_path / name, seed=seed)
    work_out_inputs(model, inputs=tmp_path / "sets", save=tmp_path / "d.npz")
    first, same_seed, other_seed, read_back = ((tmp_path / f"{name}.npz").read_bytes() for name in "abcd")
    assert first == same_seed == read_back
    assert first != other_seed


WANTED = np.arange(6).reshape(2, 3)
TEXT = json.dumps({"a": WANTED.tolist()}, indent=1)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.npz", lambda path: np.savez(path, a=WANTED.astype(float))),
        ("x.npz", lambda path: np.savez_compressed(path, np.asfortranarray(WANTED), np.int32([1]))),
        ("x.npy", lambda path: np.save(path, WANTED.astype(">f4"))),
        ("x.pb", lambda path: onnx.save_tensor(onnx.numpy_helper.from_array(WANTED, "a"), path)),
        ("x.json", lambda path: path.write_text(TEXT, "utf-8-sig", newline="\r\n")),
        ("x", lambda path: [path.mkdir(), np.save(path / "a.npy", WANTED), np.save(path / "b.npy", [1])]),
    ],
)
def test_files_as_people_save_them(inputs_for, tmp_path, name, write):
    write(tmp_path / f"in{name}")
    model = zoo.parse("(float[N, 3] a, int64[1] b) => (float[1, 3] y) { y = Gather(a, b) }")
    values = inputs_for(model, inputs=tmp_path / f"in{name}")
    np.testing.assert_array_equal(values["a"], WANTED.astype(np.float32), strict=True)


def test_several_sets_and_left_out_inputs(tmp_path):
    model = zoo.save(speech(), tmp_path / "m.onnx")
    (tmp_path / "sets").mkdir()
    for size in (10, 9):
        np.savez(tmp_path / "sets" / f"{size}.npz", a=floats(1, size, 2))
    result = library.run(model, inputs=tmp_path / "sets", runs=2)
    assert result.plan.cases[0].workload.set_names == ["9.npz", "10.npz"]
    assert "leaves out b" in result.summary.notes[0]
    assert library.run(model, inputs={"a": floats(1, 4, 2)}, runs=1).summary.cases[0].inputs["b"].values == "4"


class Trap:
    """Fails the test if it is ever unpickled."""

    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def test_pickles_are_never_loaded(add, tmp_path):
    np.savez(tmp_path / "a.npz", X=np.array([Trap()]))
    np.save(tmp_path / "b.npy", np.array([Trap()]))
    (tmp_path / "c.npz").write_bytes(pickle.dumps(Trap()))
    for name in ("a.npz", "b.npy", "c.npz"):
        with pytest.raises(library.OrtperfError, match="never loaded"):
            library.run(add, inputs=tmp_path / name)


def test_positions_are_known_by_their_rotation(inputs_for):
    text = """(float[?, 2, ?, 4] a, int64[?, ?] b) => (float[?, 2, ?, 4] y) {
        f = Cast<to=1>(b) u = Unsqueeze(f, axes) angle = Mul(u, speeds) c = Cos(angle) y = Concat<axis=2>(a, c) }"""
    assert inputs_for(zoo.parse(text, axes=[1, 3], speeds=floats(2, 1, 4)))["b"].tolist() == [[128]]


def test_two_matrices_and_a_cache_known_by_its_name(inputs_for):
    product = zoo.parse("(float[?, ?] a, float[?, ?] b) => (float[?, ?] y) { y = MatMul(a, b) }")
    assert [value.shape for value in inputs_for(product).values()] == [(1, 64), (64, 64)]
    assert inputs_for(product, inputs=[floats(2, 7)])["b"].shape == (7, 64)
    cache = zoo.parse("(float[?, ?, 4] x, float[?, ?, 4] past) => (float[?, ?, 4] y) { y = Concat<axis=1>(past, x) }")
    assert [value.shape[1] for value in inputs_for(cache).values()] == [1, 128]


@pytest.mark.slow
def test_real_exports_run_with_no_flags(corpus):
    expected = {
        "bert_64_positions": ("input_ids", [1, 64]),
        "llama_with_past": ("attention_mask", [1, 129]),
        "t5_decoder_merged": ("input_ids", [1, 1]),
        "resnet": ("pixel_values", [1, 3, 224, 224]),
        "wav2vec2": ("input_values", [1, 16000]),
    }
    for model in [*sorted((corpus / "models").glob("*.onnx")), zoo.MINILM, zoo.MINILM_INT8, zoo.PIPER]:
        summary = library.run(model, runs=1).summary
        assert not codes(summary) & {"degenerate-input", "non-finite-output"}, model
        stem = getattr(model, "stem", "")
        if stem in expected:
            name, shape = expected[stem]
            assert summary.cases[0].inputs[name].shape == shape
