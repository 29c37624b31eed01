"""Documents and remarks on a terminal. All text goes through `Text`, so none of it is read as markup."""

import contextlib
import os
import sys
from collections.abc import Iterable

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ortperf.report.document import COLUMN_GAP, Document, Fact, Remark, Sparkline, Table
from ortperf.report.text import printable

_PIPED_WIDTH = 200  # A file or a pipe has no width of its own, and wrapped lines are hard to search.
_NARROWEST_FACT = 20
_BARS = " ▁▂▃▄▅▆▇█"
_ASCII_BARS = " ._-=+*%#"
_TAG_STYLES = {"note": "dim", "error": "bold red"}
_FINDING_STYLE = "yellow"


def console(stderr: bool = False) -> Console:
    """A console on standard output, or on standard error."""
    out = Console(
        stderr=stderr,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        markup=False,
        emoji=False,
        highlight=False,
    )
    stream = sys.stderr if stderr else sys.stdout
    if not stream.isatty() and not os.environ.get("COLUMNS"):
        out.width = max(out.width, _PIPED_WIDTH)
    return out


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _cells_of(text: str) -> int:
    return cell_len(printable(text))


def _column_widths(table: Table, room: int) -> list[int]:
    """The column with the most to spare gives way, until the table fits. Words are broken only as a last resort."""
    floors = [table.least_widths(_cells_of, longest=room), table.least_widths(_cells_of), [0] * len(table.columns)]
    widths = [
        min(room, max(1, *(_cells_of(cell) for cell in column)))
        for column in zip(table.columns, *table.rows, strict=True)
    ]
    for least in floors:
        for _ in range(sum(widths) + COLUMN_GAP * (len(widths) - 1) - room):
            spare = [width - floor for width, floor in zip(widths, least, strict=True)]
            if max(spare) > 0:
                widths[spare.index(max(spare))] -= 1
    return [max(1, width) for width in widths]


def _print_grid(table: Table, out: Console) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False, header_style="dim")
    for index, (heading, width) in enumerate(zip(table.columns, _column_widths(table, out.width), strict=True)):
        is_text = index in table.text_columns
        grid.add_column(_text(heading), justify="left" if is_text else "right", overflow="fold", width=width)
    for row in table.rows:
        grid.add_row(*map(_text, row))
    out.print()
    if table.title:
        out.print(_text(table.title, "bold"))
    out.print(grid)


def _bar(height: float, tallest: float, marks: str) -> str:
    """Only an empty bin is blank."""
    if height == 0:
        return marks[0]
    highest_mark = len(marks) - 1
    return marks[max(1, round(highest_mark * height / tallest))]


def _print_sparkline(sparkline: Sparkline, out: Console) -> None:
    marks = _ASCII_BARS if out.options.ascii_only else _BARS
    tallest = max(sparkline.heights)
    bars = "".join(_bar(height, tallest, marks) for height in sparkline.heights)
    out.print()
    out.print(Text.assemble(f"{sparkline.left_label} ", (bars, "cyan"), f" {sparkline.right_label}"))


def _print_facts(facts: list[Fact], out: Console) -> None:
    """Prints two columns, in which a long text wraps beside its name."""
    name_width = max(len(name) for name, _ in facts) + len("  ")
    text_width = max(_NARROWEST_FACT, out.width - name_width)
    out.print()
    for name, text in facts:
        for number, line in enumerate(_text(text).wrap(out, text_width)):
            line.rstrip()  # Rich strips in place.
            margin = name if number == 0 else ""
            out.print(Text.assemble((margin.ljust(name_width), "dim"), line))


def _print_document(document: Document, out: Console) -> None:
    dateline = f"  {document.dateline}" if document.dateline else ""
    out.print(Text.assemble(_text(document.title, "bold"), _text(dateline, "dim")), soft_wrap=True)
    for sentence in document.conclusions:
        out.print(_text(sentence, "bold cyan"))
    for number, table in enumerate(document.tables):
        for part in table.split(out.width, _cells_of):
            _print_grid(part, out)
        if document.histogram and number == 0:
            _print_sparkline(document.histogram, out)
    if document.facts:
        _print_facts(document.facts, out)
    for title, code in document.code:
        out.print(Text(f"\n{title}", "dim"))
        out.print(Text(printable(code, lines=True)), soft_wrap=True)


def to_text(document: Document) -> str:
    """The Document in the width, colours and characters that standard output can show."""
    out = console()
    with out.capture() as captured:
        _print_document(document, out)
    return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def print_remarks(remarks: Iterable[Remark]) -> None:
    """Prints to standard error, if anybody still reads that. Rich itself would exit on a closed pipe."""
    out = console(stderr=True)
    with out.capture() as captured:
        for tag, text in remarks:
            style = _TAG_STYLES.get(tag, _FINDING_STYLE)
            remark = Text.assemble((f"{tag}: ", style), printable(text, lines=True))
            out.print(remark, soft_wrap=not out.is_terminal)  # A terminal would break the line inside a word.
    with contextlib.suppress(OSError):
        sys.stderr.write(captured.get())
