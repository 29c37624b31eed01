"""Reads a text file."""

from pathlib import Path

from ortperf.errors import InputError
from ortperf.inputs.files.file_checks import check_file

_PARSED_GROWTH = 8  # Split into lines or cells, text takes about this many times the file's size in memory.


def read_text(path: Path) -> str:
    """Every kind of line ending becomes a line feed."""
    check_file(path, _PARSED_GROWTH)
    advice = 'Save it as UTF-8 (in a spreadsheet, as "CSV UTF-8").'
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path} is not in the encoding UTF-8. {advice}") from None
    if "\0" in text:
        raise InputError(f"{path} holds null bytes, so it is in the encoding UTF-16, or is no text. {advice}")
    return text
