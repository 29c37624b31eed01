"""The checks that need an NVIDIA GPU: `make test-gpu`. They build their own models, and download nothing."""

import pytest
import zoo
from driving import codes
from zoo import floats

import ortperf

pytestmark = pytest.mark.gpu

CUDA = {"provider": "cuda"}
CAPTURE = {"provider_options": {"enable_cuda_graph": "1"}, **CUDA}


@pytest.fixture(scope="module", autouse=True)
def _needs_cuda():
    try:
        ortperf.run(zoo.add(), runs=1, **CUDA)
    except ortperf.OrtperfError as error:
        pytest.skip(f"CUDA does not load here: {str(error).splitlines()[0]}")


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """Many small convolutions, so that at batch 1 the launches take longer than the kernels."""
    layers = " ".join(f"c{n} = Conv<pads=[1,1,1,1]>(h{n}, w) h{n + 1} = Tanh(c{n})" for n in range(80))
    text = f"(float[batch, 16, 56, 56] h0) => (float[batch, 16, 56, 56] h80) {{ {layers} }}"
    return zoo.save(zoo.parse(text, w=floats(16, 16, 3, 3, scale=0.08)), tmp_path_factory.mktemp("gpu") / "m.onnx")


def median_s(result, case=0):
    return result.summary.cases[case].latency_s.median.value


def test_the_gpu_and_its_memory_are_named_and_a_launch_bound_run_is_explained(network):
    summary = ortperf.run(network, max_time=8, **CUDA).summary
    device = summary.cases[0].device
    assert device.driver
    assert "CUDA" in device.libraries
    assert 0 < device.memory_bytes.value <= device.arena_bytes.value < device.total_memory_bytes
    assert "launch-bound" in codes(summary)


def test_the_parts_add_up_to_the_whole(network):
    result = ortperf.run(network, dims={"batch": 128}, max_time=12, **CUDA)
    device = result.summary.cases[0].device
    parts_s = device.copy_in_s.value + device.compute_s.value + device.copy_out_s.value
    assert parts_s == pytest.approx(median_s(result), rel=0.1)


def matmul_model(reduces, tiny_nodes):
    steps = ["ReduceMax"] * reduces + ["Sin", "Tanh"] * (tiny_nodes // 2)
    body = " ".join(f"t{n + 1} = {op_type}(t{n})" for n, op_type in enumerate(steps))
    text = f"(float[16384, 4096] x) => (float[?, ?] t{len(steps)}) {{ t0 = MatMul(x, w) {body} }}"
    return zoo.parse(text, w=floats(4096, 4096))


def test_a_profile_gives_the_kernels_shares():
    """Bound models that end early give the kernel times: the tiny nodes are launched while the large ones run."""
    matmul_s, reduced_s, whole_s = (
        median_s(ortperf.run(matmul_model(*parts), io_binding=True, runs=40, **CUDA))
        for parts in ((False, 0), (True, 0), (True, 40))
    )
    operators = ortperf.profile(matmul_model(True, 40), max_time=30, **CUDA).summary.cases[0].operators
    shares = {operator.op_type: operator.share for operator in operators}
    assert shares["MatMul"] == pytest.approx(matmul_s / whole_s, abs=0.05)
    assert shares["ReduceMax"] == pytest.approx((reduced_s - matmul_s) / whole_s, abs=0.05)


def test_a_captured_graph_gives_each_data_sets_own_outputs(network, tmp_path):
    sets = zoo.save_npz_sets(tmp_path / "sets", [{"h0": floats(1, 16, 56, 56, seed=seed)} for seed in range(3)])
    vary = {"provider-option.enable_cuda_graph": ["0", "1"]}
    result = ortperf.compare(network, vary=vary, inputs=sets, atol=0.01, runs=30, **CUDA)
    assert (result.exit_code, result.summary.comparisons[0].sets_checked) == (0, 3)


def test_each_side_of_a_comparison_reads_as_it_does_alone(network):
    paired = ortperf.compare(network, vary={"provider": ["cpu", "cuda"]}, max_time=25)
    assert median_s(paired, 1) == pytest.approx(median_s(ortperf.run(network, max_time=15, **CUDA)), rel=0.05)
    assert "pairing-effect" not in codes(paired.summary)


def test_tuning_finds_the_cuda_graph(network):
    result = ortperf.tune(network, max_time=60, **CUDA)
    assert result.plan.cases[result.summary.best].session.provider_options["enable_cuda_graph"] == "1"


def test_energy_is_above_idling(network):
    result = ortperf.run(network, dims={"batch": 128}, energy=True, max_time=3, **CAPTURE)
    device = result.summary.cases[0].device
    assert device.energy_j.value > device.idle_power_w.value * median_s(result)


def test_the_default_provider_points_to_the_gpu(network):
    assert "gpu-unused" in codes(ortperf.run(network, runs=1).summary)


def test_a_wrong_device_is_explained_first(network):
    with pytest.raises(ortperf.MeasurementError, match=r"^There is no GPU with that device_id"):
        ortperf.run(network, provider_options={"device_id": "99"}, runs=1, **CUDA)
