"""Reads JSON, and the records of a JSON Lines file or of a JSON list."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ortperf.errors import InputError
from ortperf.inputs.files.plain_text import lookalike_advice, read_lines, read_text, refuse_fence

LINES_SUFFIXES = (".jsonl", ".ndjson")
RECORD_SUFFIXES = (*LINES_SUFFIXES, ".json")

_ARRAY_OF_OBJECTS = re.compile(r"\[\s*(\{|$)")
_LAST_COMMA = re.compile(r",\s*([]}]|$)|^\s*[]}]")
_ARRAY_ADVICE = "holds one JSON array, and not a record on each line. Rename it to end in .json."


def _advice(line: str) -> str:
    """For a line that is no JSON."""
    if line.lstrip().startswith(("//", "#")):
        return " JSON has no comments."
    return lookalike_advice(line) or (" A comma follows the last item." if _LAST_COMMA.search(line) else "")


def read_json(path: Path) -> Any:
    refuse_fence(path)
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = text.split("\n")[error.lineno - 1]
        is_lines = error.msg == "Extra data"
        advice = " If it has a record on each line, rename it to end in .jsonl." if is_lines else _advice(line)
        raise InputError(f"{path} cannot be read as .json: {error}.{advice}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as .json: {error}.") from None


def _records_of_lines(path: Path) -> Iterator[tuple[int, Any]]:
    refuse_fence(path)
    for number, line in enumerate(read_lines(path), start=1):
        if not (line := line.strip()):
            continue
        if _ARRAY_OF_OBJECTS.match(line):
            raise InputError(f"{path} {_ARRAY_ADVICE}")
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {number}, is no whole JSON record: {error}.{_advice(line)}") from None


def read_records(path: Path) -> Iterator[tuple[int, Any]]:
    """Each with its line's number or, in a list, its place from 1. A .json file that is no list is one record."""
    if path.suffix.lower() in LINES_SUFFIXES:
        return _records_of_lines(path)
    content = read_json(path)
    return enumerate(content if isinstance(content, list) else [content], start=1)


def record_place(path: Path, number: int) -> str:
    return f"{path}, {'record' if path.suffix.lower() == '.json' else 'line'} {number}"
