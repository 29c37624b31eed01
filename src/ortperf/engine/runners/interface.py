"""What the engine needs of a process that runs models."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from ortperf.errors import RuntimeFailure
from ortperf.schema.plan import Case
from ortperf.worker import protocol

Reply = TypeVar("Reply")


class WorkerLost(RuntimeFailure):
    """The process has ended, so it takes no more requests."""


class DividedByZero(WorkerLost):
    """The process died of an integer division by zero, which its inputs may have caused."""


class Refused(RuntimeFailure):
    """The runtime answered a request with an error."""


class OutOfMemory(Refused):
    """The runtime could not get the memory that a request needs."""


class Hung(WorkerLost):
    """It did not answer in time, and was killed. A Runner gives the end of its log as the message."""


class Channel(Protocol):
    """All that untimed runs need of a worker, which may be on another machine."""

    def submit(self, request: protocol.Request[Reply], limit_s: float | None) -> Callable[[], Reply]:
        """Sends a request, and returns the function that waits for its reply. That raises RuntimeFailure."""

    def close(self) -> None: ...


class Runner(Channel, Protocol):
    """A worker process, several that serve as one, or a test's stand-in."""

    @property
    def process_ids(self) -> list[int]: ...

    def stop_timing(self) -> protocol.Timed | None:
        """After Ctrl-C: what the request in flight had timed, or None if that takes more than a moment."""

    def keep_on(self, cpu: int) -> None: ...

    def set_suspended(self, suspended: bool) -> None: ...


StartRunner = Callable[[Case], Runner]
OpenChannel = Callable[[Case], Channel]
