"""A report as plain data, which each format lays out in its own way."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Chart = Any  # Altair has a class for each way to combine charts, and leaves most of their methods untyped.
Fact = tuple[str, str]  # A name and a text.
Remark = tuple[str, str]  # A tag, such as "note" or a finding's code, and a text.

FAILURE_TAGS = ("error", "differs")

# In characters.
COLUMN_GAP = 2
_LONGEST_UNBROKEN = 22


def any_filled(cells: Iterable[str]) -> bool:
    return any(cell not in ("", "-") for cell in cells)


@dataclass
class Table:
    columns: list[str]
    rows: list[list[str]]
    title: str = ""
    text_columns: tuple[int, ...] = (0,)  # The rest hold numbers, and align right.
    key_columns: int = 1  # The first columns, which say what a row is.

    @classmethod
    def of(cls, rows: list[dict[str, str]], title: str = "") -> "Table":
        """A table of rows that name their columns. A column that holds nothing is left out."""
        names = [name for name in rows[0] if any_filled(row[name] for row in rows)]
        return cls(names, [[row[name] for name in names] for row in rows], title)

    @classmethod
    def of_text(cls, columns: list[str], rows: list[list[str]]) -> "Table":
        """A table in which every column aligns left."""
        return cls(columns, rows, text_columns=tuple(range(len(columns))))

    def least_widths(self, width_of: Callable[[str], int] = len, longest: int = _LONGEST_UNBROKEN) -> list[int]:
        """A number stays on one line. Text and headings wrap between words, and inside one over `longest`."""
        widths = []
        for index, (heading, *cells) in enumerate(zip(self.columns, *self.rows, strict=True)):
            pieces = " ".join([heading, *cells]).split()
            if index not in self.text_columns:
                pieces += [cell for cell in cells if cell.lstrip("+-")[:1].isdigit()]
            widths.append(min(max(map(width_of, pieces), default=1), longest))
        return widths

    def _with_columns(self, indexes: list[int], title: str) -> "Table":
        return Table(
            [self.columns[index] for index in indexes],
            [[row[index] for index in indexes] for row in self.rows],
            title,
            tuple(place for place, index in enumerate(indexes) if index in self.text_columns),
            self.key_columns,
        )

    def split(self, room: int, width_of: Callable[[str], int] = len) -> "list[Table]":
        """Tables that each fit in `room` characters, where that can be. Each repeats the key columns."""
        widths = self.least_widths(width_of)
        keys = list(range(self.key_columns))
        parts = [list(keys)]
        for index in range(len(keys), len(self.columns)):
            is_full = sum(widths[column] + COLUMN_GAP for column in parts[-1]) + widths[index] > room
            if is_full and parts[-1] != keys:
                parts.append(list(keys))
            parts[-1].append(index)
        return [self._with_columns(part, self.title if part is parts[0] else "") for part in parts]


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
    warnings: list[str] = field(default_factory=list)  # They join the first sentence, whatever the outcome.
    shows_checks: bool = False  # A table lists every Check, so the opening need not list those that passed.
    leads_with_caveats: bool = False  # On a page, they and the main chart come before the tables.
    code: list[tuple[str, str]] = field(default_factory=list)  # Each is a title, and text to paste.
