"""What a worker can be asked to do. The engine's `Worker` class is the other end of each method."""

from __future__ import annotations

import sys

from ortperf.runtime._loop import Caller
from ortperf.runtime.api import encoded, load_api
from ortperf.runtime.datafile import read_sets
from ortperf.runtime.opening import OpenSession
from ortperf.runtime.values import create_value
from ortperf.system import own_memory_bytes
from ortperf.worker.callers import Callers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import SimpleNamespace
    from typing import Any
else:
    SimpleNamespace = type(sys.implementation)


class Service:
    def start(self, library: str) -> dict[str, object]:
        self._api = load_api(library)
        return {"runtime_version": self._api.release, "start_rss_bytes": own_memory_bytes()[0]}

    def open(self, model: str, settings: dict[str, object]) -> dict[str, object]:
        self._settings: Any = SimpleNamespace(**settings)
        self._session = OpenSession(self._api, model, self._settings)
        return {"load_ns": self._session.load_ns, "load_rss_bytes": own_memory_bytes()[0]}

    def feed(self, data: str, callers: int, first_run: int) -> None:
        api, session = self._api, self._session
        self._sets = read_sets(data)
        feeds = [
            ({encoded(name): create_value(api, raw, borrow=True) for name, raw in each.items() if raw is not None}, 0)
            for each in self._sets
        ]
        outputs = [(encoded(port.name), port.kind == "tensor" and not port.optional, 0) for port in session.outputs]
        each_caller = [Caller(api, session.handle, session.run_options, feeds, outputs) for _ in range(callers)]
        self._callers = Callers(each_caller, first_run)

    def time(
        self, runs: int | None, duration_ns: int | None, skip: int, capacity: int, spool: str | None
    ) -> dict[str, object]:
        """One Block, after `skip` untimed runs."""
        if skip:
            self._callers.time(skip, None, 0, None)
        return {
            "block": self._callers.time(runs, duration_ns, capacity, spool),
            "peak_rss_bytes": own_memory_bytes()[1],
        }
