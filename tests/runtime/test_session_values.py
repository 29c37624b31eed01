"""`ortperf.Session` on strings, sequences, maps, optionals and other libraries' arrays, against InferenceSession."""

import array
import ctypes
import gc
import pickle
import subprocess
import sys
from functools import cache

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from leaks import leaks

import ortperf

ML = ', "ai.onnx.ml": 3'
STRINGS = "(string[n] x) => (string[n] y, int64[1] n) { y = Identity(x) n = Shape(x) }"
SEQUENCE = "(seq(float[a, b]) x) => (seq(float[a, b]) y, int64 n) { y = Identity(x) n = SequenceLength(x) }"
STRING_SEQUENCE = "(seq(string[a]) x) => (seq(string[a]) y) { y = Identity(x) }"
OPTIONAL = "(optional(float[n]) x) => (optional(float[n]) y, bool has) { y = Identity(x) has = OptionalHasElement(x) }"
MAP = """(map(string, float) x) => (float[1, 3] y) {
    y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "é", ""]>(x) }"""
NUMBERED_MAP = (
    "(map(int64, string) x) => (string[1, 2] y) { y = ai.onnx.ml.DictVectorizer<int64_vocabulary=[1, 2]>(x) }"
)
PACKED = "(int4[n] x) => (int4[n] y) { f = Cast<to=1>(x) y = Cast<to=22>(f) }"


def zipmap(labels, key="int64", shape="n, c"):
    attribute = f"classlabels_{key}s={labels}".replace("'", '"')
    return f"(float[{shape}] x) => (seq(map({key}, float)) y) {{ y = ai.onnx.ml.ZipMap<{attribute}>(x) }}"


@cache
def both(text):
    model = zoo.parse(text, domains=ML).SerializeToString()
    return ortperf.Session(model, threads=1), onnxruntime.InferenceSession(model)


def plain(value):
    """Comparable with ==, down to types, shapes and the order of keys."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist()
    if isinstance(value, dict):
        return list(value.items())
    return [plain(part) for part in value] if isinstance(value, list) else value


def assert_agrees(text, x):
    """Calls repeat, since later ones reuse what the first one made."""
    ours, official = both(text)
    wanted = plain(official.run(None, {"x": x}))
    results = [call() for call in [lambda: ours.run(None, {"x": x})] * 3 + [ours.bind([x])]]
    assert [plain(result) for result in results] == [wanted] * 4


FLOATS = st.floats(-9, 9, width=32)
MATRICES = arrays.arrays("f4", st.sampled_from([(0, 2), (1, 2), (2, 1), (2, 2), (20, 20)]), elements=FLOATS)


@given(st.lists(st.text(), max_size=5))
def test_strings(texts):
    assert_agrees(STRINGS, np.array(texts, object))


@given(st.lists(MATRICES, min_size=1, max_size=3))
def test_sequences(parts):
    assert_agrees(SEQUENCE, parts)
    assert_agrees(SEQUENCE, [part + 1 for part in parts])


@given(st.lists(st.lists(st.text(), min_size=1, max_size=2), min_size=1, max_size=3))
def test_sequences_of_strings(parts):
    session, _ = both(STRING_SEQUENCE)
    assert [part.tolist() for part in session.run([parts])[0]] == parts


@given(st.none() | arrays.arrays("f4", st.integers(0, 3), elements=FLOATS))
def test_optionals(x):
    assert_agrees(OPTIONAL, x)


@given(st.dictionaries(st.sampled_from(["a", "é", "", "other"]), FLOATS, min_size=1))
def test_maps(entries):
    assert_agrees(MAP, entries)


def test_maps_of_numbers_to_strings():
    assert both(NUMBERED_MAP)[0].run([{2: "é", 7: "x"}])[0].tolist() == [["", "é"]]


@given(st.lists(st.integers(-8, 7), max_size=9))
def test_packed_types(numbers):
    x = np.array(numbers, np.int8).astype(ml_dtypes.int4)
    assert plain(packed_session().run_1_1(x)) == plain(x)


@cache
def packed_session():
    return ortperf.Session(zoo.parse(PACKED, opset=25, ir=13))


@given(
    st.sampled_from([zipmap([5, -1, 3]), zipmap(["b", "é", "B"], "string"), zipmap([4, 4, 2])]),
    arrays.arrays("f4", st.tuples(st.integers(0, 3), st.just(3)), elements=FLOATS),
)
def test_zipmap(text, scores):
    assert_agrees(text, scores)


def test_zipmap_on_one_row_and_on_the_wrong_width():
    assert_agrees(zipmap([1, 2], shape="c"), np.float32([3, 4]))
    with pytest.raises(ortperf.RuntimeFailure, match="2 labels"):
        both(zipmap([1, 2]))[0].run([zoo.floats(4, 3)])


def test_zipmap_in_a_model_with_external_data(tmp_path):
    text = zipmap([1, 2]).replace("y = ", "s = Add(x, w) y = ").replace(">(x)", ">(s)")
    model = zoo.parse(text, domains=ML, w=np.float32([10, 20]))
    path = zoo.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert ortperf.Session(path).run([np.float32([[1, 2]])]) == [[{1: 11, 2: 22}]]


@pytest.mark.parametrize("text", [STRINGS, SEQUENCE, OPTIONAL, MAP, zipmap([1, 2]), zipmap(["a"], "string")])
def test_ports_are_described_as_the_official_binding_does(text):
    ours, official = both(text)
    for side in ("get_inputs", "get_outputs"):
        assert getattr(ours, side)() == [(port.name, port.type, port.shape) for port in getattr(official, side)()]


def test_every_way_to_call_run():
    session, _ = both(STRINGS)
    feed = {"x": ["a", "b"]}
    for outputs in (
        session.run(["n"], feed),
        session.run(["n"], feed, None),
        session.run(["n"], input_feed=feed),
        session.run(output_names=["n"], input_feed=feed, run_options=None),
        session.run(feed, ["n"]),
        session.run(inputs=feed, outputs=["n"]),
    ):
        assert plain(outputs) == plain([np.array([2])])
    assert len(session.run([], feed)) == len(session.run(input_feed=feed)) == 2
    with pytest.raises(TypeError, match="run_options"):
        session.run(None, feed, onnxruntime.RunOptions())


@pytest.mark.parametrize(
    ("text", "x", "said"),
    [
        (STRINGS, [1], "cannot hold int"),
        (STRINGS, np.zeros(2), "float64"),
        (STRINGS, [["a"]], r"string\[1, 1\]"),
        (SEQUENCE, [], "empty sequence"),
        (SEQUENCE, [np.zeros((1, 1))], "float64"),
        (SEQUENCE, np.zeros((1, 1, 1), "f"), "ndarray"),
        (MAP, {1: 2.0}, "cannot hold int"),
        (MAP, {"a": "b"}, "could not convert"),
        (MAP, None, "missing"),
    ],
)
def test_a_wrong_value_is_named(text, x, said):
    with pytest.raises(ortperf.InputError, match=f"'x' needs .*{said}"):
        both(text)[0].run([x])


def test_a_bound_call_sees_changes_in_strings_and_sequences():
    texts = np.array(["a"], object)
    parts = [np.zeros((1, 1), "f")]
    calls = both(STRINGS)[0].bind([texts]), both(SEQUENCE)[0].bind([parts])
    for step in range(5):
        texts[0] = "b" * step
        parts[0][:] = step
        assert (calls[0]()[0].tolist(), calls[1]()[0][0].item()) == (["b" * step], step)


def test_a_bound_call_survives_changes_to_its_arrays_and_its_list():
    x = np.zeros((2, 3), "f")
    call = ortperf.Session(zoo.add("a, b")).bind([x])
    for _ in range(4):
        call().clear()
    call()[0].resize((6,))
    assert call()[0].shape == (2, 3)
    x.resize((3, 2))
    assert call()[0].shape == (3, 2)
    assert call() is not call()


def test_an_overridden_initializer_that_is_also_an_output():
    model = zoo.parse("(float[1] x, float k) => (float[1] y, float k) { y = Mul(x, k) }", k=np.float32(5))
    session = ortperf.Session(model)
    x = np.float32([1])
    assert [port.name for port in session.get_overridable_initializers()] == ["k"]
    for k in (None, None, 7, 8, 9, None):
        feed = {"x": x} if k is None else {"x": x, "k": np.array(k, "f")}
        assert [output.item() for output in session.run(feed)] == [k or 5] * 2


FLUSHING = """
import numpy, ortperf, sys
from concurrent.futures import ThreadPoolExecutor
tiny = numpy.full(4, 1e-40, "f")
sessions = [ortperf.Session(sys.argv[1], threads=1, flush_denormals=flag == "1") for flag in sys.argv[2]]
for session in sessions:
    here, there = session.run_1_1(tiny), ThreadPoolExecutor().submit(session.run_1_1, tiny).result()
    print(int(not here.view("i").any()), int(not there.view("i").any()), int(not (tiny * 2).view("i").any()), end=" ")
"""


@pytest.mark.parametrize(("flags", "flushed"), [("01", "0 0 0 1 1 0 "), ("10", "1 1 0 0 0 0 ")])
def test_denormals_are_flushed_in_any_session_and_thread_and_nowhere_else(tmp_path, flags, flushed):
    model = zoo.save(zoo.parse("(float[4] x) => (float[4] y) { y = Add(x, x) }"), tmp_path / "m.onnx")
    assert subprocess.check_output([sys.executable, "-c", FLUSHING, model, flags], text=True) == flushed


class Exporter:
    """Offers DLPack and nothing else."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


class OldExporter(Exporter):
    def __dlpack__(self):
        return self.source.__dlpack__()


class Relabelled(Exporter):
    """Changes one byte of what NumPy exports."""

    DEVICE = 8
    TYPE_CODE = 20

    def __init__(self, source, offset, byte):
        super().__init__(source)
        self.offset = offset
        self.byte = byte

    def __dlpack__(self):
        capsule = self.source.__dlpack__()
        pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.memset(address + self.offset, self.byte, 1)
        return capsule


@given(
    MATRICES,
    st.sampled_from([Exporter, OldExporter, memoryview, lambda x: pickle.loads(pickle.dumps(x))]),
    st.booleans(),
)
def test_other_libraries_arrays(x, wrap, is_transposed):
    x = x.T if is_transposed else x
    session, _ = both("(float[a, b] x) => (float[a, b] y) { y = Neg(x) }")
    assert plain(session.run_1_1(wrap(x))) == plain(-x)
    assert plain(both(SEQUENCE)[0].run([[wrap(x)]])[0]) == plain([x])


@pytest.mark.parametrize("wrap", [Exporter, OldExporter, memoryview])
def test_other_libraries_arrays_are_not_copied(wrap):
    x = np.zeros(4, "f")
    view = ortperf.runtime._binding.view_as_numpy(wrap(x))
    assert np.shares_memory(view, x)
    call = ortperf.Session(zoo.add("4")).bind([wrap(x)])
    for step in range(4):
        x[:] = step
        assert call()[0].tolist() == [step + 1] * 4


def test_buffers_bfloat16_and_arrays_on_a_device():
    assert ortperf.Session(zoo.add("2")).run_1_1(array.array("f", [1, 2])).tolist() == [2, 3]
    assert ortperf.Session(zoo.parse("(uint8[n] x) => (uint8[n] y) { y = Abs(x) }")).run_1_1(b"ab").tolist() == [97, 98]
    session = ortperf.Session(zoo.parse("(bfloat16[n] x) => (float[n] y) { y = Cast<to=1>(x) }"))
    bits = np.array([1.5, -2], ml_dtypes.bfloat16).view(np.uint16)
    assert session.run_1_1(Relabelled(bits, Relabelled.TYPE_CODE, 4)).tolist() == [1.5, -2]
    with pytest.raises(ortperf.InputError, match="not in CPU memory"):
        session.run_1_1(Relabelled(bits, Relabelled.DEVICE, 2))
    with pytest.raises(ortperf.InputError, match="uint16"):
        session.run_1_1(Exporter(bits))


SAMPLES = [
    (STRINGS, np.array(["a", "é"], object)),
    (STRINGS, ["a", "b"]),
    (STRINGS, np.array(["a", "b"])),
    (SEQUENCE, [zoo.floats(2, 2), zoo.floats(30, 30)]),
    (OPTIONAL, None),
    (OPTIONAL, memoryview(zoo.floats(2))),
    (MAP, {"a": 1.0}),
    (zipmap([1, 2]), zoo.floats(3, 2)),
    (zipmap([1, 1]), zoo.floats(3, 2)),
]


@pytest.mark.parametrize(("text", "x"), SAMPLES)
def test_no_python_runs_for_any_kind_of_value(text, x):
    session, _ = both(text)
    events = []
    gc.collect()  # Or a finaliser of some earlier test may run meanwhile.
    sys.setprofile(lambda frame, event, argument: events.append(event))
    session.run(None, {"x": x})
    sys.setprofile(None)
    assert "call" not in events


@pytest.mark.parametrize(("text", "x"), SAMPLES)
def test_no_kind_of_value_leaks(text, x):
    session, _ = both(text)
    assert not leaks(lambda: session.run([x]))


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.20.1", "1.24.4"])
def test_older_runtimes(version):
    session = ortperf.Session(zoo.parse(SEQUENCE), runtime=version)
    for step in range(5):
        parts = [zoo.floats(2, 2, seed=step), zoo.floats(1, 2, seed=step)]
        assert plain(session.run([parts])[0]) == plain(parts)
