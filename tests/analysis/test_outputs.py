"""How outputs are compared: true extremes, exact integers, top classes and bounded memory."""

import gc
import tracemalloc

import numpy as np
import psutil
import pytest
import zoo
from fakes import MS, FakeWorker, World
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import ortperf as library
from ortperf.analysis.outputs import differences as outputs
from ortperf.analysis.outputs.differences import difference
from ortperf.errors import RuntimeFailure
from ortperf.model.scores import score_outputs
from ortperf.runtime.arrays import from_raw, write_arrays
from ortperf.runtime.values import map_sets
from ortperf.schema.options import Tolerance
from ortperf.schema.plan import Study


def test_each_extreme_is_over_all_sets_and_names_its_place(tmp_path):
    text = "(float[4] x, float[4] e) => (float[4] same, float[4] y) {{ same = Neg(x) y = {} }}"
    exact = zoo.save(zoo.parse(text.format("Identity(x)")), tmp_path / "exact.onnx")
    rough = zoo.save(zoo.parse(text.format("Add(x, e)")), tmp_path / "rough.onnx")
    sets = [
        ([1, 1, 1, 1], [0.1, 0.1, 0.1, 0.1]),  # The most elements differ.
        ([100, 100, 100, 100], [5, 0, 0, 0]),  # The largest error.
        ([1, 0, 0, 0], [0, 1, 0, 0]),  # The lowest cosine.
        ([0.001, 9, 9, 9], [0.002, 0, 0, 0]),  # The largest relative error.
    ]
    folder = zoo.save_npz_sets(tmp_path / "sets", [{"x": np.float32(x), "e": np.float32(e)} for x, e in sets])
    result = library.compare(exact, rough, inputs=folder, runs=4)
    found = result.summary.comparisons[0]
    assert (found.max_abs_error, found.max_rel_error, found.cosine) == pytest.approx((5, 2, 0.5**0.5))
    assert found.max_scaled_error == 1  # In the third set.
    places = {name: (place.output, place.data_set) for name, place in found.error_places.items()}
    assert places == {
        "scale": ("y", "0002.npz"),
        "max_abs_error": ("y", "0001.npz"),
        "cosine": ("y", "0002.npz"),
        "max_rel_error": ("y", "0003.npz"),
    }
    assert "checked on 4 of 4 data sets" in result.to_markdown()
    assert not any("generated inputs" in note for note in result.summary.notes)
    assert any("generated inputs" in note for note in library.compare(exact, rough, runs=1).summary.notes)


@pytest.mark.parametrize(
    ("wanted", "cosine"), [(np.float32([1, 2]), 0), (np.float32([1e-9, 0]), None), (np.int64([1, 0]), None)]
)
def test_floats_that_collapse_to_zeros_have_a_cosine_of_zero(wanted, cosine):
    assert difference(np.zeros_like(wanted), wanted, Tolerance()).cosine == cosine


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_large_integers_that_differ_by_one_differ(dtype):
    found = difference(np.array([2**60 + 1, 5], dtype), np.array([2**60, 5], dtype), Tolerance(atol=0, rtol=0.1))
    assert (found.differing, found.max_abs) == (1, 1)
    assert difference(np.array([-(2**63)]), np.array([2**63 - 1]), Tolerance()).max_abs == 2.0**64


@given(arrays.arrays(np.float32, (2, 3, 7), elements=st.floats(-100, 100, width=32)))
def test_chunks_give_what_the_whole_would(pair):
    got, wanted = pair.astype(float)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outputs, "_CHUNK_ELEMENTS", 4)
        found = difference(pair[0], pair[1], Tolerance(atol=1, rtol=0.1), holds_scores=True)
    assert found.max_abs == np.abs(got - wanted).max()
    assert found.differing == (np.abs(got - wanted) - 1 - 0.1 * np.abs(wanted) > 0).sum()
    assert found.same_top_class == (got.argmax(1) == wanted.argmax(1)).sum()
    if found.max_abs and got.any() and wanted.any():
        assert found.cosine == pytest.approx(
            (got * wanted).sum() / np.linalg.norm(got) / np.linalg.norm(wanted), abs=1e-9
        )


def test_a_large_output_is_compared_in_little_memory(tmp_path):
    text = "(float[1] x) => (float[n] y) {{ s = {}(x) y = Expand(s, size) }}"
    models = [
        zoo.save(zoo.parse(text.format(op), size=np.array([10_000_000])), tmp_path / f"{op}.onnx")
        for op in ("Sin", "Cos")
    ]
    tracemalloc.start()
    found = library.compare(*models, runs=1, threads=1).summary.comparisons[0]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.max_abs_error > 0
    assert peak_bytes < 4 * 10_000_000


def test_a_mapped_file_is_released_with_its_arrays(tmp_path):
    write_arrays(str(tmp_path / "outputs"), [{"y": [zoo.floats(4)]}], [])
    gc.disable()
    try:
        from_raw(map_sets(str(tmp_path / "outputs"))[0]["y"])
        assert str(tmp_path) not in str(psutil.Process().memory_maps())
    finally:
        gc.enable()


@pytest.mark.parametrize("error", [MemoryError(), RuntimeFailure("The worker was killed."), OSError("No space left.")])
@pytest.mark.parametrize(("required", "code"), [(False, 0), (True, 1)])
def test_timings_survive_a_failed_check(monkeypatch, error, required, code):
    def fail(worker, request):
        raise error

    monkeypatch.setattr(FakeWorker, "save_outputs", fail)
    study = Study(kind="compare", pairs=[(0, 1)], check_outputs=required)
    result = World(lambda worker: MS * (2 if worker.label == "b" else 1)).measure("ab", study=study, runs=50)
    assert [(case.status, case.runs, case.outputs) for case in result.summary.cases] == [("ok", 50, "unchecked")] * 2
    assert result.summary.comparisons[0].verdict == "slower"
    assert "could not all be checked" in result.summary.notes[0]
    assert result.exit_code == code


def test_top_1_agreement_counts_the_rows_of_all_sets(tmp_path):
    text = "(float[n, 3] x) => (float[n, 3] out) { s = Add(x, bias) out = Softmax(s) }"
    fair, biased = (
        zoo.save(zoo.parse(text, bias=np.float32([0, 0, bias])), tmp_path / f"{bias}.onnx") for bias in (0, 2)
    )
    rows = [[[9, 0, 0], [1, 0, 0], [0, 9, 0]], [[0, 0, 1]]]
    folder = zoo.save_npz_sets(tmp_path / "sets", [{"x": np.float32(each)} for each in rows])
    result = library.compare(fair, biased, inputs=folder, runs=2)
    assert result.summary.comparisons[0].top1_agreement == 0.75
    assert "top-1 agreement" in result.to_markdown()


@pytest.mark.parametrize(
    ("output", "body", "expected"),
    [
        ("float[1, 9, 5] logits", "logits = Relu(x)", True),
        ("float[1, 5] y", "m = MatMul(x, w) y = Add(m, w)", True),
        ("float[1, 5] y", "s = LogSoftmax(x) y = Cast<to=1>(s)", True),
        ("float[1, 5] text_embeds", "text_embeds = MatMul(x, w)", False),
        ("float[1, 9, 5] y", "y = MatMul(x, w)", False),
        ("float[1, 5] y", "y = Tanh(x)", False),
    ],
)
def test_which_outputs_are_scores(output, body, expected):
    graph = zoo.parse(f"(float[1, 5] x) => ({output}) {{ {body} }}", w=zoo.floats(5)).graph
    assert bool(score_outputs(graph)) == expected


def test_rows_of_maps_are_compared_by_key():
    got = [{"cat": 0.2, "dog": 0.8}, {"dog": 0.4, "cat": 0.6}]
    wanted = [{"cat": 0.2, "dog": 0.8}, {"cat": 0.3, "dog": 0.6}]
    found = difference(got, wanted, Tolerance(atol=0.01), holds_scores=True)
    assert (found.differing, found.same_top_class, found.score_rows) == (2, 1, 2)
    assert found.worst == "[1]['cat']: 0.6, not 0.3"
    assert "keys" in difference(got, [{"cat": 1.0, "cow": 0.0}] * 2, Tolerance()).mismatch
