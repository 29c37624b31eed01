"""Which remedies are worth trying on a model, from its graph and its profile, or from the user's own list."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ortperf.errors import UsageError
from ortperf.remedies.catalog import REMEDIES, Chain, chain_of, in_order
from ortperf.schema.plan import ModelTraits

SMOOTH = "smooth"
EMBEDDING = "int8-embedding"
# The quantisers whose settings are searched, each with the remedy that leaves some of its layers in float.
MIXED = {"int8-dynamic": "int8-dynamic-mixed", "int8-static": "int8-static-mixed"}

# What undoes the cause of a finding. The other remedies are tried on top of these.
_REPAIRS = {
    "weights-as-inputs": "unlist-weights",
    "denormals": "zero-denormals",
    "dequantised-weights": "float-weights",
    "integer-conv": "float-conv",
    "fp16-on-cpu": "float32",
}
_REFINEMENTS = frozenset([SMOOTH, EMBEDDING, *MIXED.values()])
_LEAST_SHARE = 0.15  # Of the time, in the layers that a quantiser would change.
_LEAST_TABLE_SHARE = 0.1  # Of the weights.
_PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "FusedGemm", "Attention", "LSTM")
_CONVOLUTIONS = ("Conv", "FusedConv", "NhwcConv", "NhwcFusedConv")


class Symptoms(NamedTuple):
    """What is known of the original."""

    traits: ModelTraits
    findings: Collection[str]
    shares: Mapping[str, float]  # Of the time, by operator. Empty where no profile could be had.
    is_on_cpu: bool
    has_one_free_shape: bool  # It has free dimensions, and all its data has the same shapes.
    can_calibrate: bool

    def spends_time_in(self, op_types: Collection[str]) -> bool:
        if not self.shares:
            return any(op_type in self.traits.operators for op_type in op_types)
        return sum(self.shares.get(op_type, 0) for op_type in op_types) >= _LEAST_SHARE

    @property
    def has_attention(self) -> bool:
        return "Softmax" in self.traits.operators and self.traits.operators.get("MatMul", 0) >= 2


class Choices(NamedTuple):
    repairs: Chain
    rewrites: list[Chain]  # Each is measured by itself, and kept if it is faster.
    quantisers: list[Chain]  # Each is tried on top of the rewrites that were kept.
    refinements: Collection[str]  # The remedies that a search may add to a quantiser.

    @property
    def exact_repairs(self) -> Chain:
        return tuple(step for step in self.repairs if not REMEDIES[step.name].lossy)


def _rewrites(symptoms: Symptoms) -> Iterator[Chain]:
    traits = symptoms.traits
    has_maps = "ZipMap" in traits.operators
    is_worth_trying = {
        "drop-zipmap": has_maps,
        "uint8-activations": traits.has_signed_activations and symptoms.is_on_cpu,
        "last-logits": "whole-prompt-logits" in symptoms.findings,
        "pack-zero-points": traits.float_zero_layers > 0,
        "broadcast": traits.repeated_constants > 0,
        "einsum-as-matmul": bool(traits.einsums),
        "stft-as-conv": "STFT" in traits.operators,
        "fuse-activations": traits.spelt_activations > 0,
        "fold-arithmetic": traits.conv_arithmetic > 0,
        "conv-2d": traits.flat_convolutions > 0 and symptoms.spends_time_in(_CONVOLUTIONS),
        "fuse-attention": "unfused-attention" in symptoms.findings,
        "fuse-transformer": symptoms.has_attention,
        "simplify": not has_maps,  # onnxslim loses the type of an output that is no tensor.
        "fold": "slow-load" in symptoms.findings,
        "optimised-graph": "slow-load" in symptoms.findings,
    }
    yield from (chain_of(name) for name, applies in is_worth_trying.items() if applies)
    if symptoms.has_one_free_shape and not has_maps:
        yield chain_of("fix-dims", "simplify")


def _quantisers(symptoms: Symptoms) -> Iterator[Chain]:
    if not symptoms.is_on_cpu:
        if symptoms.traits.float16_share < 1 / 2 and symptoms.can_calibrate:
            yield chain_of("float16")
        return
    if symptoms.traits.float_packed_layers:
        yield chain_of("accuracy-level")
    if symptoms.traits.quantised_layers:
        return
    has_products = symptoms.spends_time_in(_PRODUCTS) or "dequantised-weights" in symptoms.findings
    has_convolutions = symptoms.spends_time_in(_CONVOLUTIONS) or "integer-conv" in symptoms.findings
    if has_products:
        yield chain_of("int8-dynamic")
    if symptoms.can_calibrate and has_convolutions:
        yield chain_of("fold", "int8-static")  # Folding joins each normalisation to its convolution.
    elif symptoms.can_calibrate and has_products and not symptoms.has_attention:
        yield chain_of("int8-static")
    if has_products:
        yield chain_of("int4")


def check_named(names: Collection[str]) -> None:
    if SMOOTH in names and not {"int8-dynamic", MIXED["int8-dynamic"]} & set(names):
        raise UsageError("--remedy smooth only prepares a model for quantising. Add --remedy int8-dynamic.")


def named_choices(names: Collection[str]) -> Choices:
    """They are tried whether or not they seem to suit the model."""
    searched = [plain for plain, mixed in MIXED.items() if plain in names or mixed in names]
    refinements = _REFINEMENTS.intersection(names) if searched else frozenset()
    repairs = [name for name in names if name in _REPAIRS.values()]
    others = [name for name in REMEDIES if name in {*names, *searched} - {*repairs, *refinements}]
    return Choices(
        repairs=in_order(chain_of(*repairs)),
        rewrites=[chain_of(name) for name in others if not REMEDIES[name].lowers_precision],
        quantisers=[chain_of(name) for name in others if REMEDIES[name].lowers_precision],
        refinements=refinements,
    )


def choices_for(symptoms: Symptoms) -> Choices:
    repairs = [remedy for code, remedy in _REPAIRS.items() if code in symptoms.findings]
    useless = set() if symptoms.traits.float_table_share >= _LEAST_TABLE_SHARE else {EMBEDDING}
    return Choices(
        repairs=in_order(chain_of(*repairs)),
        rewrites=list(_rewrites(symptoms)),
        quantisers=list(_quantisers(symptoms)),
        refinements=_REFINEMENTS - useless,
    )
