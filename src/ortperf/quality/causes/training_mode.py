"""The model was exported without being switched to evaluation mode."""

from collections.abc import Iterator

from ortperf.model.traits import training_nodes
from ortperf.quality.causes.evidence import Diagnosis
from ortperf.quality.graphs.matching import node_in_base
from ortperf.quality.graphs.network import Network, described

_CURE = "Export the model again in evaluation mode (in PyTorch, model.eval())."


def from_file(base: Network | None, case: Network) -> Iterator[Diagnosis]:
    for node in training_nodes(case.proto):
        effect = "drops values at random" if node.op_type == "Dropout" else "uses the statistics of each batch"
        evidence = f"{described(node)} is in training mode, so it {effect}."
        yield Diagnosis("training-mode", node_in_base(base, node), evidence, _CURE)
