"""Why a model is slow. Each rule gives its evidence, the share of the time at stake, and the cure.

With a profile a rule knows that share, and stays quiet if it is small. Without one it goes by the share of the weights.
"""

import re

from ortperf.analysis.diagnoses import kernels, memory
from ortperf.analysis.diagnoses.evidence import Evidence, Rule
from ortperf.analysis.diagnoses.wording import cure, stake
from ortperf.schema.findings import FindingCode
from ortperf.units import duration, percent, plural

LEAST_SHARE = 0.05

_FLOAT_LAYERS = ("Conv", "FusedConv", "MatMul", "FusedMatMul", "Gemm", "FusedGemm")
_QUANTISERS = ("QuantizeLinear", "DequantizeLinear")
_HALF_INSTRUCTIONS = ("fphp", "asimdhp", "fp16")  # On Arm the runtime computes in float16.
_LEAST_SCORES = 512 * 512  # For one head. With shorter sequences, fused attention gains nothing.
_LEAST_UNFOLDED = 2
_LEAST_ARITHMETIC_SHARE = 0.1
_LEAST_VOCABULARY = 16_000
_LEAST_PROMPT = 8
_MUCH_PADDING = 0.5
_MANY_FOLDABLE_NODES = 500
_NOTICED_LOAD_S = 0.05
_LONG_LOAD_S = 2.0
_LOAD_BYTES_PER_S = 40e6  # A model that is only read and packed loads several times faster than this.
_WARNINGS_LISTED = 3
_WARNING_CHARACTERS = 240
_NAME_OR_NUMBER = re.compile(r"'[^']*'|\S*[\d_./]\S*")


def _matters(time_share: float | None, weight_share: float = 1.0) -> bool:
    return (weight_share if time_share is None else time_share) >= LEAST_SHARE


def weights_as_inputs(seen: Evidence) -> str | None:
    traits = seen.traits
    share = seen.share_of(*_FLOAT_LAYERS, "BatchNormalization", "LSTM", "GRU")
    if traits.listed_share < LEAST_SHARE or not _matters(share):
        return None
    return (
        f"The inputs list {plural(traits.listed_weights, 'weight')}, so the runtime cannot fold, fuse or pack them."
        + stake("The layers that use them take", share)
        + cure("Take them off the inputs", "unlist-weights")
    )


def integer_conv(seen: Evidence) -> str | None:
    count = seen.traits.operators.get("ConvInteger")
    share = seen.share_of("ConvInteger")
    if not count or not _matters(share, seen.traits.integer_conv_share):
        return None
    return (
        f"Dynamic quantisation left {plural(count, 'ConvInteger node')}, which are often slower than float."
        + stake("They take", share)
        + cure("Keep convolutions in float, or quantise them statically", "float-conv and int8-static")
    )


def unfused_quantisation(seen: Evidence) -> str | None:
    traits = seen.traits
    float_by_design = sum(traits.operators.get(op_type, 0) for op_type in _FLOAT_LAYERS) - traits.quantised_layers
    unfused = min(seen.count_of(*_FLOAT_LAYERS) - float_by_design, traits.quantised_layers)
    float_share = (seen.share_of(*_FLOAT_LAYERS) or 0) * unfused / max(1, seen.count_of(*_FLOAT_LAYERS))
    share = float_share + (seen.share_of(*_QUANTISERS) or 0)
    if unfused <= 0 or not seen.is_on_cpu or float_share < LEAST_SHARE:
        return None
    advice = " Quantise again, with the runtime's own tool and its preprocessing."
    if traits.has_signed_activations:
        advice = cure("The runtime fuses more with unsigned activations", "uint8-activations")
    return (
        f"{unfused} of {plural(traits.quantised_layers, 'quantised layer')} run in float, between conversions."
        + stake("Together these take", share)
        + advice
    )


def dequantised_weights(seen: Evidence) -> str | None:
    share = seen.share_of("DequantizeLinear")
    if not seen.traits.dequantised_share or not _matters(share, seen.traits.dequantised_share):
        return None
    return (
        "Only the weights are quantised. Where the runtime cannot fuse them, every run turns them back into floats."
        + stake("That takes", share)
        + cure("Quantise dynamically, which uses integer kernels", "float-weights and int8-dynamic")
    )


def fp16_on_cpu(seen: Evidence) -> str | None:
    computes_in_half = not set(_HALF_INSTRUCTIONS).isdisjoint(seen.rounds[0].machine.instruction_sets)
    share = seen.share_of("Cast")
    if not seen.is_on_cpu or computes_in_half or seen.traits.float16_share < 1 / 2:
        return None
    if not _matters(share) and seen.count_of("Cast") <= len(seen.summary.inputs) + len(seen.rounds[0].outputs):
        return None
    return (
        "The weights are float16, which this CPU computes in float32. The runtime adds casts, and loses fusions."
        + stake("The casts alone take", share)
        + cure("Use float32 on a CPU", "float32")
    )


def zipmap(seen: Evidence) -> str | None:
    share = seen.share_of("ZipMap")
    if "ZipMap" not in seen.traits.operators or not _matters(share):
        return None
    return (
        "ZipMap makes a map of every row's scores, and a binding then copies each again."
        + stake("The node alone takes", share)
        + cure("Export with zipmap=False, for a plain tensor", "drop-zipmap")
    )


def int4_accuracy_level(seen: Evidence) -> str | None:
    count = seen.traits.float_packed_layers
    share = seen.share_of("MatMulNBits")
    if not count or not seen.is_on_cpu or not _matters(share):
        return None
    return (
        f"The weights of {plural(count, 'MatMulNBits node')} are unpacked to floats in every run."
        + stake("They take", share)
        + cure("With accuracy_level=4 they use int8, which helps most for one token at a time", "accuracy-level")
    )


def unfused_attention(seen: Evidence) -> str | None:
    """The scores show in a profile as what a Softmax reads, and what the products beside it write and read."""
    nodes = seen.summary.slowest_nodes
    softmaxes = [node.inputs[0] for node in nodes if node.op_type == "Softmax" and node.inputs]
    scores = [shape for shape in softmaxes if len(shape) > 2 and shape[-2] * shape[-1] >= _LEAST_SCORES]
    involved = [node for node in nodes if any(shape in scores for shape in (*node.inputs, *node.outputs))]
    share = sum(node.share for node in involved)
    if share < LEAST_SHARE or sum("MatMul" in node.op_type for node in involved) < 2:
        return None
    return (
        f"Attention is spelt out, so it writes and reads all its {scores[0][-2]:,} x {scores[0][-1]:,} scores a head."
        + stake("That takes", share)
        + cure("A fused operator needs less time and memory", "fuse-attention and fuse-transformer")
    )


def unfolded_arithmetic(seen: Evidence) -> str | None:
    traits = seen.traits
    share = seen.share_of("Add", "Sub", "Mul", "Div", "Clip", "Min", "Max")
    count = traits.conv_arithmetic + traits.spelt_activations
    if count < _LEAST_UNFOLDED or share is None or share < _LEAST_ARITHMETIC_SHARE:
        return None
    remedies = ["fuse-activations"] * bool(traits.spelt_activations) + ["fold-arithmetic"] * bool(
        traits.conv_arithmetic
    )
    return (
        f"In {count:,} places, a node goes through a whole tensor to apply one constant."
        + stake("Such operators take", share)
        + cure("Fold them into the convolutions and activations", " and ".join(remedies))
    )


def whole_prompt_logits(seen: Evidence) -> str | None:
    """The head is the one product whose rows are as long as a vocabulary."""
    script = seen.case.workload.script
    for node in seen.summary.slowest_nodes if seen.case.workload.state else ():
        *rows, width = node.outputs[0] if "MatMul" in node.op_type and node.outputs else [0]
        is_head = width == script.vocabulary if script else width >= _LEAST_VOCABULARY
        if is_head and len(rows) == 2 and rows[1] >= _LEAST_PROMPT and node.share >= LEAST_SHARE:
            return (
                f"'{node.name}' makes {width:,} logits for each of the prompt's {rows[1]:,} tokens, and a generation "
                "needs only the last token's."
                + stake("It takes", node.share)
                + cure("Send only the last position through it", "--allow last-logits")
            )
    return None


def padded_input(seen: Evidence) -> str | None:
    share = seen.case.workload.padding_share
    if share < _MUCH_PADDING:
        return None
    return (
        f"{percent(share)} of the positions in the data are padding, which costs as much time as tokens do. "
        "Pad only to the longest text of a batch, and batch texts of like length. A fixed length needs a new export."
    )


def still_float(seen: Evidence) -> str | None:
    traits = seen.traits
    if not traits.is_quantised or traits.float_share <= 1 / 2:
        return None
    evidence = f"It is quantised, but {percent(traits.float_share)} of its weights are still float."
    if traits.float_branch_share > traits.float_share / 2:
        advice = "They lie inside an If or a Loop, which the runtime's quantiser skips without EnableSubgraph"
        return evidence + cure(advice, "int8-dynamic")
    if traits.float_table_share > traits.float_share / 2:
        return evidence + cure("Most are in an embedding table, which costs memory but no time", "int8-embedding")
    return f"{evidence} See which operators and nodes the quantiser was told to leave out."


def slow_load(seen: Evidence) -> str | None:
    if seen.summary.load_s is None or not seen.is_on_cpu or seen.case.session.opt_level == "none":
        return None
    # On a busy machine, loading also waits for a core.
    load_s = min(estimate.value for estimate in (seen.summary.load_s, seen.summary.load_cpu_s) if estimate)
    foldable = seen.traits.foldable_nodes
    is_mostly_folded = foldable >= max(_MANY_FOLDABLE_NODES, sum(seen.traits.operators.values()) / 2)
    if is_mostly_folded and load_s >= _NOTICED_LOAD_S:
        evidence = f"in which the runtime works out {plural(foldable, 'node')} that depend on no input"
    elif load_s >= max(_LONG_LOAD_S, seen.case.size_bytes / _LOAD_BYTES_PER_S):
        evidence = "far more than reading its weights needs"
    else:
        return None
    return f"Loading takes {duration(load_s)}, {evidence}." + cure("Save the graph once it is optimised", "fold")


def training_mode(seen: Evidence) -> str | None:
    names = seen.traits.training_nodes
    if not names:
        return None
    others = f" and {plural(len(names) - 1, 'other node')} are" if len(names) > 1 else " is"
    return (
        f"'{names[0]}'{others} in training mode, so the answers depend on the batch or on chance. "
        "Export the model again in evaluation mode (in PyTorch, model.eval())."
    )


def runtime_warning(seen: Evidence) -> str | None:
    """Warnings that differ only in names and numbers are one."""
    by_form: dict[str, list[str]] = {}
    for line in seen.inspected.load_warnings:
        by_form.setdefault(_NAME_OR_NUMBER.sub("", line), []).append(line)
    texts = []
    for first, *others in list(by_form.values())[:_WARNINGS_LISTED]:
        text = first if len(first) <= _WARNING_CHARACTERS else f"{first[:_WARNING_CHARACTERS]}..."
        texts.append(f'"{text}"' + (" (and more like it)" if others else ""))
    return f"While it loaded the model, the runtime said: {'; '.join(texts)}" if texts else None


RULES: dict[FindingCode, Rule] = {
    "training-mode": training_mode,
    "weights-as-inputs": weights_as_inputs,
    "integer-conv": integer_conv,
    "unfused-quantisation": unfused_quantisation,
    "dequantised-weights": dequantised_weights,
    "fp16-on-cpu": fp16_on_cpu,
    "zipmap": zipmap,
    "int4-accuracy-level": int4_accuracy_level,
    "unfused-attention": unfused_attention,
    "unfolded-arithmetic": unfolded_arithmetic,
    "whole-prompt-logits": whole_prompt_logits,
    "padded-input": padded_input,
    "still-float": still_float,
    **kernels.RULES,
    **memory.RULES,
    "slow-load": slow_load,
    "runtime-warning": runtime_warning,
}


def different_fusions(base: Evidence, other: Evidence) -> str | None:
    """For two profiled models that hold the same operators."""
    ran = [{operator.op_type for operator in seen.summary.operators} for seen in (base, other)]
    is_same_graph = base.traits.operators == other.traits.operators and base.case.session == other.case.session
    if not is_same_graph or not base.traits.operators or not all(ran) or ran[0] == ran[1]:
        return None
    sides = [
        f"{seen.case.label} (opset {seen.traits.opset}) runs {', '.join(sorted(own - others)) or 'nothing else'}"
        for seen, own, others in ((base, ran[0], ran[1]), (other, ran[1], ran[0]))
    ]
    return f"The models hold the same operators, but the runtime fuses them differently: {'; '.join(sides)}."
