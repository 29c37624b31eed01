"""Why a Case's answers differ from its base's: the nodes that add the error, and what is wrong with them."""

from typing import Literal

from msgspec import Struct

from ortperf.schema.record import Record

CauseCode = Literal[
    "shared-scale",
    "clipped-range",
    "uneven-channels",
    "fp16-overflow",
    "int8-saturation",
    "batch-dependent",
    "training-mode",
    "optimizer-changes-output",
    "faulty-kernel",
]


class Culprit(Record, kw_only=True):
    node: str  # A name from the base's file, if it can be.
    op: str
    share: float  # Of the error that reaches the outputs.
    finding: CauseCode | None = None


class Cause(Struct, kw_only=True):
    code: CauseCode
    message: str  # The node, the evidence and the cure.


class Explanation(Struct, kw_only=True):
    culprits: list[Culprit] = []  # The worst first.
    causes: list[Cause] = []
    notes: list[str] = []  # On what could not be searched.
