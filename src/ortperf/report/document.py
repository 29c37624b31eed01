"""A report as plain data, which the terminal and Markdown each lay out in their own way."""

import re
import sys
from dataclasses import dataclass, field

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, lines: bool = False) -> str:
    """Users' text with control characters spelt out, so that it cannot drive a terminal or reorder a page."""
    text = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text).replace("\t", " ")
    return text if lines else text.replace("\n", "\\n")


def complain(message: str, tag: str = "error") -> None:
    print(f"{tag}: {printable(message, lines=True)}", file=sys.stderr)


@dataclass
class Table:
    columns: list[str]
    rows: list[list[str]]
    title: str = ""
    text_columns: tuple[int, ...] = (0,)  # The rest hold numbers, and align right.

    @classmethod
    def of(cls, rows: list[dict[str, str]], title: str = "") -> "Table":
        """Without the columns that hold nothing."""
        names = [name for name in rows[0] if any(row[name] not in ("", "-") for row in rows)]
        return cls(names, [[row[name] for name in names] for row in rows], title)


@dataclass
class Document:
    title: str
    conclusions: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    histogram: tuple[str, list[float], str] | None = None  # The left edge, the heights and the right edge.
    facts: list[tuple[str, str]] = field(default_factory=list)
    dateline: str = ""
    code: list[tuple[str, str]] = field(default_factory=list)  # Titles, and text to paste.
