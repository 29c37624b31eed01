"""Where each size comes from, and what is said of those that are guessed."""

import json
import runpy

import numpy as np
import onnx
import pytest
import zoo
from driving import codes, ortperf
from zoo import floats

import ortperf as library
from ortperf.inputs.generated.data_set import Generator
from ortperf.inputs.generated.size_search import find_sizes
from ortperf.model.load import read_model
from ortperf.schema.options import InputOptions
from ortperf.studies.inputs import work_out_inputs

RUNTIME = ', "com.microsoft": 1'


@pytest.fixture
def workload_of(tmp_path):
    """What a model gets with these files beside it. The runtime has run it."""

    def work_out(model, files=None, **options):
        for name, content in (files or {}).items():
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        path = zoo.save(model, tmp_path / "m.onnx")
        workload = work_out_inputs(path, save=tmp_path / "x.npz", **options).workload
        assert workload.error is None
        library.Session(path).run(dict(np.load(tmp_path / "x.npz")))
        return workload

    return work_out


def shapes(workload):
    return [info.shape for info in workload.inputs.values()]


def picture_model(shape="N, 3, H, W", **metadata):
    model = zoo.parse(f"(float[{shape}] x) => (float[?,?,?,?] y) {{ y = Conv(x, w) }}", w=floats(8, 3, 3, 3))
    onnx.helper.set_model_props(model, metadata)
    return model


def test_a_guess_is_named_with_its_option_and_its_cost(tmp_path):
    model = zoo.save(picture_model(), tmp_path / "m.onnx")
    result = library.run(model, runs=5, threads=1)
    (message,) = [finding.message for finding in result.summary.findings if finding.code == "guessed-size"]
    assert result.summary.cases[0].guessed == {"H": 224, "W": 224}
    assert "--dim H=N --dim W=N" in message
    assert "Twice the height and width takes" in message
    assert result.plan.cases[0].workload.other_guess.dims == {"H": 448, "W": 448}
    assert len(result.summary.cases) == 1
    for text in (result.to_csv(), result.to_markdown(), result.to_json()):
        assert "guessed-size" in text
    assert library.run(model, runs=1, dims={"H": 32}).summary.cases[0].guessed == {"W": 224}
    assert "guessed-size" not in codes(library.run(model, runs=1, shapes={"x": "1x3x8x8"}).summary)


@pytest.mark.slow
def test_every_command_admits_a_guess(tmp_path):
    model = zoo.save(picture_model(), tmp_path / "m.onnx")
    half = zoo.parse(
        "(float16[N, 3, H, W] x) => (float[?,?,?,?] y) { f = Cast<to=1>(x) y = Conv(f, w) }", w=floats(8, 3, 3, 3)
    )
    compared = library.compare(model, zoo.save(half, tmp_path / "half.onnx"), runs=1).summary
    assert [case.guessed for case in compared.cases] == [{"H": 224, "W": 224}] * 2
    assert "guessed-size" in ortperf("inputs", model).stderr
    assert "guessed-size" in codes(library.sweep(model, vary={"threads": [1]}, runs=1).summary)
    assert "guessed-size" in codes(library.profile(model, max_time=0.2).summary)
    assert "guessed-size" in " ".join(library.bindings(model, max_time=0.1).notes)


def test_a_batch_and_what_the_graph_binds_are_no_guess(workload_of):
    product = zoo.parse("(float[N, F] a, int64[?] n) => (float[N, 2] y) { y = MatMul(a, w) }", w=floats(64, 2))
    workload = workload_of(product)
    assert (workload.guessed, workload.dim_sources["F"]) == ({}, "graph")
    assert workload_of(picture_model("N, C, 8, 8")).guessed == {}


def test_a_limit_prescribes_nothing(workload_of):
    text = """(float[N, S, 4] a) => (float[N, S, 4] y) {
        n = Shape<start=1, end=2>(a) p = Slice(places, zero, n) y = Add(a, p) }"""
    assert workload_of(zoo.parse(text, places=floats(40, 4), zero=[0])).guessed == {"S": 40}


@pytest.mark.parametrize(
    ("metadata", "files", "sides"),
    [
        ({"imgsz": "[96, 128]"}, {}, [96, 128]),
        ({}, {"preprocessor_config.json": {"size": {"height": 40, "width": 56}}}, [40, 56]),
        ({}, {"preprocessor_config.json": {"size": 64, "do_center_crop": True, "crop_size": 48}}, [48, 48]),
        ({}, {"preprocessor_config.json": {"size": {"shortest_edge": 72}, "crop_pct": 0.875}}, [72, 72]),
        ({}, {"config.json": {"vision_config": {"image_size": 36}}}, [36, 36]),
        ({}, {"config.json": {"pretrained_cfg": {"input_size": [3, 20, 30]}}}, [20, 30]),
    ],
)
def test_sides_are_read_from_the_model_and_its_folder(workload_of, metadata, files, sides):
    workload = workload_of(picture_model(**metadata), files)
    assert (shapes(workload), workload.guessed) == ([[1, 3, *sides]], {})
    assert workload.dim_sources["H"] == "configuration"


def test_a_shortest_side_leaves_the_other_a_guess(workload_of):
    files = {"preprocessor_config.json": {"size": {"shortest_edge": 80, "longest_edge": 133}}}
    assert workload_of(picture_model(), files).guessed == {"W": 80}


def test_a_configuration_that_is_broken_or_does_not_fit_is_passed_over(workload_of):
    workload = workload_of(picture_model(), {"preprocessor_config.json": "{"})
    assert "cannot be read as JSON" in workload.notes[0]
    workload = workload_of(picture_model(), {"preprocessor_config.json": {"size": 2}})
    assert set(workload.guessed) == {"H", "W"}


def test_an_encoders_length_is_read_one_folder_up(tmp_path):
    text = '(float[B, "encoder_length / 2", 4] encoder_states) => (float[?,?,?] y) { y = Neg(encoder_states) }'
    (tmp_path / "config.json").write_text('{"max_source_positions": 1500}')
    workload = work_out_inputs(zoo.save(zoo.parse(text), tmp_path / "onnx" / "m.onnx")).workload
    assert (shapes(workload), workload.guessed) == ([[1, 1500, 4]], {})


def test_a_batch_is_found_where_it_is_broadcast(workload_of):
    text = """(float[?, 8] x, float[2, ?, 8] s) => (float[?, ?] y) { h = Gather(s, zero) y = Add(x, h) }"""
    model = zoo.parse(text, zero=np.int64(0))
    assert shapes(workload_of(model)) == [[1, 8], [2, 1, 8]]
    assert shapes(workload_of(model, dims={"batch": 3})) == [[3, 8], [2, 3, 8]]


def test_an_axis_keeps_its_role_through_unsqueeze_and_transpose(workload_of):
    frames = "(float[N, A, 80] x) => (float[?,?,?,?] y) { u = Unsqueeze(x, one) y = Conv(u, w) }"
    assert shapes(workload_of(zoo.parse(frames, one=[1], w=floats(2, 1, 3, 3)))) == [[1, 300, 80]]
    time_first = """(float[A, 8, C] x) => (float[?,?,?,?] y) {
        t = Transpose<perm=[0, 2, 1]>(x) y = RNN<hidden_size=4>(t, w, r) }"""
    assert shapes(workload_of(zoo.parse(time_first, w=floats(1, 4, 8), r=floats(1, 4, 4)))) == [[128, 8, 1]]


def test_one_bound_side_does_not_shrink_the_other(workload_of):
    text = "(float[N, 3, H, W] x) => (float[?,?,?] y) { c = Conv<strides=[40, 4]>(x, w) y = Squeeze(c, two) }"
    assert shapes(workload_of(zoo.parse(text, w=floats(2, 3, 40, 4), two=[2]))) == [[1, 3, 40, 224]]


def test_a_trial_never_escapes_by_the_other_branch(tmp_path):
    text = """(float[N, F] x, int64 sr) => (float[?, ?] y) { wide = Equal(sr, rate) y = If(wide) <
        then_branch = t () => (float[?, ?] a) { e = Hardmax(x) a = MatMul(e, w) },
        else_branch = f () => (float[?, ?] b) { b = Identity(x) }> }"""
    model = zoo.save(zoo.parse(text, rate=np.int64(16000), w=floats(37, 2)), tmp_path / "m.onnx")
    with pytest.raises(library.MeasurementError, match="at fault is 'x'"):
        library.run(model, runs=1, dims={"F": 5})


def grouped_attention(past="P", size="D", mask=True):
    lengths = """sum = ReduceSum(mask, one) last = Sub(sum, one) lens = Cast<to=6>(last)
        n = Shape<start=1>(mask) total = Cast<to=6>(n)"""
    told = "int64[B, T] mask" if mask else "int32[B] lens, int32 total"
    return zoo.parse(
        f"""(int64[B, S] ids, {told}, float[B, 3, {past}, {size}] a, float[B, 3, {past}, {size}] b)
            => (float[?,?,?] y, float[?,?,?,?] c, float[?,?,?,?] d) {{
            x = Gather(table, ids) {lengths if mask else ""}
            o, c, d = com.microsoft.GroupQueryAttention<num_heads=3, kv_num_heads=3>(x, x, x, a, b, lens, total)
            y = com.microsoft.SkipLayerNormalization(o, x, gain) }}""",
        domains=RUNTIME, table=floats(100, 120), one=[1], gain=floats(120),
    )  # fmt: skip


def test_a_head_size_comes_from_the_graph_without_a_trial(tmp_path):
    path = zoo.save(grouped_attention(), tmp_path / "m.onnx")
    choice = find_sizes(Generator(read_model(path, path), InputOptions(), {}))
    assert choice.run.complete
    assert choice.shapes["a"] == [1, 3, 128, 40]


def test_a_cache_of_fixed_size_is_filled(workload_of):
    assert shapes(workload_of(grouped_attention(past=64)))[:2] == [[1, 1], [1, 64]]
    inputs = workload_of(grouped_attention(past=64, mask=False)).inputs
    assert (inputs["lens"].values, inputs["total"].values) == ("63", "64")


def test_a_mask_of_lengths_is_as_long_as_the_sequence(workload_of):
    text = """(float[B, S, 16] q, int32[B] mask) => (float[B, S, 16] y) {
        y = com.microsoft.MultiHeadAttention<num_heads=2>(q, q, q, "", mask) }"""
    assert workload_of(zoo.parse(text, domains=RUNTIME), dims={"S": 20}).inputs["mask"].values == "20"


def test_a_search_has_room_to_generate(tmp_path):
    text = """(int32[B, S] a, int32[1] b, int32[1] c) => (int32[?, ?] y) { y = com.microsoft.GreedySearch(a, b, c) }"""
    inputs = work_out_inputs(zoo.save(zoo.parse(text, domains=RUNTIME), tmp_path / "m.onnx")).workload.inputs
    assert int(inputs["b"].values) > int(inputs["c"].values) > inputs["a"].shape[1]


LOOP = """y = Loop(three, "", a) <body = b (int64 i, bool g, float[?,?] v) => (bool h, float[?,?] u) {
    h = Identity(g) u = MatMul(v, square) }>"""


@pytest.mark.parametrize(
    "body",
    [
        'y = Einsum<equation="...f,gf">(a, square)',
        LOOP,
        "y = com.microsoft.FusedMatMul<transB=1>(a, square)",
        """u = Unsqueeze(a, one) t = com.microsoft.Attention<num_heads=1>(u, wide, bias) y = Squeeze(t, one)""",
    ],
    ids=["einsum", "loop", "fused-matmul", "attention"],
)
def test_the_dry_run_knows(tmp_path, body):
    weights = {"square": floats(37, 37), "wide": floats(37, 12), "bias": floats(12), "three": np.int64(3), "one": [1]}
    model = zoo.parse(f"(float[N, F] a) => (float[?, ?] y) {{ {body} }}", domains=RUNTIME, **weights)
    path = zoo.save(model, tmp_path / "m.onnx")
    choice = find_sizes(Generator(read_model(path, path), InputOptions(), {}))
    (output,) = library.Session(path).run({"a": floats(1, 37)})
    assert choice.run.complete
    assert (choice.sizes["F"], choice.run.known["y"].shape) == (37, output.shape)


def test_values_that_the_graph_implies(workload_of):
    bounds = """(float low, float high) => (bool[3] y) {
        a = GreaterOrEqual(table, low) b = Greater(high, table) y = And(a, b) }"""
    inputs = workload_of(zoo.parse(bounds, table=np.float32([50, 100, 2000]))).inputs
    assert [info.values for info in inputs.values()] == ["50", "2000"]
    grid = "(float[num_patches, 4] x, int64[N, 3] g) => (int64[1, 1] y) { y = ReduceProd(g) }"
    assert workload_of(zoo.parse(grid)).inputs["g"].values == "1, 16, 16"


def test_a_model_that_decodes_pictures_gets_a_valid_one(tmp_path):
    text = "(uint8[n] file) => (uint8[?, ?, 3] y) { y = com.microsoft.extensions.DecodeImage(file) }"
    model = zoo.save(zoo.parse(text, domains=', "com.microsoft.extensions": 1'), tmp_path / "m.onnx")
    result = library.run(model, runs=1, custom_ops=["extensions"])
    assert result.replicates[0].outputs[0].elements == 224 * 224 * 3
    with pytest.raises(library.MeasurementError, match="--custom-ops extensions"):
        library.run(model, runs=1)


def test_scalars_show_their_value_and_a_family_is_one_row(tmp_path):
    caches = ", ".join(f'float[1, 4] "cache.{layer}"' for layer in range(12))
    body = "{ u = Unsqueeze(k, zero) y, i = TopK(x, u) }"
    model = zoo.parse(f"(float[4] x, int64 k, {caches}) => (float[?] y, int64[?] i) {body}", zero=[0])
    path = zoo.save(model, tmp_path / "m.onnx")
    assert "k int64[] = 4; cache.* (12) float32[1, 4]" in library.run(path, runs=1).to_markdown().replace("\\", "")
    assert ortperf("inputs", path).stdout.count("cache.") == 1


@pytest.mark.slow
def test_every_kind_of_trouble_is_right_or_flagged(corpus, tmp_path):
    cases = runpy.run_path(corpus / "cases" / "input_kinds.py")
    for name, kind in cases["KINDS"].items():
        summary = library.run(zoo.save(cases["build"](kind), tmp_path / name / "m.onnx"), runs=1).summary
        (case,) = summary.cases
        for port, (shape, _) in kind.right.items():
            wrong_sizes = {own for own, right in zip(case.inputs[port].shape, shape, strict=True) if own != right}
            assert wrong_sizes <= set(case.guessed.values()), (name, port)
        assert not codes(summary) & {"degenerate-input", "non-finite-output"}, name


@pytest.mark.slow
def test_published_decoders_need_no_trial(corpus):
    for path in sorted(corpus.glob("generators/*/*.onnx")):
        choice = find_sizes(Generator(read_model(path, path), InputOptions(), {}))
        assert choice.run.complete, path
        assert choice.run.conflict is None, path


@pytest.mark.parametrize("batch", [1, 4])
def test_an_expand_fixes_the_sizes_of_a_state_and_of_a_length(workload_of, batch):
    text = """(float[batch, 6, 16] x, float[a, b, c] memory, int64[sequence] length) => (float[?, ?, ?] y, int64[?] z) {
        h = MatMul(x, w) sizes = Shape(h) wide = Expand(memory, sizes) y = Add(h, wide)
        first = Shape<end = 1>(x) z = Expand(length, first) }"""
    workload = workload_of(zoo.parse(text, w=floats(16, 24)), dims={"batch": batch} if batch > 1 else {})
    assert (workload.inputs["memory"].shape[1:], workload.inputs["length"].shape) == ([6, 24], [batch])
    assert workload.guessed == {}


def test_functions_that_would_inline_to_millions_of_nodes_are_refused_unread(tmp_path, monkeypatch):
    calls = (f"y = local.f{level + 1}(x) z = local.f{level + 1}(y)" for level in range(22))
    bodies = [*calls, "z = Neg(x)"]
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = " ".join(f"{header} f{level} (x) => (z) {{ {body} }}" for level, body in enumerate(bodies))
    model = zoo.parse(f"(float[1] x) => (float[1] y) {{ y = local.f0(x) }} {functions}", domains=', "local": 1')
    monkeypatch.delattr("ortperf.model.graph._Reader._inline")
    with pytest.raises(library.OrtperfError, match="2,000,000 nodes"):
        work_out_inputs(zoo.save(model, tmp_path / "m.onnx"))


def test_a_time_limit_counts_toward_the_limit_on_requests(add):
    assert "more than 1,000,000,000" in ortperf("load", add, "--rate", 1e6, "--max-time", 2000, code=2).stderr


def test_a_size_that_a_state_only_follows_is_still_a_guess(workload_of):
    text = """(float[N, 3, H, W] x, float[B, C, h, w] memory) => (float[?, ?, ?, ?] y) {
        c = Conv<strides = [2, 2]>(x, k) sizes = Shape(c) wide = Expand(memory, sizes) y = Add(c, wide) }"""
    workload = workload_of(zoo.parse(text, k=floats(20, 3, 2, 2)))
    assert (workload.inputs["memory"].shape, workload.guessed) == ([1, 20, 112, 112], {"H": 224, "W": 224})
