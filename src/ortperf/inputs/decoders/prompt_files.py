"""The user's prompts as text: lines, records, rows, conversations, or a folder with a file for each."""

import os
from pathlib import Path
from typing import NamedTuple

from ortperf.errors import InputError
from ortperf.inputs.decoders.chat import Messages
from ortperf.inputs.files.file_checks import reading_files
from ortperf.inputs.files.folders import find_data
from ortperf.inputs.files.plain_text import read_text
from ortperf.inputs.files.test_folders import in_number_order
from ortperf.inputs.files.text import RECORD_SUFFIXES, read_lines, read_records
from ortperf.inputs.tokenizer import Text

_DOCUMENT_SUFFIXES = (".txt", ".md")
_MESSAGES = "messages"


class Written(NamedTuple):
    name: str
    file: Path
    content: Text | Messages


def _text_of_content(content: object) -> str | None:
    """It may be a list of parts, as in OpenAI's API."""
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        return "".join(str(part["text"]) for part in content)
    return content if isinstance(content, str) else None


def _conversation(record: object, place: str) -> Messages:
    """Any answer at its end is left out, since that is what the model is to write."""
    given = record.get(_MESSAGES) if isinstance(record, dict) else None
    if not isinstance(given, list) or not all(isinstance(one, dict) and "role" in one for one in given):
        raise InputError(f'{place} needs "{_MESSAGES}": a list of objects with a "role" and a "content".')
    messages = [one | {"content": _text_of_content(one.get("content") or "")} for one in given]
    if any(one["content"] is None for one in messages):
        raise InputError(f"{place} has a message whose content is no text.")
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not messages:
        raise InputError(f"{place} has no message to answer.")
    return messages


def _prompts_in_file(path: Path, is_in_folder: bool) -> list[Written]:
    suffix = path.suffix.lower()
    if suffix == ".md" or (is_in_folder and suffix in _DOCUMENT_SUFFIXES):
        text = read_text(path)
        return [Written(path.name, path, text)] if text.strip() else []
    records = list(read_records(path)) if suffix in RECORD_SUFFIXES else []
    if any(isinstance(record, dict) and _MESSAGES in record for _, record in records):
        return [
            Written(f"{path.name}:{number}", path, _conversation(record, f"{path}, line {number},"))
            for number, record in records
        ]
    return [Written(line.name, path, line.text) for line in read_lines(path)]


def _text_files(path: Path) -> list[Path] | None:
    if path.suffix.lower() == ".md" and path.is_file():
        return [path]
    if path.is_dir():
        files = [path / name for name in os.listdir(path) if not name.startswith(".")]
        if files and all(file.suffix.lower() in _DOCUMENT_SUFFIXES for file in files):
            return in_number_order(files)
    listing = find_data(path)
    return listing.paths if listing.kind in ("text", "tables") else None


def read_written(path: Path) -> list[Written] | None:
    """None if the path holds something other than text."""
    with reading_files(path):
        files = _text_files(path)
        if files is None:
            return None
        written = [prompt for file in files for prompt in _prompts_in_file(file, path.is_dir())]
    if not written:
        raise InputError(f"{path} holds no prompt: it is empty.")
    return written
