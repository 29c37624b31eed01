"""What a worker can be asked to do. The engine's `Worker` class is the other end of each method."""

from __future__ import annotations

import os
import sys
import time

from ortperf.runtime._loop import Caller
from ortperf.runtime.api import encoded, load_api
from ortperf.runtime.datafile import read_sets, write_sets
from ortperf.runtime.devices import list_devices, register_plugins
from ortperf.runtime.io_binding import bound_memory_names, create_binding, create_fence, output_memories
from ortperf.runtime.opening import RECORD_PLACEMENT, OpenSession, compile_model
from ortperf.runtime.providers import built_in
from ortperf.runtime.values import create_value, read_value
from ortperf.system import own_memory_bytes
from ortperf.worker.callers import Callers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import SimpleNamespace
    from typing import Any
else:
    SimpleNamespace = type(sys.implementation)


def _namespace(settings: dict[str, object]) -> Any:
    return SimpleNamespace(**settings)


class Service:
    def start(self, library: str, telemetry: bool) -> dict[str, object]:
        self._api = load_api(library, telemetry)
        return {"runtime_version": self._api.release, "start_rss_bytes": own_memory_bytes()[0]}

    def providers(self) -> list[str]:
        return built_in(self._api)

    def devices(self, plugins: dict[str, str]) -> list[dict[str, object]]:
        register_plugins(self._api, plugins)
        found = list_devices(self._api)
        return [
            {"name": each.name, "vendor": each.vendor, "kind": each.kind, "metadata": each.metadata} for each in found
        ]

    def compile(self, model: str, settings: dict[str, object], target: str, embed: bool) -> int:
        return compile_model(self._api, model, _namespace(settings), target, embed)

    def open(self, model: str, settings: dict[str, object]) -> dict[str, object]:
        self._settings = _namespace(settings)
        source: str | bytes = model
        if self._settings.from_bytes:
            # Such a model has no folder: newer runtimes are told where its external data is, older ones look here.
            self._settings.config.setdefault(
                "session.model_external_initializers_file_folder_path", os.path.dirname(model)
            )
            os.chdir(os.path.dirname(model))
            with open(model, "rb") as file:
                source = file.read()
        self._session = OpenSession(self._api, source, self._settings)
        del source
        return {"load_ns": self._session.load_ns, "load_rss_bytes": own_memory_bytes()[0]}

    def ports(self) -> list[list[dict[str, object]]]:
        return [[port.fields() for port in side] for side in (self._session.inputs, self._session.outputs)]

    def feed(self, data: str, callers: int, first_run: int) -> None:
        api, session, bound = self._api, self._session, self._settings.io_binding
        self._sets = read_sets(data)
        values = [
            {encoded(name): create_value(api, raw, borrow=True) for name, raw in each.items() if raw is not None}
            for each in self._sets
        ]
        memories = output_memories(session, self._settings) if bound else [0] * len(session.outputs)
        outputs = [
            (encoded(port.name), port.reusable, memory) for port, memory in zip(session.outputs, memories, strict=True)
        ]
        feeds = [
            [(each, create_binding(session, each, memories) if bound else 0) for each in values] for _ in range(callers)
        ]
        self._binding = feeds[0][first_run % len(values)][1]
        fences = [create_fence(session, self._settings, memories) if bound else None for _ in range(callers)]
        self._callers = Callers(
            [
                Caller(api, session.handle, session.run_options, each, outputs, fence)
                for each, fence in zip(feeds, fences, strict=True)
            ],
            first_run,
        )

    def time(
        self,
        runs: int | None,
        duration_ns: int,
        skip: int,
        capacity: int,
        spool: str | None,
        arrivals: tuple[float, bool, int] | None,
    ) -> dict[str, object]:
        """One Block, after `skip` untimed runs. `arrivals` makes it an open loop: its rate, if Poisson, and a seed."""
        before_ns = time.process_time_ns()
        if skip:
            self._callers.time(skip, None, 0, None)
        return {
            "block": self._callers.serve(runs, duration_ns, capacity, *arrivals)
            if arrivals
            else self._callers.time(runs, duration_ns, capacity, spool),
            "cpu_ns": time.process_time_ns() - before_ns,
            "peak_rss_bytes": own_memory_bytes()[1],
        }

    def end_profile(self) -> str:
        return os.fsdecode(encoded(self._api.allocated_text("SessionEndProfiling", self._session.handle)))

    def placement(self) -> dict[str, object]:
        known = self._api.has("Session_GetEpGraphAssignmentInfo") and self._settings.config.get(RECORD_PLACEMENT) == "1"
        return {
            "nodes_by_provider": self._session.nodes_by_provider() if known else {},
            "bound_memories": bound_memory_names(self._session, self._binding) if self._binding else [],
        }

    def save_outputs(self, path: str, fresh: bool) -> None:
        """Those of the timed runs where they are at hand, which spares a slow model another run."""
        names, found = [port.name for port in self._session.outputs], []
        for index, inputs in enumerate(self._sets):
            held = self._callers.first.outputs(index)
            raws = (
                [read_value(self._api, each) for each in held]
                if all(held) and not fresh
                else self._session.run(inputs, names)
            )
            found.append(dict(zip(names, raws, strict=True)))
        write_sets(path, found)

    def run_once(self, data: str) -> None:
        self._session.run(read_sets(data)[0], [port.name for port in self._session.outputs])
