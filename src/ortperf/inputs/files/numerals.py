"""Numbers as people and spreadsheets write them. NumPy reads the plain ones."""

import math
import re
import unicodedata
from collections.abc import Iterable

from ortperf.errors import InputError

OTHER_MARK = {".": ",", ",": "."}

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_NUMBER = re.compile(r"[-+]?(inf(inity)?|[.,]?\d[\d.,]*(e[-+]?\d+)?)", re.ASCII)
_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a little over one, or over a thousand.
_WITH_UNIT = re.compile(r"(\W{1,3}|[A-Z]{3} )?(?P<number>\d[\d.,]*) ?\D{0,8}")  # Such as $5, 5%, 5 kg and (5).


def _plain(cell: str) -> str:
    text = _GROUPING_SPACE.sub("", cell.lower().replace("\u2212", "-"))  # The second is the minus of typography.
    return _BOOLEANS.get(text, text)


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def parse_number(cell: str, mark: str) -> float | None:
    """NaN for a missing value, and None for a cell that is no number. A whole number stays exact."""
    if is_missing(cell):
        return math.nan
    text = _plain(cell)
    before_mark, _, fraction = text.partition(mark)
    whole, *groups = before_mark.split(OTHER_MARK[mark])
    is_grouped_rightly = all(len(group) == 3 for group in groups) and (whole or not groups)
    if not _NUMBER.fullmatch(text) or not is_grouped_rightly or OTHER_MARK[mark] in fraction:
        return None
    text = text.replace(OTHER_MARK[mark], "").replace(mark, ".")
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return not is_missing(cell) and any(parse_number(cell, mark) is not None for mark in OTHER_MARK)


def is_quantity(cell: str) -> bool:
    """A number, or what is meant as one."""
    found = _WITH_UNIT.fullmatch(cell)
    return is_number(cell) or (found is not None and is_number(unicodedata.normalize("NFKC", found["number"])))


def decimal_mark(cells: Iterable[tuple[int, str]], usual_mark: str, source: object) -> str:
    """That of the first number which has only one reading. Each cell comes with its line."""
    doubt = None
    for line, cell in cells:
        text = _plain(cell)
        if _EITHER_WAY.fullmatch(text):
            doubt = doubt or (f"'{cell}' in line {line}" if usual_mark not in text else None)
        elif is_number(cell) and (marks := [character for character in text if character in OTHER_MARK]):
            return OTHER_MARK[marks[0]] if len(marks) > 1 and len(set(marks)) == 1 else marks[-1]
    if doubt:
        raise InputError(
            f"In {source}, {doubt} may hold a decimal mark or a thousands separator. "
            "Save the file with commas between the cells, decimal points and no thousands separators."
        )
    return usual_mark
