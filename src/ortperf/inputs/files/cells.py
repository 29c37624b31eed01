"""Splits a CSV or TSV file into cells, and reads numbers as people and spreadsheets write them."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ortperf.errors import InputError
from ortperf.inputs.files.plain_text import read_text

_SEPARATORS = ("\t", ";", "|", ",")  # The comma is last, since it may be the decimal mark beside any other.
_NO_SEPARATOR = "\x1f"  # For a file of one column.
_ROWS_TO_JUDGE = 200
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)  # Excel's way to name it.

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_NUMBER = re.compile(r"[-+]?(inf(inity)?|[.,]?\d[\d.,]*(e[-+]?\d+)?)", re.ASCII)
_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a little over one, or over a thousand.
_OTHER_MARK = {".": ",", ",": "."}


class Row(NamedTuple):
    line: int
    cells: list[str]

    def require_width_of(self, other: "Row", path: Path) -> None:
        if len(self.cells) != len(other.cells):
            raise InputError(
                f"{path}, line {self.line}, has {len(self.cells)} cells, and line {other.line} has {len(other.cells)}."
            )


class Cells(NamedTuple):
    rows: list[Row]  # Without empty rows and empty columns.
    separator: str


def _rows(text: str, separator: str, first_line: int = 1) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            yield Row(first_line - 1 + reader.line_num, stripped)


def _separator(text: str) -> str:
    """The one that splits the most rows into equally many cells. A title above the table may hold any of them."""

    def agreeing_rows(separator: str) -> int:
        widths = Counter(len(row.cells) for row in islice(_rows(text, separator), _ROWS_TO_JUDGE))
        count = max((count for width, count in widths.items() if width > 1), default=0)
        is_table = 2 * count > widths.total() or (count > 1 and widths[1] + count == widths.total())
        return count if is_table else 0

    best = max(_SEPARATORS, key=agreeing_rows)
    return best if agreeing_rows(best) else _NO_SEPARATOR


def _without_empty_columns(rows: list[Row]) -> list[Row]:
    filled = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell})
    return [row._replace(cells=[row.cells[column] for column in filled if column < len(row.cells)]) for row in rows]


def read_cells(path: Path) -> Cells:
    text = read_text(path)
    try:
        if named := _SEPARATOR_LINE.match(text):
            separator = named[1]
            rows = list(_rows(text[named.end() :], separator, first_line=2))
        else:
            separator = _separator(text)
            rows = list(_rows(text, separator))
    except (csv.Error, ValueError) as error:
        raise InputError(f"{path} cannot be read as a table: {error}.") from None
    if not rows:
        raise InputError(f"{path} is empty.")
    return Cells(_without_empty_columns(rows), separator)


def _plain(cell: str) -> str:
    text = _GROUPING_SPACE.sub("", cell.lower().replace("\u2212", "-"))  # The second is the minus of typography.
    return _BOOLEANS.get(text, text)


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_plain(cell)))


def _mark_shown_by(text: str) -> str | None:
    """The decimal mark, if one number alone shows it."""
    marks = [character for character in text if character in _OTHER_MARK]
    if not marks or _EITHER_WAY.fullmatch(text):
        return None
    return _OTHER_MARK[marks[0]] if len(marks) > 1 and len(set(marks)) == 1 else marks[-1]


def decimal_mark(cells: Iterable[tuple[int, str]], separator: str, path: Path) -> str:
    """The one that all of a file's numbers use. Each cell comes with its line's number."""
    shown: dict[str, str] = {}
    doubtful: dict[str, str] = {}
    for line, cell in cells:
        text = _plain(cell)
        if _EITHER_WAY.fullmatch(text):
            doubtful.setdefault(text[-4], f"'{cell}' in line {line}")
        elif _NUMBER.fullmatch(text) and (mark := _mark_shown_by(text)):
            shown.setdefault(mark, f"'{cell}' in line {line}")
    if len(shown) > 1:
        raise InputError(f"{path} mixes decimal points and commas: {' and '.join(shown.values())}. Use one of them.")
    if shown:
        return next(iter(shown))
    usual_mark = "," if separator == ";" else "."
    if example := doubtful.get(_OTHER_MARK[usual_mark]):
        raise InputError(
            f"In {path}, {example} may hold a decimal mark or a thousands separator. "
            "Save the file with commas between the cells, decimal points and no thousands separators."
        )
    return usual_mark


def parse_number(cell: str, mark: str) -> float | None:
    """NaN for a missing value, and None for a cell that is no number. A whole number stays exact."""
    if is_missing(cell):
        return math.nan
    text = _plain(cell)
    whole, *groups = text.partition(mark)[0].split(_OTHER_MARK[mark])
    if not _NUMBER.fullmatch(text) or any(len(group) != 3 for group in groups) or (groups and not whole):
        return None
    text = text.replace(_OTHER_MARK[mark], "").replace(mark, ".")
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return None
