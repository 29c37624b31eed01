"""The remedies by name, and the combinations of them that suit a model."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from ortperf.remedies.quantise.accuracy_level import accuracy_level
from ortperf.remedies.quantise.float16 import float16
from ortperf.remedies.quantise.int4 import int4
from ortperf.remedies.quantise.int8_dynamic import int8_dynamic
from ortperf.remedies.quantise.int8_static import int8_static
from ortperf.remedies.repairs.drop_zipmap import drop_zipmap
from ortperf.remedies.repairs.float32 import float32
from ortperf.remedies.repairs.float_conv import float_conv
from ortperf.remedies.repairs.float_weights import float_weights
from ortperf.remedies.repairs.uint8_activations import uint8_activations
from ortperf.remedies.repairs.unlist_weights import unlist_weights
from ortperf.remedies.repairs.zero_denormals import zero_denormals
from ortperf.remedies.rewrites.fix_dims import fix_dims
from ortperf.remedies.rewrites.fuse_attention import fuse_attention
from ortperf.remedies.rewrites.fuse_transformer import fuse_transformer
from ortperf.remedies.rewrites.save_optimised import save_optimised
from ortperf.remedies.rewrites.simplify import simplify
from ortperf.schema.plan import ModelTraits

Chain = tuple[str, ...]  # The names of remedies, in the order in which they are applied.


class Remedy(NamedTuple):
    function: Callable[..., None]
    lossy: bool = False
    restriction: str = ""  # Why it may win only under --allow.
    changes_outputs: bool = False  # Their kind or shape, so that they cannot be compared.
    arguments: Mapping[str, object] = {}


def _int8_dynamic(**arguments: object) -> Remedy:
    return Remedy(int8_dynamic, lossy=True, arguments=arguments)


REMEDIES = {
    "unlist-weights": Remedy(unlist_weights),
    "zero-denormals": Remedy(zero_denormals),
    "float-weights": Remedy(float_weights),
    "uint8-activations": Remedy(uint8_activations),
    "simplify": Remedy(simplify),
    "fuse-transformer": Remedy(fuse_transformer),
    "fuse-attention": Remedy(fuse_attention),
    "fold": Remedy(save_optimised, arguments={"level": "ORT_ENABLE_BASIC"}),
    "optimised-graph": Remedy(
        save_optimised, restriction="ties the file to this processor", arguments={"level": "ORT_ENABLE_ALL"}
    ),
    "fix-dims": Remedy(fix_dims, restriction="takes only these shapes"),
    "drop-zipmap": Remedy(drop_zipmap, restriction="gives a tensor in place of maps", changes_outputs=True),
    "float-conv": Remedy(float_conv, lossy=True),
    "float32": Remedy(float32, lossy=True),
    "float16": Remedy(float16, lossy=True),
    "accuracy-level": Remedy(accuracy_level, lossy=True),
    "int8-dynamic": _int8_dynamic(op_types=["MatMul", "Gemm", "Attention", "LSTM"]),
    "int8-dynamic-careful": _int8_dynamic(
        op_types=["MatMul", "Gemm", "Attention"], in_float=("narrowing",), seven_bits=True
    ),
    "int8-dynamic-attention": _int8_dynamic(
        op_types=["MatMul", "Attention"], in_float=("narrowing", "widening"), seven_bits=True
    ),
    "int8-static": Remedy(int8_static, lossy=True),
    "int4": Remedy(int4, lossy=True),
}

# What undoes the cause of a finding. The other remedies are tried on top of these.
_REPAIRS = {
    "weights-as-inputs": "unlist-weights",
    "denormals": "zero-denormals",
    "dequantised-weights": "float-weights",
    "integer-conv": "float-conv",
    "fp16-on-cpu": "float32",
}
_LEAST_SHARE = 0.15  # Of the time, in the layers that a quantiser would change.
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


def _lossless(symptoms: Symptoms) -> Iterator[Chain]:
    if "ZipMap" in symptoms.traits.operators:
        yield ("drop-zipmap",)
    if symptoms.traits.has_signed_activations and symptoms.is_on_cpu:
        yield ("uint8-activations",)
    if "unfused-attention" in symptoms.findings:
        yield ("fuse-attention",)
    if "slow-load" in symptoms.findings:
        yield ("fold",)
        yield ("optimised-graph",)
    if symptoms.has_attention:
        yield ("fuse-transformer",)
    if "ZipMap" in symptoms.traits.operators:  # onnxslim loses the type of an output that is no tensor.
        return
    yield ("simplify",)
    if symptoms.has_one_free_shape:
        yield ("fix-dims", "simplify")


def _lossy(symptoms: Symptoms) -> Iterator[Chain]:
    if not symptoms.is_on_cpu:
        if symptoms.traits.float16_share < 1 / 2:
            yield ("float16",)
            if symptoms.has_attention:
                yield ("fuse-transformer", "float16")
        return
    if symptoms.traits.float_packed_layers:
        yield ("accuracy-level",)
    if symptoms.traits.quantised_layers:
        return
    has_products = symptoms.spends_time_in(_PRODUCTS) or "dequantised-weights" in symptoms.findings
    has_convolutions = symptoms.spends_time_in(_CONVOLUTIONS) or "integer-conv" in symptoms.findings
    if has_products:
        yield ("int8-dynamic",)
        if symptoms.has_attention:
            yield ("int8-dynamic-careful",)
            yield ("int8-dynamic-attention",)
    if symptoms.can_calibrate and (has_convolutions or has_products):
        yield ("fold", "int8-static") if has_convolutions else ("int8-static",)
    if has_products:
        if symptoms.has_attention:
            yield ("fuse-attention" if "unfused-attention" in symptoms.findings else "fuse-transformer", "int8-dynamic")
        yield ("int4",)


def chains_for(symptoms: Symptoms, prefers_lossy: bool) -> list[Chain]:
    """The likeliest to win first, since time may run out."""
    repairs = tuple(remedy for code, remedy in _REPAIRS.items() if code in symptoms.findings)
    exact_repairs = tuple(remedy for remedy in repairs if not REMEDIES[remedy].lossy)
    lossless = [exact_repairs + chain for chain in _lossless(symptoms)]
    lossy = [repairs + chain for chain in _lossy(symptoms)]
    chains = [exact_repairs, repairs, *(lossy + lossless if prefers_lossy else lossless + lossy)]
    return [chain for chain in dict.fromkeys(chains) if chain]
