"""The texts in a file: its lines, its records or the rows of its table."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ortperf.errors import InputError, UsageError
from ortperf.inputs.files.headers import bare, require_column
from ortperf.inputs.files.labels import Labels, as_label
from ortperf.inputs.files.plain_text import read_lines, refuse_fence
from ortperf.inputs.files.records import RECORD_SUFFIXES, read_records, record_place
from ortperf.inputs.files.table import HEAD_ROWS, TABLE_SUFFIXES, column_name, read_table
from ortperf.inputs.files.test_data import DataSet
from ortperf.inputs.files.text_fields import text_columns, text_fields
from ortperf.inputs.tokenizer import Text
from ortperf.runtime.arrays import Value
from ortperf.schema.quality import Example, Label
from ortperf.units import in_words, listed, plural

_CHARACTERS_SHOWN = 40
_JSON_KINDS = {type(None): "null", list: "an array", dict: "an object", bool: "true or false"}


class Line(NamedTuple):
    file: Path
    number: int
    text: Text
    label: Label | None = None
    place: int | None = None  # Among the texts of all the files.

    @property
    def name(self) -> str:
        return f"{self.file.name}:{self.number}"

    def data_set(self, inputs: dict[str, Value]) -> DataSet:
        example = Example(
            self.name, self.text if isinstance(self.text, str) else " / ".join(self.text), self.label, number=self.place
        )
        return DataSet(self.name, inputs, {}, [self.file], [], (example,))


class _Entry(NamedTuple):
    number: int
    parts: list[str]
    label: object = None


def _place(noun: str, names: list[str]) -> str:
    return f"{noun}{'s' * (len(names) > 1)} {in_words(names)}"


class _Lines:
    """Empty lines only part the others."""

    def __init__(self, path: Path) -> None:
        refuse_fence(path)
        self._path = path

    def entries(self) -> Iterator[_Entry]:
        return (_Entry(number, [line]) for number, line in enumerate(read_lines(self._path), start=1) if line.strip())

    def description(self) -> tuple[str, list[str]]:
        """Where the texts are, and what else there is."""
        return "", []


class _Rows:
    def __init__(self, path: Path, labels: Labels, asked: Sequence[str]) -> None:
        self._table, self._start, self._columns = text_columns(read_table(path), labels, asked)
        label_column = labels.column_in(self._start.header, self._columns)
        self._label_columns = [] if label_column is None else [label_column]

    def entries(self) -> Iterator[_Entry]:
        for line, cells in self._table.body(self._start.first_line):
            yield _Entry(line, [cells[column] for column in self._columns], *(cells[at] for at in self._label_columns))

    def description(self) -> tuple[str, list[str]]:
        header = self._start.header
        place = _place("column", [column_name(header, column) for column in self._columns])
        place += "".join(f", with labels from {column_name(header, column)}" for column in self._label_columns)
        if header is None:
            first = self._table.head[0].cells[self._columns[0]][:_CHARACTERS_SHOWN]
            place += f", with '{first}' as the first. If that is a header, name it with --column"
        return place, self._table.left_out(header, self._start.first_line, [*self._columns, *self._label_columns])


class _Records:
    """A record is a string, a list of two, or an object."""

    def __init__(self, path: Path, labels: Labels, asked: Sequence[str]) -> None:
        self._path = path
        objects = [record for _, record in islice(read_records(path), HEAD_ROWS) if isinstance(record, dict)]
        self._names = list({name.casefold(): name for record in objects for name in record}.values())
        self._label = labels.column_among([name for name in self._names if bare(name) not in map(bare, asked)])
        others = [name for name in self._names if name != self._label]
        strings = {name for record in objects for name, value in record.items() if isinstance(value, str)}
        self._fields = [self._names[require_column(name, self._names, path, "field")] for name in asked]
        if objects and not asked:
            self._fields = text_fields(others, strings, path, "field")

    def _entry(self, number: int, record: Any) -> _Entry:
        place = record_place(self._path, number)
        if not isinstance(record, dict):
            parts = record if isinstance(record, list) and len(record) in (1, 2) else [record]
            if not all(isinstance(part, str) for part in parts):
                raise InputError(f'{place}, holds no text. Write a record such as {{"text": "..."}}.')
            return _Entry(number, parts)
        values = {name.casefold(): value for name, value in record.items()}
        for field in self._fields or ["text"]:
            value = values.get(field.casefold())
            if not isinstance(value, str):
                kind = _JSON_KINDS.get(type(value), "a number") if field.casefold() in values else "missing"
                raise InputError(f"{place}: '{field}' is {kind}, and not a text. Mend or delete that record.")
        parts = [values[field.casefold()] for field in self._fields or ["text"]]
        return _Entry(number, parts, values.get(self._label.casefold()) if self._label else None)

    def entries(self) -> Iterator[_Entry]:
        for number, record in read_records(self._path):
            entry = self._entry(number, record)
            try:
                "".join(entry.parts).encode()
            except UnicodeError as error:
                raise InputError(f"{record_place(self._path, number)}, is not valid Unicode: {error}.") from None
            yield entry

    def description(self) -> tuple[str, list[str]]:
        if not self._fields:
            return "", []
        unused = [f"'{name}'" for name in self._names if name not in (*self._fields, self._label)]
        place = _place("field", [repr(field) for field in self._fields])
        place += f", with labels from '{self._label}'" if self._label else ""
        return place, [f"{plural(len(unused), 'field')} ({listed(unused)})"] if unused else []


class TextFile:
    """`asked` has what --column named."""

    def __init__(self, path: Path, labels: Labels, asked: Sequence[str]) -> None:
        if len(asked) > 2:
            raise UsageError(f"--column names {len(asked)} columns, and a model takes one text or a pair.")
        suffix = path.suffix.lower()
        self._source: _Lines | _Rows | _Records
        if suffix in RECORD_SUFFIXES:
            self._source = _Records(path, labels, asked)
        else:  # A spreadsheet saves a table as .txt too.
            self._source = _Rows(path, labels, asked) if suffix in TABLE_SUFFIXES or asked else _Lines(path)
        self._path = path
        self._labels = labels
        self._count = self._empty_count = 0

    def lines(self) -> Iterator[Line]:
        self._count = self._empty_count = 0
        for number, parts, label in self._source.entries():
            texts = [text for part in parts if (text := part.strip())]
            if not texts:
                self._empty_count += 1
                continue
            self._count += 1
            if len(texts) == 2 and self._labels.in_pairs():
                yield Line(self._path, number, texts[0], texts[1])
            else:
                yield Line(self._path, number, texts[0] if len(texts) == 1 else (texts[0], texts[1]), as_label(label))

    def note(self) -> str:
        """Once all its lines have been read. It is empty if there is nothing to say."""
        place, left_out = self._source.description()
        left_out += [plural(self._empty_count, "empty text")] if self._empty_count else []
        sentences = [f"Read {plural(self._count, 'text')} of {self._path.name} from the {place}."] if place else []
        return " ".join([*sentences, *([f"Left out: {in_words(left_out)}."] if left_out else [])])
