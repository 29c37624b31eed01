"""Models that carry state from chunk to chunk, and how that state is found."""

import decoders
import numpy as np
import pytest
import zoo
from driving import ortperf, summary_of

import ortperf as library
from ortperf.engine.evaluate import Evaluator
from ortperf.engine.runners.process import start_process
from ortperf.model.state import pairs_by_name
from ortperf.runtime.arrays import from_raw, read_arrays
from ortperf.runtime.ports import Port


@pytest.mark.parametrize(
    ("output", "target", "is_pair"),
    [
        ("present.3.key", "past_key_values.3.key", True),
        ("present.3.key", "past_key_values.3.value", False),
        ("present_0", "past_0", True),
        ("stateN", "state", True),
        ("hn", "h0", True),
        ("out_cache0", "in_cache0", True),
        ("new_x", "x", True),
        ("x_out", "x", True),
        ("cache_last_channel_next_len", "cache_last_channel_len", True),
        ("image_out", "image_in", False),
        ("output", "input", False),
        ("output_1", "input_1", False),
    ],
)
def test_names_that_show_state(output, target, is_pair):
    inputs = [Port("first", "float32", None), Port(target, "float32", None)]
    assert bool(list(pairs_by_name(inputs, [Port(output, "float32", None)]))) == is_pair


class KeepingOutputs(library.Watcher):
    """Plays 20 chunks of the Plan's own script in a worker, while its data is still there."""

    def begin(self, measurement):
        (case,) = measurement.plan.cases
        self.chunk = read_arrays(case.workload.file)[0]
        with Evaluator(case, start_process, 60) as evaluator:
            evaluator.load()()
            self.outputs = {name: from_raw(raw).copy() for name, raw in evaluator.steps(20)[-1].items()}


def assert_matches_a_plain_loop(model, tmp_path, **options):
    kept = KeepingOutputs()
    (case,) = library.stream(model, runs=5, watcher=kept, **options).summary.cases
    outputs = kept.outputs
    for name, wanted in decoders.stream_outputs(model, kept.chunk, case.state, 20).items():
        np.testing.assert_allclose(outputs[name], wanted, rtol=1e-4, atol=1e-6)
    return case


def test_fixed_state(tmp_path):
    case = assert_matches_a_plain_loop(zoo.save(decoders.smoother(0.95), tmp_path / "m.onnx"), tmp_path, hop="10ms")
    assert case.state == {"new_state": "state"}
    assert case.stream.real_time_factor.value == pytest.approx(case.latency_s.median.value / 0.01)


def test_a_window_that_begins_empty_is_filled_before_timing(tmp_path):
    model = zoo.save(decoders.windowed(30), tmp_path / "m.onnx")
    result = library.stream(model, runs=5, dims={"n": 0})
    assert result.plan.cases[0].workload.script.setup[0].steps == 29
    assert (result.summary.cases[0].state, result.summary.cases[0].stream.hop_s) == ({"d": "b"}, None)


def test_state_that_grows_for_ever_is_refused(tmp_path):
    model = zoo.save(decoders.windowed(10**9), tmp_path / "m.onnx")
    assert "grows with every chunk" in ortperf("stream", model, code=1).stderr


def test_outputs_that_ignore_the_state_fail_the_loop_check(tmp_path):
    (case,) = summary_of("stream", zoo.save(decoders.smoother(0), tmp_path / "m.onnx"), code=1)["cases"]
    assert ("failed its check" in case["error"], case["runs"]) == (True, 0)


def test_streams_are_compared_on_their_own_states(tmp_path):
    models = [zoo.save(decoders.smoother(weight), tmp_path / f"{weight}.onnx") for weight in (0.5, 0.6)]
    chunks = [{"x": zoo.floats(1, 8, seed=seed)} for seed in range(4)]
    assert library.stream(*models, inputs=chunks, runs=20, atol=1e-3).exit_code == 4


def test_the_hop_in_a_models_metadata(tmp_path):
    model = decoders.smoother()
    model.metadata_props.add(key="decode_chunk_len", value="32")
    assert "of its 320 ms" in ortperf("stream", zoo.save(model, tmp_path / "m.onnx"), "--runs", 5).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shapes", "states"),
    [("silero_vad", {"input": "1x576"}, 1), ("fsmn_online", {"speech": "1x10x400"}, 4), ("gtcrn", {}, 3)],
)
def test_published_streams(corpus, tmp_path, name, shapes, states):
    case = assert_matches_a_plain_loop(corpus / "streams" / f"{name}.onnx", tmp_path, shapes=shapes)
    assert len(case.state) == states
