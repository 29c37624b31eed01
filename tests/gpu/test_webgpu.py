"""The device's code paths for real, on WebGPU over software Vulkan."""

import pytest
import zoo
from driving import codes

import ortperf

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("vulkan")]

CAPTURE = {"provider": "webgpu", "provider_options": {"enableGraphCapture": "1"}}


@pytest.fixture
def model(tmp_path):
    return zoo.save(zoo.chain(3, 256, "rows"), tmp_path / "m.onnx")


def save_sets(folder, row_counts):
    return zoo.save_npz_sets(folder, [{"h0": zoo.floats(rows, 256, seed=at)} for at, rows in enumerate(row_counts)])


def test_a_captured_graph_does_the_work_on_every_data_set(model, tmp_path):
    sets = save_sets(tmp_path / "sets", [64, 64, 64])
    vary = {"provider-option.enableGraphCapture": ["0", "1"]}
    result = ortperf.compare(model, provider="webgpu", vary=vary, inputs=sets, atol=1e-4, runs=9)
    (comparison,) = result.summary.comparisons
    assert (result.exit_code, comparison.sets_checked) == (0, 3)
    assert comparison.max_abs_error < 1e-4
    assert comparison.ratio.value > 0.1  # A replay that is not waited for reads a thousand times too fast.
    assert any("--io-binding is on" in note for note in result.summary.notes)


def test_what_cannot_be_captured_is_refused(model, tmp_path):
    with pytest.raises(ortperf.MeasurementError, match="one shape"):
        ortperf.run(model, inputs=save_sets(tmp_path / "sets", [1, 2]), runs=2, **CAPTURE)
    with pytest.raises(ortperf.MeasurementError, match="one caller"):
        ortperf.run(model, callers=2, runs=2, **CAPTURE)


def test_a_run_is_split_and_its_device_named(model):
    device = ortperf.run(model, provider="webgpu", dims={"rows": 256}, runs=5).summary.cases[0].device
    assert device.name
    assert device.enqueue_s.value < device.compute_s.value
    assert device.copy_in_s.value < device.compute_s.value


def test_a_profile_withholds_launch_times_and_names_what_forces_copies(tmp_path):
    text = """(float[1,1,8,8] x) => (float[1,1] y) { c = Conv(x, w) r = Relu(c) d = Det(r) y = Sin(d) }"""
    model = zoo.save(zoo.parse(text, w=zoo.floats(1, 1, 3, 3)), tmp_path / "m.onnx")
    summary = ortperf.profile(model, provider="webgpu", runs=2).summary
    assert (summary.cases[0].operators, summary.cases[0].reference_flop_per_s) == ([], None)
    assert "launch-times" in codes(summary)
    assert any("force copies" in finding.message and "Det" in finding.message for finding in summary.findings)
