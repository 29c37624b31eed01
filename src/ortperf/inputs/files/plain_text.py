"""Reads text files, all in one way, and says what copying and pasting has done to one."""

import contextlib
import unicodedata
from collections.abc import Generator
from pathlib import Path

from ortperf.errors import InputError
from ortperf.inputs.files.file_checks import check_file

_PARSED_GROWTH = 8  # Parsed as a whole, text takes about this many times the file's size in memory.
_FENCE = "```"
_LOOKALIKES = "\u00a0\u2007\u202f\u200b\u2018\u2019\u201c\u201d"  # Of a space and of quotes.
_ADVICE = 'Save it as UTF-8 (in a spreadsheet, as "CSV UTF-8").'


def read_lines(path: Path) -> Generator[str, None, None]:
    """With their endings, of which every kind becomes a line feed."""
    check_file(path, growth=0)
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, start=1):
                if "\0" in line:
                    raise InputError(f"{path}, line {number}, holds a null byte, as UTF-16 does. {_ADVICE}")
                yield line
    except UnicodeError:
        raise InputError(f"{path} is not in the encoding UTF-8. {_ADVICE}") from None


def read_text(path: Path) -> str:
    check_file(path, _PARSED_GROWTH)
    return "".join(read_lines(path))


def refuse_fence(path: Path) -> None:
    """For a file of data, whose first line would otherwise be taken for some."""
    with contextlib.closing(read_lines(path)) as lines:
        first = next((line for line in lines if line.strip()), "")
    if first.lstrip().startswith(_FENCE):
        raise InputError(f"{path} begins with a Markdown code fence, {first.strip()}. Delete that line and the last.")


def lookalike_advice(line: str) -> str:
    """For a line that a parser refused. It is empty unless that has a character which only looks right."""
    found = next((character for character in line if character in _LOOKALIKES), None)
    if found is None:
        return ""
    return f" That line has a {unicodedata.name(found).lower()} (U+{ord(found):04X}). Type a plain one in its place."
