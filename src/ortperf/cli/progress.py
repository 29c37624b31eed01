"""The progress display. It has no thread: it redraws between Blocks, when nothing is being timed."""

import time
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn

from ortperf.analysis.rounds import all_blocks
from ortperf.engine.time_budget import TimeBudget
from ortperf.engine.watcher import Watcher
from ortperf.report.formats import terminal
from ortperf.report.text import printable
from ortperf.schema.measurement import Block, Measurement
from ortperf.units import WIDEST_MARGIN, byte_size, duration, margin, plural

_REDRAW_S = 0.2
_BAR_COLUMNS = 20


class Bar:
    """A bar and a line of text on standard error, if that is a terminal."""

    def __init__(self) -> None:
        console = terminal.console(stderr=True)
        self._progress = Progress(
            BarColumn(_BAR_COLUMNS),
            TextColumn("{task.description}", markup=False),
            console=console,
            auto_refresh=False,
            transient=True,
            disable=not console.is_terminal,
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
    def start(self, budget: TimeBudget) -> None:
        self._budget = budget

    def begin(self, measurement: Measurement) -> None:
        earlier_blocks = all_blocks(measurement.replicates)
        self._plan = measurement.plan
        self._plan_start_s = self._budget.spent_s
        self._runs = sum(block.count for block in earlier_blocks)
        self._timed_ns = sum(block.wall_ns for block in earlier_blocks)
        self._rounds = 0
        self._label = ""
        self._latency = ""
        self._precision = ""
        self._stretched_s = 0.0
        if not self._budget.is_divided:
            self.show(0, "loading")

    def block(self, case: int, block: Block) -> None:
        self._runs += block.count
        self._timed_ns += block.wall_ns
        self._label = printable(self._plan.cases[case].label)
        self._latency = duration(block.total_ns / block.count / 1e9)
        self._redraw()

    def stretch(self, limit_s: float) -> None:
        self._stretched_s = limit_s

    def round(self, half_width: float | None) -> None:
        self._rounds += 1
        self._precision = f" {margin(half_width)}" if half_width and half_width <= WIDEST_MARGIN else ""
        if self._stretched_s:  # A slow load comes next, during which nothing is drawn.
            self._redraw(at_once=True)

    def sending(self, target: str, sent_bytes: int, all_bytes: int) -> None:
        text = f"sending {byte_size(sent_bytes)} of {byte_size(all_bytes)} to {printable(target)}"
        self.show(sent_bytes / all_bytes, text, at_once=not sent_bytes)

    def working(self, task: str) -> None:
        self.show(self._budget.spent_s / self._budget.limit_s, printable(task), at_once=True)

    def announce(self, text: str) -> None:
        self._progress.console.print(f"note: {printable(text)}", markup=False, highlight=False, soft_wrap=True)

    def checking_outputs(self, checked: int, wanted: int) -> None:
        self.show(
            checked / wanted, f"checking outputs, {checked:,} of {plural(wanted, 'data set')}", at_once=not checked
        )

    def _spent_s(self) -> float:
        return self._budget.spent_s - (0 if self._budget.is_divided else self._plan_start_s)

    def _share_done(self) -> float:
        stopping = self._plan.stopping
        if self._budget.is_divided:
            return self._spent_s() / self._budget.limit_s
        if stopping.runs:
            return self._runs / stopping.runs / len(self._plan.cases)
        if stopping.duration:
            return self._timed_ns / 1e9 / stopping.duration / len(self._plan.cases)
        limits_in_plan = sum(self._plan.time_shares) or len(self._plan.groups)
        return self._spent_s() / max(stopping.max_time, self._stretched_s) / limits_in_plan

    def _redraw(self, at_once: bool = False) -> None:
        share = self._share_done()
        round_text = f"round {self._rounds + 1}"
        if self._stretched_s:
            stretch = f"time limit stretched to about {self._stretched_s:.0f} s for a usable interval"
            self.show(share, f"{round_text}, {stretch}", at_once)
            return
        left_s = max(0.0, self._spent_s() * (1 / share - 1)) if share else 0
        parts = [round_text, plural(self._runs, "run"), f"up to {left_s:.0f} s left"]
        if len(self._plan.cases) == 1:
            parts.insert(0, self._latency + self._precision)
        else:
            parts.append(self._label)
        self.show(share, ", ".join(parts), at_once)
