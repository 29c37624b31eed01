"""What a report warns of. Each code is part of the result format."""

from typing import Literal

from ortperf.schema.causes import CauseCode
from ortperf.schema.record import Record

FindingCode = Literal[
    # Whether the timings are of the model's real work.
    "emulated",
    "guessed-size",
    "degenerate-input",
    "non-finite-output",
    "cpu-fallback",
    "sets-not-covered",
    "new-shape",
    "no-cache",
    # How far the timings can be trusted.
    "few-samples",
    "imprecise",
    "noisy-machine",
    "drift",
    "oversubscribed",
    # Why the model is slow.
    "weights-as-inputs",
    "integer-conv",
    "unfused-quantisation",
    "dequantised-weights",
    "fp16-on-cpu",
    "zipmap",
    "int4-accuracy-level",
    "unfused-attention",
    "slow-load",
    "runtime-warning",
    "unfolded-arithmetic",
    "slow-einsum",
    "whole-prompt-logits",
    "padded-input",
    "one-thread-node",
    "slow-kernel",
    "still-float",
    # Memory.
    "memory-held",
    "folding-grows",
    # Answers.
    "answers-differ",
    "few-examples",
    "collapsed-output",
    "broken-output",
    CauseCode,
    # Devices.
    "gpu-unused",
    "launch-bound",
    "copy-bound",
    "throttled",
    # Comparisons.
    "pairing-effect",
    "unpaired",
    "tail-differs",
    # Load tests.
    "overloaded",
    "idle-penalty",
    "idle-spin",
    "near-capacity",
    # Profiles.
    "profile-overhead",
    "denormals",
    "launch-times",
    # Recorded programs.
    "no-sessions",
    "repeated-sessions",
    "spinning-pools",
    "unused-swap",
]


class Finding(Record, kw_only=True):
    code: FindingCode
    message: str
    case: int | None = None
    minor: bool = False  # Reports leave it out.
