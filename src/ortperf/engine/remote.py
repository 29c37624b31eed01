"""A worker process with a runtime loaded, and the requests to it that are not timed runs."""

from typing import Any, Self

import msgspec

from ortperf.engine.process import Hung, WorkerProcess
from ortperf.errors import RuntimeFailure
from ortperf.runtime.locate import find_library
from ortperf.schema.options import SessionOptions

_LOAD_TIMEOUTS = 10  # Loading may take this many times --timeout, since providers compile then.
_CURES = {
    "under development": "Its opset is too new for this runtime: export with a lower one, or use a newer --runtime.",
    "Unsupported model IR version": "Save it with a lower IR version, or use a newer --runtime.",
    "is not a registered function/op": "If that is a custom operator, load its library with --custom-ops.",
    "Could not find an implementation": "Try another --provider or --runtime, which may have it.",
    "!model_path.empty()": "This runtime cannot find external data for a model given as bytes: drop -l.",
    "Protobuf parsing failed": "The file is damaged: download or export it again.",
}


class Remote(WorkerProcess):
    def __init__(self, session: SessionOptions, timeout_s: float | None = 60) -> None:
        library = find_library(session.runtime)
        super().__init__()
        self.settings: dict[str, Any] = msgspec.to_builtins(session)
        self._limit_s = timeout_s and max(10, _LOAD_TIMEOUTS * timeout_s)
        self.send("start", library=library, telemetry=session.telemetry)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _wait(self, doing: str) -> Any:
        try:
            return self.receive(self._limit_s)
        except Hung as log:
            raise RuntimeFailure(
                f"{doing} took over {self._limit_s:g} s. If it needs longer, raise --timeout.{log}"
            ) from None

    def started(self) -> Any:
        """Must come before any other request."""
        return self._wait("Starting the runtime")

    def ask(self, doing: str, method: str, **arguments: object) -> Any:
        self.send(method, **arguments)
        return self._wait(doing)

    def open(self, model: str, **changes: object) -> Any:
        try:
            return self.ask("Loading the model", "open", model=model, settings=self.settings | changes)
        except RuntimeFailure as error:
            cures = [cure for sign, cure in _CURES.items() if sign in str(error)]
            raise RuntimeFailure("\n".join([str(error), *cures])) from None
