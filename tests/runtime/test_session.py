"""`ortperf.Session`, against InferenceSession where that can take the same values."""

import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from leaks import leaks

import ortperf
from ortperf.runtime.libraries import find_library


def typed(text, dtype, **options):
    """Every tensor port of the graph gets the type, and no declared shape."""
    model = zoo.parse(text, **options)
    for value in [*model.graph.input, *model.graph.output]:
        value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        value.type.tensor_type.ClearField("shape")
    return model.SerializeToString()


@cache
def both(dtype):
    model = typed("(float x) => (float y, float z) { y = Transpose(x) z = Identity(x) }", dtype)
    return ortperf.Session(model, threads=1), onnxruntime.InferenceSession(model)


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


LAYOUTS = [
    np.copy,
    read_only,
    unaligned,
    lambda x: x.copy(order="F"),
    lambda x: x.astype(x.dtype.newbyteorder()),
    lambda x: np.stack([x, x], -1)[..., 0],
    lambda x: np.flip(np.flip(x).copy()) if x.ndim else x,
]
TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


@given(st.sampled_from(TYPES).flatmap(lambda dtype: arrays.arrays(dtype, SHAPES)), st.sampled_from(LAYOUTS))
def test_results_equal_the_official_bindings(x, layout):
    ours, official = both(x.dtype.str)
    wanted, laid_out = official.run(None, {"x": x}), layout(x)
    bound = ours.bind([laid_out])
    for call in [lambda: ours.run([laid_out]), lambda: ours.run({"x": laid_out}), bound] * 3:
        for got, expected in zip(call(), wanted, strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "uint4", "int2", "uint2"])
def test_types_that_numpy_lacks(dtype):
    x = np.array([0, 1, 1, 0, -1 if dtype[0] != "u" else 3]).astype(getattr(ml_dtypes, dtype))
    number = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    session = ortperf.Session(
        typed(f"(float x) => (float y) {{ f = Cast<to=1>(x) y = Cast<to={number}>(f) }}", x.dtype, opset=25, ir=13)
    )
    for each in (x, x, x, x[::-1]):
        np.testing.assert_array_equal(session.run_1_1(each), each, strict=True)


def test_strings_sequences_optionals_and_maps():
    text = """(string[n] t, seq(float[?]) s, optional(float[1]) o)
      => (string[n] u, seq(map(int64, float)) m, bool has) {
        u = Identity(t)
        p = ConcatFromSequence<axis=0, new_axis=1>(s)
        m = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 9]>(p)
        has = OptionalHasElement(o) }"""
    session = ortperf.Session(zoo.parse(text, domains=', "ai.onnx.ml": 3'))
    assert [port.type for port in session.inputs] == ["string", "sequence(float32)", "optional(float32)"]
    for texts in (["é\0x", ""], np.array(["é\0x", ""]), np.array(["é\0x".encode(), b""], object)):
        words, maps, has = session.run({"t": texts, "s": [np.float32([1, 2])]})
        assert (words.tolist(), maps, bool(has)) == (["é\0x", ""], [{7: 1, 9: 2}], False)
    assert session.run([["a"], [np.float32([1, 2])], np.float32([0])], ["has"]) == [True]


def test_a_model_is_a_path_bytes_or_a_proto(add):
    for model in (add, str(add), add.read_bytes(), zoo.add()):
        session = ortperf.Session(model, threads=1, opt_level="none", config={"a": "b"}, io_binding=True)
        assert [(port.name, port.dtype, port.shape) for port in session.outputs] == [("Y", "float32", (10, 10))]
        assert session.run_1_1(np.zeros((10, 10), np.float32)).sum() == 100


def test_many_inputs_chosen_outputs_and_overridden_initializers():
    names = [f"x{index}" for index in range(300)]
    ports = ", ".join(f"float[1] {name}" for name in names)
    text = f"({ports}, float[1] k) => (float[1] s, float[1] t) {{ s = Sum({', '.join(names)}) t = Mul(s, k) }}"
    session, feed = ortperf.Session(zoo.parse(text, k=np.float32([2]))), dict.fromkeys(names, np.float32([1]))
    for _ in range(3):
        assert session.run(feed, ["t", "s", "t"]) == [600, 300, 600]
        assert session.run(feed | {"k": np.float32([3])}, ["t"]) == [900]


@pytest.mark.parametrize("side", [3, 1000])
def test_outputs_outlive_later_runs_and_the_session(side):
    session = ortperf.Session(zoo.add("n, n"))
    outputs = [session.run_1_1(np.full((side, side), run, np.float32)) for run in range(8)]
    del session
    gc.collect()
    assert all((output == run + 1).all() for run, output in enumerate(outputs))


def test_outputs_share_no_memory_with_inputs_or_weights():
    session = ortperf.Session(
        zoo.parse("(float[2] x) => (float[2] x, float[2] w) { unused = Neg(x) }", w=np.float32([5, 6]))
    )
    for run in range(6):
        x = np.full(2, run, np.float32)
        same, weights = session.run([x])
        x[:] = -1
        assert (same.tolist(), weights.tolist()) == ([run, run], [5, 6])
        weights[:] = 0


def test_shapes_that_follow_the_data():
    session, x = (
        ortperf.Session(zoo.parse("(float[9] x) => (int64[1, k] y) { y = NonZero(x) }")),
        np.zeros(9, np.float32),
    )
    bound = session.bind([x])
    for count in (1, 1, 1, 1, 5, 0, 9, 9, 2):
        x[:] = np.arange(9) < count
        assert session.run_1_1(x).tolist() == bound()[0].tolist() == [list(range(count))]


@pytest.mark.parametrize("view", [lambda base: base[:4], lambda base: base[::2]])
def test_a_bound_call_sees_changes_and_reuses_its_output(view):
    x = view(np.zeros(8, np.float32))
    call = ortperf.Session(zoo.add("4")).bind({"X": x})
    first = call()[0]
    x += 5
    assert call()[0] is first
    assert first.tolist() == [6] * 4


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ([np.zeros((10, 10))], r"'X' needs float32\[10, 10\].*float64"),
        ([np.zeros(100, np.float32)], r"'X' needs.*\[100\]"),
        ([np.zeros((10, 9), np.float32)], "'X' needs"),
        ([object()], "'X' needs"),
        ([], "'X'.*missing"),
        ([1, 2], r"1 input \(X\)"),
        ({"x": 1}, "Did you mean 'X'"),
        (np.zeros((1, 10, 10), np.float32), r"\(X\) as a list"),
    ],
)
def test_a_wrong_input_is_named(inputs, said):
    session = ortperf.Session(zoo.add())
    for method in (session.run, session.bind):
        with pytest.raises(ValueError, match=said):
            method(inputs)
    assert session.run([[[0] * 10] * 10])[0].sum() == 100


def test_one_session_serves_many_threads():
    session = ortperf.Session(zoo.add("n"), threads=1)

    def work(size):
        return all(
            (session.run_1_1(np.full(size, run, np.float32)) == np.full(size, run + 1)).all() for run in range(1000)
        )

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(1, 9)))


def test_the_gil_is_released():
    session, interval = ortperf.Session(zoo.loop(100_000)), sys.getswitchinterval()
    outputs = []
    thread = threading.Thread(target=lambda: outputs.append(session.run_1_1(np.ones(4, np.float32))))
    sys.setswitchinterval(100)  # So that this thread goes on only if the other lets go.
    try:
        thread.start()
        assert not outputs
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_no_python_runs_on_the_hot_path():
    session, x, events = ortperf.Session(zoo.add()), np.zeros((10, 10), np.float32), []
    bound = session.bind([x])
    sys.setprofile(lambda frame, event, argument: events.append(event))
    session.run([x]), session.run({"X": x}), session.run(None, {"X": x}), session.run_1_1(x), bound()
    sys.setprofile(None)
    assert "call" not in events


def test_failing_calls_leak_no_memory():
    session = ortperf.Session(zoo.parse("(int64[1] i) => (float[1] y) { y = Gather(t, i) }", t=zoo.floats(2)))

    def succeed_and_fail():
        session.run_1_1(np.array([0]))
        with pytest.raises(ortperf.OrtperfError):
            session.run([np.array([7])])

    assert not leaks(succeed_and_fail)


@pytest.mark.parametrize("size", [1, 1000], ids=["a small object", "on the C heap"])
def test_the_leak_check_finds_a_leak(size):
    kept = []
    assert leaks(lambda: kept.append(bytearray(size)))


BESIDE = """
import sys, numpy
def ours(): import ortperf; return ortperf.Session(sys.argv[1], **OURS).run_1_1
def theirs():
    import onnxruntime
    session = onnxruntime.InferenceSession(sys.argv[1], providers=THEIRS)
    return lambda x: session.run(None, {"X": x})[0]
calls = [globals()[name]() for name in sys.argv[2:]]
print([int(call(numpy.ones((10, 10), "f")).sum()) for call in calls])
"""


@pytest.mark.parametrize("order", ["ours theirs ours", "theirs ours theirs"])
def test_it_lives_beside_onnxruntime(add, order):
    command = [sys.executable, "-c", "OURS, THEIRS = {}, None" + BESIDE, add, *order.split()]
    assert subprocess.check_output(command, text=True).strip() == "[200, 200, 200]"


@pytest.mark.slow
@pytest.mark.parametrize("order", ["ours theirs ours", "theirs ours theirs"])
def test_it_shares_a_bridged_provider_with_onnxruntime(add, order):
    home = Path(find_library("onnxruntime-openvino==1.24.1")).parents[2]
    chosen = "OURS, THEIRS = {'provider': 'openvino'}, ['OpenVINOExecutionProvider']"
    command = [sys.executable, "-c", chosen + BESIDE, add, *order.split()]
    assert subprocess.check_output(command, cwd=home, text=True).strip().endswith("[200, 200, 200]")
