"""Documents and remarks on a terminal. All text goes through `Text`, so none of it is read as markup."""

import os
import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from ortperf.report.document import Document, Table, printable

_PIPED_WIDTH = 200


def console(stderr: bool = False) -> Console:
    made = Console(
        stderr=stderr,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        markup=False,
        emoji=False,
        highlight=False,
    )
    if not (sys.stderr if stderr else sys.stdout).isatty() and not os.environ.get("COLUMNS"):
        made.width = max(made.width, _PIPED_WIDTH)
    return made


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _grid(table: Table) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="dim")
    for index, column in enumerate(table.columns):
        is_text = index in table.text_columns
        longest_word = max(
            (len(word) for row in [table.columns, *table.rows] for word in row[index].split()), default=0
        )
        grid.add_column(
            _text(column), justify="left" if is_text else "right", overflow="fold", min_width=min(longest_word, 12)
        )
    for row in table.rows:
        grid.add_row(*map(_text, row))
    return grid


def _bars(heights: list[float], ascii_only: bool) -> str:
    marks, tallest = " ._-=+*%#" if ascii_only else " ▁▂▃▄▅▆▇█", max(heights) or 1
    return "".join(marks[0 if height == 0 else max(1, round(8 * height / tallest))] for height in heights)


def _print_document(document: Document, out: Console) -> None:
    dateline = _text(f"  {document.dateline}" if document.dateline else "", "dim")
    out.print(Text.assemble(_text(document.title, "bold"), dateline), soft_wrap=True)
    for sentence in document.conclusions:
        out.print(_text(sentence, "bold cyan"))
    for number, table in enumerate(document.tables):
        out.print()
        if table.title:
            out.print(_text(table.title, "bold"))
        out.print(_grid(table))
        if document.histogram and number == 0:
            left, heights, right = document.histogram
            out.print(Text.assemble(f"\n{left} ", (_bars(heights, out.options.ascii_only), "cyan"), f" {right}"))
    if document.facts:
        out.print()
    width = max((len(name) for name, _ in document.facts), default=0) + 2
    for name, fact in document.facts:
        for number, line in enumerate(_text(fact).wrap(out, max(20, out.width - width))):
            line.rstrip()
            out.print(Text.assemble((("" if number else name).ljust(width), "dim"), line))
    for title, code in document.code:
        out.print(Text(f"\n{title}", "dim"))
        out.print(Text(printable(code, lines=True)), soft_wrap=True)


def to_text(document: Document) -> str:
    """As standard output can show it."""
    out = console()
    with out.capture() as captured:
        _print_document(document, out)
    return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def print_remarks(remarks: Iterable[tuple[str, str]], out: Console) -> None:
    for tag, text in remarks:
        style = {"note": "dim", "error": "bold red"}.get(tag, "yellow")
        out.print(Text.assemble((f"{tag}: ", style), printable(text, lines=True)), soft_wrap=True)
