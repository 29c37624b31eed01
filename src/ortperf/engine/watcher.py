"""How a study tells of its progress."""

from ortperf.engine.time_budget import TimeBudget
from ortperf.schema.measurement import Block, Measurement


class Watcher:
    """Is told of progress between Blocks, when nothing is being timed."""

    def start(self, budget: TimeBudget) -> None:
        """A study begins. In a suite, so does each benchmark."""

    def begin(self, measurement: Measurement) -> None:
        """The Measurement grows in place from here on."""

    def block(self, case: int, block: Block) -> None:
        """A Block was timed."""

    def round(self, half_width: float | None) -> None:
        """A round has joined the Measurement."""

    def stretch(self, limit_s: float) -> None:
        """The default time limit is too short for a usable answer, and stretches to about this for each group."""

    def checking_outputs(self, checked: int, wanted: int) -> None:
        """The output pass has checked so many of the data sets that it wants. No time limit counts it."""

    def sending(self, target: str, sent_bytes: int, all_bytes: int) -> None:
        """Files are on their way to another machine."""

    def working(self, task: str) -> None:
        """Something that takes long begins, between two Plans."""

    def announce(self, text: str) -> None:
        """Tells at once that the time limit is too short, so that the user need not wait to learn it."""
