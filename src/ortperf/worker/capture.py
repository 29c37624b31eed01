"""Feeds a session that replays a captured graph.

A replay takes no feeds and gives no fetches. It reads and writes the addresses that were bound when it was captured.
"""

from __future__ import annotations

from ortperf.errors import RuntimeFailure
from ortperf.runtime.api import encoded
from ortperf.runtime.device import SessionDevice
from ortperf.runtime.native_session import create_binding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ortperf.runtime.native_session import NativeSession
    from ortperf.runtime.values import Raw
    from ortperf.schema.options import SessionOptions

_GENERAL_FAILURE = 1  # The C API's ORT_FAIL.


class CapturedFeed:
    """One binding for all the data sets, which must have the same shapes."""

    def __init__(
        self, session: NativeSession, options: SessionOptions, data_sets: list[dict[bytes, int]], memories: list[int]
    ) -> None:
        self._api = session.api
        self._device = SessionDevice(session, options)
        self._data_sets = data_sets
        self._buffers = {name: self._device.tensor_like(value) for name, value in data_sets[0].items()}
        self._fill(0)
        self.binding = create_binding(session, self._buffers, memories)

    def _fill(self, data_set: int) -> None:
        for name, buffer in self._buffers.items():
            self._device.copy(buffer, self._data_sets[data_set][name])

    def refill(self, data_set: int) -> int:
        """The native loop calls this before a run on another data set. Returns the C API's status, 0 for success."""
        try:
            self._fill(data_set)
        except RuntimeFailure as error:
            return int(self._api.function("CreateStatus")(_GENERAL_FAILURE, encoded(str(error))))
        return 0

    def outputs(self) -> list[Raw]:
        """Those of the last run."""
        values = self._api.pointer_list("GetBoundOutputValues", self.binding, self._api.allocator)
        try:
            return [self._device.read(value) for value in values]
        finally:
            for value in values:
                self._api.call("ReleaseValue", value)
