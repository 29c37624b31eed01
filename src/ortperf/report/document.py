"""A report as plain data, which each format lays out in its own way."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

Fact = tuple[str, str]  # A name and a text.
Remark = tuple[str, str]  # A tag, such as "note" or a finding's code, and a text.


def any_filled(cells: Iterable[str]) -> bool:
    return any(cell not in ("", "-") for cell in cells)


@dataclass
class Table:
    columns: list[str]
    rows: list[list[str]]
    title: str = ""
    text_columns: tuple[int, ...] = (0,)  # The rest hold numbers, and align right.

    @classmethod
    def of(cls, rows: list[dict[str, str]], title: str = "") -> "Table":
        """A table of rows that name their columns. A column that holds nothing is left out."""
        names = [name for name in rows[0] if any_filled(row[name] for row in rows)]
        return cls(names, [[row[name] for name in names] for row in rows], title)

    @classmethod
    def of_text(cls, columns: list[str], rows: list[list[str]]) -> "Table":
        """A table in which every column aligns left."""
        return cls(columns, rows, text_columns=tuple(range(len(columns))))


class Sparkline(NamedTuple):
    """A histogram on one line, with a label at each end."""

    left_label: str
    heights: list[float]
    right_label: str


@dataclass
class Document:
    title: str
    conclusions: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    histogram: Sparkline | None = None  # Only the terminal shows it, below the first table.
    facts: list[Fact] = field(default_factory=list)
    dateline: str = ""
    code: list[tuple[str, str]] = field(default_factory=list)  # Each is a title, and text to paste.
