"""Every parser of ours either gives back what was written, or refuses with one of our errors."""

import contextlib
import io
import json
from pathlib import Path

import numpy as np
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st

import ortperf
from ortperf.inputs.files.arrays import read_inputs
from ortperf.inputs.generated.formulas import evaluate
from ortperf.inputs.generated.recipes import make_value, parse_recipe
from ortperf.model.load import read_model
from ortperf.model.proto import read_model_proto
from ortperf.perf_test.flags import FLAGS, dashed, parse
from ortperf.perf_test.options import options_from
from ortperf.planning import vary
from ortperf.runtime.ports import Port
from ortperf.schema import parsing
from ortperf.schema.budgets import read_objective
from ortperf.studies.catalog import SWEEP
from ortperf.studies.request import read_options

JUNK = st.text("0123456789 .,-+=:;|[]()x<%emsnap/*_²", max_size=12)
REFUSED = contextlib.suppress(ortperf.OrtperfError)
EDITS = st.lists(st.tuples(st.floats(0, 0.999), st.binary(max_size=2)), min_size=1, max_size=3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers")


def edited(content, edits):
    """Each edit replaces one byte. Its place is a fraction of the content's length."""
    for place, new in edits:
        index = int(place * len(content))
        content = content[:index] + new + content[index + 1 :]
    return content


@given(st.lists(st.one_of(st.sampled_from([dashed(name) for name in FLAGS]), JUNK), max_size=6))
def test_the_drop_ins_options(words):
    with REFUSED:
        stopping = options_from(parse(words)[0]).stopping
        assert bool(stopping.runs) != bool(stopping.duration)


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=6), st.sampled_from(["x", ",", ", "]), JUNK)
def test_shapes(sizes, separator, junk):
    text = separator.join(map(str, sizes))
    assert parsing.shape(text) == parsing.shape(f"[{text}]") == sizes
    with REFUSED:
        assert all(size >= 0 for size in read_options(SWEEP, {"shapes": {"x": junk}}).inputs.shapes["x"])


@given(
    st.integers(-100, 100), st.integers(0, 20), JUNK, st.sampled_from(["int8", "uint64", "int64", "float16", "bool"])
)
def test_values(low, span, junk, dtype):
    port = Port("x", "int8", None)
    values = make_value(parse_recipe(f"{low}..{low + span}", port), port, [50], 0)
    assert low <= values.min() <= values.max() <= low + span
    with REFUSED:
        port = Port("x", dtype, None)
        assert make_value(parse_recipe(junk, port), port, [12], 0).dtype == dtype


@given(
    st.lists(st.integers(0, 64), min_size=1, max_size=4),
    st.sampled_from(["threads=", "dim.n=", "rate=", "dim=", ""]),
    JUNK,
)
def test_vary(counts, key, junk):
    options = read_options(SWEEP, {"vary": f"threads={','.join(map(str, counts))}"})
    assert [changed.session.threads for _, changed in vary.combinations(options)] == counts
    with REFUSED:
        assert all(axis.values for axis in vary.varied_axes(read_options(SWEEP, {"vary": key + junk}).study.vary))


@given(st.sampled_from(["p50", "p90", "p99", "p99.9"]), st.integers(1, 999), JUNK)
def test_slo(name, milliseconds, junk):
    objective = read_objective(f"{name} < {milliseconds}ms")
    assert (objective.level, objective.limit_s) == pytest.approx((float(name[1:]) / 100, milliseconds / 1000))
    assert read_objective(objective).limit_s == pytest.approx(objective.limit_s)
    with contextlib.suppress(ValueError):
        assert read_objective(f"p99<{junk}").limit_s > 0


@given(st.integers(1, 5000), st.integers(0, 5000), JUNK)
def test_dimension_expressions(a, b, junk):
    assert evaluate("16*((a - 1)//16) + Max(b, 2)", {"a": a, "b": b}) == 16 * ((a - 1) // 16) + max(b, 2)
    assert (evaluate(junk, {"a": a}) or 0) >= 0
    assert evaluate("9**9**9**9", {}) is evaluate("__import__('os')", {}) is None


@given(st.sampled_from(["npz", "npy", "json", "pb"]), EDITS)
def test_data_files(folder, suffix, edits):
    model = zoo.save(zoo.add("2"), folder / "m.onnx")
    value = np.float32([1, 2])
    out = io.BytesIO()
    writers = {
        "npz": lambda: np.savez(out, X=value),
        "npy": lambda: np.save(out, value),
        "json": lambda: out.write(b'{"X": [1, 2]}'),
        "pb": lambda: out.write(zoo.numpy_helper.from_array(value, "X").SerializeToString()),
    }
    writers[suffix]()
    (folder / f"x.{suffix}").write_bytes(edited(out.getvalue(), edits))
    with REFUSED:
        for data_set in read_inputs(folder / f"x.{suffix}", read_model(model, model)):
            assert all((array.dtype, array.shape) == (np.float32, (2,)) for array in data_set.inputs.values())


@given(EDITS)
def test_model_files(folder, edits):
    early_edits = [(place**8, new) for place, new in edits]  # Most of the file is weights, which are not parsed.
    (folder / "e.onnx").write_bytes(edited(zoo.chain(1, 40).SerializeToString(), early_edits))
    with REFUSED:
        assert read_model_proto(folder / "e.onnx").HasField("graph")


def leaves(item):
    """Each place in a JSON document, as its container and its key. Of a list, only the first two items count."""
    keys = list(item) if isinstance(item, dict) else range(min(len(item), 2))
    for key in keys:
        yield item, key
        if isinstance(item[key], dict | list):
            yield from leaves(item[key])


@given(st.integers(0, 10**6), st.sampled_from([None, 0, -1, 10**18, 1e308, "", "tune", [], {}, True]))
def test_results(folder, place, value):
    saved = json.loads((Path(__file__).parents[1] / "fixtures/format-1-run.json").read_text())
    places = list(leaves(saved | {"summary": None}))
    holder, key = places[place % len(places)]
    holder[key] = value
    (folder / "r.json").write_text(json.dumps(saved))
    with REFUSED:
        assert json.loads(ortperf.Result.load(folder / "r.json").to_json())["format"] == 2
