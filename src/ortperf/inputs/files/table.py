"""A table as a stream of rows. The csv module splits them; this finds the separator, and checks their widths."""

import csv
import json
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ortperf.errors import InputError
from ortperf.inputs.files.numerals import is_number
from ortperf.inputs.files.plain_text import read_lines, refuse_fence
from ortperf.inputs.files.records import read_records, record_place
from ortperf.units import listed, plural

TABLE_SUFFIXES = (".csv", ".tsv")
HEAD_ROWS = 200  # A table's layout is judged by so many.
NO_SEPARATOR = "\x1f"  # For a file of one column.

_SEPARATORS = ("\t", ";", "|", ",")  # The comma is last, since it may be the decimal mark beside any other.
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)  # Excel's way to name it.
_SPACE_AFTER_QUOTE = re.compile(r'(?<!")" +(?=[\t;|,]|$)')
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_LONGEST_CELL = 2**31 - 1


class Row(NamedTuple):
    line: int  # Where it begins.
    cells: list[str]  # Only those of a table's head are stripped.


class Table:
    """`head` holds its first rows, and `width` is the number of cells that most of those have."""

    def __init__(self, path: Path, separator: str, read: Callable[[], Iterator[Row]]) -> None:
        self.path = path
        self.separator = separator
        self.head = [Row(row.line, [cell.strip() for cell in row.cells]) for row in islice(read(), HEAD_ROWS)]
        if not self.head:
            raise InputError(f"{path} is empty.")
        ((self.width, _),) = Counter(len(row.cells) for row in reversed(self.head)).most_common(1)
        whole_rows = [row.cells for row in self.head if len(row.cells) == self.width]
        # Spreadsheets add empty columns at either end.
        filled = [column for column, cells in enumerate(zip(*whole_rows, strict=True)) if any(cells)]
        self.columns = range(filled[0], filled[-1] + 1)
        self.total_line: int | None = None  # Known once the body has been read.
        self._read = read

    def spans(self, row: Row) -> bool:
        """Whether it has a cell in every column, and none beyond."""
        return len(row.cells) >= self.columns.stop and not "".join(row.cells[self.width :]).strip()

    def padded(self, row: Row) -> Row:
        return Row(row.line, (row.cells + [""] * self.width)[: self.width])

    def _checked(self, row: Row) -> Row:
        if not self.spans(row):
            cells = plural(len(row.cells), "cell")
            raise InputError(f"{self.path}, line {row.line}, has {cells}, and most rows have {self.width}.")
        return self.padded(row)

    def body(self, first_line: int) -> Iterator[Row]:
        """The rows from that line on, without a last row of totals."""
        last = None
        has_other_totals = False
        for row in self._read():
            if row.line < first_line:
                continue
            if last:
                has_other_totals = has_other_totals or self._is_total(last)
                yield last
            last = row if len(row.cells) == self.width else self._checked(row)
        if last and self._is_total(last) and not has_other_totals and last.line > first_line:
            self.total_line = last.line
        elif last:
            yield last

    def _is_total(self, row: Row) -> bool:
        return len(self.columns) > 1 and _TOTAL.fullmatch(row.cells[self.columns.start].strip()) is not None

    def left_out(self, header: Row | None, first_line: int, used: Collection[int]) -> list[str]:
        """In words."""
        unused = [column_name(header, column) for column in self.columns if column not in used]
        above = sum(row.line < first_line for row in self.head) - bool(header)
        return [
            *([f"{plural(len(unused), 'column')} ({listed(unused)})"] if unused else []),
            *([f"{plural(above, 'row')} above the data"] if above else []),
            *([f"the totals in line {self.total_line}"] if self.total_line else []),
        ]


def column_name(header: Row | None, column: int) -> str:
    name = header.cells[column] if header else ""
    return f"'{name}'" if name else f"number {column + 1}"


def _rows(path: Path, separator: str, quoting: int = csv.QUOTE_MINIMAL, strict: bool = True) -> Iterator[Row]:
    """Without the empty ones."""
    csv.field_size_limit(_LONGEST_CELL)
    lines = ("" if _SEPARATOR_LINE.fullmatch(line) else line for line in read_lines(path))
    if quoting != csv.QUOTE_NONE:
        lines = (_SPACE_AFTER_QUOTE.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)  # type: ignore[arg-type,unused-ignore]
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {line}, has a cell that begins with a quote, and does not end with one. "
            'Put the whole cell in quotes, and double each one inside it: """Jaws"" is good".'
        ) from None


def _agreeing_rows(path: Path, separator: str) -> int:
    """How many it splits into equally many cells. A title above the table may hold any separator."""
    widths = Counter(len(row.cells) for row in islice(_rows(path, separator, strict=False), HEAD_ROWS))
    count = max((count for width, count in widths.items() if width > 1), default=0)
    is_table = 2 * count > widths.total() or (count > 1 and widths[1] + count == widths.total())
    return count if is_table else 0


def _separator(path: Path) -> str:
    lines = list(islice(read_lines(path), HEAD_ROWS))
    if lines and (named := _SEPARATOR_LINE.fullmatch(lines[0])) and named[1] not in '"\n':
        return named[1]
    text = "".join(lines)
    if path.suffix.lower() == ".tsv" and any("\t" in line.strip() for line in lines):
        return "\t"
    agreeing = {separator: _agreeing_rows(path, separator) for separator in _SEPARATORS if separator in text}
    return max(agreeing, key=agreeing.__getitem__) if any(agreeing.values()) else NO_SEPARATOR


def _quoting(path: Path, separator: str) -> int:
    """Most programs that write tabs give quotes no meaning. A file shows that where they do not pair up."""
    if separator != "\t" and not (separator == NO_SEPARATOR and path.suffix.lower() == ".tsv"):
        return csv.QUOTE_MINIMAL
    try:
        deque(_rows(path, separator) if any('"' in line for line in read_lines(path)) else (), maxlen=0)
    except InputError:
        return csv.QUOTE_NONE
    return csv.QUOTE_MINIMAL


def read_table(path: Path, separator: str | None = None) -> Table:
    refuse_fence(path)
    chosen = separator or _separator(path)
    quoting = _quoting(path, chosen)
    return Table(path, chosen, lambda: _rows(path, chosen, quoting))


def split_at_spaces(table: Table) -> Table:
    """For a table of one column whose rows are several numbers, as numpy.savetxt writes them."""
    last = table.head[-1].cells[0].split()
    holds_numbers = table.separator == NO_SEPARATOR and len(last) > 1 and all(map(is_number, last[:1] + last[-1:]))
    return read_table(table.path, " ") if holds_numbers else table


def table_of_records(path: Path) -> Table:
    """The header has the fields of the first records."""

    def fields_of(number: int, record: object) -> dict[str, object]:
        if not isinstance(record, dict):
            raise InputError(f"{record_place(path, number)}, is no object with a field for each column.")
        return record

    def cell(value: object) -> str:
        return value if isinstance(value, str) else json.dumps(value)

    def read() -> Iterator[Row]:
        yield Row(0, names)
        for number, record in read_records(path):
            fields = fields_of(number, record)
            yield Row(number, [cell(fields.get(name, "")) for name in names])

    head = islice(read_records(path), HEAD_ROWS)
    names = list(dict.fromkeys(name for number, record in head for name in fields_of(number, record)))
    if not any(names):
        raise InputError(f"{path} is empty.")
    return Table(path, ",", read)
