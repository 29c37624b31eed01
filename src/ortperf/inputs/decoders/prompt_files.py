"""The user's prompts as text: lines, records, rows, conversations, or a folder with a file for each."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ortperf.errors import InputError
from ortperf.inputs.decoders.chat import Messages
from ortperf.inputs.files.file_checks import reading_files
from ortperf.inputs.files.folders import find_data
from ortperf.inputs.files.labels import Labels
from ortperf.inputs.files.plain_text import read_text
from ortperf.inputs.files.records import RECORD_SUFFIXES, read_records, record_place
from ortperf.inputs.files.test_folders import in_number_order
from ortperf.inputs.files.text_fields import MESSAGES
from ortperf.inputs.files.text_files import TextFile
from ortperf.schema.script import PROMPT_INPUT
from ortperf.units import plural

_DOCUMENT_SUFFIXES = (".txt", ".md")


class Written(NamedTuple):
    name: str
    file: Path
    content: str | Messages


def _text_of_content(content: object) -> str | None:
    """It may be a list of parts, as in OpenAI's API."""
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        return "".join(str(part["text"]) for part in content)
    return content if isinstance(content, str) else None


def _conversation(record: object, place: str) -> Messages:
    """Any answer at its end is left out, since that is what the model is to write."""
    given = record.get(MESSAGES) if isinstance(record, dict) else None
    if not isinstance(given, list) or not all(isinstance(one, dict) and "role" in one for one in given):
        raise InputError(f'{place} needs "{MESSAGES}": a list of objects with a "role" and a "content".')
    messages = [one | {"content": _text_of_content(one.get("content") or "")} for one in given]
    if any(one["content"] is None for one in messages):
        raise InputError(f"{place} has a message whose content is no text.")
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not messages:
        raise InputError(f"{place} has no message to answer.")
    return messages


def _prompts_in_file(path: Path, is_in_folder: bool, columns: Sequence[str]) -> tuple[list[Written], str]:
    """With a note on how it was read. Two fields are two paragraphs."""
    suffix = path.suffix.lower()
    if suffix == ".md" or (is_in_folder and suffix in _DOCUMENT_SUFFIXES):
        text = read_text(path)
        return [Written(path.name, path, text)] if text.strip() else [], ""
    records = list(read_records(path)) if suffix in RECORD_SUFFIXES and not columns else []
    if any(isinstance(record, dict) and MESSAGES in record for _, record in records):
        conversations = ((at, _conversation(record, f"{record_place(path, at)},")) for at, record in records)
        written = [Written(f"{path.name}:{number}", path, messages) for number, messages in conversations]
        return written, f"Read {plural(len(written), 'conversation')} of {path.name} from the field '{MESSAGES}'."
    file = TextFile(path, Labels(), columns)
    texts = ((line.name, line.text if isinstance(line.text, str) else "\n\n".join(line.text)) for line in file.lines())
    return [Written(name, path, text) for name, text in texts], file.note()


def _holds_tokens(path: Path) -> bool:
    if path.suffix.lower() not in RECORD_SUFFIXES:
        return True
    _, first = next(read_records(path), (0, None))
    return isinstance(first, list | int) or (isinstance(first, dict) and PROMPT_INPUT in first)


def _text_files(path: Path) -> list[Path] | None:
    if path.suffix.lower() == ".md" and path.is_file():
        return [path]
    if path.is_dir():
        files = [path / name for name in os.listdir(path) if not name.startswith(".")]
        if files and all(file.suffix.lower() in _DOCUMENT_SUFFIXES for file in files):
            return in_number_order(files)
    listing = find_data(path)
    return listing.paths if listing.kind in ("text", "tables") or not _holds_tokens(listing.paths[0]) else None


def read_written(path: Path, columns: Sequence[str]) -> tuple[list[Written], list[str]]:
    """With notes. There are no prompts if the path holds something other than text."""
    with reading_files(path):
        files = _text_files(path)
        by_file = [_prompts_in_file(file, path.is_dir(), columns) for file in files or ()]
    written = [prompt for prompts, _ in by_file for prompt in prompts]
    if files and not written:
        raise InputError(f"{path} holds no prompt: it is empty.")
    return written, [note for _, note in by_file if note]
