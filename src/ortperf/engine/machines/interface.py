"""The one seam between a study and the machines that run its jobs."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from ortperf.engine.jobs import AnyJob, Round
from ortperf.schema.measurement import Block, Machine


class Progress(NamedTuple):
    """What is called as a job goes on. A machine that is far away calls them once the job has ended."""

    on_block: Callable[[int, Block], None] = lambda case, block: None
    on_set_checked: Callable[[], None] = lambda: None


class Machines(Protocol):
    @property
    def usual(self) -> list[Machine]:
        """Those that measure a Case which names none. They are all of one kind."""

    def names(self, wanted: Sequence[str]) -> list[str]:
        """Checks the names that `--vary machine` gave, and expands 'all'."""

    def run(self, jobs: Sequence[AnyJob], progress: Progress) -> Iterator[Round]:
        """Yields the Round of each job as it finishes. A machine runs one job at a time."""

    def rest(self) -> None:
        """Ends any process that waits for a further job."""
