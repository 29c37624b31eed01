"""One of the runtime's graph optimisers changes the answers.

Showing a tensor would turn its fusion off, so the optimiser and the node are both found by bisection.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ortperf.model.proto import pb
from ortperf.quality.causes.evidence import Diagnosis
from ortperf.quality.graphs.error import NOISE, gap_between
from ortperf.quality.graphs.network import described
from ortperf.quality.graphs.probes import showing
from ortperf.quality.graphs.subject import Subject, Values
from ortperf.schema.options import SessionOptions
from ortperf.units import percent

_KEY = "optimization.disable_specified_optimizers"
_SEPARATOR = ";"
_CURED_RATIO = 10  # A cure divides the error by this.
_MOST_NAMED = 3
# The runtime cannot list them, and ignores a name that it does not know.
_OPTIMISERS = (
    "EliminateIdentity", "EliminateSlice", "EliminateDropout", "UnsqueezeElimination", "ExpandElimination",
    "CastElimination", "CastChainElimination", "NoopElimination", "PreShapeNodeElimination", "DivMulFusion",
    "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion", "NotWhereFusion", "ConvAddFusion", "ConvMulFusion",
    "ConvBNFusion", "Pad_Fusion", "MatMul_BatchNormalization_Fusion", "LabelEncoderFusion", "ClipQuantRewrite",
    "ReluQuantRewrite", "DoubleQDQPairsRemover", "ConstantSharing", "CommonSubexpressionElimination", "ConstantFolding",
    "MatMulAddFusion", "ReshapeFusion", "QDQPropagationTransformer", "WeightBiasQuantization", "WhereDummyDq",
    "TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider", "QDQS8ToU8Transformer",
    "QDQSelectorActionTransformer", "GemmActivationFusion", "MatMulIntegerToFloatFusion", "DynamicQuantizeMatMulFusion",
    "ConvActivationFusion", "GeluFusion", "GeluFusionL1", "GeluFusionL2", "LayerNormFusion", "LayerNormFusionL1",
    "LayerNormFusionL2", "SimplifiedLayerNormFusion", "AttentionFusion", "EmbedLayerNormFusion",
    "GatherSliceToSplitFusion", "GatherToSliceFusion", "MatmulTransposeFusion", "BiasGeluFusion", "BiasSoftmaxFusion",
    "BiasDropoutFusion", "GroupQueryAttentionFusion", "SkipLayerNormFusion", "FastGeluFusion", "QuickGeluFusion",
    "GeluApproximation", "MatMulScaleFusion", "MatMulActivationFusion", "MatMulNBitsFusion",
    "QDQFinalCleanupTransformer", "Avx2WeightS8ToU8Transformer", "NchwcTransformer", "NhwcTransformer",
    "ConvAddActivationFusion", "FuseFp16InitializerToFp32NodeTransformer",
)  # fmt: skip


def _entry(session: SessionOptions, names: Sequence[str]) -> str:
    return _SEPARATOR.join(filter(None, [session.config.get(_KEY), *names]))


def _without(session: SessionOptions, names: Sequence[str]) -> SessionOptions:
    return replace(session, config=session.config | {_KEY: _entry(session, names)})


def _guilty(cures: Callable[[Sequence[str]], bool]) -> list[str]:
    """A few optimisers that together must be turned off. Empty if there are no such."""
    if not cures(_OPTIMISERS):
        return []
    needed: list[str] = []
    while len(needed) < _MOST_NAMED:
        last = bisect_left(range(len(_OPTIMISERS) - 1), True, key=lambda end: cures([*needed, *_OPTIMISERS[: end + 1]]))
        needed.append(_OPTIMISERS[last])
        if cures(needed):
            return needed
    return []


def _first_changed(subject: Subject, feeds: Sequence[Values], sound: SessionOptions, least: float) -> pb.NodeProto:
    """The last node of the shortest start of the model whose results differ between the two sessions."""
    network = subject.network
    tensors = network.computed()

    def differs(last: int) -> bool:
        start = tensors[: last + 1]
        inside = set(start)
        leaving = [
            name
            for name in start
            if name in network.outputs or any(inside.isdisjoint(reader.output) for reader in network.readers(name))
        ]
        model = showing(network, leaving or start[-1:])
        return gap_between(list(subject.run(model, feeds)), list(subject.run(model, feeds, sound))) > least

    return network.producers[tensors[bisect_left(range(len(tensors) - 1), True, key=differs)]]


def find(subject: Subject, right_answers: Sequence[Values], gap: float) -> Diagnosis | None:
    """Whether the subject's optimisers make the gap between its answers and the other side's."""
    session = subject.session
    feeds = subject.feeds[: len(right_answers)]

    def is_right(trial: SessionOptions) -> bool:
        return gap_between(subject.answers(feeds, trial), right_answers) * _CURED_RATIO < min(gap, 1)

    unoptimised = replace(session, opt_level="none")
    if session.opt_level == "none" or not is_right(unoptimised):
        return None
    names = _guilty(lambda names: is_right(_without(session, names)))
    sound = _without(session, names) if names else unoptimised
    node = _first_changed(subject, feeds, sound, max(NOISE, min(gap, 1) / _CURED_RATIO**2))
    before = subject.network.producers.get(node.input[0]) if node.input else None
    evidence = (
        f"The runtime's {' with '.join(names) or 'graph optimisation'} changes the outputs of {subject.label} by "
        f"{percent(gap)}. The change begins at {described(node)}{f', after {described(before)}' if before else ''}."
    )
    option = f"--config '{_KEY}={_entry(session, names)}'" if names else "--opt-level none"
    return Diagnosis("optimizer-changes-output", node, evidence, f"Turn it off with {option}, or try another runtime.")
