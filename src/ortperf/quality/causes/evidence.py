"""What the rules look at, and what they give."""

from typing import NamedTuple

import numpy as np

from ortperf.model.proto import pb
from ortperf.quality.graphs.network import Network, described
from ortperf.runtime.arrays import Array
from ortperf.schema.causes import CauseCode

_INTEGER_RANGES: dict[int, tuple[int, int]] = {
    pb.TensorProto.UINT4: (0, 15),
    pb.TensorProto.INT4: (-8, 7),
    pb.TensorProto.UINT8: (0, 255),
    pb.TensorProto.INT8: (-128, 127),
    pb.TensorProto.UINT16: (0, 65535),
    pb.TensorProto.INT16: (-32768, 32767),
}
_BYTE_STEPS = 255


class Diagnosis(NamedTuple):
    code: CauseCode
    node: pb.NodeProto
    evidence: str  # Whole sentences, as is the cure.
    cure: str


class Suspicion(NamedTuple):
    """It becomes a diagnosis only if the error that it accounts for spoils the outputs by itself."""

    diagnosis: Diagnosis
    tensor: str
    error: Array


class Grid(NamedTuple):
    """The values that a quantised tensor can take."""

    step: float
    low: float
    high: float

    @classmethod
    def stored(cls, network: Network, names: tuple[str, ...]) -> "Grid | None":
        """From the names of a scale and a zero point. None unless one stored scale serves the whole tensor."""
        step = network.scalar(names[0]) if names else None
        has_zero = len(names) > 1 and bool(names[1])
        zero = network.scalar(names[1]) if has_zero else 0
        if not step or zero is None:
            return None
        limits = _INTEGER_RANGES.get(network.stored[names[1]].data_type if has_zero else pb.TensorProto.UINT8)
        return cls(step, (limits[0] - zero) * step, (limits[1] - zero) * step) if limits else None

    @classmethod
    def dynamic(cls, values: Array) -> "Grid | None":
        """The one that DynamicQuantizeLinear chooses."""
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        return cls((high - low) / _BYTE_STEPS, low, high) if high > low else None

    def rounding_error(self, values: Array) -> Array:
        return np.asarray(np.round(values / self.step) * self.step - values)


class Rounded(NamedTuple):
    """A tensor that the case quantises with one scale, with its values before that."""

    tensor: str
    values: Array
    grid: Grid
    node: pb.NodeProto  # The base's node that is charged with the error.
    is_read: bool  # Whether that node reads the tensor. Otherwise it computes it.
    parts: list[Array]  # If a Concat makes it: for each input, a mask of its elements.

    @property
    def subject(self) -> str:
        """For the start of a sentence."""
        role = f"The input '{self.tensor}'" if self.is_read else "The output"
        return f"{role} of {described(self.node)}"
