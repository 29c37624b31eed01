"""Counts the nodes that a model's loops would run, since the runtime's profiler keeps an event for each."""

import contextlib

from onnx import helper

from ortperf.errors import OrtperfError
from ortperf.model.proto import pb
from ortperf.planning.context import Context
from ortperf.planning.subjects import subject_of
from ortperf.quality.graphs.network import Unsearchable, subgraphs
from ortperf.quality.graphs.probes import tagged
from ortperf.schema.plan import Case

_LOOPS = ("Loop", "Scan")
_SETS_COUNTED = 4
_BY_OUTPUT = ("scan_output_directions", "scan_output_axes")


def _node_count(graph: pb.GraphProto) -> int:
    return sum(1 + sum(map(_node_count, subgraphs(node))) for node in graph.node if node.op_type != "Constant")


def _with_turn_counts(model: pb.ModelProto) -> tuple[pb.ModelProto, dict[str, int]]:
    """Each loop gets an output with an element for each turn. Also gives the nodes of its body, by that output."""
    probe = pb.ModelProto()
    probe.CopyFrom(model)
    nodes_by_output = {}
    for number, loop in enumerate(node for node in probe.graph.node if node.op_type in _LOOPS):
        (body,) = subgraphs(loop)
        turn, turns = tagged("turn", str(number)), tagged("turns", str(number))
        nodes_by_output[turns] = _node_count(body)
        mark = helper.make_tensor(turn, pb.TensorProto.FLOAT, [1], [0])
        body.node.append(helper.make_node("Constant", [], [turn], value=mark))
        body.output.append(helper.make_tensor_value_info(turn, pb.TensorProto.FLOAT, [1]))
        loop.output.append(turns)
        probe.graph.output.add(name=turns)
        for attribute in loop.attribute:
            attribute.ints.extend([0] if attribute.name in _BY_OUTPUT else [])
    return probe, nodes_by_output


def nodes_run_in_loops(context: Context, case: Case) -> int:
    """In one run, on the largest of the data sets. 0 if that cannot be told. An inner loop counts as one turn."""
    workload = case.workload
    largest_first = sorted(range(workload.sets), key=workload.size_of, reverse=True)
    with (
        contextlib.suppress(OrtperfError, Unsearchable),
        subject_of(context, case, largest_first, _SETS_COUNTED) as subject,
    ):
        probe, nodes_by_output = _with_turn_counts(subject.network.proto)
        runs = subject.run(probe, subject.feeds) if nodes_by_output else ()
        return max((sum(nodes * run[name].size for name, nodes in nodes_by_output.items()) for run in runs), default=0)
    return 0
