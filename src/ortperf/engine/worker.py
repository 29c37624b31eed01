"""The engine's end of a worker: one Case in one fresh process, filling in its Replicate."""

from typing import Any

import msgspec

from ortperf.engine.host import choose_threads
from ortperf.engine.process import Hung, WorkerProcess
from ortperf.errors import RuntimeFailure
from ortperf.runtime.locate import find_library
from ortperf.schema.measurement import Block, Replicate
from ortperf.schema.plan import Case

_LOAD_TIMEOUTS = 10  # Loading may take this many times --timeout, since providers compile then.
_REPLY_SLACK_S = 0.5


class Worker:
    """Every method raises RuntimeFailure if the process fails. `cut_short` holds a Block that Ctrl-C ended."""

    cut_short: Block | None = None

    def __init__(self, case: Case, replicate: Replicate, timeout_s: float | None) -> None:
        self.case, self.replicate, self._timeout_s = case, replicate, timeout_s
        library = find_library()
        self._process = WorkerProcess({"ORT_DISABLE_TELEMETRY": "1"})
        self._process.send("start", library=library)

    def _wait(self, doing: str) -> Any:
        limit_s = self._timeout_s and max(10, _LOAD_TIMEOUTS * self._timeout_s)
        try:
            return self._process.receive(limit_s)
        except Hung as log:
            raise RuntimeFailure(
                f"{doing} took over {limit_s:g} s. If it needs longer, raise --timeout.{log}"
            ) from None

    def _ask(self, doing: str, method: str, **arguments: object) -> Any:
        self._process.send(method, **arguments)
        return self._wait(doing)

    def _note(self, facts: dict[str, object]) -> None:
        for name, value in facts.items():
            setattr(self.replicate, name, value)

    def wait_until_started(self) -> None:
        self._note(self._wait("Starting the runtime"))

    def open(self) -> None:
        threads, self.replicate.threads = choose_threads(self.case.session.threads, self.replicate.machine)
        settings = msgspec.to_builtins(self.case.session) | {"threads": threads}
        self._note(self._ask("Loading the model", "open", model=self.case.model.path, settings=settings))

    def feed(self, first_run: int) -> None:
        """`first_run` says which data set comes first."""
        data, callers = self.case.workload.file, self.case.traffic.callers
        self._ask("Reading the inputs", "feed", data=data, callers=callers, first_run=first_run)

    def time(self, runs: int | None, duration_ns: int, capacity: int, skip: int = 0, spool: str | None = None) -> Block:
        """Times until `runs` are done or `duration_ns` has passed, and at least once, after `skip` untimed runs."""
        self._process.send("time", runs=runs, duration_ns=duration_ns, skip=skip, capacity=capacity, spool=spool)
        limit_s = self._timeout_s and duration_ns / 1e9 + self._timeout_s * (2 if skip else 1) + _REPLY_SLACK_S
        try:
            block = self._block(self._process.receive(limit_s))
        except Hung as log:
            raise self._too_slow(str(log)) from None
        except KeyboardInterrupt:
            reply = self._process.last_words()
            self.cut_short = self._block(reply) if reply else None
            raise
        if block is None:
            raise RuntimeFailure("The worker was told to stop by SIGUSR1.")
        if self._timeout_s and block.max_ns > self._timeout_s * 1e9:
            raise self._too_slow("")
        return block

    def _block(self, reply: dict[str, Any]) -> Block | None:
        self.replicate.peak_rss_bytes = reply["peak_rss_bytes"]
        return Block(**reply["block"]) if reply["block"]["samples_ns"] else None

    def _too_slow(self, log: str) -> RuntimeFailure:
        return RuntimeFailure(
            f"One inference passed the timeout of {self._timeout_s:g} s. If the model is that slow, raise --timeout; "
            f"if it loops, check the inputs that control the loop (--value).{log}"
        )

    def set_suspended(self, suspended: bool) -> None:
        self._process.set_suspended(suspended)

    def close(self) -> None:
        self._process.kill()
