"""Test-data folders and the output check."""

import ml_dtypes
import numpy as np
import onnx
import pytest
import zoo
from driving import ortperf, perf_test

import ortperf as library


def outputs_of(model, **options):
    return library.run(model, runs=4, max_time=0.1, **options).summary.cases[0].outputs


def test_files_bind_by_number_and_by_name(tmp_path):
    names = [f"x{index}" for index in range(11)]
    inputs = ", ".join(f"float[1] {name}" for name in names)
    text = f"({inputs}) => (float[11] y) {{ y = Concat<axis=0>({', '.join(names)}) }}"
    model = zoo.save(zoo.parse(text), tmp_path / "m.onnx")
    values = np.arange(11, dtype=np.float32)
    parts = np.split(values, 11)
    unnamed = {f"input_{index}": parts[index] for index in range(11)}
    named_in_reverse = {f"input{10 - index}": (names[index], parts[index]) for index in range(11)}
    zoo.save_set(tmp_path / "test_data_set_0", **unnamed, output_0=values)
    zoo.save_set(tmp_path / "test_data_7", **named_in_reverse, output0=values)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "other.pb").write_text("junk")
    summary = library.run(tmp_path, runs=4).summary
    assert summary.cases[0].outputs == "match"
    assert "2 data sets found beside the model" in summary.notes[0]
    assert outputs_of(model, generate=True) == "unchecked"


def test_a_difference_exits_4_and_is_located(add, tmp_path):
    wrong = zoo.floats(10, 10) + 1
    wrong[2, 3] += 0.5
    wrong[0, 0] += 0.1
    zoo.save_set(tmp_path / "test_data_set_0", input_0=zoo.floats(10, 10), output_0=wrong)
    message = ortperf("run", add, "--runs", 1, code=4).stderr
    assert all(part in message for part in ("'Y'", "[2, 3]", "2 of 100"))
    assert outputs_of(add, atol=0.6) == "match"
    (tmp_path / "config.txt").write_bytes(b"\xef\xbb\xbfper_sample_tolerance: 0.6\r\n")
    assert (outputs_of(add), outputs_of(add, atol=0.01)) == ("match", "differ")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"input_0": zoo.floats(2)}, r"set0 has no file for the input 'b', which needs int64\[2\]"),
        (
            {"input_0": zoo.floats(1, 2), "input_1": np.ones(2, int)},
            r"input_0.pb holds float32\[1, 2\].*'a' needs float32\[2\]",
        ),
        ({"input_0": zoo.floats(2), "input_1": np.array([0.5, 1])}, r"input_1.pb holds float64.*'b' needs int64"),
        ({"input_0": np.array([1e300, 1]), "input_1": np.ones(2, int)}, "cast would change"),
        ({"input_0": ("c", zoo.floats(2))}, "for the input 'c'"),
    ],
)
def test_unsuitable_data_is_named(tmp_path, files, message):
    model = zoo.save(zoo.parse("(float[2] a, int64[2] b) => (float[2] y) { y = Gather(a, b) }"), tmp_path / "m.onnx")
    zoo.save_set(tmp_path / "set0", **files)
    with pytest.raises(library.OrtperfError, match=message):
        library.run(model)


def test_float64_is_cast_and_reported(add, tmp_path):
    zoo.save_set(tmp_path / "set0", input_0=np.full((10, 10), 0.1))
    assert "from float64 to float32" in library.run(add, runs=1).summary.notes[1]


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize(
    "output", ["(int64[1, k] y) { y = NonZero(x) }", "(seq(float[?]) y) { y = SplitToSequence(x) }"]
)
def test_changing_outputs_run_with_flat_memory(tmp_path, output, bound):
    model = zoo.save(zoo.parse(f"(float[n] x) => {output}"), tmp_path / "m.onnx")
    for index, size in enumerate((30, 50)):
        zoo.save_set(tmp_path / f"set{index}", input_0=zoo.floats(size))
    few, many = (
        library.run(model, runs=runs, io_binding=bound, max_time=0.01).summary.cases[0] for runs in (5, 30_000)
    )
    assert many.runs == 30_000
    assert many.peak_rss_bytes.value - few.peak_rss_bytes.value < 5e6


@pytest.mark.parametrize("bound", [False, True])
def test_an_output_whose_shape_changes_on_every_run(tmp_path, bound):
    text = "(float[500] x) => (int64[1, k] y) { r = RandomUniformLike(x) b = Round(r) y = NonZero(b) }"
    model = zoo.save(zoo.parse(text), tmp_path / "m.onnx")
    assert library.run(model, runs=50, io_binding=bound).summary.cases[0].runs == 50


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4, ml_dtypes.uint2])
def test_narrow_types(tmp_path, dtype):
    values = np.array([0, 1, 2, 3, 1]).astype(dtype)
    graph = zoo.parse("(float[5] x) => (float[5] y) { y = Cast<to=1>(x) }", opset=25, ir=13)
    graph.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    model = zoo.save(graph, tmp_path / "m.onnx")
    assert outputs_of(model) == "unchecked"
    zoo.save_set(tmp_path / "set0", input_0=values, output_0=values.astype(np.float32))
    assert outputs_of(model) == "match"


def test_sequences_optionals_strings_and_maps(tmp_path):
    text = """(seq(float[?]) s, optional(float[1]) o, string[2] t)
      => (bool has, string[2] u, seq(map(int64, float)) m) {
        has = OptionalHasElement(o)
        u = Identity(t)
        p = ConcatFromSequence<axis=0, new_axis=1>(s)
        m = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 9]>(p) }"""
    model = zoo.save(zoo.parse(text, domains=', "ai.onnx.ml": 3'), tmp_path / "m.onnx")
    words = np.array(["é", ""], object)
    maps = [{7: np.array(1, np.float32), 9: np.array(2, np.float32)}]
    zoo.save_set(
        tmp_path / "set0",
        input_0=[np.float32([1, 2])],
        input_2=words,
        output_0=np.array(False),
        output_1=words,
        output_2=maps,
    )
    assert outputs_of(model) == "match"


def test_an_ort_model(add, tmp_path):
    perf_test("-n", "-u", tmp_path / "m.ort", add)
    zoo.save_set(tmp_path / "set0", input_0=zoo.floats(10, 10), output_0=zoo.floats(10, 10) + 1)
    assert outputs_of(tmp_path / "m.ort") == "match"
    assert "Runs:1" in perf_test("-Ir1", tmp_path / "m.ort").stdout
