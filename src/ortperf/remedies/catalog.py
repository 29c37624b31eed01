"""The remedies by name, in the order in which they are applied."""

from collections.abc import Mapping
from typing import NamedTuple


class Remedy(NamedTuple):
    module: str  # Under ortperf.remedies.
    lossy: bool = False  # It changes the numbers.
    lowers_precision: bool = False
    needs_samples: bool = False
    restriction: str = ""  # Why it may win only under --allow.
    changes_outputs: bool = False  # Their kind or shape, so that they cannot be compared.
    least_runtime: tuple[int, ...] = ()  # The first version of the onnxruntime package whose tool works.
    arguments: Mapping[str, object] = {}


def _quantiser(
    name: str, needs_samples: bool = False, least_runtime: tuple[int, ...] = (), **arguments: object
) -> Remedy:
    return Remedy(f"quantise.{name}", True, True, needs_samples, least_runtime=least_runtime, arguments=arguments)


_PRODUCTS = ["MatMul", "Gemm", "Attention"]

REMEDIES = {
    "only-output": Remedy("repairs.only_output"),
    "unlist-weights": Remedy("repairs.unlist_weights"),
    "zero-denormals": Remedy("repairs.zero_denormals"),
    "float-weights": Remedy("repairs.float_weights"),
    "float-conv": Remedy("repairs.float_conv", lossy=True),
    "float32": Remedy("repairs.float32", lossy=True),
    "drop-zipmap": Remedy("repairs.drop_zipmap", restriction="gives a tensor in place of maps", changes_outputs=True),
    "uint8-activations": Remedy("repairs.uint8_activations"),
    "last-logits": Remedy("rewrites.last_logits", restriction="gives only the last logits", changes_outputs=True),
    "pack-zero-points": Remedy("rewrites.pack_zero_points"),
    "broadcast": Remedy("rewrites.broadcast"),
    "einsum-as-matmul": Remedy("rewrites.einsum_as_matmul"),
    "stft-as-conv": Remedy("rewrites.stft_as_conv"),
    "fuse-activations": Remedy("rewrites.fuse_activations"),
    "fold-arithmetic": Remedy("rewrites.fold_arithmetic"),
    "conv-2d": Remedy("rewrites.conv_2d"),
    "fuse-attention": Remedy("rewrites.fuse_attention"),
    "fuse-transformer": Remedy("rewrites.fuse_transformer"),
    "fix-dims": Remedy("rewrites.fix_dims", restriction="takes only these shapes"),
    "simplify": Remedy("rewrites.simplify"),
    "fold": Remedy("rewrites.save_optimised", arguments={"level": "ORT_ENABLE_BASIC"}),
    "smooth": Remedy("quantise.smooth", needs_samples=True),
    "float16": _quantiser("float16", needs_samples=True),
    "accuracy-level": _quantiser("accuracy_level"),
    "int8-dynamic": _quantiser("int8_dynamic", op_types=[*_PRODUCTS, "LSTM"]),
    "int8-dynamic-mixed": _quantiser("int8_dynamic", op_types=[*_PRODUCTS, "LSTM"]),
    "int8-dynamic-careful": _quantiser("int8_dynamic", op_types=_PRODUCTS, in_float=["narrowing"]),
    "int8-dynamic-attention": _quantiser("int8_dynamic", op_types=_PRODUCTS, in_float=["narrowing", "widening"]),
    "int8-static": _quantiser("int8_static", needs_samples=True),
    "int8-static-mixed": _quantiser("int8_static", needs_samples=True),
    "int4": _quantiser("int4", least_runtime=(1, 22)),
    "int8-embedding": _quantiser("int8_embedding"),
    "optimised-graph": Remedy(
        "rewrites.save_optimised", restriction="ties the file to this processor", arguments={"level": "ORT_ENABLE_ALL"}
    ),
}


class Step(NamedTuple):
    """A remedy, with what the search chose for it."""

    name: str
    alpha: float | None = None
    float_layers: tuple[str, ...] = ()

    @property
    def settings(self) -> dict[str, object]:
        if self.alpha is not None:
            return {"alpha": self.alpha}
        return {"float_layers": list(self.float_layers)} if self.float_layers else {}

    @property
    def label(self) -> str:
        detail = self.alpha if self.alpha is not None else len(self.float_layers) or None
        return self.name if detail is None else f"{self.name}({detail})"


Chain = tuple[Step, ...]


def chain_of(*names: str) -> Chain:
    return tuple(map(Step, names))


def in_order(*chains: Chain) -> Chain:
    """All their steps, each once."""
    places = {name: place for place, name in enumerate(REMEDIES)}
    return tuple(sorted({step for chain in chains for step in chain}, key=lambda step: places[step.name]))


def label_of(chain: Chain) -> str:
    return "+".join(step.label for step in chain)
