import json

import numpy as np
import pytest
import zoo
from driving import codes, ortperf
from fakes import MS, World

import ortperf as library
from ortperf.analysis.profile.shares import _Grouping
from ortperf.analysis.profile.traces import node_times
from ortperf.report.views.profile import short_names
from ortperf.schema.measurement import NodeTime


def named_chain(path, names):
    model = zoo.chain(len(names), 256, "64")
    for node, name in zip(model.graph.node[::2], names, strict=True):
        node.name = name
    return zoo.save(model, path)


def test_operators_modules_flops_and_the_trace(tmp_path):
    model = named_chain(tmp_path / "m.onnx", ["/a/x/MatMul", "/b/x/MatMul", "/b/x/MatMul_1"])
    shown = ortperf(
        "profile", model, "--runs", 20, "--threads", 1, "--trace", "t.json", "--json", "r.json", cwd=tmp_path
    ).stdout
    assert all(part in shown for part in ("/b/x", "64x256", "cpu", "GFLOP/s", "against an unprofiled run"))
    result = library.Result.load(tmp_path / "r.json")
    (case,) = result.summary.cases
    assert sum(each.share for each in case.operators) == pytest.approx(1)
    product = next(each for each in case.operators if each.op_type == "MatMul")
    assert product.flop_per_s * product.seconds_per_run == pytest.approx(3 * 2 * 64 * 256 * 256)
    assert case.reference_flop_per_s > 0
    for replicate in result.by_case()[1]:
        assert {node.calls for node in replicate.nodes} == {sum(block.count for block in replicate.blocks)}
    assert any(event["name"] == "/a/x/MatMul_kernel_time" for event in json.loads((tmp_path / "t.json").read_text()))


def test_no_float_product_beats_the_ceiling_when_the_reference_was_slowed():
    result = library.profile(zoo.chain(2, 512, "256").SerializeToString(), runs=6, threads=1)
    for block in (block for one in result.by_case()[result.plan.index_of("reference")] for block in one.blocks):
        block.min_ns *= 10
        block.samples_ns = [10 * sample for sample in block.samples_ns]
    (case,) = library.Result(plan=result.plan, replicates=result.replicates).summary.cases
    assert max(node.flop_per_s or 0 for node in case.slowest_nodes) <= case.reference_flop_per_s


def test_a_subgraph_is_not_counted_twice(tmp_path):
    def event(name, op, start, length):
        return {"name": f"{name}_kernel_time", "tid": 1, "ts": start, "dur": length, "args": {"op_name": op}}

    run = [
        event("a", "Add", 0, 5),
        event("s", "Sin", 12, 20),
        event("i", "If", 11, 25),
        event("s", "Sin", 40, 30),
        event("l", "Loop", 10, 70),
        {"name": "model_run"},
    ]
    (tmp_path / "t.json").write_text(json.dumps(run * 3))
    assert {node.name: node.total_ns // 2000 for node in node_times(str(tmp_path / "t.json"), {1, 2})} == {
        "a": 5,
        "s": 50,
        "i": 5,
        "l": 15,
    }


@pytest.mark.parametrize(
    ("operator", "same_data", "third_us"),
    [
        ("FusedGemm", False, 110),
        ("TreeEnsemble", True, 110),
        ("TreeEnsemble", False, 4000),
        ("StringNormalizer", False, 4000),
        ("SparseToDenseMatMul", False, 4000),
        ("MyOwnConv", False, 4000),
    ],
)
def test_a_stall_is_not_charged_to_the_node_that_it_hit(tmp_path, operator, same_data, third_us):
    def run(rows, length):
        arguments = {"op_name": operator, "input_type_shape": [{"float": [rows]}]}
        return [{"name": "a_kernel_time", "tid": 1, "ts": 0, "dur": length, "args": arguments}, {"name": "model_run"}]

    path = tmp_path / "t.json"
    path.write_text(json.dumps([*run(1, 100), *run(1, 110), *run(1, 4000), *run(50, 5000)]))
    (node,) = node_times(str(path), range(4), same_data)
    assert node.total_ns == (100 + 110 + third_us + 5000) * 1000


def test_short_names_keep_what_tells_nodes_apart():
    names = [f"/resnet/encoder/stages.{stage}/layers.0/activation/Relu_output_0_nchwc" for stage in range(4)]
    assert short_names(names, 20) == [f".../stages.{stage}/..." for stage in range(4)]
    assert short_names(names, 36) == [f".../stages.{stage}/.../Relu_output_0_nchwc" for stage in range(4)]
    grid = [f"/resnet/encoder/stages.{stage}/layers.{layer}/Relu_output_0_nchwc" for stage in "01" for layer in "01"]
    assert len(set(short_names(grid, 26))) == 4
    assert short_names(["/a/b", "x" * 50], 10) == ["/a/b", "...xxxxxxx"]


@pytest.mark.slow
def test_a_long_loop_stays_far_below_the_event_cap(tmp_path):
    result = library.profile(zoo.save(zoo.loop(2000), tmp_path / "m.onnx"), max_time=2)
    assert max(sum(node.calls for node in each.nodes) for each in result.replicates) <= 20_000
    assert {"Loop", "Sin"} <= {each.op_type for each in result.summary.cases[0].operators}
    assert "profile-overhead" in codes(result.summary)


@pytest.mark.slow
def test_the_difference_names_what_was_added(tmp_path):
    plain = zoo.save(zoo.parse("(float[300,300] x) => (float[300,300] y) { y = Neg(x) }"), tmp_path / "a.onnx")
    more = zoo.save(zoo.parse("(float[300,300] x) => (float[300,300] y) { y = MatMul(x, x) }"), tmp_path / "b.onnx")
    result = library.profile(plain, more, runs=6)
    assert "in MatMul (new)" in result.to_markdown()
    added, gone = json.loads(result.to_json())["summary"]["comparisons"][0]["operator_changes"]
    assert (added["name"], added["base_s"], gone["name"], gone["case_s"]) == ("MatMul", 0, "Neg", 0)


@pytest.mark.parametrize(("factor", "expected"), [(1, False), (0.3, True)])
def test_denormals_and_copies_need_evidence(factor, expected):
    result = World(lambda worker: MS * (factor if worker.label == "f" else 1), process_spread=0.01).measure(
        "apuf", runs=20
    )
    result.plan.study.kind = "profile"
    for case, role in zip(result.plan.cases[1:], ("profiled", "unflushed", "flushed"), strict=True):
        case.role, case.helps = role, 0
    times = {"Det": 10**6, "MemcpyToHost": 10**6 if expected else 10}
    result.by_case()[1][0].nodes = [
        NodeTime(name=op, op_type=op, provider="cpu", inputs=[], outputs=[], total_ns=ns) for op, ns in times.items()
    ]
    assert codes(result.summary) == ({"denormals", "cpu-fallback"} if expected else set())


def fake_profile(world, roles_and_helped, **stopping):
    """The world's Cases are labelled a, b and so on. Each gets its role, and the index of the Case that it helps."""
    result = world.measure("abcdef"[: len(roles_and_helped)], **stopping)
    result.plan.study.kind = "profile"
    for case, (role, helped) in zip(result.plan.cases, roles_and_helped, strict=True):
        case.role = role
        case.helps = helped
    return result


def give_nodes(result, case, milliseconds_by_name):
    """Each node takes so long in each run. The last part of its name is its operator type."""
    for replicate in result.by_case()[case]:
        runs = sum(block.count for block in replicate.blocks)
        replicate.nodes = [
            NodeTime(
                name=name, op_type=name.split("/")[-1], provider="cpu", inputs=[], outputs=[], total_ns=runs * time * MS
            )
            for name, time in milliseconds_by_name.items()
        ]


def test_the_difference_is_by_operator_and_by_module_largest_first():
    roles = [("measured", None), ("measured", None), ("profiled", 0), ("profiled", 1)]
    result = fake_profile(World(lambda worker: MS), roles, runs=20)
    result.plan.study.pairs = [(0, 1)]
    give_nodes(result, 2, {"/x/MatMul": 60, "/y/Add": 40, "/y/Relu": 5})
    give_nodes(result, 3, {"/x/MatMul": 30, "/y/Add": 41, "/y/Cast": 10})

    def in_milliseconds(changes):
        return [
            (change.name, *(round(1000 * time) for time in (change.base_s, change.case_s, change.change_s)))
            for change in changes
        ]

    (comparison,) = result.summary.comparisons
    assert in_milliseconds(comparison.operator_changes) == [
        ("MatMul", 60, 30, -30),
        ("Cast", 0, 10, 10),
        ("Relu", 5, 0, -5),
        ("Add", 40, 41, 1),
    ]
    assert [change.notable for change in comparison.operator_changes] == [True, True, True, False]
    assert in_milliseconds(comparison.module_changes) == [("/x", 60, 30, -30), ("/y", 45, 51, 6)]
    assert "Saved: 30.0 ms in MatMul, 5.00 ms in Relu (gone)." in result.to_markdown()
    assert "Added: 10.0 ms in Cast (new)." in result.to_markdown()


@pytest.mark.parametrize(
    ("flushed_ratio", "runs", "expected"),
    [(0.5, 200, True), (0.95, 200, False), (2, 200, False), (0.5, 1, False)],
    ids=["large", "too small", "slower", "no interval"],
)
def test_the_gain_from_flushing_must_be_large_and_shown(flushed_ratio, runs, expected):
    world = World(lambda worker: MS * (flushed_ratio if worker.label == "d" else 1))
    result = fake_profile(world, [("measured", None), ("profiled", 0), ("unflushed", 0), ("flushed", 0)], runs=runs)
    give_nodes(result, 1, {"MatMul": 1})
    assert ("denormals" in codes(result.summary)) == expected
    assert ("2.00x faster in a paired test" in result.to_markdown()) == expected


def matmul_with_weights(path, weight):
    text = "(float[64,256] x) => (float[64,256] y) { y = MatMul(x, w) }"
    return zoo.save(zoo.parse(text, w=np.full((256, 256), weight, np.float32)), path)


@pytest.mark.slow
def test_denormal_weights_are_reported_on_a_processor_that_they_slow(tmp_path):
    normal = matmul_with_weights(tmp_path / "normal.onnx", 0.5)
    denormal = matmul_with_weights(tmp_path / "denormal.onnx", 1e-40)
    if library.compare(normal, denormal, runs=10, threads=1).summary.comparisons[0].ratio.value < 3:
        pytest.skip("this processor handles denormals at nearly full speed")
    assert "denormals" in codes(library.profile(denormal, runs=10, threads=1).summary)


@pytest.mark.parametrize(("weight", "flush"), [(0.5, False), (1e-40, True)], ids=["normal", "already flushed"])
@pytest.mark.slow
def test_denormals_are_not_reported_where_flushing_cannot_help(tmp_path, weight, flush):
    model = matmul_with_weights(tmp_path / "m.onnx", weight)
    result = library.profile(model, runs=10, threads=1, flush_denormals=flush)
    assert result.summary.cases[0].operators[0].op_type == "MatMul"
    assert "denormals" not in codes(result.summary)


@pytest.mark.parametrize(
    ("node", "module"),
    [
        ("fused MatMul_9/MatMulAddFusion/gemm_input_reshape", "(no module)"),
        ("fused /encoder/dense/MatMul/MatMulScaleFusion//", "/encoder/dense"),
        ("/encoder/dense/MatMul", "/encoder/dense"),
    ],
)
def test_modules_are_the_models_own(node, module):
    assert _Grouping(depth=3, merges_layers=False).module_of(node) == module


def test_stages_stay_apart_where_merging_them_would_leave_one_module():
    result = fake_profile(World(lambda worker: MS), [("measured", None), ("profiled", 0)], runs=20)
    give_nodes(result, 1, {f"/net/encoder/stages.{stage}/layers.0/layer/Conv": 10 for stage in range(10)})
    assert len(result.summary.cases[0].modules) == 10
