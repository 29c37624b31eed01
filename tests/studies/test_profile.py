import json

import numpy as np
import pytest
import zoo
from driving import codes, ortperf
from fakes import MS, World

import ortperf as library
from ortperf.analysis.traces import node_times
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


def test_a_long_loop_stays_far_below_the_event_cap(tmp_path):
    result = library.profile(zoo.save(zoo.loop(2000), tmp_path / "m.onnx"), max_time=2)
    assert max(sum(node.calls for node in each.nodes) for each in result.replicates) <= 20_000
    assert {"Loop", "Sin"} <= {each.op_type for each in result.summary.cases[0].operators}
    assert "profile-overhead" in codes(result.summary)


def test_the_difference_names_what_was_added(tmp_path):
    plain = zoo.save(zoo.parse("(float[300,300] x) => (float[300,300] y) { y = Neg(x) }"), tmp_path / "a.onnx")
    more = zoo.save(zoo.parse("(float[300,300] x) => (float[300,300] y) { y = MatMul(x, x) }"), tmp_path / "b.onnx")
    assert "in MatMul (new)" in library.profile(plain, more, runs=6).to_markdown()


@pytest.mark.parametrize(("factor", "expected"), [(1, False), (0.3, True)])
def test_denormals_and_copies_need_evidence(factor, expected):
    result = World(lambda worker: MS * (factor if worker.label == "f" else 1), process_spread=0.01).measure(
        "apuf", runs=20
    )
    result.plan.study.kind = "profile"
    for case, stage in zip(result.plan.cases[1:], ("profiled", "unflushed", "flushed"), strict=True):
        case.role, case.stage, case.helps = stage, stage, 0
    times = {"Det": 10**6, "MemcpyToHost": 10**6 if expected else 10}
    result.by_case()[1][0].nodes = [
        NodeTime(name=op, op_type=op, provider="cpu", inputs=[], outputs=[], total_ns=ns) for op, ns in times.items()
    ]
    assert codes(result.summary) == ({"denormals", "cpu-fallback"} if expected else set())


def test_denormal_weights_are_reported_only_if_flushing_helps(tmp_path):
    model = zoo.parse(
        "(float[64,256] x) => (float[64,256] y) { y = MatMul(x, w) }", w=np.full((256, 256), 1e-40, np.float32)
    )
    result = library.profile(zoo.save(model, tmp_path / "m.onnx"), runs=10, threads=1)
    assert "denormals" not in codes(result.summary) or "flushed" in [case.stage for case in result.plan.cases]
    assert result.summary.cases[0].operators[0].op_type == "MatMul"
