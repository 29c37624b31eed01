"""Dynamic quantisation takes one scale for a whole batch, so an example's answer depends on its neighbours."""

import numpy as np

from ortperf.model.proto import fed_inputs, pb, port_of
from ortperf.quality.causes.evidence import Diagnosis
from ortperf.quality.graphs.error import output_error
from ortperf.quality.graphs.network import Network, described
from ortperf.quality.graphs.subject import Subject, Values
from ortperf.units import percent

_DYNAMIC_OPERATORS = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
_MOST_ROWS = 32
_NOTABLE_ERROR = 0.03
_CURED_RATIO = 3  # Running alone must divide the error by this.
_CURE = "Run the examples one at a time, quantise statically, or use the float model."


def _first_dynamic_node(network: Network) -> pb.NodeProto | None:
    return next((node for node in network.nodes if node.op_type in _DYNAMIC_OPERATORS), None)


def _batched_inputs(subject: Subject) -> tuple[list[str], int]:
    """Those whose first axis is free, and its size if they agree on it."""
    ports = map(port_of, fed_inputs(subject.outline.proto))
    names = [port.name for port in ports if port.kind == "tensor" and port.shape and not isinstance(port.shape[0], int)]
    sizes = {len(subject.feeds[0][name]) for name in names}
    return names, sizes.pop() if len(sizes) == 1 else 1


def batch_size(subject: Subject) -> int:
    return _batched_inputs(subject)[1]


def _together_and_alone(subject: Subject) -> tuple[list[Values], list[Values]]:
    """The answer to each row of the first data set, in its batch and by itself."""
    feed = subject.feeds[0]
    names, size = _batched_inputs(subject)
    rows = [slice(row, row + 1) for row in range(min(size, _MOST_ROWS))]
    whole, *alone = subject.answers([feed, *(feed | {name: feed[name][row] for name in names} for row in rows)])
    outputs = [name for name, value in whole.items() if isinstance(value, np.ndarray) and value.shape[:1] == (size,)]
    together = [{name: whole[name][row] for name in outputs} for row in rows]
    return together, [{name: one[name] for name in outputs} for one in alone]


def _worst(answers: list[Values], references: list[Values]) -> float:
    return max(map(output_error, answers, references))


def against_base(base: Subject, case: Subject, node: pb.NodeProto) -> Diagnosis | None:
    """`node` is the one to name."""
    size = batch_size(case)
    if size == 1 or batch_size(base) != size or not _first_dynamic_node(case.outline):
        return None
    base_together, base_alone = _together_and_alone(base)
    together, alone = _together_and_alone(case)
    in_batch, by_itself = _worst(together, base_together), _worst(alone, base_alone)
    if in_batch < max(_NOTABLE_ERROR, _CURED_RATIO * max(by_itself, _worst(base_together, base_alone))):
        return None
    evidence = (
        f"Dynamic quantisation takes one scale for the whole batch, as at {described(node)}. The worst example has an "
        f"error of {percent(in_batch)} in its batch of {size}, and none has more than {percent(by_itself)} alone."
    )
    return Diagnosis("batch-dependent", node, evidence, _CURE)


def against_itself(subject: Subject) -> Diagnosis | None:
    """For one model at two batch sizes."""
    node = _first_dynamic_node(subject.outline)
    size = batch_size(subject)
    if node is None or size == 1 or size != subject.batch:
        return None
    if (change := _worst(*_together_and_alone(subject))) < _NOTABLE_ERROR:
        return None
    evidence = (
        f"Dynamic quantisation takes one scale for the whole batch, first at {described(node)}. In a batch of {size}, "
        f"an example's answer is up to {percent(change)} from its answer alone."
    )
    return Diagnosis("batch-dependent", node, evidence, _CURE)
