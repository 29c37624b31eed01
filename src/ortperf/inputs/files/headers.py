"""Which row of a table is its header, and which columns the user named."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from ortperf.errors import InputError, unknown_name
from ortperf.inputs.files.numerals import is_missing, is_number, is_quantity
from ortperf.inputs.files.table import Row, Table

INDEX_NAMES = ("", "unnamed0", "index", "idx", "id", "uid", "uuid")
LABEL_NAMES = ("label", "target", "labels")

_MOST_ROWS_ABOVE = 20
_YEARS = range(1800, 2101)


class Start(NamedTuple):
    header: Row | None
    first_line: int  # Of the data.

    @classmethod
    def below(cls, header: Row, table: Table) -> "Start":
        return cls(table.padded(header), header.line + 1)


def bare(name: str) -> str:
    """Converters turn 'Petal width (cm)' into an input named 'petal_width__cm_'."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold())


def find_column(name: str, names: Sequence[str], source: object) -> int | None:
    """The exact name, or else one that differs only in letter case and punctuation."""
    exact = [column for column, own in enumerate(names) if own == name]
    columns = exact or [column for column, own in enumerate(names) if own and bare(own) == bare(name)]
    if len(columns) > 1:
        raise InputError(f"{source} has {len(columns)} columns named '{name}'. Keep one.")
    return columns[0] if columns else None


def require_column(name: str, names: Sequence[str], source: object, noun: str = "column") -> int:
    column = find_column(name, names, source)
    if column is None:
        raise InputError(f"{source}: {unknown_name(noun, name, filter(None, names))}")
    return column


def row_with_most(names: Sequence[str], table: Table) -> Row:
    """The first of those that have the most of these names."""
    wanted = set(map(bare, names))
    rows = [row for row in table.head[:_MOST_ROWS_ABOVE] if table.spans(row)] or table.head
    return max(rows, key=lambda row: (len(wanted & set(map(bare, row.cells))), is_full(row, table)))


def named_columns(names: Sequence[str], table: Table, start: Start) -> tuple[Start, list[int]]:
    """For --column. `start` is how the table would be read without it. Without a header, columns count from 1."""
    if start.header is None and all(name.isdecimal() and 0 < int(name) <= table.width for name in names):
        return start, [int(name) - 1 for name in names]
    if start.header is None or not set(map(bare, names)) <= set(map(bare, start.header.cells)):
        start = Start.below(row_with_most(names, table), table)
    assert start.header
    return start, [require_column(name, start.header.cells, table.path) for name in names]


def is_full(row: Row, table: Table) -> bool:
    """A title is not. pandas leaves the cell above its index empty."""
    cells = row.cells[table.columns.start : table.columns.stop]
    return table.spans(row) and all(cells[1:] or cells)


def _is_name(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell) and any(map(str.isalpha, cell))


def _counts_columns(row: Row, below: Sequence[Row], table: Table) -> bool:
    """Whether it is pandas' 0, 1, 2 or a run of years, and the rows below hold other values."""
    cells = [cell for cell in row.cells if cell and not _is_name(cell)]
    if len(cells) < 2 or not below or not table.spans(row) or not all(cell.isdecimal() for cell in cells):
        return False
    if any(_is_name(cell) and cell in other.cells for cell in row.cells for other in below):
        return False
    numbers = list(map(int, cells))
    values = {cell for other in below for cell in other.cells[row.cells.index(cells[0]) :] if is_number(cell)}
    if all(number in _YEARS for number in numbers):
        are_years = all(value.isdecimal() and int(value) in _YEARS for value in values)
        return all(first < second for first, second in pairwise(numbers)) and not are_years
    return numbers == list(range(len(numbers))) and not values <= set(cells)


def _names_numbers(row: Row, below: Sequence[Row], table: Table) -> bool:
    """Whether it has a name above numbers, and no number."""
    if not table.spans(row):
        return False
    cells = table.padded(row).cells
    last_rows = [other for other in below[len(below) // 2 :] if table.spans(other)]
    has_name = any(
        _is_name(cells[column]) and (not last_rows or any(is_quantity(other.cells[column]) for other in last_rows))
        for column in table.columns
    )
    return has_name and not any(map(is_number, cells))


def _headers_of_numbers(table: Table) -> tuple[list[Row], list[Row]]:
    """Of the rows above the first of data: those that could be the header, and the titles."""
    headers: list[Row] = []
    titles: list[Row] = []
    for place, row in enumerate(table.head[:_MOST_ROWS_ABOVE]):
        below = table.head[place + 1 :]
        first_cell = next(filter(None, row.cells))
        is_wide = sum(map(bool, row.cells)) >= min(2, len(table.columns)) or not row.cells[0]
        has_full_header = any(is_full(header, table) for header in headers)
        is_counting = not has_full_header and _counts_columns(row, below, table)
        if is_wide and (is_counting or _names_numbers(row, below, table)):
            headers.append(row)
        elif has_full_header or is_full(row, table) or is_quantity(first_cell) or is_missing(first_cell):
            break
        else:
            titles.append(row)
    return headers, titles


def start_of_numbers(table: Table) -> Start:
    """Of several rows of names, such as groups, columns and units, the header is the one that tells the most."""

    def rank(row: Row) -> tuple[bool, int, int]:
        has_usual_name = any(bare(cell) in (*INDEX_NAMES, *LABEL_NAMES) for cell in row.cells if _is_name(cell))
        return has_usual_name, sum(map(bool, row.cells)), row.line

    headers, titles = _headers_of_numbers(table)
    if headers:
        return Start(table.padded(max(headers, key=rank)), headers[-1].line + 1)
    # Without a header, a row that has gaps may be data.
    sure_titles = list(takewhile(lambda row: not table.spans(row) or not any(row.cells[1:]), titles))
    return Start(None, sure_titles[-1].line + 1 if sure_titles else 0)
