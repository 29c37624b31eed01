"""The progress display. It has no thread: it redraws between Blocks, when nothing is being timed."""

import time
from collections.abc import Callable, Iterable
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn

from ortperf.cli.entry import STARTED_S
from ortperf.engine.measure import Watcher
from ortperf.report.formats import terminal
from ortperf.schema.measurement import Block, Measurement
from ortperf.units import duration, margin, plural

_REDRAW_S = 0.2


class Bar:
    """A bar and a line of text on standard error, if that is a terminal."""

    def __init__(self) -> None:
        out = terminal.console(stderr=True)
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self._progress = Progress(
            *columns, console=out, auto_refresh=False, transient=True, disable=not out.is_terminal
        )
        self._task = self._progress.add_task("preparing", total=1)
        self._drawn_s = 0.0

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def show(self, share: float, text: str, at_once: bool = False) -> None:
        if at_once or time.monotonic() - self._drawn_s >= _REDRAW_S:
            self._progress.update(self._task, completed=min(share, 1), description=text, refresh=True)
            self._drawn_s = time.monotonic()


class ProgressDisplay(Bar, Watcher):
    started_s = STARTED_S

    def __init__(self, protect: Callable[[Iterable[str]], None]) -> None:
        """`protect` gets the files that a Plan reads, before it is measured."""
        super().__init__()
        self._protect = protect

    def begin(self, measurement: Measurement) -> None:
        self._plan, self._start_s = measurement.plan, time.monotonic()
        self._protect(self._plan.source_files())
        blocks = [block for each in measurement.replicates for block in each.blocks]
        self._runs, self._timed_ns = sum(block.count for block in blocks), sum(block.wall_ns for block in blocks)
        self._rounds = 0
        self._latency = ""
        self._precision = ""
        self._stretched_s = 0.0
        if not self.limit_s:
            self.show(0, "loading")

    def _open_ended_limit_s(self) -> float:
        groups = sum(self._plan.time_shares) or len(self._plan.groups)
        return max(self._plan.stopping.max_time, self._stretched_s) * groups

    def _share_done(self) -> tuple[float, float]:
        """The share that is done, and the seconds that this took."""
        if self.limit_s:
            spent_s = time.monotonic() - STARTED_S
            return spent_s / self.limit_s, spent_s
        stopping = self._plan.stopping
        spent_s = time.monotonic() - self._start_s
        if stopping.runs:
            return self._runs / stopping.runs / len(self._plan.cases), spent_s
        if stopping.duration:
            return self._timed_ns / 1e9 / stopping.duration / len(self._plan.cases), spent_s
        return spent_s / self._open_ended_limit_s(), spent_s

    def _redraw(self, at_once: bool = False) -> None:
        share, spent_s = self._share_done()
        parts = [self._latency + self._precision] if len(self._plan.cases) == 1 and self._latency else []
        parts += [f"round {self._rounds + 1}", plural(self._runs, "run")]
        left_s = max(0.0, spent_s / max(share, 1e-9) - spent_s)
        if self._stretched_s:
            parts = [f"time limit stretched to about {self._stretched_s:.0f} s for 3 rounds", parts[-2]]
        else:
            parts.append(f"up to {left_s:.0f} s left")
        self.show(share, ", ".join(parts), at_once)

    def block(self, case: int, block: Block) -> None:
        self._runs += block.count
        self._timed_ns += block.wall_ns
        self._latency = duration(block.total_ns / block.count / 1e9)
        self._redraw()

    def stretch(self, limit_s: float) -> None:
        self._stretched_s = limit_s

    def round(self, half_width: float | None) -> None:
        self._rounds += 1
        self._precision = f" {margin(half_width)}" if half_width else ""
        if self._stretched_s:  # A slow load comes next, during which nothing is drawn.
            self._redraw(at_once=True)
