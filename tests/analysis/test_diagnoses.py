"""Why a model is slow, or holds much memory."""

import runpy

import numpy as np
import pytest
import zoo
from driving import codes
from fakes import MS, World
from slow_models import attention, classifier, half, integer_conv, listed, packed, weight_only

import ortperf as library
from ortperf.analysis.diagnoses.model import RULES
from ortperf.schema.estimate import Estimate
from ortperf.schema.figures import change


def diagnoses(summary):
    return codes(summary) & set(RULES)


@pytest.mark.parametrize(
    ("model", "code"),
    [
        (weight_only(), "dequantised-weights"),
        (half(), "fp16-on-cpu"),
        (integer_conv(), "integer-conv"),
        (packed(), "int4-accuracy-level"),
        (classifier(), "zipmap"),
        (zoo.chain(2), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_graph_alone_shows(model, code):
    assert diagnoses(library.run(model, runs=1, max_time=0.01).summary) == {code} - {None}


def test_load_warnings_are_passed_on_and_merged():
    findings = {finding.code: finding.message for finding in library.run(listed(zoo.chain(3)), runs=1).summary.findings}
    assert "3 weights" in findings["weights-as-inputs"]
    assert findings["runtime-warning"].count("appears in graph inputs") == 1


def test_a_profile_shows_unfused_attention_the_peak_and_what_limits_a_product():
    summary = library.profile(attention(1024), max_time=0.1, threads=1).summary
    (case,) = summary.cases
    assert diagnoses(summary) == {"unfused-attention"}
    assert case.peak_nodes[0].added_bytes >= 2 * 1024 * 1024 * 4
    assert all(node.limited_by for node in case.slowest_nodes if "MatMul" in node.op_type)


@pytest.mark.slow
def test_slow_models_get_their_finding_and_their_twins_none(corpus, tmp_path):
    cases = runpy.run_path(corpus / "cases" / "slow_models.py")["CASES"]
    expected = {
        "fp16": {"att16": {"fp16-on-cpu"}, "att32": set()},
        "dynamic_int8_conv": {"cnn_dynamic": {"integer-conv"}, "cnn_static": set()},
        "qdq_int8": {"res_s8": {"unfused-quantisation"}, "res_u8": set()},
        "weights_as_inputs": {"listed": {"weights-as-inputs", "runtime-warning"}, "unlisted": set()},
        "slow_load": {"many_nodes": {"slow-load"}},
        "weight_only_int8": {"weight_only": {"dequantised-weights"}, "mlp_dynamic": set()},
    }
    for case, by_model in expected.items():
        cases[case](tmp_path)
        for name, found in by_model.items():
            assert diagnoses(library.profile(tmp_path / f"{name}.onnx", threads=1, max_time=0.5).summary) == found, name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "slow", "cured", "code", "options"),
    [
        ("slow_stft", "stft", "cured", "slow-kernel", {"dims": {"samples": 16000}}),
        ("float_zero_points", "float_zero", "cured", "slow-kernel", {}),
        ("branches_not_quantised", "int8", "cured", "still-float", {}),
        ("folding_fills_memory", "expanded", "cured", "folding-grows", {}),
        ("slow_einsum", "einsum", "cured", "slow-einsum", {}),
        ("logits_for_whole_prompt", "full", "cured", "whole-prompt-logits", {"prompt": 64}),
    ],
)
def test_traps_get_their_finding_and_their_cures_none(build, case, slow, cured, code, options):
    build(case)
    for name in slow, cured:
        found = diagnoses(library.profile(f"{name}.onnx", threads=1, max_time=0.5, **options).summary)
        assert (code in found) == (name == slow)


@pytest.mark.slow
def test_a_node_that_uses_one_thread(build):
    build("second_thread_gains_nothing")
    summary = library.profile("model.onnx", vary={"threads": [1, 2]}, max_time=0.5).summary
    assert [finding.case for finding in summary.findings if finding.code == "one-thread-node"] == [1]


@pytest.mark.slow
def test_memory_that_one_large_input_leaves_behind(build):
    build("memory_kept_after_large_input")
    shrinking = {"memory.enable_memory_arena_shrinkage": "cpu:0"}
    options = {"inputs": "data", "threads": 1, "runs": 48, "budgets": "held_memory<150MB"}
    for cure, exit_code in ({}, 3), ({"config": shrinking}, 3), ({"run_config": shrinking}, 0):
        result = library.run("model.onnx", **options, **cure)
        assert (result.exit_code, "memory-held" in codes(result.summary)) == (exit_code, bool(exit_code))


@pytest.mark.slow
def test_a_long_loop_gets_fair_shares_or_none(build):
    build("long_loop")
    alone = library.run("model.onnx", inputs="steps0.npz", threads=1, runs=10).summary.cases[0].latency_s.min.value
    (case,) = library.profile("model.onnx", inputs="steps2000.npz", threads=1, max_time=3).summary.cases
    share = next(module.share for module in case.modules if module.name == "/post")
    assert share > 0.6 * alone / case.latency_s.min.value  # The profiler's own cost would leave it a quarter of that.
    summary = library.profile("model.onnx", inputs="steps20000.npz", threads=1, runs=2).summary
    assert (summary.cases[0].runs, summary.cases[0].operators) == (2, [])
    assert any("220,000 nodes" in note for note in summary.notes)


def test_arithmetic_beside_convolutions():
    body = "a = Conv(x, w) b = Mul(a, two) c = Add(b, two) d = Add(c, three) e = Clip(d, zero, six) y = Mul(c, e)"
    numbers = {name: np.float32(value) for name, value in (("zero", 0), ("two", 2), ("three", 3), ("six", 6))}
    ports = "(float[1, 8, 128, 128] x) => (float[1, 8, 128, 128] y)"
    model = zoo.parse(f"{ports} {{ {body} }}", w=zoo.floats(8, 8, 1, 1), **numbers)
    assert "unfolded-arithmetic" in diagnoses(library.profile(model, threads=1, max_time=0.1).summary)


@pytest.mark.parametrize(("tokens", "is_found"), [(2, True), (14, False)])
def test_data_that_is_mostly_padding(tokens, is_found):
    body = "e = Gather(table, input_ids) m = Cast<to=1>(attention_mask) y = Mul(e, m)"
    model = zoo.parse(
        f"(int64[1, n] input_ids, int64[1, n] attention_mask) => (float[1, n] y) {{ {body} }}", table=zoo.floats(9)
    )
    inputs = {
        "input_ids": np.ones((1, 16), np.int64),
        "attention_mask": (np.arange(16) < tokens)[None].astype(np.int64),
    }
    assert ("padded-input" in codes(library.run(model, inputs=inputs, runs=1).summary)) == is_found


def test_a_load_that_only_waited_for_a_core_is_not_slow():
    result = World(lambda worker: MS).measure(runs=10)
    for cpu_ns, is_slow in (3 * 10**9, True), (10**8, False):
        for replicate in result.replicates:
            replicate.load_ns, replicate.load_cpu_ns = 3 * 10**9, cpu_ns
        assert ("slow-load" in codes(library.Result(plan=result.plan, replicates=result.replicates).summary)) == is_slow


def test_noise_is_not_listed_as_slow_data_sets():
    rng = np.random.default_rng(0)
    result = World(lambda worker: int(MS * rng.choice([1, 2], p=[0.8, 0.2])), sizes=[1] * 400).measure(runs=1200)
    assert result.summary.cases[0].slowest_sets == []


def test_a_figure_falls_by_a_share_of_what_it_was():
    ratio = Estimate(value=143 / 176, low=0.8, high=0.82)
    assert change(ratio, "lower", "higher").startswith("19% lower")
    assert change(ratio).startswith("23% faster")
